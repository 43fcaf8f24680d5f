//! `compare`: its false alarms, and whether it finds a slowdown planted in one function of a real program.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{inspect, label, number};
use crate::bench::Bench;
use crate::bench::job::Job;
use crate::bench::table::{Figures, Table};
use crate::bench::workloads::{Group, PLANTED};

const TRIALS: usize = 20;
const QUICK_TRIALS: usize = 6;
const SLOWDOWN: f64 = 0.25;
const FAIL_ABOVE: f64 = 10.0;

#[derive(Serialize, Deserialize)]
struct Outcome {
    change_percent: f64,
    failed: bool,
    /// The function with the largest increase.
    blamed: String,
    /// The baseline: the change between the two recorded times.
    recorded_percent: f64,
}

/// A probe against a later one of the same program, and that against one with the slowdown.
#[derive(Serialize, Deserialize)]
struct Trial {
    unchanged: Outcome,
    slowed: Outcome,
}

fn compare(bench: &Bench, old: &Path, new: &Path) -> Result<Outcome> {
    let mut command = bench.probe();
    let output = command
        .args(["compare", "--json", &format!("--fail-above={FAIL_ABOVE}")])
        .args([old, new])
        .output()?;
    let found: Value = serde_json::from_slice(&output.stdout)
        .with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())?;
    let recorded = |file| inspect(bench, file, "origin_seconds");
    Ok(Outcome {
        change_percent: number(&found["change_percent"])?,
        failed: !output.status.success(),
        blamed: found["functions"][0]["name"].as_str().unwrap_or_default().into(),
        recorded_percent: 100.0 * (recorded(new)? / recorded(old)? - 1.0),
    })
}

fn trials(bench: &Bench, job: &mut Job, count: usize) -> Result<Vec<Trial>> {
    let (key, words) = (format!("compare/{}/{}", job.id, bench.build()), job.words.clone());
    let mut record = |tag: &str, slowdown: f64| {
        // Set by `env`, so that the recorder is not slowed too.
        let planted =
            ["env".into(), "LD_PRELOAD=./planter.so".into(), format!("PLANTED={slowdown}")];
        job.words = [&planted[..], &words].concat();
        super::record(bench, job, tag, &[])
    };
    let mut earlier = None;
    for number in bench.journal.all::<Trial>(&key).len()..count {
        ensure!(bench.has_time_for(1.0), "the suite's time is spent");
        let old = earlier.take().map_or_else(|| record("first", 0.0), Ok)?;
        let (same, slow) =
            (record(&format!("same-{number}"), 0.0)?, record(&format!("slow-{number}"), SLOWDOWN)?);
        let trial = Trial {
            unchanged: compare(bench, &old, &same)?,
            slowed: compare(bench, &same, &slow)?,
        };
        bench.journal.add(&key, &trial)?;
        earlier = Some(same);
    }
    Ok(bench.journal.all(&key))
}

pub fn run(bench: &Bench) -> Result<()> {
    let total = if bench.quick { QUICK_TRIALS } else { TRIALS };
    let mut table = Table::new(&["workload", "slowed function", "unchanged", "slowed", "blamed"]);
    // For each trial: whether it is held out, a false alarm, found, and the same two for the baseline.
    let mut results = Vec::new();
    for (index, (function, workload)) in PLANTED.iter().enumerate() {
        let count = (total - index).div_ceil(PLANTED.len());
        let trials = match Job::prepare(workload, bench.scale.max(1.0))
            .and_then(|mut job| trials(bench, &mut job, count))
        {
            Ok(trials) => trials,
            Err(why) => {
                bench.report(format_args!("Left out {}: {why:#}.", workload.name))?;
                continue;
            }
        };
        let list = |cell: &dyn Fn(&Trial) -> String| Vec::from_iter(trials.iter().map(cell));
        let show =
            |it: &Outcome| format!("{:+.0}{}", it.change_percent, if it.failed { "!" } else { "" });
        let mut blamed = list(&|trial| trial.slowed.blamed.clone());
        blamed.dedup();
        let [unchanged, slowed] = [list(&|it| show(&it.unchanged)), list(&|it| show(&it.slowed))];
        table.row([
            label(workload),
            function.to_string(),
            unchanged.join(", "),
            slowed.join(", "),
            blamed.join(", "),
        ]);
        results.extend(trials.iter().map(|Trial { unchanged, slowed }| {
            let is_right = slowed.blamed.contains(function);
            let by_times = [unchanged, slowed].map(|it| it.recorded_percent > FAIL_ABOVE);
            (
                workload.group,
                [unchanged.failed, slowed.failed && is_right, is_right, by_times[0], by_times[1]],
            )
        }));
    }
    bench.report("Changes are in per cent, and ! marks a failure.")?;
    bench.report(table)?;

    let mut figures = Figures::default();
    let rows = [
        ("false alarms", "at most 1 in 20", Some(0.0..=0.05)),
        ("the slowdown is found, in the right function", "18 of 20", Some(0.9..=1.0)),
        ("… the right function leads, found or not", "", None),
        ("baseline, the recorded times alone: false alarms", "", None),
        ("… the slowdown is found", "", None),
    ];
    for (column, (figure, target, wanted)) in rows.into_iter().enumerate() {
        let count = |held_out_only: bool| {
            let chosen = results.iter().filter(|it| !held_out_only || it.0 == Group::HeldOut);
            (chosen.clone().filter(|it| it.1[column]).count(), chosen.count())
        };
        let ((hits, all), (held_hits, held)) = (count(false), count(true));
        let measured = format!("{hits} of {all}; held out, {held_hits} of {held}");
        match wanted {
            Some(wanted) => figures.custom(
                figure,
                &measured,
                target,
                (all > 0).then(|| wanted.contains(&(hits as f64 / all as f64))),
            ),
            None => figures.remark(figure, &measured),
        }
    }
    bench.report(figures)
}
