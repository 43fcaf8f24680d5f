//! `probe batch`: what the scripts of `probe integrate` call.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::bail;
use clap::builder::NonEmptyStringValueParser;
use nix::unistd::Pid;

use crate::arch::level::Level;
use crate::cli::Status;
use crate::restart::batch::step::{self, Step};
use crate::restart::batch::{Launch, grid_engine, htcondor, slurm};

/// `EX_TEMPFAIL` of `sysexits.h`.
const TRY_AGAIN: u8 = 75;
const STEP: &str = "For a step of a workflow";

/// Run a job under a batch scheduler, with checkpoints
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
Examples, as the last line of a job script and as a rule of Snakemake:
  exec probe-job ./simulate input.dat
  probe-job --key {output:q} --input {input:q} --output {output:q} -- ./simulate {input:q} {output:q}"
)]
pub struct Run {
    /// Under Slurm, or for a step, keep checkpoints under this folder [default: where a Slurm job was submitted; a step's working directory]
    #[arg(long, value_name = "FOLDER", env = "PROBE_CHECKPOINT_DIR")]
    dir: Option<PathBuf>,
    /// Also checkpoint this often, as in 30m [default: never; 1h under HTCondor]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    every: Option<Duration>,
    /// Have the command ignore SIGTERM, and checkpoint it when it is ended without warning
    #[arg(long)]
    ignore_term: bool,
    /// Steer the libraries that choose their code by the CPU to this level, so that the job can restart on older CPUs
    #[arg(long, value_enum, value_name = "LEVEL")]
    level: Option<Level>,
    /// Find the checkpoints by this name, which every attempt at the step shares, and not by the job's id
    #[arg(long, value_name = "TEXT", help_heading = STEP, allow_hyphen_values = true)]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    key: Option<String>,
    /// Start over if these files or folders have changed; end the list with another option or --
    #[arg(long, value_name = "PATH", num_args = 0.., requires = "key", help_heading = STEP)]
    input: Vec<PathBuf>,
    /// Keep these files or folders with each checkpoint, and put them back as they were
    #[arg(long, value_name = "PATH", num_args = 0.., requires = "key", help_heading = STEP)]
    output: Vec<PathBuf>,
    /// Each attempt has a working directory of its own: what it finds there is input, and the rest output
    #[arg(long, requires = "key", requires = "dir", help_heading = STEP)]
    sandbox: bool,
    /// Checkpoint and exit with 75 this long before Slurm's time limit [default: 5m, or a quarter of the time]
    #[arg(long, value_name = "TIME", requires = "key", help_heading = STEP)]
    #[arg(value_parser = humantime::parse_duration)]
    margin: Option<Duration>,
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
        let Self { dir, every, ignore_term, level, key, input, output, sandbox, margin, command } =
            self;
        let launch = Launch { command, ignore_term, level };
        let is_set = |name| std::env::var_os(name).is_some();
        // One scheduler's jobs may run within another's.
        let status = if let Some(key) = key {
            let (inputs, outputs) = (input, output);
            let step =
                Step { key, folder: dir, inputs, outputs, has_sandbox: sandbox, every, margin };
            match step.run(&launch)? {
                step::Ending::Ended(status) => status,
                step::Ending::Checkpointed => bail!(Status {
                    code: TRY_AGAIN,
                    what: "the step is checkpointed, and goes on when it is run again".into()
                }),
            }
        } else if htcondor::is_checkpointing_job()
            || htcondor::is_job() && !is_set("SLURM_JOB_ID") && !is_set("SGE_CKPT_DIR")
        {
            match htcondor::run(&launch, every)? {
                htcondor::Ending::Ended(status) => status,
                htcondor::Ending::Held(error) => {
                    bail!(Status { code: htcondor::HOLD_CODE as u8, what: error.to_string() })
                }
            }
        } else if is_set("SLURM_JOB_ID") {
            slurm::run_as(&launch, &slurm::Options { folder: dir, every, ignore_term })?
        } else if !is_set("JOB_ID") {
            bail!(
                "this command is for use within a job of Grid Engine, Slurm or HTCondor, or with --key"
            )
        } else if every.is_some() || ignore_term {
            bail!("--every and --ignore-term are not for Grid Engine's jobs; use `qsub -c`")
        } else {
            grid_engine::run_as(&launch)?
        };
        Ok(super::restart::end_like(status))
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
