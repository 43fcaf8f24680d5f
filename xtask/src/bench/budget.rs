//! Whether `--max-overhead` is kept: what programs really lose under it, from runs that take turns.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::job::Job;
use super::stats::{self, Ratio};
use super::table::{Figures, Table, Unit};
use super::{Bench, pairs, turns};
use crate::shell;

/// In per cent.
const BUDGETS: [u32; 2] = [2, 5];

#[derive(Serialize, Deserialize)]
struct Trial {
    slowdown: f64,
    /// The recorder's own figure for the overhead, and the probe's quality, if there is a probe.
    reported: Option<(f64, f64)>,
}

pub fn run(bench: &Bench) -> Result<()> {
    let mut jobs = bench.jobs()?;
    jobs.retain(turns::can_stop);
    let cases = || jobs.iter().flat_map(|job| BUDGETS.map(|budget| (job, budget)));
    let key = |job: &Job, budget| format!("budget {budget} {} {}", job.id, bench.build());
    let trials = |job: &Job, budget| bench.journal.all::<Trial>(&key(job, budget));
    for round in 0..pairs::most_pairs(bench) {
        for (job, budget) in cases().filter(|&(job, budget)| trials(job, budget).len() <= round) {
            if bench.has_time_for(2.0 * job.expected_seconds()) {
                bench.journal.add(&key(job, budget), &trial(bench, job, budget)?)?;
            }
        }
    }

    let mut table =
        Table::new(&["workload", "budget", "slowdown ± s.e. (pairs)", "reported", "quality"]);
    let (mut used, mut kept, mut usable) = (Vec::new(), 0, 0);
    for (job, budget) in cases() {
        let (trials, allowed) = (trials(job, budget), f64::from(budget) / 100.0);
        if trials.is_empty() {
            continue;
        }
        let slowdown = Ratio::of(trials.iter().map(|trial| trial.slowdown));
        let reports = || trials.iter().filter_map(|trial| trial.reported);
        let reported = stats::mean(&reports().map(|(overhead, _)| overhead).collect::<Vec<_>>());
        let qualities =
            trials.iter().map(|trial| trial.reported.map_or(0.0, |(_, quality)| quality));
        let quality = stats::mean(&qualities.collect::<Vec<_>>());
        let [budget, reported_text, quality_text] =
            [allowed, reported, quality].map(|share| Unit::Share.show(share));
        table.row([job.name().into(), budget, slowdown.to_string(), reported_text, quality_text]);
        // One pair has no standard error.
        kept += usize::from(slowdown.value - 1.0 <= allowed + 2.0 * slowdown.error.max(0.0));
        usable += usize::from(quality >= 0.5);
        used.push((slowdown.value - 1.0) / allowed);
    }
    let mut figures = Figures::default();
    figures.all("budgets kept, to within twice the standard error", kept, used.len());
    figures.note("loss over the budget, median", Unit::Ratio, stats::median(&used));
    figures.note("… worst", Unit::Ratio, stats::max(&used));
    figures.note("probes of at least 50 % quality", Unit::Share, usable as f64 / used.len() as f64);
    bench.report(table)?;
    bench.report(figures)
}

fn trial(bench: &Bench, job: &Job, budget: u32) -> Result<Trial> {
    let (folder, twin) = (tempfile::tempdir()?, Job::prepare(job.workload, job.scale)?);
    let (file, mut watcher) = (folder.path().join("probe"), bench.probe());
    watcher.args(["record", "--max-overhead", &budget.to_string(), "-o"]).arg(&file).arg("--");
    let [plain, watched] = turns::time_under(job, &twin, watcher)?;
    let slowdown = watched.seconds / job.check(plain)?.seconds;
    if twin.last_words().contains("no probe written") {
        return Ok(Trial { slowdown, reported: None });
    }
    twin.check(watched)?;
    let facts: Value = shell::json(bench.probe().args(["inspect", "--json"]).arg(&file))?;
    let number = |path| facts.pointer(path).and_then(Value::as_f64).unwrap_or(f64::NAN);
    let overhead = number("/overhead/seconds") / number("/origin_seconds");
    Ok(Trial { slowdown, reported: Some((overhead, number("/quality") / 100.0)) })
}
