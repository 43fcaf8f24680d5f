//! A whole job from the first tenth of it, beside the estimate that a progress bar would give.

use anyhow::{Context, Result};

use super::{GROUPS, REACH, Truth, label, long_job, median_errors, number, signed};
use crate::bench::job::Job;
use crate::bench::table::{Figures, Table, Unit};
use crate::bench::workloads::GZIP;
use crate::bench::{Bench, stats};
use crate::shell;

/// The workloads that stream their input, besides [`GZIP`].
const PROGRAMS: [&str; 5] = ["bzip2", "xz", "x264", "zstd", "perl"];
const MOST_MEDIAN_ERROR: f64 = 0.1;

/// The estimate, and its interval's ends.
fn estimate(bench: &Bench, job: &Job, truth: &Truth) -> Result<[f64; 3]> {
    let flags = [format!("--duration={}", truth.seconds / REACH), "--kill".into()];
    let file = super::record(bench, job, "tenth", &flags)?;
    let whole = &shell::json::<serde_json::Value>(bench.probe().args(["run", "--json"]).arg(file))?
        ["whole_job"];
    let seconds = number(&whole["seconds"]).context("it showed no progress")?;
    Ok([seconds, number(&whole["interval_seconds"][0])?, number(&whole["interval_seconds"][1])?])
}

pub fn run(bench: &Bench) -> Result<()> {
    let chosen = bench.workloads.iter().copied().filter(|it| PROGRAMS.contains(&it.name));
    let cases = super::measure_each(
        bench,
        chosen.chain([&GZIP]),
        |it| long_job(bench, it),
        |job| {
            let (truth, key) =
                (super::truth(bench, job)?, format!("whole job/{}/{}", job.id, bench.build()));
            Ok((bench.journal.remember(&key, || estimate(bench, job, &truth))?, truth))
        },
    )?;
    let error = |case: &([f64; 3], Truth)| stats::error(case.0[0], case.1.seconds);
    let baseline = |case: &([f64; 3], Truth)| stats::error(1.0, REACH * case.1.read_after_a_tenth);

    let mut table =
        Table::new(&["workload", "whole run", "error", "interval", "progress bar's error"]);
    for (workload, case) in &cases {
        let ([_, low, high], seconds) = (case.0, case.1.seconds);
        let interval = format!("{low:.1} to {high:.1} s");
        table.row([
            label(workload),
            Unit::Seconds.show(seconds),
            signed(error(case)),
            interval,
            signed(baseline(case)),
        ]);
    }
    bench.report(table)?;
    let mut figures = Figures::default();
    for ((group, own), baseline) in
        GROUPS.into_iter().zip(median_errors(&cases, error)).zip(median_errors(&cases, baseline))
    {
        figures.at_most(
            &format!("whole job from a tenth: median error, {group}"),
            Unit::Share,
            own,
            MOST_MEDIAN_ERROR,
        );
        figures.note("… of a progress bar", Unit::Share, baseline);
    }
    bench.report(figures)
}
