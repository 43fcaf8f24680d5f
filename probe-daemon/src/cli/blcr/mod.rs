//! BLCR's three commands, with its flags and its exit statuses. The binaries of those names call `probe blcr`.

mod checkpoint;
mod hooks;
mod restart;
mod run;

use std::ffi::OsString;
use std::fmt::Display;
use std::io;
use std::process::ExitCode;

use clap::{ArgAction, CommandFactory, Parser};
use nix::sys::signal::Signal;

use crate::cli::output;
use crate::events::{Silent, Subscriber};
use crate::restart::JobError;
use crate::sys::ptrace::PtraceError;

const BAD_USAGE: i32 = 255;

/// Act as one of BLCR's commands
#[derive(clap::Args)]
pub struct Arguments {
    command: Name,
    #[arg(last = true)]
    arguments: Vec<OsString>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Name {
    #[value(name = "cr_run")]
    Run,
    #[value(name = "cr_checkpoint")]
    Checkpoint,
    #[value(name = "cr_restart")]
    Restart,
}

/// The three commands, for their man pages.
pub fn definitions() -> [clap::Command; 3] {
    [run::CrRun::command(), checkpoint::CrCheckpoint::command(), restart::CrRestart::command()]
}

/// BLCR's commands exit with an errno.
struct Failure {
    code: i32,
    what: String,
}

impl Failure {
    fn new(code: i32, what: impl Display) -> Self {
        Self { code, what: what.to_string() }
    }

    fn refusing(flag: &str, why: &str) -> Self {
        Self::new(BAD_USAGE, format_args!("{flag} is not supported: {why}"))
    }
}

fn errno_of(error: &io::Error) -> i32 {
    error.raw_os_error().unwrap_or(match error.kind() {
        io::ErrorKind::NotFound => libc::ENOENT,
        io::ErrorKind::PermissionDenied => libc::EACCES,
        io::ErrorKind::AlreadyExists => libc::EEXIST,
        io::ErrorKind::StorageFull => libc::ENOSPC,
        io::ErrorKind::QuotaExceeded => libc::EDQUOT,
        io::ErrorKind::BrokenPipe => libc::EPIPE,
        _ => libc::EIO,
    })
}

impl From<JobError> for Failure {
    fn from(error: JobError) -> Self {
        let code = match &error {
            JobError::Ptrace(PtraceError::Gone(_)) => libc::ESRCH,
            JobError::Ptrace(PtraceError::AlreadyTraced { .. }) => libc::EBADRQC,
            JobError::Ptrace(PtraceError::Unresponsive(_)) => libc::EBUSY,
            JobError::Ptrace(_) | JobError::Unfit(_) => libc::EPERM,
            JobError::Unsupported { .. } => libc::EOPNOTSUPP,
            JobError::BadImage { .. } | JobError::Unreadable { .. } | JobError::Outside(_) => {
                libc::EINVAL
            }
            JobError::Io { cause, .. } | JobError::Output(cause) => errno_of(cause),
            JobError::Cancelled => libc::ECANCELED,
        };
        Self::new(code, error)
    }
}

/// The flags that `cr_checkpoint` and `cr_restart` share.
#[derive(clap::Args)]
#[command(next_help_heading = "Afterwards, the last one counting")]
struct Common {
    /// Let the job run (the default)
    #[arg(long, overrides_with_all = AFTERWARDS)]
    run: bool,
    /// Send every process of the job this signal
    #[arg(short = 'S', long, value_name = "N", value_parser = signal_number, overrides_with_all = AFTERWARDS)]
    signal: Option<i32>,
    /// Send SIGSTOP
    #[arg(long, overrides_with_all = AFTERWARDS)]
    stop: bool,
    /// Send SIGTERM
    #[arg(long, overrides_with_all = AFTERWARDS)]
    term: bool,
    /// Send SIGABRT
    #[arg(long, overrides_with_all = AFTERWARDS)]
    abort: bool,
    /// Send SIGKILL
    #[arg(long, overrides_with_all = AFTERWARDS)]
    kill: bool,
    /// Send SIGCONT
    #[arg(long, overrides_with_all = AFTERWARDS)]
    cont: bool,
    /// Print no errors or warnings
    #[arg(short, long, help_heading = "Options")]
    quiet: bool,
    /// Accepted, as are --kmsg-error and --kmsg-warning: there is no kernel module to have messages
    #[arg(long, aliases = ["kmsg-error", "kmsg-warning"], help_heading = "Options")]
    kmsg_none: bool,
    /// Print help
    #[arg(short, long, short_alias = '?', action = ArgAction::Help, help_heading = "Options")]
    help: Option<bool>,
}

const AFTERWARDS: [&str; 7] = ["run", "signal", "stop", "term", "abort", "kill", "cont"];

fn signal_number(text: &str) -> Result<i32, &'static str> {
    let named = || {
        format!("SIG{}", text.trim_start_matches("SIG"))
            .parse()
            .ok()
            .map(|signal: Signal| signal as i32)
    };
    text.parse()
        .ok()
        .or_else(named)
        .filter(|number| (0..=64).contains(number))
        .ok_or("no such signal")
}

impl Common {
    fn signal(&self) -> Option<i32> {
        let flags = [
            (self.stop, libc::SIGSTOP),
            (self.term, libc::SIGTERM),
            (self.abort, libc::SIGABRT),
            (self.kill, libc::SIGKILL),
            (self.cont, libc::SIGCONT),
        ];
        let flagged = flags.into_iter().find_map(|(given, signal)| given.then_some(signal));
        flagged.or(self.signal).filter(|&signal| signal != 0)
    }

    fn events<'a>(&self, events: &'a dyn Subscriber) -> &'a dyn Subscriber {
        if self.quiet { &Silent } else { events }
    }

    fn report(&self, failure: Failure) -> ExitCode {
        if !self.quiet {
            output::say(failure.what);
        }
        ExitCode::from(failure.code as u8)
    }
}

/// Prints why a command line is refused, or the help or version that it asks for.
fn usage(error: &clap::Error) -> ExitCode {
    let _ = error.print();
    ExitCode::from(if error.use_stderr() { BAD_USAGE as u8 } else { 0 })
}

impl Arguments {
    fn parse<T: Parser>(&self) -> Result<T, clap::Error> {
        let name = OsString::from(T::command().get_name());
        T::try_parse_from([&name].into_iter().chain(&self.arguments))
    }

    pub fn run(self, events: &dyn Subscriber) -> ExitCode {
        let outcome = match self.command {
            Name::Run => self.parse().map(run::CrRun::run),
            Name::Checkpoint => self.parse().map(|it: checkpoint::CrCheckpoint| it.run(events)),
            Name::Restart => match self.parse::<restart::CrRestart>() {
                Err(error) if error.use_stderr() => {
                    Ok(restart::refuse(&self.arguments, &error, events))
                }
                parsed => parsed.map(|command| command.run(events)),
            },
        };
        outcome.unwrap_or_else(|error| usage(&error))
    }
}
