//! Checkpoints of a job with 1 GiB of private memory, beside CRIU or `cp`; and many restarts of real programs.

mod ballast;
pub mod cycles;
mod scaling;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::Result;

use self::ballast::Ballast;
use super::job::Job;
use super::table::{Figures, Table, Unit};
use super::workloads::BALLAST;
use super::{Bench, stats};
use crate::shell;

/// How long the job's undisturbed pace is measured, before a checkpoint and after it.
const CALM: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum Tool<'a> {
    Probe(&'a Bench),
    Criu(&'a Path),
}

/// Kills its process when it is dropped.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Seconds.
struct Costs {
    pause: f64,
    lost: f64,
    checkpoint: f64,
    restart: f64,
}

fn seconds(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work().map(|()| start.elapsed().as_secs_f64())
}

/// Probe always puts its image on disk, so a peer's files are put there too.
fn sync_files(folder: &Path) -> Result<()> {
    fs::read_dir(folder)?.try_for_each(|entry| Ok(File::open(entry?.path())?.sync_all()?))
}

impl Tool<'_> {
    /// Writes an uncompressed image into a new folder.
    fn checkpoint(self, job: &Ballast, kill: bool) -> Result<tempfile::TempDir> {
        let folder = tempfile::tempdir()?;
        match self {
            Self::Probe(bench) => {
                let mut command = bench.probe();
                command
                    .args(["checkpoint", &job.pid(), "--no-compress", "-o"])
                    .arg(folder.path().join("image"));
                shell::output(command.args(kill.then_some("--kill")))?;
            }
            Self::Criu(criu) => {
                let mut command = Command::new(criu);
                command.args(["dump", "--tree", &job.pid(), "--images-dir"]).arg(folder.path());
                shell::output(command.args((!kill).then_some("--leave-running")))?;
                sync_files(folder.path())?;
            }
        }
        Ok(folder)
    }

    fn restart(self, folder: &Path) -> Result<()> {
        match self {
            Self::Probe(bench) => {
                shell::output(bench.probe().arg("restart").arg(folder.join("image")))
            }
            Self::Criu(criu) => {
                shell::output(Command::new(criu).args(["restore", "--images-dir"]).arg(folder))
            }
        }
        .map(drop)
    }

    /// The job's pace drifts by several per cent, so the stretch that is compared with it is kept short:
    /// it ends once the job has been over all its memory after the checkpoint, a mebibyte a step.
    fn time_lost(self, ballast: &Ballast, mebibytes: f64) -> Result<f64> {
        let seconds_per_step = || {
            std::thread::sleep(CALM);
            ballast.report().map(|calm| calm.seconds / calm.steps)
        };
        let pass = || {
            let (mut seconds, mut steps) = (0.0, 0.0);
            while steps < mebibytes {
                let report = ballast.report()?;
                seconds += report.seconds;
                steps += report.steps;
            }
            anyhow::Ok((seconds, steps))
        };
        // The first pass pays for the pages that an earlier checkpoint left write-protected.
        ballast.report()?;
        pass()?;
        let before = seconds_per_step()?;
        let _image = self.checkpoint(ballast, false)?;
        let (during, (seconds, steps)) = (ballast.report()?, pass()?);
        Ok(during.seconds + seconds - (during.steps + steps) * before.midpoint(seconds_per_step()?))
    }

    fn costs(self, job: &Job) -> Result<Costs> {
        let ballast = Ballast::start(job)?;
        let image = self.checkpoint(&ballast, false)?;
        let pause = ballast.report()?.longest_step;
        drop(image);

        ballast.tell("rewrite")?;
        let lost = self.time_lost(&ballast, job.words[1].parse()?)?;

        let start = Instant::now();
        let image = self.checkpoint(&ballast, true)?;
        let checkpoint = start.elapsed().as_secs_f64();
        ballast.stop()?;
        Ok(Costs { pause, lost, checkpoint, restart: seconds(|| self.restart(image.path()))? })
    }
}

/// The seconds that `cp` takes over an image, and an incremental image's share of the full one.
fn copy_and_increment(bench: &Bench, job: &Job) -> Result<(f64, f64)> {
    let (ballast, folder) = (Ballast::start(job)?, tempfile::tempdir()?);
    let image = folder.path().join("image");
    let checkpoint = || -> Result<f64> {
        shell::output(
            bench.probe().args(["checkpoint", &ballast.pid(), "--incremental", "-o"]).arg(&image),
        )?;
        Ok(image.metadata()?.len() as f64)
    };
    let full = checkpoint()?;
    let copy = seconds(|| {
        shell::output(
            Command::new("cp").arg("--reflink=never").arg(&image).arg(folder.path().join("copy")),
        )?;
        sync_files(folder.path())
    })?;
    ballast.tell("change")?;
    Ok((copy, checkpoint()? / full))
}

fn compare(bench: &Bench, figures: &mut Figures) -> Result<()> {
    let job = Job::prepare(&BALLAST, if bench.quick { 0.25 } else { 1.0 })?;
    let mut criu = std::env::var_os("CRIU").map(PathBuf::from);
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..if bench.quick { 1 } else { 5 } {
        ours.push(Tool::Probe(bench).costs(&job)?);
        match criu.as_deref().map(|criu| Tool::Criu(criu).costs(&job)).transpose() {
            Ok(costs) => theirs.extend(costs),
            Err(why) => {
                bench.report(format_args!("Skipped CRIU: {why:#}."))?;
                criu = None;
            }
        }
    }
    let mut table = Table::new(&["", "Probe", "CRIU"]);
    let mut row = |name: &str, cost: fn(&Costs) -> f64, target: f64| {
        let [ours, theirs] =
            [&ours, &theirs].map(|runs| stats::median(&runs.iter().map(cost).collect::<Vec<_>>()));
        table.row([name.into(), Unit::Milliseconds.show(ours), Unit::Milliseconds.show(theirs)]);
        figures.at_most(&format!("{name}, against CRIU"), Unit::Ratio, ours / theirs, target);
        ours
    };
    row("the job's pause", |costs| costs.pause, 0.05);
    row("time lost by a job that rewrites its memory", |costs| costs.lost, 1.0);
    let checkpoint = row("checkpoint, until on disk", |costs| costs.checkpoint, 1.0);
    let restart = row("restart, until the job has exited", |costs| costs.restart, 1.0);
    bench.report(format_args!(
        "With {} MiB of private memory; medians of {} runs.",
        job.words[1],
        ours.len()
    ))?;
    bench.report(table)?;

    let (copy, increment) = copy_and_increment(bench, &job)?;
    figures.note("checkpoint, against cp until on disk", Unit::Ratio, checkpoint / copy);
    figures.note("restart, against the same", Unit::Ratio, restart / copy);
    figures.at_most("incremental image after 1 % of pages changed", Unit::Share, increment, 0.02);
    Ok(())
}

pub fn run(bench: &Bench) -> Result<()> {
    let mut figures = Figures::default();
    compare(bench, &mut figures)?;
    scaling::run(bench, &mut figures)?;
    bench.report(figures)
}
