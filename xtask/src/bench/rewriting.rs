//! The overhead of programs that keep rewriting all their memory, at sizes that call for each kind of snapshot.

use anyhow::Result;

use super::Bench;
use super::job::Job;
use super::pairs::{self, Series, Treatment};
use super::table::{Figures, Unit};
use super::workloads::REWRITERS;

pub fn run(bench: &Bench) -> Result<()> {
    let jobs = REWRITERS.iter().map(|workload| Job::prepare(workload, bench.scale));
    let jobs = jobs.collect::<Result<Vec<_>>>()?;
    for round in 0..pairs::most_pairs(bench) {
        for job in &jobs {
            pairs::extend(bench, job, &[Treatment::Recorded], round)?;
        }
    }
    let mut figures = Figures::default();
    for job in &jobs {
        let (figure, series) =
            (format!("slowdown, {}", job.name()), Series::load(bench, job, Treatment::Recorded));
        let target = if job.workload.rewrites_little { 1.03 } else { 1.05 };
        // A recording that took too few snapshots to make a probe would be quiet for nothing.
        if let Some(why) = series.failure() {
            figures.custom(&figure, &format!("no probe: {why}"), &target.to_string(), Some(false));
        } else if !series.0.is_empty() {
            figures.at_most(&figure, Unit::Ratio, series.ratio().value, target);
        }
    }
    bench.report(figures)
}
