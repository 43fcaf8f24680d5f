//! The longest pause, as a watched program that reads the clock sees it: a check on the recorder's own account.

use anyhow::{Result, bail};

use super::job::Job;
use super::machine::Machine;
use super::table::{Figures, Unit};
use super::workloads::STOPWATCH;
use super::{Bench, recording, stats};

const GIB: f64 = (1u64 << 30) as f64;

pub fn allowed_seconds(resident_bytes: f64) -> f64 {
    /// A partial copy, which a process of this size can get, trades a longer pause for no faults afterwards.
    const PARTIAL: (f64, f64) = (32.0 / 1024.0, 0.040);
    let gibibytes = resident_bytes / GIB;
    (0.005 + 0.020 * gibibytes).max(if gibibytes > PARTIAL.0 { PARTIAL.1 } else { 0.0 })
}

pub fn run(bench: &Bench) -> Result<()> {
    let mut figures = Figures::default();
    for gibibytes in [0.0625, 1.0] {
        let job = Job::prepare(&STOPWATCH, gibibytes)?;
        let longest = || -> Result<f64> { Ok(job.stdout()?.trim().parse()?) };
        let (mut plain, mut recorded) = (Vec::new(), Vec::new());
        for _ in 0..if bench.quick { 1 } else { 3 } {
            job.check(Machine::Origin.time(job.command()?)?)?;
            plain.push(longest()?);
            let folder = tempfile::tempdir()?;
            if let Some(why) = recording::record(bench, &job, &folder.path().join("f"))?.failure {
                bail!("cannot record the stopwatch: {why}");
            }
            recorded.push(longest()?);
        }
        // The host pauses programs too, now and then, so the median run speaks for the recorder.
        let figure = format!("longest pause with {} MiB resident", gibibytes * 1024.0);
        let allowed = allowed_seconds(gibibytes * GIB);
        figures.at_most(&figure, Unit::Milliseconds, stats::median(&recorded), allowed);
        figures.note("… without Probe", Unit::Milliseconds, stats::median(&plain));
    }
    bench.report(figures)
}
