//! `probe checkpoint`.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::ensure;
use nix::unistd::Pid;

use crate::cli::args::LabelArg;
use crate::cli::output;
use crate::events::Subscriber;
use crate::restart::{
    Base, CheckpointOptions, Destination, Existing, Policy, Scope, checkpoint_with, lock_image,
};
use crate::sys::{headroom, relay};

/// Save a running job, with all its descendants, to an image that `probe restart` resumes
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  probe checkpoint 4312 -o job.ckpt
  probe checkpoint 4312 -o later.ckpt --incremental job.ckpt
  probe checkpoint 4312 -o - --kill | ssh node7 probe restart -")]
pub struct Arguments {
    /// The job's first process, or the `probe restart` that restarted it
    #[arg(value_parser = clap::value_parser!(i32).range(1..))]
    pid: i32,
    /// The image to write, or - for stdout
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Keep the job stopped, and kill it once the image is proved to restart and is safely on disk
    #[arg(long)]
    kill: bool,
    /// Write only the pages that differ from image BASE, which a restart then needs too
    ///
    /// Without BASE, build on the image that is at FILE, and keep that beside it under another name.
    /// If there is none yet, write a full one.
    #[arg(long, value_name = "BASE")]
    incremental: Option<Option<PathBuf>>,
    /// Write faster, and larger
    #[arg(long)]
    no_compress: bool,
    /// Also embed mapped data files of more than 256 MiB
    #[arg(long)]
    save_all: bool,
    /// Save connections that leave the job as closed, rather than refuse them
    #[arg(long)]
    close_connections: bool,
    /// Print a summary as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    label: LabelArg,
}

impl Arguments {
    fn is_streamed(&self) -> bool {
        self.output == Path::new("-")
    }

    /// The base image, and what becomes of the file that is at the output.
    fn base(&self) -> anyhow::Result<(Option<Base>, Existing)> {
        Ok(match &self.incremental {
            Some(Some(path)) => (Some(Base::read(path)?), Existing::Replace),
            Some(None) if self.is_streamed() => anyhow::bail!("name the base: --incremental BASE"),
            Some(None) if self.output.is_file() => {
                let base = Base::read(&self.output)?;
                let existing = Existing::KeepAs(base.spare_name());
                (Some(base), existing)
            }
            _ => (None, Existing::Replace),
        })
    }

    pub fn run(self, events: &dyn Subscriber) -> anyhow::Result<ExitCode> {
        prepare_to_checkpoint();
        let _lock = if self.is_streamed() { None } else { lock_image(&self.output, events)? };
        let (base, existing) = self.base()?;
        let destination = if self.is_streamed() {
            ensure!(!self.json, "the image and --json cannot both go to stdout; give -o a file");
            ensure!(
                !std::io::stdout().is_terminal(),
                "stdout is a terminal; redirect it, or give -o a file"
            );
            Destination::Stream(crate::cli::input::inherited(1)?)
        } else {
            Destination::file(&self.output, existing)?
        };
        let options = CheckpointOptions {
            hold: self.kill,
            uncompressed: self.no_compress,
            embed_everything: self.save_all,
            base,
            track_changes: self.incremental.is_some() && !self.kill,
        };
        let policy = Policy { prove: self.kill, close_connections: self.close_connections };
        let taken = checkpoint_with(
            Scope::Tree(Pid::from_raw(self.pid)),
            destination,
            &options,
            policy,
            events,
        )?;
        let summary = taken.summary.clone();
        if self.kill {
            taken.signal(libc::SIGKILL);
        }
        if self.json {
            output::print_json(&summary)?;
        } else {
            let name = if self.is_streamed() { Path::new("the image") } else { &self.output };
            events.notice(format!("wrote {}: {summary}", name.display()));
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// How long a checkpoint may take to end by itself, once it has been asked to.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);

/// Makes sure that this process, which does nothing but checkpoint, never stands in the job's way.
pub fn prepare_to_checkpoint() {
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
