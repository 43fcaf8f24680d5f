//! Makes a stopped thread run system calls, in such a way that it finds its own way back if the tracer dies.
//!
//! No code is patched and nothing is single-stepped. At every instant the thread's registers either are
//! its own, or lead through [`Frames`] to its own.

use libc::user_regs_struct;
use nix::errno::Errno;
use nix::unistd::Pid;

use super::{FrozenCopy, PtraceError, RemoteMemory, Result, Running, Stopped};
use crate::arch::signal_frame::{Errand, Frames};
use crate::model::Address;

/// Who becomes the parent of a frozen copy. It is never the process itself, which would notice.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Parent {
    /// The process's own parent.
    Same,
    /// The nearest subreaper or init, when a short-lived intermediate leaves the copy an orphan.
    Reaper,
}

/// A thread that is parked, with its signals blocked. It is put back as it was when this is dropped.
#[derive(Debug)]
pub struct Injector<'a> {
    thread: &'a mut Stopped,
    memory: &'a RemoteMemory,
    frames: Frames,
    frame_bytes: usize,
    /// The frame that the thread goes on to after a call, should the tracer die.
    then: Address,
    errands: Vec<Errand>,
    registers: user_regs_struct,
    mask: u64,
    parked: bool,
}

impl<'a> Injector<'a> {
    /// Parks a thread. [`capture::Injection`](crate::capture::Injection) knows when that is safe, and where.
    ///
    /// It runs the `errands` before it goes on, whatever becomes of the tracer.
    pub fn park(
        thread: &'a mut Stopped,
        memory: &'a RemoteMemory,
        frames: Frames,
        errands: Vec<Errand>,
    ) -> Result<Self> {
        let (registers, mask) = (thread.registers()?, thread.signal_mask()?);
        let bytes = frames.build(&registers, mask, &thread.vector_area()?, &errands);
        memory.write(frames.base, &bytes).map_err(|error| {
            let errno = Errno::from_raw(error.raw_os_error().unwrap_or(libc::EFAULT));
            PtraceError::of("process_vm_writev", thread.tid(), errno)
        })?;
        thread.set_registers(&frames.calling(&registers, libc::SYS_getpid, &[], frames.home()))?;
        let (frame_bytes, then) = (bytes.len(), frames.home());
        let injector = Self {
            thread,
            memory,
            frames,
            frame_bytes,
            then,
            errands,
            registers,
            mask,
            parked: true,
        };
        injector.thread.set_signal_mask(u64::MAX)?;
        Ok(injector)
    }

    /// [`SCRATCH_BYTES`](crate::arch::signal_frame::SCRATCH_BYTES) that calls may read and write.
    pub fn scratch(&self) -> Address {
        self.frames.scratch()
    }

    pub fn memory(&self) -> &RemoteMemory {
        self.memory
    }

    /// Runs one call that does not block. The result is the kernel's: a negative errno on failure.
    pub fn call(&mut self, number: i64, arguments: &[u64]) -> Result<i64> {
        let calling = self.frames.calling(&self.registers, number, arguments, self.then);
        Ok(self.thread.run_call(&calling)?.0)
    }

    /// Forks the process, which sees neither a child nor a signal. [`FrozenCopy::settle`] must follow.
    pub fn fork(&mut self, parent: Parent) -> Result<FrozenCopy> {
        self.thread.trace_clones(true)?;
        let copy = match parent {
            Parent::Same => {
                let calling = self.cloning(libc::CLONE_PARENT, self.frames.home());
                spawn(self.thread, &calling).map(|(_, pid)| FrozenCopy::new(pid, self.frames))
            }
            Parent::Reaper => self.fork_twice(),
        };
        self.thread.trace_clones(false)?;
        copy
    }

    /// Runs `work` on a child that shares the process's memory and has a copy of its descriptors.
    /// The process sees neither the child nor a signal.
    pub(crate) fn with_child<T>(&mut self, work: impl FnOnce(&mut Injector) -> T) -> Result<T> {
        let flags = (libc::CLONE_VM | libc::CLONE_PARENT_SETTID) as u64;
        let arguments = [flags, self.frames.exit().0, self.frames.waited_pid().0];
        let calling =
            self.frames.calling(&self.registers, libc::SYS_clone, &arguments, self.frames.wait());
        self.thread.trace_clones(true)?;
        let spawned = spawn(self.thread, &calling);
        self.thread.trace_clones(false)?;
        let (inner_pid, pid) = spawned?;
        let result = Running::adopt(pid).wait().map(|mut child| {
            let result = work(&mut Injector {
                thread: &mut child,
                then: self.frames.exit(),
                errands: Vec::new(),
                parked: false,
                ..*self
            });
            child.kill();
            result
        });
        self.call(libc::SYS_wait4, &[inner_pid as u64, 0, libc::__WALL as u64])?;
        result
    }

    fn fork_twice(&mut self) -> Result<FrozenCopy> {
        // The kernel stores the intermediate's id in the WAIT frame, so the thread reaps it even unattended.
        let calling = self.cloning(libc::CLONE_VM | libc::CLONE_PARENT_SETTID, self.frames.wait());
        let (inner_pid, pid) = spawn(self.thread, &calling)?;
        let copy = Running::adopt(pid).wait().and_then(|mut intermediate| {
            let calling = self.cloning(0, self.frames.exit());
            let spawned = spawn(&mut intermediate, &calling);
            intermediate.kill();
            spawned.map(|(_, pid)| FrozenCopy::new(pid, self.frames))
        });
        self.call(libc::SYS_wait4, &[inner_pid as u64, 0, libc::__WALL as u64])?;
        copy
    }

    /// The child sends no signal when it ends, and ends at once if it ever runs.
    /// It shares the descriptor table, which is quicker than a copy and holds no file open.
    fn cloning(&self, flags: i32, then: Address) -> user_regs_struct {
        let flags = (flags | libc::CLONE_FILES) as u64;
        let arguments = [flags, self.frames.exit().0, self.frames.waited_pid().0];
        self.frames.calling(&self.registers, libc::SYS_clone, &arguments, then)
    }

    /// Puts the thread back, as dropping does, but says whether that worked.
    pub fn finish(mut self) -> Result<()> {
        self.restore()
    }

    fn restore(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.parked) {
            return Ok(());
        }
        for (number, arguments) in std::mem::take(&mut self.errands) {
            self.call(number, &arguments)?;
        }
        // Only from this kind of stop does the kernel restart an interrupted call.
        self.thread.run_to_interrupt()?;
        self.thread.set_signal_mask(self.mask)?;
        self.thread.set_registers(&self.registers)?;
        let _ = self.memory.write(self.frames.base, &vec![0; self.frame_bytes]);
        Ok(())
    }
}

impl Drop for Injector<'_> {
    fn drop(&mut self) {
        let _ = self.restore();
    }
}

/// Returns the child's id as its parent sees it, and as this process does.
fn spawn(thread: &mut Stopped, calling: &user_regs_struct) -> Result<(i64, Pid)> {
    match thread.run_call(calling)? {
        (inner, Some(pid)) => Ok((inner, pid)),
        (error, None) => {
            Err(PtraceError::of("clone", thread.tid(), Errno::from_raw(-error as i32)))
        }
    }
}
