//! A fork of a process that never runs: it only keeps the memory of one instant.

use nix::sched::{sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use super::{PtraceError, Result, Running, Stopped, wait};
use crate::arch::signal_frame::{FRAMES_LIMIT, Frames};
use crate::model::Span;
use crate::sys::headroom;

/// The copy is killed when this is dropped, or when the tracing thread ends. Any thread can read its memory.
#[derive(Debug)]
pub struct FrozenCopy {
    pid: Pid,
    frames: Frames,
    /// `None` until it has settled.
    thread: Option<Stopped>,
}

impl FrozenCopy {
    pub(super) fn new(pid: Pid, frames: Frames) -> Self {
        Self { pid, frames, thread: None }
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Parts the copy from the original. This is not urgent, and best done once the original runs again.
    pub fn settle(&mut self) -> Result<()> {
        headroom::be_killed_first(self.pid);
        // Its exit takes time, which a pinned program's own core should not spend.
        let _ = sched_getaffinity(Pid::from_raw(0)).map(|cpus| sched_setaffinity(self.pid, &cpus));
        let thread = self.thread.insert(Running::adopt(self.pid).wait()?);
        thread.kill_with_tracer()?;
        // Before Linux 5.9 this fails, and the table stays shared until the copy ends.
        let all = [0, u32::MAX.into(), libc::CLOSE_RANGE_UNSHARE.into()];
        let (registers, then) = (thread.registers()?, self.frames.exit());
        thread.run_call(&self.frames.calling(&registers, libc::SYS_close_range, &all, then))?;
        wait::collect_stop(self.pid);
        Ok(())
    }

    /// Gives up the settled copy's pages in `span`, which the original can then write without their being copied.
    pub fn discard(&mut self, span: Span) -> Result<()> {
        let thread = self.thread.as_mut().ok_or(PtraceError::Gone(self.pid))?;
        let arguments = [span.start.0, span.len(), libc::MADV_DONTNEED as u64];
        let calling = self.frames.calling(
            &thread.registers()?,
            libc::SYS_madvise,
            &arguments,
            self.frames.exit(),
        );
        thread.run_call(&calling).map(drop)
    }

    /// Clears what the injection left on the settled copy's stack.
    pub fn wipe_frames(&mut self) -> Result<()> {
        self.discard(Span::at(self.frames.base, FRAMES_LIMIT))
    }

    /// Blocks until something has killed the copy.
    pub fn outlive(self) {
        wait::until_dead(self.pid);
    }
}

impl Drop for FrozenCopy {
    fn drop(&mut self) {
        match self.thread.take() {
            Some(thread) => thread.kill(),
            None => wait::kill_and_reap(self.pid),
        }
    }
}
