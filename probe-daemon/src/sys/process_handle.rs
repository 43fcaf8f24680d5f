//! A handle on one process that a reused PID cannot confuse: a pidfd, where the kernel has them.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::unistd::Pid;

use super::end_watcher::ProcFolder;
use super::open_files::{is_unavailable, pidfd};

pub struct ProcessHandle {
    pid: Pid,
    /// It is readable once the process has ended.
    fd: OwnedFd,
    /// Where `fd` is no pidfd, and so learns of the end a little late.
    folder: Option<ProcFolder>,
}

/// How a child ended, and what it and the children that it waited for used.
#[derive(Debug, Clone, Copy)]
pub struct Ending {
    pub status: ExitStatus,
    pub user_seconds: f64,
    pub kernel_seconds: f64,
    pub peak_memory_bytes: u64,
}

impl AsFd for ProcessHandle {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl ProcessHandle {
    pub fn open(pid: Pid) -> io::Result<Self> {
        match pidfd(pid, 0) {
            Err(error) if is_unavailable(&error) => {
                let folder = ProcFolder::open(pid)?;
                Ok(Self { pid, fd: folder.watch(pid)?, folder: Some(folder) })
            }
            fd => Ok(Self::adopt(pid, fd?)),
        }
    }

    /// Wraps `fd`, the descriptor of a handle on process `pid` that came from elsewhere.
    pub fn adopt(pid: Pid, fd: OwnedFd) -> Self {
        Self { pid, fd, folder: None }
    }

    /// While this is false, whatever was read under the process's PID was about this process.
    pub fn has_ended(&self) -> bool {
        self.has_ended_within(Some(Duration::ZERO))
    }

    /// Sleeps until every thread has ended, the time is up or a signal comes. True in the first case.
    pub fn has_ended_within(&self, timeout: Option<Duration>) -> bool {
        let mut fds = [PollFd::new(self.fd.as_fd(), PollFlags::POLLIN)];
        ppoll(&mut fds, timeout.map(Into::into), None) == Ok(1)
            || self.folder.as_ref().is_some_and(ProcFolder::has_ended)
    }

    /// For a child that has ended. It stays a zombie, so its PID is not reused.
    ///
    /// If another process was tracing it, this waits as any parent does, until that one has seen the death.
    pub fn ending(&self) -> Option<Ending> {
        let blocking = if self.has_ended() { 0 } else { libc::WNOHANG };
        // SAFETY: all zeroes is valid for both structures, and the kernel writes nothing else.
        // The C library's `waitid` has no argument for the usage.
        let (code, value, usage) = unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            let mut usage: libc::rusage = std::mem::zeroed();
            let flags = libc::WEXITED | libc::WNOWAIT | blocking;
            let pid = self.pid.as_raw();
            let (info_at, usage_at) = (&raw mut info, &raw mut usage);
            while libc::syscall(libc::SYS_waitid, libc::P_PID, pid, info_at, flags, usage_at) < 0
                && Errno::last() == Errno::EINTR
            {}
            (info.si_code, info.si_status(), usage)
        };
        let status = match code {
            libc::CLD_EXITED => libc::W_EXITCODE(value, 0),
            libc::CLD_KILLED | libc::CLD_DUMPED => value,
            _ => return None,
        };
        let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 * 1e-6;
        Some(Ending {
            status: ExitStatus::from_raw(status),
            user_seconds: seconds(usage.ru_utime),
            kernel_seconds: seconds(usage.ru_stime),
            peak_memory_bytes: usage.ru_maxrss as u64 * 1024,
        })
    }

    /// The status of a process that has been reaped, which Linux 6.15 and later remember.
    pub fn remembered_status(&self) -> Option<ExitStatus> {
        // SAFETY: all zeroes is a valid `pidfd_info`, and the request encodes its size.
        let (result, info) = unsafe {
            let mut info: libc::pidfd_info = std::mem::zeroed();
            info.mask = libc::PIDFD_INFO_EXIT.into();
            (libc::ioctl(self.fd.as_raw_fd(), libc::PIDFD_GET_INFO, &raw mut info), info)
        };
        (result == 0 && info.mask & u64::from(libc::PIDFD_INFO_EXIT) != 0)
            .then(|| ExitStatus::from_raw(info.exit_code))
    }
}
