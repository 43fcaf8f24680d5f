//! A thread that runs no code of its own, only the system calls that turn it into one of the job's.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use libc::user_regs_struct;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::arch::{interrupted, jumps};
use crate::model::{Address, PAGE_BYTES, Span};
use crate::restart::error::{Doing, JobError, Result};
use crate::restart::inside::{Inside, NO_FILE, attempt, call};
use crate::restart::proc;
use crate::restart::state::maps;
use crate::restart::state::vdso::Vdso;
use crate::sys::ptrace::{PtraceError, RemoteMemory, Running, Stop, Stopped, threads_of};

/// A page with a `syscall` instruction, a page for answers, and the rest for arguments.
const WORKSPACE_BYTES: u64 = 16 * PAGE_BYTES;
const ARGUMENTS: u64 = 2 * PAGE_BYTES;
/// Room for the workspace and a vDSO is looked for at multiples of this, far from heaps and stacks.
const HARBOUR_SPACING: u64 = 1 << 38;
const HARBOUR_BYTES: u64 = 2 << 20;
const USER_ADDRESSES_END: u64 = 1 << 47;

const THREAD: i32 = libc::CLONE_VM
    | libc::CLONE_FS
    | libc::CLONE_FILES
    | libc::CLONE_SIGHAND
    | libc::CLONE_THREAD
    | libc::CLONE_SYSVSEM;

/// Dropped before it is [released](Self::release), it kills its process.
pub struct Blank {
    tid: Pid,
    thread: Option<Stopped>,
    memory: RemoteMemory,
    workspace: Address,
    /// Where the next argument goes, from the workspace's start.
    next: u64,
}

/// Opens a process's memory for writing, whatever its pages' protection.
pub fn open_memory(tid: Pid) -> Result<File> {
    File::options().write(true).open(format!("/proc/{tid}/mem")).doing("open the job's memory")
}

impl Blank {
    /// Takes over a sleeping child of a keeper.
    pub fn seize(pid: Pid) -> Result<Self> {
        let thread = Running::seize(pid)?.stop()?;
        thread.kill_with_tracer()?;
        let mut blank = Self::new(thread, Address(0))?;
        blank.begin()?;
        Ok(blank)
    }

    fn new(thread: Stopped, workspace: Address) -> Result<Self> {
        let (tid, memory) = (thread.tid(), RemoteMemory::open(thread.tid())?);
        Ok(Self { tid, thread: Some(thread), memory, workspace, next: ARGUMENTS })
    }

    /// Gets a first workspace, by way of a `syscall` written over the next instruction.
    fn begin(&mut self) -> Result<()> {
        self.workspace = Address(self.stopped()?.registers()?.rip);
        self.poke(self.workspace, &jumps::SYSCALL)?;
        self.move_workspace(Address(0), 0)
    }

    fn move_workspace(&mut self, to: Address, flags: i32) -> Result<()> {
        let flags = flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let start = call!(
            self,
            SYS_mmap,
            to.0,
            WORKSPACE_BYTES,
            libc::PROT_READ | libc::PROT_WRITE,
            flags,
            NO_FILE,
            0
        );
        self.poke(Address(start), &jumps::SYSCALL)?;
        call!(self, SYS_mprotect, start, PAGE_BYTES, libc::PROT_READ | libc::PROT_EXEC);
        self.workspace = Address(start);
        Ok(())
    }

    pub fn tid(&self) -> Pid {
        self.tid
    }

    pub fn stopped(&self) -> Result<&Stopped> {
        Ok(self.thread.as_ref().ok_or(PtraceError::Gone(self.tid))?)
    }

    fn step(
        &mut self,
        how: impl FnOnce(Stopped) -> std::result::Result<Running, PtraceError>,
    ) -> Result<Stop> {
        let thread = how(self.thread.take().ok_or(PtraceError::Gone(self.tid))?)?.wait()?;
        Ok(self.thread.insert(thread).reason())
    }

    fn run_until(&mut self, stop: Stop) -> Result<()> {
        loop {
            match self.step(Stopped::resume_to_call)? {
                reached if reached == stop => return Ok(()),
                // All else is blocked, so this is SIGSTOP or a fault.
                Stop::Signal(signal) if signal != libc::SIGSTOP => {
                    return Err(JobError::Unfit(format!(
                        "it got signal {signal} while being rebuilt"
                    )));
                }
                _ => {}
            }
        }
    }

    fn aim(&mut self, number: i64, arguments: &[u64]) -> Result<()> {
        let thread = self.stopped()?;
        let registers = interrupted::with_call(&thread.registers()?, number, arguments);
        let (rip, rsp) = (self.workspace.0, self.scratch());
        Ok(thread.set_registers(&user_regs_struct { rip, rsp, ..registers })?)
    }

    /// Has the thread stop where it would take a signal, before it runs any instruction.
    pub fn stop_as_for_signal(&mut self) -> Result<()> {
        self.stopped()?.interrupt_again()?;
        self.step(Stopped::resume).map(drop)
    }

    /// Begins a call that would block, and interrupts it. Returns what it left in `rax`.
    pub fn interrupted_call(&mut self, number: i64, arguments: &[u64]) -> Result<u64> {
        self.aim(number, arguments)?;
        self.run_until(Stop::CallEntry)?;
        self.stop_as_for_signal()?;
        Ok(self.stopped()?.registers()?.rax)
    }

    /// Writes even to pages that the process may only read.
    pub fn poke(&self, address: Address, bytes: &[u8]) -> Result<()> {
        open_memory(self.tid)?.write_all_at(bytes, address.0).doing("write to the job's memory")
    }

