//! Commands for batch jobs: `checkpoint`, `restart` and `integrate`, and those that scripts call.

mod batch;
pub(super) mod blcr;
mod checkpoint;
mod integrate;
mod job_control;
mod restart;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, RawFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};
use std::time::Duration;

use nix::unistd::Pid;

use crate::events::Subscriber;
use crate::sys::{descriptor, headroom, relay};

#[derive(clap::Subcommand)]
pub enum Command {
    Checkpoint(checkpoint::Arguments),
    Restart(restart::Arguments),
    Integrate(integrate::Arguments),
    #[command(hide = true, subcommand)]
    Batch(batch::Command),
    #[command(hide = true)]
    Blcr(blcr::Arguments),
}

impl Command {
    pub fn run(self, events: &dyn Subscriber) -> anyhow::Result<ExitCode> {
        match self {
            Self::Checkpoint(arguments) => arguments.run(events),
            Self::Restart(arguments) => arguments.run(events),
            Self::Integrate(arguments) => arguments.run(),
            Self::Batch(command) => command.run(),
            Self::Blcr(arguments) => Ok(arguments.run(events)),
        }
    }
}

/// How long a checkpoint may take to end by itself, once it has been asked to.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);

/// Makes sure that this process, which does nothing but checkpoint, never stands in the job's way.
fn prepare_to_checkpoint() {
    headroom::be_killed_first(Pid::this());
    relay::catch_requests_to_stop();
    // A file server that hangs heeds only a fatal signal. The job runs on whenever this process dies.
    let _ = std::thread::Builder::new().spawn(|| {
        while !relay::asked_to_stop() {
            std::thread::sleep(CANCEL_TIMEOUT / 10);
        }
        std::thread::sleep(CANCEL_TIMEOUT);
        relay::die_by(libc::SIGTERM);
    });
}

/// Ends as the job did: with its exit code, or by its signal.
fn end_like(status: ExitStatus) -> ExitCode {
    let signal = status.signal().inspect(|&signal| relay::die_by(signal));
    ExitCode::from(status.code().or(signal.map(|signal| 128 + signal)).unwrap_or(1) as u8)
}

/// A descriptor that this process was started with.
fn inherited(fd: RawFd) -> io::Result<File> {
    match fd {
        0 => io::stdin().as_fd().try_clone_to_owned(),
        1 => io::stdout().as_fd().try_clone_to_owned(),
        2 => io::stderr().as_fd().try_clone_to_owned(),
        _ => descriptor::adopt(fd),
    }
    .map(File::from)
}
