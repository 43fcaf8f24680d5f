//! Why a job cannot be checkpointed or restarted.

use std::fmt::Display;
use std::io;

use nix::unistd::Pid;

use crate::capture::Hazard;
use crate::sys::ptrace::PtraceError;

const TRY_AGAIN: &str = ", so try again";

pub type Result<T> = std::result::Result<T, JobError>;

#[derive(Debug, thiserror::Error)]
pub enum JobError {
    /// The job holds something that no restart could bring back.
    #[error("cannot checkpoint PID {pid} ({name}): {why}; the job runs on")]
    Unsupported { pid: Pid, name: String, why: String },
    #[error("cannot use {image}: {why}")]
    BadImage { image: String, why: String },
    /// The image may be sound: the file system failed, or another version of Probe wrote it.
    #[error("cannot use {image}: {why}")]
    Unreadable { image: String, why: String },
    /// The image is sound, but this machine or user does not suit it.
    #[error("cannot restart the job here: {0}")]
    Unfit(String),
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: io::Error },
    /// An error that already says what failed.
    #[error(transparent)]
    Output(io::Error),
    #[error(transparent)]
    Ptrace(#[from] PtraceError),
    #[error("this command is for use within {0}")]
    Outside(&'static str),
    #[error("the checkpoint was cancelled; the job runs on")]
    Cancelled,
}

impl JobError {
    pub(super) fn unsupported(pid: Pid, why: impl Display) -> Self {
        let name = std::fs::read(format!("/proc/{pid}/comm")).unwrap_or_default();
        let name = String::from_utf8_lossy(name.trim_ascii_end()).into_owned();
        Self::Unsupported { pid, name, why: why.to_string() }
    }

    /// A refusal for something that the job may soon be done with.
    pub(super) fn busy(pid: Pid, why: impl Display) -> Self {
        Self::unsupported(pid, format_args!("{why}{TRY_AGAIN}"))
    }

    pub(super) fn is_busy(&self) -> bool {
        matches!(self, Self::Unsupported { why, .. } if why.ends_with(TRY_AGAIN))
    }

    /// Why a thread of `pid` cannot be made to run system calls.
    pub(super) fn hazard(pid: Pid) -> impl Fn(Hazard) -> Self {
        move |hazard| match hazard {
            Hazard::Ptrace(error) => error.into(),
            Hazard::CriticalSection => Self::busy(pid, hazard),
            hazard => Self::unsupported(pid, hazard),
        }
    }

    /// For an index in an image that leads nowhere.
    pub(super) fn lacking(what: &str) -> Self {
        Self::Unfit(format!("the image names {what} that it lacks"))
    }
}

/// Names the action that an operating-system error belongs to.
pub(super) trait Doing<T> {
    /// `action` completes "cannot …".
    fn doing(self, action: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> Doing<T> for std::result::Result<T, E> {
    fn doing(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| JobError::Io { action: action.to_string(), cause: cause.into() })
    }
}
