//! The shell commands that `cr_restart` runs when it has succeeded or failed.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, ExitCode};

use clap::{Args, FromArgMatches};

use crate::events::Subscriber;

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Shell commands to run; one that fails gives its own exit status")]
pub(super) struct Hooks {
    /// Once the job is running; if it fails, the job is left to run on its own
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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Success,
    BadArguments,
    Temporary,
    Environmental,
    Permanent,
}

impl Outcome {
    /// Of a restart that failed with this errno. BLCR restores no locks or ports, so it never gives the last two
    /// temporary ones.
    pub fn of_errno(errno: i32) -> Self {
        use libc::{EACCES, EEXIST, EISDIR, ENOENT, ENOTDIR, EPERM};
        match errno {
            libc::ENOMEM | libc::EBUSY | libc::EAGAIN | libc::EADDRINUSE => Self::Temporary,
            EPERM | EACCES | ENOENT | EEXIST | EISDIR | ENOTDIR => Self::Environmental,
            _ => Self::Permanent,
        }
    }
}

impl Hooks {
    /// The hooks on a command line that is wrong in some other way.
    pub fn among(arguments: &[OsString]) -> Self {
        let mut words = arguments.iter().take_while(|word| *word != "--");
        let mut own = Vec::new();
        while let Some(word) = words.find(|word| word.as_bytes().starts_with(b"--run-on-")) {
            own.push(word);
            own.extend((!word.as_bytes().contains(&b'=')).then(|| words.next()).flatten());
        }
        let command = clap::Command::new("").no_binary_name(true).args_override_self(true);
        let command = Self::augment_args(command).infer_long_args(true).ignore_errors(true);
        let matches = command.try_get_matches_from(own);
        matches.and_then(|matches| Self::from_arg_matches(&matches)).unwrap_or_default()
    }

    fn after(&self, outcome: Outcome) -> Option<&OsStr> {
        let own = match outcome {
            Outcome::Success => return self.run_on_success.as_deref(),
            Outcome::BadArguments => &self.run_on_fail_args,
            Outcome::Temporary => &self.run_on_fail_temp,
            Outcome::Environmental => &self.run_on_fail_env,
            Outcome::Permanent => &self.run_on_fail_perm,
        };
        own.as_deref().or(self.run_on_failure.as_deref())
    }

    /// If the hook fails, returns the status that `cr_restart` is then to exit with, in silence.
    pub fn run(&self, outcome: Outcome, events: &dyn Subscriber) -> Option<ExitCode> {
        let hook = self.after(outcome).filter(|hook| !hook.is_empty())?;
        let code = match Command::new("/bin/sh").arg("-c").arg(hook).status() {
            Ok(status) => status.code().map_or(u8::MAX, |code| code as u8),
            Err(error) => {
                events.notice(format!("cannot run a hook: {error}"));
                127
            }
        };
        (code != 0).then(|| code.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_fall_into_blcrs_classes() {
        let all = |errnos: &[i32], class| errnos.iter().all(|&it| Outcome::of_errno(it) == class);
        assert!(all(&[libc::ENOMEM, libc::EBUSY], Outcome::Temporary));
        assert!(all(&[libc::EEXIST, libc::EISDIR, libc::ENOTDIR], Outcome::Environmental));
        assert!(all(&[libc::EROFS, libc::EIO, libc::EINVAL, libc::EBADF], Outcome::Permanent));
    }
}
