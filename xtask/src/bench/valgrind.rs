//! What the usual way to get basic-block vectors costs: `valgrind --tool=exp-bbv`.

use std::process::Command;

use anyhow::Result;

use super::Bench;
use super::job::Job;
use super::machine::Machine;
use super::table::{Table, Unit};
use super::workloads::Shape;
use crate::shell;

/// Runs are cut to this share of their size, since each takes about `USUAL_SLOWDOWN` times as long.
const SHARE: f64 = 0.1;
const USUAL_SLOWDOWN: f64 = 30.0;
/// Below this scale, a run measures how long valgrind takes to start.
const LEAST_SCALE: f64 = 0.05;

pub fn run(bench: &Bench) -> Result<()> {
    if shell::find("valgrind").is_none() {
        return bench.report("Skipped: valgrind is not installed.");
    }
    let mut table = Table::new(&["workload", "plain", "under exp-bbv", "slowdown"]);
    let workloads = bench.workloads.iter().filter(|workload| workload.shape == Shape::OneThread);
    for workload in workloads.take(if bench.quick { 1 } else { usize::MAX }) {
        let job = Job::prepare(workload, (bench.scale * SHARE).max(LEAST_SCALE))?;
        let key = format!("exp-bbv {}", job.id);
        let is_saved = !bench.journal.all::<[f64; 2]>(&key).is_empty();
        let mut row = vec![job.name().to_string()];
        if is_saved || bench.has_time_for(job.expected_seconds() * USUAL_SLOWDOWN) {
            match bench.journal.remember(&key, || measure(&job)) {
                Ok([plain, slow]) => row.extend([
                    Unit::Seconds.show(plain),
                    Unit::Seconds.show(slow),
                    format!("{:.1}", slow / plain),
                ]),
                Err(why) => row.push(format!("**failed**: {why:#}")),
            }
        } else {
            row.push("not measured in the time given".into());
        }
        eprintln!("{}", row.join("  "));
        table.row(row);
    }
    bench.report(table)
}

/// The seconds of a plain run, and of one under valgrind.
fn measure(job: &Job) -> Result<[f64; 2]> {
    let seconds =
        |command| Ok::<_, anyhow::Error>(job.check(Machine::Origin.time(command)?)?.seconds);
    let mut valgrind = Command::new("valgrind");
    valgrind.args(["--quiet", "--tool=exp-bbv", "--bb-out-file=/dev/null"]);
    let before = seconds(job.command()?)?;
    let slow = seconds(job.command_under(valgrind)?)?;
    Ok([before.midpoint(seconds(job.command()?)?), slow])
}
