//! Whether programs that wait on memory run as fast in replay as they did in place.

use anyhow::{Result, ensure};

use super::job::Job;
use super::table::{Table, Unit};
use super::workloads::ROAMERS;
use super::{Bench, prediction, stats};

pub fn run(bench: &Bench) -> Result<()> {
    let mut table =
        Table::new(&["program", "windows", "replay over in place: median", "least", "most"]);
    for workload in ROAMERS {
        let job = Job::prepare(workload, bench.scale)?;
        let key = format!("in place {} {}", job.id, bench.build());
        let ratios: Vec<f64> = bench.journal.remember(&key, || measure(bench, &job))?;
        let summaries =
            [stats::median, stats::min, stats::max].map(|of| Unit::Ratio.show(of(&ratios)));
        table.row([job.name().into(), ratios.len().to_string()].into_iter().chain(summaries));
    }
    bench.report(table)
}

fn measure(bench: &Bench, job: &Job) -> Result<Vec<f64>> {
    let (folder, mut recorder) = (tempfile::tempdir()?, bench.probe());
    let file = folder.path().join("probe");
    // A generous limit buys more windows, and keeps cutting away from the program's caches.
    recorder.args(["record", "--max-overhead", "30", "-o"]).arg(&file).arg("--");
    ensure!(job.command_under(recorder)?.status()?.success(), "{}", job.last_words());
    let windows = prediction::inspect(bench, &file)?.windows.into_iter();
    Ok(windows
        .filter_map(|window| Some(window.origin_seconds / window.in_place_seconds?))
        .collect())
}
