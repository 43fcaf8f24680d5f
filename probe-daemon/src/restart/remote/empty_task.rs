//! A process or thread that runs no code of its own, only the system calls that turn it into one of the job's.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixDatagram;
use std::rc::Rc;

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{NO_FILE, PRIVATE_ANONYMOUS, READ_WRITE, Remote, attempt, call};
use crate::arch::pointers::{InCall, Pointers};
use crate::arch::{interrupted, jumps};
use crate::model::{Address, PAGE_BYTES, Span};
use crate::restart::error::{Doing, JobError, Result};
use crate::restart::proc;
use crate::sys::namespace_init::LAST_ID_FILE;
use crate::sys::ptrace::{PtraceError, RemoteMemory, Running, Stop, Stopped};
use crate::sys::sockets;

/// A page with a `syscall` instruction, a page for answers, and the rest for arguments.
const WORKSPACE_BYTES: u64 = 64 * PAGE_BYTES;
const ARGUMENTS: u64 = 2 * PAGE_BYTES;

/// A `cmsghdr` with one descriptor.
const RIGHTS_BYTES: i32 = 20;

const THREAD: i32 = libc::CLONE_VM
    | libc::CLONE_FS
    | libc::CLONE_FILES
    | libc::CLONE_SIGHAND
    | libc::CLONE_THREAD
    | libc::CLONE_SYSVSEM;

/// Addresses that no process of the job uses, far from heaps and stacks.
#[derive(Debug, Clone, Copy)]
pub struct WorkArea(Address);

impl WorkArea {
    pub const ADDRESSES_END: u64 = (1 << 47) - PAGE_BYTES;
    const SPACING: u64 = 1 << 37;
    const PART_BYTES: u64 = 1 << 20;

    pub fn clear_of(used: &[Span]) -> Result<Self> {
        let starts = (Self::SPACING..Self::ADDRESSES_END).step_by(Self::SPACING as usize);
        let is_clear = |&start: &Address| {
            used.iter()
                .all(|span| span.intersection(Span::at(start, 4 * Self::PART_BYTES)).is_none())
        };
        let start = starts.map(Address).find(is_clear);
        start
            .map(Self)
            .ok_or_else(|| JobError::Unfit("its address space has no room to work in".into()))
    }

    /// Where the vDSO waits, and stays if the job's was another kernel's.
    pub fn for_vdso(self) -> Address {
        self.0 + Self::PART_BYTES
    }

    pub fn for_cpu_time(self) -> Address {
        self.0 + 2 * Self::PART_BYTES
    }

    /// For a mapping that is made first, and then moved to its place.
    pub fn for_passing(self) -> Address {
        self.0 + 4 * Self::PART_BYTES
    }
}

/// A socket through which descriptors go to tasks and come from them, one at a time. So no process holds all the job's at once.
#[derive(Clone)]
pub struct Channel {
    pub sender: Rc<UnixDatagram>,
    /// The other end's number in the task.
    pub fd: RawFd,
}

/// Dropped before it is [released](Self::release), it kills its process.
pub struct EmptyTask {
    tid: Pid,
    thread: Option<Stopped>,
    memory: RemoteMemory,
    workspace: Address,
    /// Where the next argument goes, from the workspace's start.
    next: u64,
    channel: Option<Channel>,
    /// What its last `clone` made.
    spawned: Option<Pid>,
}

impl EmptyTask {
    /// Takes over a sleeping child of this process or of a keeper, and closes its descriptors but the channel.
    pub fn seize(pid: Pid, channel: Option<Channel>) -> Result<Self> {
        let thread = Running::seize(pid)?.stop()?;
        thread.own_with_descendants()?;
        // The C library will not block the two signals that it keeps for itself.
        thread.set_signal_mask(u64::MAX)?;
        let mut task = Self::new(thread, Address(0), channel);
        task.begin()?;
        for fd in proc::numbers_in(&format!("/proc/{pid}/fd"))? {
            if task.channel.as_ref().is_none_or(|channel| channel.fd != fd) {
                call!(&mut task, SYS_close, fd);
            }
        }
        Ok(task)
    }

    fn new(thread: Stopped, workspace: Address, channel: Option<Channel>) -> Self {
        let (tid, memory) = (thread.tid(), RemoteMemory::without_descriptor(thread.tid()));
        Self {
            tid,
            thread: Some(thread),
            memory,
            workspace,
            next: ARGUMENTS,
            channel,
            spawned: None,
        }
    }

    /// Gets a first workspace, by way of a `syscall` written over the next instruction.
    fn begin(&mut self) -> Result<()> {
        self.workspace = self.stopped()?.registers()?.instruction_pointer();
        self.poke(self.workspace.0, &jumps::SYSCALL)?;
        self.map_workspace(Address(0), 0)
    }

