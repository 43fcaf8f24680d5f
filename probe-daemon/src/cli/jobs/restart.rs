//! `probe restart`.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use crate::events::Subscriber;
use crate::restart::{self, Leadership, Reader, Ready, Relocation, RestartOptions};
use crate::sys::relay;

/// Resume a job from its checkpoint, pass signals on to it, and exit as it does
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  probe restart job.ckpt
  probe restart job.ckpt --relocate /scratch/node3=/scratch/node7")]
pub struct Arguments {
    /// The image, or - for stdin
    image: PathBuf,
    /// Look for the job's files under NEW instead of OLD; the first that matches counts
    #[arg(long, value_name = "OLD=NEW")]
    relocate: Vec<Relocation>,
    /// Restart even if this processor lacks features that the first one had
    #[arg(long)]
    ignore_cpu: bool,
}

impl Arguments {
    pub fn run(self, events: &dyn Subscriber) -> anyhow::Result<ExitCode> {
        let image = match &self.image {
            path if path == Path::new("-") => Reader::from_stream(super::inherited(0)?)?,
            path => Reader::open(path)?,
        };
        // In a group or session of its own, the job would lose the terminal and its Ctrl-C.
        let may_lead = File::open("/dev/tty").is_err();
        let options = RestartOptions {
            relocations: self.relocate,
            leadership: Leadership { group: may_lead, session: may_lead },
            ignore_cpu: self.ignore_cpu,
        };
        Ok(see_through(restart::restart(image, &options, events)?)?)
    }
}

/// Runs the job to its end.
pub(super) fn see_through(job: Ready) -> restart::Result<ExitCode> {
    relay::relay_to(job.root());
    let status = job.run().wait();
    relay::stop_relaying();
    status.map(super::end_like)
}
