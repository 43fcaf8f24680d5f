//! Stands in for a pidfd before Linux 5.3: a pipe that becomes readable when a process has ended.

use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::sys::stat::Mode;
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;
use procfs::FromRead;
use procfs::process::Stat;

use super::task_status::TaskStatus;

/// The end of a process that is no child is seen within this share of the time for which it was watched.
const PRECISION: u32 = 200;
const SHORTEST_PAUSE: Duration = Duration::from_micros(500);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// The folder of a process's main thread in `/proc`. Once open, it never leads to a later owner of the id.
#[derive(Clone)]
pub(super) struct ProcFolder(Arc<File>);

impl ProcFolder {
    /// Fails as `pidfd_open` does.
    pub fn open(pid: Pid) -> io::Result<Self> {
        let folder = match File::open(format!("/proc/{pid}/task/{pid}")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Errno::ESRCH.into()),
            folder => folder,
        }?;
        match TaskStatus::of(pid) {
            Some(status) if status.pid("Tgid") != pid => Err(Errno::EINVAL.into()),
            _ => Ok(Self(folder.into())),
        }
    }

    /// A shortage of descriptors or of memory is not taken for an end.
    pub fn has_ended(&self) -> bool {
        let mut text = Vec::new();
        let read = openat(&*self.0, "stat", OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty())
            .map_err(io::Error::from)
            .and_then(|file| File::from(file).read_to_end(&mut text));
        match read {
            // A main thread that has ended is a zombie for as long as the others run.
            Ok(_) => Stat::from_read(&text[..])
                .is_ok_and(|stat| matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1),
            Err(error) => matches!(error.raw_os_error(), Some(libc::ESRCH | libc::ENOENT)),
        }
    }

    /// Starts a thread, which lasts until the process has ended or the pipe is closed.
    pub fn watch(&self, pid: Pid) -> io::Result<OwnedFd> {
        let (reader, writer) = io::pipe()?;
        let folder = self.clone();
        // The thread inherits the mask, and so takes no signal that is meant to wake its starter.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let started = std::thread::Builder::new()
            .name("end-watcher".into())
            .spawn(move || folder.report_end(pid, writer));
        mask.thread_set_mask()?;
        started.map(|_| reader.into())
    }

    fn report_end(&self, pid: Pid, mut pipe: PipeWriter) {
        let since = Instant::now();
        while !self.has_ended() {
            // For a child or a tracee this sleeps until its end or its next stop, and collects neither.
            let is_ours = waitid(Id::Pid(pid), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT)
                != Err(Errno::ECHILD);
            let pause = match is_ours {
                true if self.has_ended() => break,
                true => SHORTEST_PAUSE,
                false => (since.elapsed() / PRECISION).clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
            };
            let mut closed = [PollFd::new(pipe.as_fd(), PollFlags::empty())];
            if ppoll(&mut closed, Some(pause.into()), None) == Ok(1) {
                return;
            }
        }
        // Closing the pipe would not do, since a fork may hold this end too.
        let _ = pipe.write(&[0]);
    }
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn the_pipe_is_readable_once_the_process_has_ended_and_not_before() {
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let pid = Pid::from_raw(child.id() as i32);
        let folder = ProcFolder::open(pid).unwrap();
        let pipe = folder.watch(pid).unwrap();
        let readable = |timeout: Option<Duration>| {
            let mut fds = [PollFd::new(pipe.as_fd(), PollFlags::POLLIN)];
            ppoll(&mut fds, timeout.map(Into::into), None) == Ok(1)
        };
        assert!(!readable(Some(Duration::from_millis(20))) && !folder.has_ended());
        drop(child.stdin.take());
        assert!(readable(None) && folder.has_ended());
        assert!(child.wait().unwrap().success(), "its status is left for its parent");
        assert!(folder.has_ended());
    }

    #[test]
    fn only_a_process_can_be_opened() {
        let errno = |pid| ProcFolder::open(pid).err().and_then(|error| error.raw_os_error());
        assert_eq!(errno(Pid::from_raw(i32::MAX)), Some(libc::ESRCH));
        let of_thread = std::thread::spawn(move || errno(nix::unistd::gettid()));
        assert_eq!(of_thread.join().unwrap(), Some(libc::EINVAL));
    }
}