    fn map_workspace(&mut self, to: Address, flags: i32) -> Result<()> {
        let flags = flags | PRIVATE_ANONYMOUS;
        let start = call!(self, SYS_mmap, to.0, WORKSPACE_BYTES, READ_WRITE, flags, NO_FILE, 0);
        self.poke(start, &jumps::SYSCALL)?;
        call!(self, SYS_mprotect, start, PAGE_BYTES, libc::PROT_READ | libc::PROT_EXEC);
        self.workspace = Address(start);
        Ok(())
    }

    pub fn move_workspace(&mut self, area: WorkArea) -> Result<()> {
        self.map_workspace(area.0, libc::MAP_FIXED_NOREPLACE)
    }

    /// The last call that any thread of the process can make.
    pub fn remove_workspace(&mut self) -> Result<()> {
        call!(self, SYS_munmap, self.workspace.0, WORKSPACE_BYTES);
        Ok(())
    }

    /// Its id as this process sees it.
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
                Stop::Spawned(pid) => self.spawned = Some(pid),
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
        let (code, stack) = (self.workspace, Address(self.scratch()));
        Ok(thread.set_registers(&registers.entering(code, stack))?)
    }

    /// Has the thread stop where it would take a signal, before it runs any instruction.
    pub fn stop_as_for_signal(&mut self) -> Result<()> {
        self.stopped()?.interrupt_again()?;
        self.step(Stopped::resume).map(drop)
    }

    /// Begins a call that would block, and interrupts it. Returns what it left as its result.
    pub fn interrupted_call(&mut self, number: i64, arguments: &[u64]) -> Result<u64> {
        self.aim(number, arguments)?;
        self.run_until(Stop::CallEntry)?;
        self.stop_as_for_signal()?;
        Ok(self.stopped()?.registers()?.call_result() as u64)
    }

    /// Places an argument in the task's memory, where it stays for the next few calls.
    pub fn put<T: bytemuck::Pod>(&mut self, values: &[T]) -> Result<u64> {
        let bytes: &[u8] = bytemuck::cast_slice(values);
        if bytes.len() as u64 > WORKSPACE_BYTES / 2 {
            return Err(Errno::E2BIG).doing("pass an argument to the job");
        } else if self.next + bytes.len() as u64 > WORKSPACE_BYTES {
            self.next = ARGUMENTS;
        }
        let address = self.workspace + self.next;
        self.next += bytes.len().next_multiple_of(8) as u64;
        self.memory.write(address, bytes).doing("pass an argument to the job").map(|()| address.0)
    }

    pub fn put_text(&mut self, text: impl AsRef<OsStr>) -> Result<u64> {
        self.put(&[text.as_ref().as_encoded_bytes(), &[0]].concat())
    }

    /// Writes to a file of the kernel's, as the task's namespaces show it.
    pub fn write_setting(
        &mut self,
        path: impl AsRef<OsStr>,
        text: &str,
    ) -> Result<nix::Result<()>> {
        let fd = match attempt!(self, SYS_open, self.put_text(path)?, libc::O_WRONLY) {
            Ok(fd) => fd,
            Err(errno) => return Ok(Err(errno)),
        };
        let written = attempt!(self, SYS_write, fd, self.put_text(text)?, text.len());
        call!(self, SYS_close, fd);
        Ok(written.map(drop))
    }

    /// Makes a task that has `id` in the job's PID namespace.
    pub fn spawn(&mut self, flags: i32, exit_signal: i32, id: i32) -> Result<Self> {
        // With `CLONE_PARENT`, the child's exit signal is that of this task.
        let exit_signal = if flags & libc::CLONE_PARENT == 0 { exit_signal } else { 0 };
        let arguments = [flags as u64, 0, 0, 0, exit_signal as u64, 0, 0, 0, self.put(&[id])?, 1];
        let mut made = attempt!(self, SYS_clone3, self.put(&arguments)?, size_of_val(&arguments));
        // Before Linux 5.5, the way to choose an id is to say which was the last.
        if let Err(Errno::ENOSYS | Errno::E2BIG) = made {
            let file = OsStr::from_bytes(LAST_ID_FILE.to_bytes());
            made = match self.write_setting(file, &(id - 1).to_string())? {
                Ok(()) => attempt!(self, SYS_clone, flags | exit_signal, 0, 0, 0, 0),
                Err(errno) => Err(errno),
            };
        }
        let action = format_args!("make the job's process or thread {id}");
        let made = made.doing(action)?;
        let child =
            Running::adopt(self.spawned.take().ok_or(PtraceError::Gone(self.tid))?).wait()?;
        let child = Self::new(child, self.workspace, self.channel.clone());
        if made == id as u64 { Ok(child) } else { Err(Errno::EEXIST).doing(action) }
    }

    pub fn new_thread(&mut self, tid: i32) -> Result<Self> {
        self.spawn(THREAD, 0, tid)
    }

    /// Loads the program that it has open as `fd`, which never runs.
    pub fn exec(&mut self, fd: RawFd) -> Result<nix::Result<()>> {
        let name = self.put_text("")?;
        let (arguments, environment) = (self.put(&[name, 0])?, self.put(&[0u64])?);
        match attempt!(self, SYS_execveat, fd, name, arguments, environment, libc::AT_EMPTY_PATH) {
            Ok(_) => self.begin().map(Ok),
            Err(errno) => Ok(Err(errno)),
        }
    }

    /// Gives the task a descriptor for `file`, under its lowest free number.
    pub fn receive(&mut self, file: impl AsFd) -> Result<RawFd> {
        const CONTROL_BYTES: u64 = 24;
        let action = "hand a descriptor to the job (is `ulimit -Hn` too low?)";
        let Channel { sender, fd } = self.channel.clone().ok_or(Errno::EBADF).doing(action)?;
        sockets::send(&*sender, &[], &[file.as_fd().as_raw_fd()], None).doing(action)?;
        let control = self.put(&[0u64; 3])?;
        let message = self.put(&[0, 0, 0, 0, control, CONTROL_BYTES, 0])?;
        call!(self, SYS_recvmsg, fd, message, libc::MSG_DONTWAIT);
        match self.read::<u64>(control, 3)?[..] {
            [(1..), _, received] => Ok(received as RawFd),
            _ => Err(Errno::EMFILE).doing(action),
        }
    }

    /// Lends `file` to the task for as long as `work` takes.
    pub fn with_file<T>(
        &mut self,
        file: impl AsFd,
        work: impl FnOnce(&mut Self, RawFd) -> Result<T>,
    ) -> Result<T> {
        let fd = self.receive(file)?;
        let result = work(self, fd)?;
        call!(self, SYS_close, fd);
        Ok(result)
    }

    /// Moves one of the task's descriptors to this process.
    pub fn take_file(&mut self, fd: u64) -> Result<File> {
        let action = "take a descriptor from a process";
        let Channel { sender, fd: socket } =
            self.channel.clone().ok_or(Errno::EBADF).doing(action)?;
        let control =
            self.put(&[RIGHTS_BYTES, 0, libc::SOL_SOCKET, libc::SCM_RIGHTS, fd as i32])?;
        let message = self.put(&[0, 0, 0, 0, control, RIGHTS_BYTES as u64, 0])?;
        call!(self, SYS_sendmsg, socket, message, libc::MSG_DONTWAIT);
        let file = sockets::receive_rights(&*sender).doing(action)?.pop();
        let file = File::from(file.ok_or(Errno::EMFILE).doing(action)?);
        call!(self, SYS_close, fd);
        Ok(file)
    }

    /// Gives a descriptor the number `to` in place of `from`.
    pub fn renumber(&mut self, from: RawFd, to: RawFd) -> Result<()> {
        if from != to {
            attempt!(self, SYS_dup2, from, to).doing(format_args!(
                "give the job its descriptor {to} (is `ulimit -Hn` too low?)"
            ))?;
            call!(self, SYS_close, from);
        }
        Ok(())
    }

    pub fn move_channel(&mut self, to: RawFd) -> Result<()> {
        let from = self.channel.as_mut().map(|channel| std::mem::replace(&mut channel.fd, to));
        from.map_or(Ok(()), |from| self.renumber(from, to))
    }

    pub fn close_channel(&mut self) -> Result<()> {
        if let Some(channel) = self.channel.take() {
            call!(self, SYS_close, channel.fd);
        }
        Ok(())
    }

    /// Ends the process with wait status `status`, for its parent to collect. Returns once it has ended.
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
        loop {
            match self.step(Stopped::resume) {
                Err(JobError::Ptrace(PtraceError::Gone(_))) => return Ok(()),
                stop => stop?,
            };
        }
    }

    pub fn release(mut self) {
        self.thread = None;
    }
}

impl Drop for EmptyTask {
    fn drop(&mut self) {
        if self.thread.is_some() {
            let _ = kill(self.tid, Signal::SIGKILL);
        }
    }
}

impl Remote for EmptyTask {
    fn raw_call(&mut self, number: i64, arguments: &[u64]) -> Result<i64> {
        self.aim(number, arguments)?;
        self.run_until(Stop::CallExit)?;
        Ok(self.stopped()?.registers()?.call_result())
    }

    fn scratch(&self) -> u64 {
        (self.workspace + PAGE_BYTES).0
    }

    fn memory(&self) -> &RemoteMemory {
        &self.memory
    }
}