    /// Places an argument in the blank's memory, where it stays for the next few calls.
    pub fn put<T: bytemuck::Pod>(&mut self, values: &[T]) -> Result<u64> {
        let bytes: &[u8] = bytemuck::cast_slice(values);
        if self.next + bytes.len() as u64 > WORKSPACE_BYTES {
            self.next = ARGUMENTS;
        }
        let address = self.workspace + self.next;
        self.next += bytes.len().next_multiple_of(8) as u64;
        self.memory.write(address, bytes).doing("pass an argument to the job").map(|()| address.0)
    }

    pub fn put_text(&mut self, text: impl AsRef<OsStr>) -> Result<u64> {
        self.put(&[text.as_ref().as_encoded_bytes(), &[0]].concat())
    }

    /// Presets the place of a call's answer.
    pub fn put_answer<T: bytemuck::Pod>(&self, values: &[T]) -> Result<()> {
        self.poke(Address(self.scratch()), bytemuck::cast_slice(values))
    }

    fn spawn(&mut self, flags: i32, exit_signal: i32, id: i32) -> Result<()> {
        let flags = (flags | libc::CLONE_PTRACE) as u64;
        let arguments = [flags, 0, 0, 0, exit_signal as u64, 0, 0, 0, self.put(&[id])?, 1];
        attempt!(self, SYS_clone3, self.put(&arguments)?, size_of_val(&arguments))
            .map(drop)
            .doing(format_args!("make the job's process or thread {id}"))
    }

    fn adopt_newest(&self, listed: &[Pid]) -> Result<Self> {
        let &newest = listed.last().ok_or(PtraceError::Gone(self.tid))?;
        Self::new(Running::adopt(newest).wait()?, self.workspace)
    }

    /// Makes a child that has `pid` in the job's namespace.
    pub fn fork(&mut self, pid: i32) -> Result<Self> {
        self.spawn(0, libc::SIGCHLD, pid)?;
        self.adopt_newest(&proc::children(self.tid)?)
    }

    pub fn new_thread(&mut self, tid: i32) -> Result<Self> {
        self.spawn(THREAD, 0, tid)?;
        self.adopt_newest(&threads_of(self.tid)?)
    }

    /// Loads `program`, which never runs.
    pub fn exec(&mut self, program: &Path) -> Result<nix::Result<()>> {
        let path = self.put_text(program)?;
        if let Err(errno) =
            attempt!(self, SYS_execve, path, self.put(&[path, 0])?, self.put(&[0u64])?)
        {
            return Ok(Err(errno));
        }
        self.memory = RemoteMemory::open(self.tid)?;
        self.begin().map(Ok)
    }

    /// Unmaps everything, but moves the workspace and the vDSO to where none of `needed` is.
    pub fn empty(&mut self, needed: &[Span]) -> Result<()> {
        let areas = maps::outline(self.tid)?;
        let taken = || areas.iter().map(|area| &area.span).chain(needed);
        let harbour = (HARBOUR_SPACING..USER_ADDRESSES_END)
            .step_by(HARBOUR_SPACING as usize)
            .map(|start| Span::at(Address(start), HARBOUR_BYTES))
            .find(|harbour| taken().all(|span| span.intersection(*harbour).is_none()))
            .ok_or_else(|| JobError::Unfit("its address space has no room to work in".into()))?;
        self.move_workspace(harbour.start, libc::MAP_FIXED_NOREPLACE)?;
        if let Some(vdso) = Vdso::save(&areas, &self.memory)? {
            vdso.move_to(self, harbour.start + HARBOUR_BYTES / 2)?;
        }
        for area in areas.iter().filter(|area| !area.is_vdso_part()) {
            call!(self, SYS_munmap, area.span.start.0, area.span.len());
        }
        Ok(())
    }

    /// Ends the process with wait status `status`, for its parent to collect.
    pub fn end(mut self, status: i32) -> Result<()> {
        if libc::WIFEXITED(status) {
            self.aim(libc::SYS_exit_group, &[libc::WEXITSTATUS(status) as u64])?;
        } else {
            let signal = libc::WTERMSIG(status);
            let pid = call!(&mut self, SYS_getpid);
            // A limit of one byte forbids a core dump even to a pipe.
            let _ = attempt!(&mut self, SYS_setrlimit, libc::RLIMIT_CORE, self.put(&[1u64; 2])?);
            let _ = attempt!(&mut self, SYS_rt_sigaction, signal, self.put(&[0u64; 4])?, 0, 8);
            self.aim(libc::SYS_kill, &[pid, signal as u64])?;
            self.stopped()?.set_signal_mask(!(1 << ((signal - 1) & 63)))?;
        }
        self.release();
        Ok(())
    }

    /// The last call that any thread of the process can make.
    pub fn remove_workspace(&mut self) -> Result<()> {
        call!(self, SYS_munmap, self.workspace.0, WORKSPACE_BYTES);
        Ok(())
    }

    pub fn release(mut self) {
        self.thread = None;
    }
}

impl Drop for Blank {
    fn drop(&mut self) {
        if self.thread.is_some() {
            let _ = kill(self.tid, Signal::SIGKILL);
        }
    }
}

impl Inside for Blank {
    fn raw_call(&mut self, number: i64, arguments: &[u64]) -> Result<i64> {
        self.aim(number, arguments)?;
        self.run_until(Stop::CallExit)?;
        Ok(self.stopped()?.registers()?.rax as i64)
    }

    fn scratch(&self) -> u64 {
        (self.workspace + PAGE_BYTES).0
    }

    fn memory(&self) -> &RemoteMemory {
        &self.memory
    }
}
