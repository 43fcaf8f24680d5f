//! `cr_checkpoint`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::ArgAction;
use nix::unistd::Pid;

use super::{Common, Failure};
use crate::cli::checkpoint::prepare_to_checkpoint;
use crate::cli::input::inherited;
use crate::events::{Event, Subscriber};
use crate::restart::{
    CheckpointOptions, Destination, Existing, JobError, Policy, Scope, checkpoint_with, lock_image,
};

const SCOPES: [&str; 4] = ["tree", "pid", "pgid", "sid"];
const POLICIES: [&str; 4] = ["atomic", "backup", "clobber", "noclobber"];
const SAVES: [&str; 2] = ["save_all", "save_none"];
/// The signals that do not end a process by default.
const SPARING: [i32; 8] = [
    libc::SIGSTOP,
    libc::SIGCONT,
    libc::SIGTSTP,
    libc::SIGTTIN,
    libc::SIGTTOU,
    libc::SIGCHLD,
    libc::SIGURG,
    libc::SIGWINCH,
];

/// Checkpoint a job, as BLCR's command of this name does
#[derive(clap::Parser)]
#[command(name = "cr_checkpoint", version, disable_help_flag = true, args_override_self = true)]
#[command(infer_long_args = true, after_help = "Example:\n  cr_checkpoint --term -f job.ckpt 4312")]
pub struct CrCheckpoint {
    /// The id of a process, group or session
    #[arg(value_parser = clap::value_parser!(i32).range(1..))]
    id: i32,
    /// The process and its descendants (the default)
    #[arg(short = 'T', long, overrides_with_all = SCOPES)]
    tree: bool,
    /// The process alone
    #[arg(short, long, alias = "process", overrides_with_all = SCOPES)]
    pid: bool,
    /// A process group
    #[arg(short = 'g', long, alias = "group", overrides_with_all = SCOPES)]
    pgid: bool,
    /// A session
    #[arg(short, long, alias = "session", overrides_with_all = SCOPES)]
    sid: bool,
    /// Write context.ID in the working directory (the default)
    #[arg(short, long)]
    cwd: bool,
    /// Write this file
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// Write to this open descriptor
    #[arg(short = 'F', long, value_name = "N")]
    fd: Option<i32>,
    /// Replace an existing file only once the new one is complete (the default)
    #[arg(long, overrides_with_all = POLICIES)]
    atomic: bool,
    /// Keep an existing file as NAME, or with .~N~ added to its name
    #[arg(long, value_name = "NAME", require_equals = true, overrides_with_all = POLICIES)]
    backup: Option<Option<PathBuf>>,
    /// The same as --atomic
    #[arg(long, overrides_with_all = POLICIES)]
    clobber: bool,
    /// Fail if the file exists
    #[arg(long, overrides_with_all = POLICIES)]
    noclobber: bool,
    /// Accepted, as is --nosync: the image is always put on disk
    #[arg(long, alias = "nosync")]
    sync: bool,
    /// Also embed mapped data files of more than 256 MiB
    #[arg(long, aliases = ["save-private", "save-shared"], overrides_with_all = SAVES)]
    save_all: bool,
    /// Accepted, as is --save-exe: programs and libraries are always embedded
    #[arg(long, alias = "save-exe", overrides_with_all = SAVES)]
    save_none: bool,
    /// Fail if a process is traced (the default); --ptracer-error is accepted too
    #[arg(long, alias = "ptracer-error")]
    ptraced_error: bool,
    /// Save connections that leave the job as closed, rather than refuse them
    #[arg(long)]
    close_connections: bool,
    /// Give up after this many seconds
    #[arg(short, long, value_name = "SEC")]
    time: Option<u32>,
    /// Say what was written
    #[arg(short, long, action = ArgAction::Count)]
    verbose: u8,
    #[command(flatten)]
    refused: Refused,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
struct Refused {
    #[arg(short, long, hide = true)]
    dir: Option<PathBuf>,
    #[arg(long, hide = true)]
    ptraced_skip: bool,
    #[arg(long, hide = true)]
    ptraced_allow: bool,
    #[arg(long, hide = true)]
    ptracer_skip: bool,
}

impl Refused {
    fn check(&self) -> Result<(), Failure> {
        const TRACED: &str = "a process can have only one tracer; detach the debugger first";
        let flags = [
            (self.dir.is_some(), "--dir", "an image is one file; use --file"),
            (self.ptraced_skip, "--ptraced-skip", TRACED),
            (self.ptraced_allow, "--ptraced-allow", TRACED),
            (self.ptracer_skip, "--ptracer-skip", TRACED),
        ];
        flags
            .into_iter()
            .find(|flag| flag.0)
            .map_or(Ok(()), |(_, flag, why)| Err(Failure::refusing(flag, why)))
    }
}

/// Cancels a checkpoint that takes too long.
struct Deadline<'a>(Option<Instant>, &'a dyn Subscriber);

