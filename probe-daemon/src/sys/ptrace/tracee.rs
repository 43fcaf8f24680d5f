//! One traced thread, running or stopped.

use std::marker::PhantomData;

use libc::user_regs_struct;
use nix::errno::Errno;
use nix::unistd::Pid;

use super::request::{self, Control, Queue, SignalInfo};
use super::{PtraceError, Result, wait};
use crate::arch::interrupted;
use crate::arch::pointers::InCall;
use crate::model::Address;

const OPTIONS: i32 = libc::PTRACE_O_TRACESYSGOOD;
const CALL_STOP: i32 = libc::SIGTRAP | 0x80;
const EVENT_STOP: i32 = 128;

/// Why a thread stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// The tracer asked it to.
    Interrupt,
    /// Job control has stopped the process. It stays stopped, whether resumed or let go, until SIGCONT.
    JobControl,
    /// It is about to take this signal, and does when it is resumed or let go.
    Signal(i32),
    CallEntry,
    CallExit,
    /// It has made this process or thread, which is traced too.
    Spawned(Pid),
}

/// A thread's registration for restartable sequences.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rseq {
    pub address: Address,
    pub bytes: u32,
    pub signature: u32,
}

/// The attachment itself, which ends when it is dropped.
#[derive(Debug)]
struct Tracee {
    tid: Pid,
    /// `None` while it runs.
    stop: Option<Stop>,
    /// The kernel reports entry to a call and exit from it alike.
    in_call: bool,
    attached: bool,
    thread_bound: PhantomData<*const ()>,
}

impl Tracee {
    fn wait(&mut self) -> Result<()> {
        let code = wait::stop_code(self.tid).inspect_err(|_| self.attached = false)?;
        let stop = match (code >> 8, code & 0xff) {
            (0, CALL_STOP) if self.in_call => Stop::CallExit,
            (0, CALL_STOP) => Stop::CallEntry,
            (0, signal) => Stop::Signal(signal),
            (EVENT_STOP, libc::SIGTRAP) => Stop::Interrupt,
            (EVENT_STOP, _) => Stop::JobControl,
            _ => Stop::Spawned(Pid::from_raw(request::event_message(self.tid)? as i32)),
        };
        self.in_call = matches!(stop, Stop::CallEntry | Stop::Spawned(_));
        self.stop = Some(stop);
        if matches!(stop, Stop::Interrupt | Stop::Signal(_)) { self.hide_eintr() } else { Ok(()) }
    }

    /// Has the kernel restart a call that the stop made fail, unless a signal handler runs first.
    fn hide_eintr(&self) -> Result<()> {
        let mut registers = request::registers(self.tid)?;
        if interrupted::make_restartable(&mut registers) {
            request::set_registers(self.tid, &registers)?;
        }
        Ok(())
    }

    fn resume(&mut self, how: Control) -> Result<()> {
        self.in_call &= matches!(how, Control::Syscall);
        match (self.stop.take(), how) {
            (Some(Stop::Signal(signal)), _) => request::control(how, self.tid, signal),
            (Some(Stop::JobControl), Control::Continue | Control::Syscall) => {
                request::control(Control::Listen, self.tid, 0)
            }
            _ => request::control(how, self.tid, 0),
        }
    }

    fn detach(&mut self) -> Result<()> {
        if self.stop.is_none() {
            request::control(Control::Interrupt, self.tid, 0)?;
            self.wait()?;
        }
        // Detaching wakes the thread as a signal would, so a call that it is entering would fail at once.
        if self.stop == Some(Stop::CallEntry)
            && interrupted::fails_when_stopped(request::registers(self.tid)?.call_number() as u64)
        {
            request::control(Control::Interrupt, self.tid, 0)?;
            self.resume(Control::Syscall)?;
            self.wait()?;
        }
        if self.stop == Some(Stop::CallExit) {
            self.hide_eintr()?;
        }
        self.resume(Control::Detach)
    }
}

impl Drop for Tracee {
    fn drop(&mut self) {
        let failed = self.attached && self.detach().is_err();
        if failed && self.attached {
            // Only SIGKILL takes a thread out of a stop, and its death is ours to collect.
            let _ = self.wait();
        }
    }
}

