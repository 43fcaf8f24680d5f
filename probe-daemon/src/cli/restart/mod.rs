//! `probe restart`.

mod job_control;

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, ExitStatus};

use crate::cli::args::LabelArg;
use crate::cli::output;
use crate::events::Subscriber;
use crate::restart::{self, Extent, Leadership, Reader, Ready, Relocation, RestartOptions};
use crate::sys::{descriptor, relay};
use job_control::JobControl;

/// Resume a job from its checkpoint, pass signals on to it, and exit as it does
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  probe restart job.ckpt
  probe restart --check job.ckpt
  probe restart job.ckpt --relocate /scratch/node3=/scratch/node7")]
pub struct Arguments {
    /// The image, or - for stdin
    image: PathBuf,
    /// Look for the job's files under NEW instead of OLD; the first that matches counts
    #[arg(long, value_name = "OLD=NEW")]
    relocate: Vec<Relocation>,
    /// Restart even if this processor lacks features that the checkpoint's had
    #[arg(long)]
    ignore_cpu: bool,
    /// Only prove that the image restarts here, without running the job or changing a file
    #[arg(long)]
    check: bool,
    /// For root's checkpoint of another user's job: check a description without pages, as that user
    #[arg(long, hide = true, requires = "check")]
    as_owner: bool,
    #[command(flatten)]
    label: LabelArg,
}

impl Arguments {
    pub fn run(self, events: &dyn Subscriber) -> anyhow::Result<ExitCode> {
        let image = match &self.image {
            path if path == Path::new("-") => {
                Reader::from_stream(crate::cli::input::inherited(0)?)?
            }
            path => Reader::open(path)?,
        };
        let options = RestartOptions {
            relocations: self.relocate,
            leadership: Leadership { group: true, session: true },
            ignore_cpu: self.ignore_cpu,
        };
        if self.as_owner {
            descriptor::close_inherited()?;
            restart::become_owner(&image)?;
            restart::check(image, Extent::Description, &options, events)?;
        } else if self.check {
            restart::check(image, Extent::Whole, &options, events)?;
            output::print(format_args!("{} can be restarted here\n", self.image.display()))?;
        } else {
            return Ok(see_through(restart::restart(image, &options, events)?, || None)?);
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Runs the job to its end. If `once_running` gives a status, that is returned instead, and the job runs on alone.
pub(super) fn see_through(
    job: Ready,
    once_running: impl FnOnce() -> Option<ExitCode>,
) -> restart::Result<ExitCode> {
    relay::relay_to(job.root());
    let control = JobControl::start(job);
    if let Some(code) = once_running() {
        control.detach();
        relay::stop_relaying();
        return Ok(code);
    }
    let status = control.wait();
    relay::stop_relaying();
    status.map(end_like)
}

/// Ends as the job did: with its exit code, or by its signal.
pub fn end_like(status: ExitStatus) -> ExitCode {
    let signal = status.signal().inspect(|&signal| relay::die_by(signal));
    ExitCode::from(status.code().or(signal.map(|signal| 128 + signal)).unwrap_or(1) as u8)
}