impl Subscriber for Deadline<'_> {
    fn emit(&self, event: Event) {
        self.1.emit(event);
    }

    fn cancelled(&self) -> bool {
        self.0.is_some_and(|deadline| Instant::now() > deadline)
    }
}

impl CrCheckpoint {
    fn scope(&self) -> Scope {
        let id = Pid::from_raw(self.id);
        match (self.pid, self.pgid, self.sid) {
            (true, ..) => Scope::Process(id),
            (_, true, _) => Scope::Group(id),
            (.., true) => Scope::Session(id),
            _ => Scope::Tree(id),
        }
    }

    fn path(&self) -> PathBuf {
        self.file.clone().unwrap_or_else(|| format!("context.{}", self.id).into())
    }

    fn destination(&self) -> Result<Destination, Failure> {
        if [self.cwd, self.file.is_some(), self.fd.is_some()].iter().filter(|&&given| given).count()
            > 1
        {
            return Err(Failure::new(libc::EINVAL, "give only one of --cwd, --file and --fd"));
        }
        if let Some(fd) = self.fd {
            return inherited(fd)
                .map(Destination::Stream)
                .map_err(|error| Failure::new(libc::EBADF, error));
        }
        let existing = match &self.backup {
            Some(name) => name.clone().map_or(Existing::KeepNumbered, Existing::KeepAs),
            None if self.noclobber => Existing::Refuse,
            None => Existing::Replace,
        };
        let destination = Destination::file(&self.path(), existing)?;
        destination.make_read_only()?;
        Ok(destination)
    }

    fn checkpoint(&self, events: &dyn Subscriber) -> Result<(), Failure> {
        self.refused.check()?;
        prepare_to_checkpoint();
        let limit = self
            .time
            .filter(|&seconds| seconds > 0)
            .map(|seconds| Duration::from_secs(seconds.into()));
        let events = Deadline(limit.map(|limit| Instant::now() + limit), events);
        let signal = self.common.signal();
        let options = CheckpointOptions {
            hold: signal.is_some(),
            embed_everything: self.save_all,
            ..Default::default()
        };
        let prove = signal.is_some_and(|signal| !SPARING.contains(&signal));
        let policy = Policy { prove, close_connections: self.close_connections };
        let lock = self.fd.map_or_else(|| lock_image(&self.path(), &events), |_| Ok(None));
        let destination = self.destination()?;
        let take = |_lock| checkpoint_with(self.scope(), destination, &options, policy, &events);
        let taken = match lock.and_then(take) {
            Err(JobError::Cancelled) if events.cancelled() => {
                return Err(Failure::new(
                    libc::ETIMEDOUT,
                    "the checkpoint ran out of time; the job runs on",
                ));
            }
            taken => taken?,
        };
        if self.verbose > 0 {
            events.notice(format!("wrote the image: {}", taken.summary));
        }
        if let Some(signal) = signal {
            taken.signal(signal);
        }
        Ok(())
    }

    pub fn run(self, events: &dyn Subscriber) -> ExitCode {
        let outcome = self.checkpoint(self.common.events(events));
        outcome.map_or_else(|failure| self.common.report(failure), |()| ExitCode::SUCCESS)
    }
}