/// A traced thread that is not known to have stopped.
#[derive(Debug)]
pub struct Running(Tracee);

impl Running {
    /// Attaches to one thread, without stopping it. It runs on if this process dies.
    pub fn seize(tid: Pid) -> Result<Self> {
        match request::control(Control::Seize, tid, OPTIONS) {
            Ok(()) => Ok(Self::adopt(tid)),
            Err(PtraceError::Request { errno: Errno::EPERM | Errno::EACCES, .. }) => {
                Err(PtraceError::refusal(tid))
            }
            Err(error) => Err(error),
        }
    }

    /// Takes charge of a thread that the kernel has attached already.
    pub fn adopt(tid: Pid) -> Self {
        Self(Tracee { tid, stop: None, in_call: false, attached: true, thread_bound: PhantomData })
    }

    pub fn tid(&self) -> Pid {
        self.0.tid
    }

    /// Asks the thread to stop, without waiting until it has.
    pub fn interrupt(&self) -> Result<()> {
        request::control(Control::Interrupt, self.tid(), 0)
    }

    /// Waits for a stop that is due: after [`interrupt`](Self::interrupt), or as [`next_event`](super::next_event) says.
    pub fn wait(mut self) -> Result<Stopped> {
        self.0.wait()?;
        Ok(Stopped(self.0))
    }

    pub fn stop(self) -> Result<Stopped> {
        self.interrupt()?;
        self.wait()
    }

    /// Leaves the thread undisturbed, for the kernel to detach when the tracing thread ends.
    pub fn abandon(mut self) {
        self.0.attached = false;
    }
}

/// A traced thread in a stop.
#[derive(Debug)]
pub struct Stopped(Tracee);

impl Stopped {
    pub fn tid(&self) -> Pid {
        self.0.tid
    }

    pub fn reason(&self) -> Stop {
        self.0.stop.unwrap_or(Stop::Interrupt)
    }

    /// The registers as the kernel holds them: see [`interrupted::rewound`] for ones to resume from.
    pub fn registers(&self) -> Result<user_regs_struct> {
        request::registers(self.tid())
    }

    pub fn set_registers(&self, registers: &user_regs_struct) -> Result<()> {
        request::set_registers(self.tid(), registers)
    }

    /// The floating-point and vector registers, as the kernel lays them out.
    pub(crate) fn vector_area(&self) -> Result<Vec<u8>> {
        request::vector_area(self.tid())
    }

    /// Loads such an area. It may end after the last of its parts that is in use.
    pub(crate) fn set_vector_area(&self, area: &[u8]) -> Result<()> {
        let mut whole = area.to_vec();
        whole.resize(self.vector_area()?.len(), 0);
        request::set_vector_area(self.tid(), &whole)
    }

    #[doc(hidden)]
    #[deprecated = "it is internal"]
    pub fn xsave(&self) -> Result<Vec<u8>> {
        self.vector_area()
    }

    #[doc(hidden)]
    #[deprecated = "it is internal"]
    pub fn set_xsave(&self, area: &[u8]) -> Result<()> {
        self.set_vector_area(area)
    }

    /// Bit `n - 1` is set when signal `n` is blocked.
    pub fn signal_mask(&self) -> Result<u64> {
        request::signal_mask(self.tid())
    }

    pub fn set_signal_mask(&self, mask: u64) -> Result<()> {
        request::set_signal_mask(self.tid(), mask)
    }

    /// The signals that wait to be delivered, oldest first.
    pub fn pending_signals(&self, queue: Queue) -> Result<Vec<SignalInfo>> {
        (0..)
            .map_while(|position| request::peek_signal(self.tid(), queue, position).transpose())
            .collect()
    }

