//! `probe batch`: what the scripts of `probe integrate` call.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::ensure;
use nix::unistd::Pid;

use crate::restart::batch::{grid_engine, slurm};

/// Run a job under Grid Engine or Slurm, with checkpoints
#[derive(clap::Subcommand)]
pub enum Command {
    Run(Run),
    /// Grid Engine's checkpoint command
    Checkpoint(Hook),
    /// Grid Engine's migration command
    Migrate(Hook),
    /// Grid Engine's clean command
    Clean(Hook),
}

/// Run a batch job's command, or restart it from its last checkpoint
#[derive(clap::Args)]
#[command(
    override_usage = "probe-job [OPTIONS] COMMAND...",
    after_help = "\
Example, as the last line of a job script:
  exec probe-job ./simulate input.dat"
)]
pub struct Run {
    /// Slurm: keep checkpoints under this folder, not the one that the job was submitted from
    #[arg(long, value_name = "FOLDER", env = "PROBE_CHECKPOINT_DIR")]
    dir: Option<PathBuf>,
    /// Slurm: also checkpoint this often, as in 30m
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    every: Option<Duration>,
    /// Slurm: have the command ignore SIGTERM, and checkpoint it when Slurm ends the job without warning
    #[arg(long)]
    ignore_term: bool,
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct Hook {
    job_id: u64,
    #[arg(value_parser = clap::value_parser!(i32).range(2..))]
    job_pid: i32,
    ckpt_dir: PathBuf,
    #[arg(default_value_t = 0)]
    ja_task_id: u64,
}

impl Hook {
    fn job(&self) -> grid_engine::Job {
        grid_engine::Job { id: self.job_id, task: self.ja_task_id, folder: self.ckpt_dir.clone() }
    }
}

impl Run {
    fn run(self) -> anyhow::Result<ExitCode> {
        let Self { dir, every, ignore_term, command } = self;
        let status = if std::env::var_os("SLURM_JOB_ID").is_some() {
            slurm::run(&command, &slurm::Options { folder: dir, every, ignore_term })?
        } else {
            ensure!(
                every.is_none() && !ignore_term,
                "--every and --ignore-term are for Slurm jobs; under Grid Engine, use `qsub -c`"
            );
            grid_engine::run(&command)?
        };
        Ok(super::end_like(status))
    }
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Run(run) => return run.run(),
            Self::Checkpoint(hook) => hook.job().checkpoint()?,
            Self::Migrate(hook) => hook.job().migrate(Pid::from_raw(hook.job_pid))?,
            Self::Clean(hook) => hook.job().clean()?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
