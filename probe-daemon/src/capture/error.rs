//! Why a snapshot was not taken. Users read these as the reason for a gap in their probe.

use std::io;

use nix::unistd::Pid;

use super::plan::living_thread;
use crate::sys::ptrace::PtraceError;
use crate::sys::task_status::TaskStatus;

#[derive(Debug, thiserror::Error)]
pub enum CaptureError {
    #[error("the program had ended")]
    Gone,
    /// Another attempt may well succeed.
    #[error(transparent)]
    TryLater(#[from] Obstacle),
    #[error(transparent)]
    Refused(PtraceError),
    #[error("it is a 32-bit program, and Probe replays only 64-bit code")]
    Not64Bit,
    #[error(
        "it reserves {gib} GiB of address space, which takes too long to search before Linux 6.7"
    )]
    TooSparse { gib: u64 },
    #[error("the snapshot failed: {0}")]
    Io(io::Error),
}

/// A state of the program or its machine that passes.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("the program was suspended")]
    Suspended,
    #[error("the program was waiting in a system call that a snapshot would disturb")]
    Asleep,
    #[error("a thread was waiting in the kernel, and could not be stopped")]
    Unresponsive,
    #[error("the program was starting another, losing a thread, or being sampled")]
    Busy,
    #[error("a thread was about to take a signal, or was inside a restartable sequence")]
    CriticalSection,
    #[error(
        "a snapshot needs {} MiB of memory, and only {} MiB were free; raise the job's memory limit",
        needed >> 20,
        free >> 20
    )]
    MemoryLow { needed: u64, free: u64 },
    #[error("the snapshot's copy of the program was killed, perhaps for lack of memory")]
    CopyKilled,
}

impl CaptureError {
    /// An exit or an exec makes any step fail, in its own way. What is left of the process tells which it was.
    pub(super) fn reconsidered(self, pid: Pid) -> Self {
        match (self, living_thread(pid)) {
            (error @ Self::Refused(_), None)
                if TaskStatus::of(pid).is_some_and(|s| s.is_kernel_thread()) =>
            {
                error
            }
            (_, None) => Self::Gone,
            (Self::Gone, Some(_)) => Obstacle::Busy.into(),
            (Self::Io(error), Some(_)) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Obstacle::Busy.into()
            }
            (error, Some(_)) => error,
        }
    }
}

impl From<PtraceError> for CaptureError {
    fn from(error: PtraceError) -> Self {
        match error {
            PtraceError::Gone(_) => Self::Gone,
            PtraceError::Unresponsive(_) => Obstacle::Unresponsive.into(),
            PtraceError::AlreadyTraced { tracer, .. } if tracer == Pid::this() => {
                Obstacle::Busy.into()
            }
            error => Self::Refused(error),
        }
    }
}

impl From<io::Error> for CaptureError {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::ENOENT | libc::ESRCH) => Self::Gone,
            _ => Self::Io(error),
        }
    }
}
