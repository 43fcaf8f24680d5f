//! `cr_restart`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use clap::ArgAction;

use super::{BAD_USAGE, Common, Failure};
use crate::cli::jobs::inherited;
use crate::cli::jobs::restart::see_through;
use crate::events::Subscriber;
use crate::restart::{Leadership, Reader, Ready, Relocation, RestartOptions, restart};
use crate::sys::relay;

/// Restart a job, as BLCR's command of this name does
#[derive(clap::Parser)]
#[command(
    name = "cr_restart",
    version,
    disable_help_flag = true,
    disable_version_flag = true,
    args_override_self = true
)]
#[command(after_help = "Example:\n  cr_restart context.4312")]
pub struct CrRestart {
    /// The image
    image: Option<PathBuf>,
    /// Read the image from this file
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// Read the image from this open descriptor
    #[arg(short = 'F', long, value_name = "N")]
    fd: Option<i32>,
    /// Accepted, as is --no-restore-pid: the job sees its old ids, and the rest of the machine new ones
    #[arg(long, alias = "no-restore-pid")]
    restore_pid: bool,
    /// Have the job lead its process group again, if it did
    #[arg(long, overrides_with = "no_restore_pgid")]
    restore_pgid: bool,
    /// Put the job in this command's process group (the default)
    #[arg(long)]
    no_restore_pgid: bool,
    /// Have the job lead its session again, if it did
    #[arg(long, overrides_with = "no_restore_sid")]
    restore_sid: bool,
    /// Put the job in this command's session (the default)
    #[arg(long)]
    no_restore_sid: bool,
    /// Look for the job's files under NEW instead of OLD; the first that matches counts
    #[arg(long, value_name = "OLD=NEW")]
    relocate: Vec<Relocation>,
    /// Restart even if this processor lacks features that the first one had
    #[arg(long)]
    ignore_cpu: bool,
    /// A later checkpoint of this command's id saves the job without it (the default, and --omit-always)
    #[arg(long, alias = "omit-always")]
    omit_maybe: bool,
    #[arg(long, hide = true)]
    omit_never: bool,
    /// Print the version
    #[arg(short, long, action = ArgAction::Version)]
    version: Option<bool>,
    #[command(flatten)]
    hooks: Hooks,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Shell commands to run")]
struct Hooks {
    /// When the job is about to run
    #[arg(long, value_name = "COMMAND")]
    run_on_success: Option<OsString>,
    /// After a failure that has no command of its own
    #[arg(long, value_name = "COMMAND")]
    run_on_failure: Option<OsString>,
    /// After bad arguments, or an image that cannot be opened
    #[arg(long, value_name = "COMMAND")]
    run_on_fail_args: Option<OsString>,
    /// After a failure that may pass, such as a lack of memory
    #[arg(long, value_name = "COMMAND")]
    run_on_fail_temp: Option<OsString>,
    /// After a failure that this machine causes, such as a missing file
    #[arg(long, value_name = "COMMAND")]
    run_on_fail_env: Option<OsString>,
    /// After any other failure, such as a damaged image
    #[arg(long, value_name = "COMMAND")]
    run_on_fail_perm: Option<OsString>,
}

impl Hooks {
    fn after(&self, failure: &Failure) -> Option<&OsString> {
        let own = match failure.code {
            BAD_USAGE => &self.run_on_fail_args,
            libc::ENOMEM | libc::EBUSY | libc::EAGAIN | libc::EADDRINUSE => &self.run_on_fail_temp,
            libc::EPERM | libc::EACCES | libc::ENOENT | libc::ENOTDIR | libc::EROFS => {
                &self.run_on_fail_env
            }
            _ => &self.run_on_fail_perm,
        };
        own.as_ref().or(self.run_on_failure.as_ref())
    }
}

fn run_hook(hook: Option<&OsString>, events: &dyn Subscriber) {
    if let Some(Err(error)) = hook.map(|hook| Command::new("/bin/sh").arg("-c").arg(hook).status())
    {
        events.notice(format!("cannot run a hook: {error}"));
    }
}

impl CrRestart {
    fn open(&self) -> Result<Reader, Failure> {
        let unreadable = |error: &dyn std::fmt::Display| Failure::new(BAD_USAGE, error);
        let opened = match (&self.image, &self.file, self.fd) {
            (Some(path), None, None) | (None, Some(path), None) => Reader::open(path),
            (None, None, Some(fd)) => {
                Reader::from_stream(inherited(fd).map_err(|error| unreadable(&error))?)
            }
            _ => {
                return Err(Failure::new(BAD_USAGE, "name one image: FILE, --file FILE or --fd N"));
            }
        };
        opened.map_err(|error| unreadable(&error))
    }

    fn rebuild(&self, events: &dyn Subscriber) -> Result<Ready, Failure> {
        if self.omit_never {
            return Err(Failure::refusing(
                "--omit-never",
                "a checkpoint cannot hold the restart itself",
            ));
        }
        let options = RestartOptions {
            relocations: self.relocate.clone(),
            leadership: Leadership { group: self.restore_pgid, session: self.restore_sid },
            ignore_cpu: self.ignore_cpu,
        };
        Ok(restart(self.open()?, &options, events)?)
    }

    pub fn run(self, events: &dyn Subscriber) -> ExitCode {
        let events = self.common.events(events);
        let outcome = self.rebuild(events).and_then(|job| {
            run_hook(self.hooks.run_on_success.as_ref(), events);
            if let Some(signal) = self.common.signal() {
                job.pids().for_each(|pid| relay::send(pid, signal));
            }
            Ok(see_through(job)?)
        });
        outcome.unwrap_or_else(|failure| {
            let hook = self.hooks.after(&failure);
            let code = self.common.report(failure);
            run_hook(hook, events);
            code
        })
    }
}
