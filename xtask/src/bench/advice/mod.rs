//! The suites for `advise`, for whole jobs, and for `compare`.

pub mod compare;
pub mod growth;
pub mod whole_job;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::job::Job;
use super::workloads::{Group, Workload};
use super::{Bench, stats, timing};

/// The scales of the three recorded sizes, at `--scale 1`. The smallest must still run for a second.
const RECORDED: [f64; 3] = [0.24, 0.36, 0.54];
const REACH: f64 = 10.0;
const POLL: Duration = Duration::from_millis(50);

/// One plain run of a long job.
#[derive(Serialize, Deserialize)]
struct Truth {
    seconds: f64,
    peak_bytes: f64,
    /// The share of all its reading that it had done after a tenth of its time.
    read_after_a_tenth: f64,
}

/// A workload at ten times its largest recorded size.
fn long_job(bench: &Bench, workload: &'static Workload) -> Result<Job> {
    Job::prepare(workload, bench.scale * RECORDED[2] * REACH)
}

fn truth(bench: &Bench, job: &Job) -> Result<Truth> {
    bench.journal.remember(&format!("long run/{}", job.id), || {
        let (mut reads, mut seen_peak) = (Vec::new(), 0);
        let timing = timing::time_watching(&mut job.command()?, |pid, seconds| {
            seen_peak = timing::resident_peak(pid).unwrap_or(seen_peak);
            let counters = fs::read_to_string(format!("/proc/{pid}/io")).ok()?;
            let bytes = counters.lines().find_map(|line| line.strip_prefix("rchar: "))?;
            reads.push((seconds, bytes.parse::<f64>().ok()?));
            Some(POLL)
        })?;
        let timing::Timing { seconds, peak_bytes, .. } = job.check(timing)?;
        let early = reads.iter().find(|read| read.0 >= seconds / REACH);
        let read_after_a_tenth =
            early.zip(reads.last()).map_or(0.0, |(early, all)| early.1 / all.1);
        // The kernel's count starts at the size of the process that forked the job.
        let is_inherited =
            timing::resident_peak(std::process::id()).is_some_and(|own| peak_bytes <= own);
        let peak_bytes = if is_inherited { seen_peak } else { peak_bytes } as f64;
        Ok(Truth { seconds, peak_bytes, read_after_a_tenth })
    })
}

/// Records `job` into the results folder, under a name that ends in `tag`.
fn record(bench: &Bench, job: &Job, tag: &str, flags: &[String]) -> Result<PathBuf> {
    let file = bench.results.join(format!("{}-{tag}.probe", job.id));
    let mut recorder = bench.probe();
    recorder.args(["record", "-o"]).arg(&file).args(flags).arg("--");
    ensure!(job.command_under(recorder)?.status()?.success(), "{}", job.last_words());
    Ok(file)
}

fn inspect(bench: &Bench, file: &Path, key: &str) -> Result<f64> {
    number(&crate::shell::json::<Value>(bench.probe().args(["inspect", "--json"]).arg(file))?[key])
}

fn number(value: &Value) -> Result<f64> {
    value.as_f64().context("probe printed no such number")
}

/// The median size of the errors of all cases, of those for tuning, and of those held out.
fn median_errors<T>(cases: &[(&Workload, T)], error: impl Fn(&T) -> f64) -> [f64; 3] {
    [None, Some(Group::Tuning), Some(Group::HeldOut)].map(|group| {
        let chosen = cases.iter().filter(|case| group.is_none_or(|group| case.0.group == group));
        stats::median(&Vec::from_iter(chosen.map(|case| error(&case.1).abs())))
    })
}

const GROUPS: [&str; 3] = ["all", "tuning", "held out"];

fn signed(error: f64) -> String {
    format!("{:+.1} %", 100.0 * error)
}

fn label(workload: &Workload) -> String {
    format!("{}{}", workload.name, if workload.group == Group::HeldOut { " †" } else { "" })
}

/// Prepares each of `workloads`, and measures it while there is time. Those that fail are reported and left out.
fn measure_each<P, T>(
    bench: &Bench,
    workloads: impl Iterator<Item = &'static Workload>,
    prepare: impl Fn(&'static Workload) -> Result<P>,
    measure: impl Fn(&P) -> Result<T>,
) -> Result<Vec<(&'static Workload, T)>> {
    let mut cases = Vec::new();
    for workload in workloads {
        let case = prepare(workload).and_then(|prepared| {
            ensure!(bench.has_time_for(1.0), "the suite's time is spent");
            measure(&prepared)
        });
        match case {
            Ok(case) => cases.push((workload, case)),
            Err(why) => bench.report(format_args!("Left out {}: {why:#}.", workload.name))?,
        }
    }
    Ok(cases)
}
