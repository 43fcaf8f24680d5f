//! Whether the cost of a checkpoint and a restart grows faster than the job.

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::Running;
use crate::bench::job::Job;
use crate::bench::table::{Figures, Table, Unit};
use crate::bench::workloads::MULTITUDE;
use crate::bench::{Bench, stats, timing};

/// What the job holds, and how many of them the smaller job has.
const KINDS: [(&str, usize); 4] =
    [("descriptors", 300), ("threads", 200), ("processes", 100), ("mappings", 3000)];
const GROWTH: usize = 10;
const MOST_COST_GROWTH: f64 = 15.0;

/// The CPU seconds of a checkpoint with `--kill`, and of the restart.
fn costs(bench: &Bench, job: &Job, kind: &str, count: usize) -> Result<[f64; 2]> {
    let mut running = Running(job.command()?.args([kind, &count.to_string()]).spawn()?);
    while !job.folder().join("ready").exists() {
        ensure!(running.0.try_wait()?.is_none(), "the job failed: {}", job.last_words());
        std::thread::sleep(Duration::from_millis(5));
    }
    let (pid, image) = (running.0.id().to_string(), job.folder().join("image"));
    let cpu_seconds = |arguments: &[&str]| {
        let mut command = bench.probe();
        command.args(arguments).arg(&image).stdin(Stdio::null()).stdout(Stdio::null());
        let timing = timing::time(command.stderr(Stdio::null()))?;
        ensure!(timing.status.success(), "probe {} failed for {count} {kind}", arguments[0]);
        Ok(timing.cpu_seconds)
    };
    let checkpoint = cpu_seconds(&["checkpoint", &pid, "--kill", "-o"])?;
    fs::write(job.folder().join("stop"), "")?;
    Ok([checkpoint, cpu_seconds(&["restart"])?])
}

pub fn run(bench: &Bench, figures: &mut Figures) -> Result<()> {
    let job = Job::prepare(&MULTITUDE, 1.0)?;
    let mut table = Table::new(&["the job holds", "checkpoint's CPU time", "restart's CPU time"]);
    for (kind, few) in KINDS {
        let counts = [few, few * GROWTH];
        let mut runs = [Vec::new(), Vec::new()];
        for _ in 0..if bench.quick { 1 } else { 3 } {
            for (runs, count) in runs.iter_mut().zip(counts) {
                runs.push(costs(bench, &job, kind, count)?);
            }
        }
        let medians = runs.map(|runs| {
            [0, 1].map(|step| stats::median(&runs.iter().map(|run| run[step]).collect::<Vec<_>>()))
        });
        for (count, costs) in counts.into_iter().zip(medians) {
            let [checkpoint, restart] = costs.map(|cost| Unit::Milliseconds.show(cost));
            table.row([format!("{count} {kind}"), checkpoint, restart]);
        }
        for (step, name) in ["checkpoint", "restart"].into_iter().enumerate() {
            let figure = format!("{name}'s CPU time, for {GROWTH} times the {kind}");
            let growth = medians[1][step] / medians[0][step];
            figures.at_most(&figure, Unit::Ratio, growth, MOST_COST_GROWTH);
        }
    }
    bench.report(table)
}
