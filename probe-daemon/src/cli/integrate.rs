//! `probe integrate`.

use std::path::{self, Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;

use crate::cli::output;
use crate::restart::batch::setup::{self, ENVIRONMENT, Places, SetupFile};

/// Where the printed files would go.
const USUAL_FOLDER: &str = "/usr/local/lib/probe";
const WORLD_READABLE: u32 = 0o755;
/// Like `/tmp`: each user makes a private folder in it.
const SHARED: u32 = 0o1777;

/// Print or install what a batch scheduler needs to checkpoint and restart jobs
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  probe integrate grid-engine --install /shared/probe --checkpoint-dir /shared/ckpt --queue all.q
  probe integrate slurm --install /shared/probe
  probe integrate htcondor --install ~/probe")]
pub struct Arguments {
    #[command(subcommand)]
    scheduler: Scheduler,
}

#[derive(clap::Subcommand)]
enum Scheduler {
    /// A checkpointing environment, its commands, and a wrapper for jobs
    #[command(after_help = "\
Example:
  probe integrate grid-engine --install /shared/probe --checkpoint-dir /shared/ckpt --queue all.q")]
    GridEngine {
        #[command(flatten)]
        install: Install,
        /// Where images go; every node must see it [default: checkpoints, in the scripts' folder]
        #[arg(long, value_name = "FOLDER")]
        checkpoint_dir: Option<PathBuf>,
        /// Also register the environment with qconf, and offer it in this queue
        #[arg(long, requires = "install")]
        queue: Vec<String>,
    },
    /// A wrapper for jobs
    #[command(after_help = "Example:\n  probe integrate slurm --install /shared/probe")]
    Slurm(Install),
    /// A wrapper for jobs, and lines for their submit files
    #[command(after_help = "Example:\n  probe integrate htcondor --install ~/probe")]
    Htcondor(Install),
}

#[derive(clap::Args)]
struct Install {
    /// Write the files to this folder instead of printing them; under Grid Engine and Slurm, every node must see it
    #[arg(long, value_name = "FOLDER")]
    install: Option<PathBuf>,
}

impl Install {
    fn places(&self) -> anyhow::Result<Places> {
        let scripts = path::absolute(self.install.as_deref().unwrap_or(Path::new(USUAL_FOLDER)))?;
        Ok(Places {
            probe: std::env::current_exe().context("cannot find Probe's own path")?,
            scripts,
        })
    }

    fn deliver(&self, places: &Places, files: &[SetupFile]) -> anyhow::Result<()> {
        if self.install.is_some() {
            setup::make_folder(&places.scripts, WORLD_READABLE)?;
        }
        for file in files {
            if self.install.is_some() {
                file.install()?;
                output::print(format_args!("wrote {}\n", file.path.display()))?;
            } else {
                output::print(format_args!("==> {} <==\n{}\n", file.path.display(), file.text))?;
            }
        }
        Ok(())
    }
}

fn grid_engine(
    install: &Install,
    images: Option<PathBuf>,
    queues: &[String],
) -> anyhow::Result<()> {
    let places = install.places()?;
    let images = path::absolute(images.unwrap_or_else(|| places.scripts.join("checkpoints")))?;
    install.deliver(&places, &places.for_grid_engine(&images)?)?;
    if install.install.is_some() {
        setup::make_folder(&images, SHARED)?;
    }
    if queues.is_empty() {
        let definition = places.definition_path();
        output::print(format_args!(
            "To register it, as a manager:\n  qconf -Ackpt {}\n  qconf -aattr queue ckpt_list {ENVIRONMENT} QUEUE\n",
            definition.display()
        ))?;
    } else {
        setup::register(&places.definition_path(), queues)?;
    }
    let wrapper = places.wrapper_path()?;
    output::print(format_args!(
        "A job script that uses it:\n  #$ -ckpt {ENVIRONMENT} -r y -cwd\n  exec {wrapper} ./simulate input.dat\n"
    ))
}

fn slurm(install: &Install) -> anyhow::Result<()> {
    let places = install.places()?;
    install.deliver(&places, &places.for_slurm()?)?;
    let wrapper = places.wrapper_path()?;
    output::print(format_args!(
        "A job script that uses it:\n  #SBATCH --requeue --open-mode=append --signal=B:USR1@300\n  \
         exec {wrapper} ./simulate input.dat\n"
    ))
}

fn htcondor(install: &Install) -> anyhow::Result<()> {
    let places = install.places()?;
    let files = places.for_htcondor()?;
    install.deliver(&places, &files)?;
    output::print(format_args!(
        "A submit file that uses them:\n  include : {}\n  arguments = ./simulate input.dat\n  \
         transfer_input_files = $(PROBE), simulate, input.dat\n  output = out\n  error = err\n  queue\n",
        files[1].path.display()
    ))
}

impl Arguments {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self.scheduler {
            Scheduler::GridEngine { install, checkpoint_dir, queue } => {
                grid_engine(&install, checkpoint_dir, &queue)?
            }
            Scheduler::Slurm(install) => slurm(&install)?,
            Scheduler::Htcondor(install) => htcondor(&install)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
