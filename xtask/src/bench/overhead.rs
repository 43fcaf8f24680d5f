//! What watching costs a program, from a watched run and a plain one that take turns.

use anyhow::Result;

use super::job::Job;
use super::stats::{self, Ratio};
use super::table::{Figures, Table, Unit};
use super::{Bench, pairs, prediction, turns};

/// The targets for `record`, over runs of 10 s.
pub const MEDIAN_SLOWDOWN: f64 = 1.03;
pub const WORST_SLOWDOWN: f64 = 1.10;
/// How far the run's time in a probe may be from that of a plain run.
pub const ORIGIN_TOLERANCE: f64 = 0.05;

pub fn run(bench: &Bench) -> Result<()> {
    let mut figures = Figures::default();
    measure(bench, "record", MEDIAN_SLOWDOWN, &mut figures)?;
    report_origin_times(bench, &mut figures)?;
    bench.report(figures)
}

fn origin_key(bench: &Bench, job: &Job) -> String {
    format!("turns origin {} {}", job.id, bench.build())
}

fn report_origin_times(bench: &Bench, figures: &mut Figures) -> Result<()> {
    let (mut table, mut values) =
        (Table::new(&["workload", "origin's time / plain ± s.e. (pairs)"]), Vec::new());
    for job in bench.jobs()? {
        let ratio = Ratio::of(bench.journal.all::<f64>(&origin_key(bench, &job)));
        if ratio.pairs > 0 {
            table.row([job.name().into(), ratio.to_string()]);
            values.push(ratio.value);
        }
    }
    let close = values.iter().filter(|ratio| (*ratio - 1.0).abs() <= ORIGIN_TOLERANCE).count();
    figures.note(
        "origin's time in the probe over the plain run's, median",
        Unit::Ratio,
        stats::median(&values),
    );
    figures.all("… within 5 %", close, values.len());
    bench.report(table)
}

/// `command` is `record` or `profile`.
pub fn measure(bench: &Bench, command: &str, target: f64, figures: &mut Figures) -> Result<()> {
    let mut jobs = bench.jobs()?;
    jobs.retain(turns::can_stop);
    let key = |job: &Job| format!("turns {command} {} {}", job.id, bench.build());
    let ratio = |job: &Job| Ratio::of(bench.journal.all::<f64>(&key(job)));
    for round in 0..pairs::most_pairs(bench) {
        for job in &jobs {
            if ratio(job).pairs <= round && bench.has_time_for(2.0 * job.expected_seconds()) {
                bench.journal.add(&key(job), &pair(bench, job, command)?)?;
            }
        }
    }
    let (mut table, mut values) =
        (Table::new(&["workload", "slowdown", "standard error", "pairs"]), Vec::new());
    for (job, ratio) in
        jobs.iter().map(|job| (job, ratio(job))).filter(|(_, ratio)| ratio.pairs > 0)
    {
        let (value, error) = (Unit::Ratio.show(ratio.value), Unit::Share.show(ratio.error));
        table.row([job.name().into(), value, error, ratio.pairs.to_string()]);
        values.push(ratio.value);
    }
    figures.at_most(
        &format!("slowdown of `{command}`, median"),
        Unit::Ratio,
        stats::median(&values),
        target,
    );
    figures.at_most("… worst", Unit::Ratio, stats::max(&values), WORST_SLOWDOWN);
    bench.report(table)
}

fn pair(bench: &Bench, job: &Job, command: &str) -> Result<f64> {
    let (folder, twin) = (tempfile::tempdir()?, Job::prepare(job.workload, job.scale)?);
    let mut watcher = bench.probe();
    let output = folder.path().join("output");
    watcher.args([command, "-o"]).arg(&output).arg("--");
    let [plain, watched] = turns::time_under(job, &twin, watcher)?;
    let (plain, watched) = (job.check(plain)?.seconds, twin.check(watched)?.seconds);
    if command == "record" && output.exists() {
        let origin = prediction::inspect(bench, &output)?.origin_seconds;
        bench.journal.add(&origin_key(bench, job), &(origin / plain))?;
    }
    Ok(watched / plain)
}