    /// `None` if the thread has no registration, or the kernel is older than 5.13 and cannot say.
    pub fn rseq(&self) -> Result<Option<Rseq>> {
        match request::rseq_configuration(self.tid()) {
            Ok([0, ..]) | Err(PtraceError::Request { errno: Errno::EIO, .. }) => Ok(None),
            Ok([address, sizes, _]) => Ok(Some(Rseq {
                address: Address(address),
                bytes: sizes as u32,
                signature: (sizes >> 32) as u32,
            })),
            Err(error) => Err(error),
        }
    }

    /// Whether this kernel answers [`rseq`](Self::rseq).
    pub(crate) fn tells_of_rseq(&self) -> bool {
        let answer = request::rseq_configuration(self.tid());
        !matches!(answer, Err(PtraceError::Request { errno: Errno::EIO, .. }))
    }

    /// Whether the thread has its system calls turned into signals, as Wine does.
    pub fn dispatches_calls(&self) -> bool {
        request::user_dispatch(self.tid()).is_ok_and(|[mode, ..]| mode != 0)
    }

    /// Has the kernel kill the thread's process should the tracing thread end while still attached.
    pub fn kill_with_tracer(&self) -> Result<()> {
        request::control(Control::SetOptions, self.tid(), OPTIONS | libc::PTRACE_O_EXITKILL)
    }

    /// Like [`kill_with_tracer`](Self::kill_with_tracer), and every process or thread that it makes is traced alike.
    pub(crate) fn own_with_descendants(&self) -> Result<()> {
        let made = libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACECLONE;
        request::control(Control::SetOptions, self.tid(), OPTIONS | libc::PTRACE_O_EXITKILL | made)
    }

    /// Has the thread stop once more after it is resumed, before it runs any of its own code.
    pub fn interrupt_again(&self) -> Result<()> {
        request::control(Control::Interrupt, self.tid(), 0)
    }

    /// Lets the thread run until a signal or an interrupt.
    pub fn resume(mut self) -> Result<Running> {
        self.0.resume(Control::Continue)?;
        Ok(Running(self.0))
    }

    /// Lets the thread run, at most until it enters or leaves a system call.
    pub fn resume_to_call(mut self) -> Result<Running> {
        self.0.resume(Control::Syscall)?;
        Ok(Running(self.0))
    }
}

/// The steps of injection, which leave the thread stopped.
impl Stopped {
    pub(super) fn trace_clones(&self, on: bool) -> Result<()> {
        let clones = if on { libc::PTRACE_O_TRACECLONE } else { 0 };
        request::control(Control::SetOptions, self.tid(), OPTIONS | clones)
    }

    /// Runs the call that `calling` describes. Returns its result, and the child that it made, if any.
    pub(super) fn run_call(&mut self, calling: &user_regs_struct) -> Result<(i64, Option<Pid>)> {
        let mut child = None;
        self.set_registers(calling)?;
        loop {
            match self.step()? {
                Stop::Spawned(pid) => child = Some(pid),
                Stop::CallExit => match self.registers()? {
                    registers if interrupted::will_restart(&registers) => {
                        self.set_registers(calling)?
                    }
                    registers => return Ok((registers.call_result(), child)),
                },
                _ => {}
            }
        }
    }

    /// Goes from the end of a call to the kind of stop that seizing gives, without running an instruction.
    pub(super) fn run_to_interrupt(&mut self) -> Result<()> {
        while !matches!(self.reason(), Stop::Interrupt | Stop::JobControl) {
            self.interrupt_again()?;
            self.step()?;
        }
        Ok(())
    }

    fn step(&mut self) -> Result<Stop> {
        // Job control holds the thread again as soon as it is let go.
        self.0.stop.take_if(|stop| *stop == Stop::JobControl);
        self.0.resume(Control::Syscall)?;
        self.0.wait()?;
        match self.reason() {
            // Every signal that can be blocked is, so this is a fault of the injection's own making.
            Stop::Signal(signal) if signal != libc::SIGSTOP => {
                self.0.stop = Some(Stop::Signal(0));
                Err(PtraceError::of("an injected call", self.tid(), Errno::EFAULT))
            }
            stop => Ok(stop),
        }
    }

    pub(super) fn kill(mut self) {
        self.0.attached = false;
        wait::kill_and_reap(self.tid());
    }
}
