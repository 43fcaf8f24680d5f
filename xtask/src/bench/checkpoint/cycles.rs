//! Checkpoints, kills and restarts the workloads at random moments, and compares what they print.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::Running;
use crate::bench::job::Job;
use crate::bench::table::{Figures, Table};
use crate::bench::{Bench, timing};
use crate::shell;

const CYCLES: usize = 200;
const QUICK_CYCLES: usize = 20;
/// How `probe checkpoint` says that it came too early, and that it never could succeed.
const TOO_EARLY: &str = "still being restarted";
const REFUSED: &str = "which cannot be restored";

struct Cycler<'a> {
    bench: &'a Bench,
    image: &'a Path,
    random: fastrand::Rng,
}

impl Cycler<'_> {
    /// Runs the job to its end with up to `wanted` cycles, at most `gap` seconds apart. Returns how many it had.
    fn run(&mut self, job: &Job, wanted: usize, gap: f64) -> Result<usize> {
        let (mut running, mut cycles) = (Running(job.command()?.spawn()?), 0);
        while cycles < wanted && running.0.try_wait()?.is_none() {
            std::thread::sleep(Duration::from_secs_f64(0.02 + gap * self.random.f64()));
            let mut checkpoint = self.bench.probe();
            checkpoint
                .args(["checkpoint", "--kill", &running.0.id().to_string(), "-o"])
                .arg(self.image);
            match shell::output(&mut checkpoint) {
                Err(why) if why.to_string().contains(TOO_EARLY) => continue,
                Err(_) if running.0.try_wait()?.is_some() => break,
                outcome => outcome?,
            };
            running.0.wait()?;
            running = Running(
                self.bench.probe().arg("restart").arg(self.image).stdin(Stdio::null()).spawn()?,
            );
            cycles += 1;
        }
        let status = running.0.wait()?;
        ensure!(status.success(), "it ended with {status}: {}", job.last_words());
        Ok(cycles)
    }

    /// Fails unless the output is the same after `wanted` cycles, over as many runs as they take.
    fn check(&mut self, job: &Job, wanted: usize) -> Result<()> {
        let seconds = job.check(timing::time(&mut job.command()?)?)?.seconds;
        let (expected, mut left) = (job.output()?, wanted);
        while left > 0 {
            let cycles = self.run(job, left, 1.5 * seconds / wanted as f64)?;
            ensure!(job.output()? == expected, "its output differs");
            left -= Some(cycles).filter(|&cycles| cycles > 0).context("it ends too soon")?;
        }
        Ok(())
    }
}

pub fn run(bench: &Bench) -> Result<()> {
    let mut figures = Figures::default();
    let (jobs, folder) = (bench.jobs()?, tempfile::tempdir()?);
    let total = if bench.quick { QUICK_CYCLES } else { CYCLES };
    let mut cycler =
        Cycler { bench, image: &folder.path().join("image"), random: fastrand::Rng::with_seed(1) };
    let mut table = Table::new(&["workload", "cycles", "outcome"]);
    let (mut identical, mut tried) = (0, 0);
    for (index, job) in jobs
        .iter()
        .enumerate()
        .take_while(|(_, job)| bench.has_time_for(3.0 * job.expected_seconds()))
    {
        // One share is held back, in case the last workload is refused.
        let share = total
            .saturating_sub(tried)
            .div_ceil((jobs.len() - index - 1).max(1))
            .max(total / jobs.len())
            .max(1);
        let (cycles, outcome) = match cycler.check(job, share) {
            Ok(()) => {
                identical += share;
                (share, "identical".into())
            }
            Err(why) if why.to_string().contains(REFUSED) => (0, format!("refused: {why:#}")),
            Err(why) => (share, format!("**failed**: {why:#}")),
        };
        tried += cycles;
        table.row([job.name().into(), cycles.to_string(), outcome]);
    }
    figures.all("checkpoint, kill and restart cycles with identical output", identical, tried);
    bench.report(table)?;
    bench.report(figures)
}
