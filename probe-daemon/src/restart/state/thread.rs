//! One thread: its registers, its signals, and the addresses that it has told the kernel about.

use std::ffi::OsString;
use std::time::Duration;

use libc::user_regs_struct;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::{Context, cpu_time, rseq, signals};
use crate::arch::VectorState;
use crate::arch::pointers::{InCall, Pointers};
use crate::arch::registers::Registers;
use crate::arch::{interrupted, timed_wait};
use crate::capture::rseq::abort_handler;
use crate::model::Address;
use crate::restart::error::{JobError, Result};
use crate::restart::proc::{self, Fields};
use crate::restart::remote::{EmptyTask, Remote, attempt, call};
use crate::sys::ptrace::{RemoteMemory, SignalInfo, Stopped};

#[derive(Debug, Serialize, Deserialize)]
pub struct Thread {
    /// As the program sees it.
    pub tid: i32,
    name: OsString,
    nice: i64,
    registers: Registers,
    /// The system call that it is in. Its result then says how the kernel is to restart it.
    call: Option<u64>,
    vector: VectorState,
    mask: u64,
    pub pending: Vec<SignalInfo>,
    /// Its address, size and signature.
    rseq: Option<[u64; 3]>,
    /// The thread's id outside the job, if ptrace could not tell that.
    #[serde(skip)]
    hides_rseq: Option<Pid>,
    /// A `stack_t`.
    alternate_stack: [u64; 3],
    /// The word that the kernel clears, and wakes joiners on, when the thread ends.
    clear_at_exit: u64,
    /// Its head and size.
    robust_list: [u64; 2],
    parent_death_signal: u32,
    /// Its scheduling policy and real-time priority.
    #[serde(default)]
    policy: [i64; 2],
    /// In nanoseconds.
    #[serde(default)]
    timer_slack: Option<u64>,
    #[serde(default)]
    pub cpu_time: Duration,
}

/// The registers of a thread in a stop, in a form that means the same in another process.
fn portable(thread: &Stopped, memory: &RemoteMemory) -> Result<user_regs_struct> {
    let mut registers = thread.registers()?;
    if registers.call_number() == libc::SYS_restart_syscall && interrupted::will_restart(&registers)
    {
        let start = Address(
            registers.instruction_pointer().0.wrapping_sub(timed_wait::LOOK_BACK_BYTES as u64),
        );
        let code = memory.read_vec(start, timed_wait::LOOK_BACK_BYTES).unwrap_or_default();
        registers.set_call_number(timed_wait::original_call(&registers, &code));
    }
    Ok(registers)
}

/// Sends a thread that is within a restartable sequence to its abort handler, as the kernel is about to.
pub fn leave_restartable_sequence(thread: &Stopped, memory: &RemoteMemory) -> Result<()> {
    if let Some(handler) = abort_handler(thread, memory)? {
        let mut registers = thread.registers()?;
        registers.jump_to(Address(handler));
        thread.set_registers(&registers)?;
    }
    Ok(())
}

impl Thread {
    /// Saves what shows from outside. This comes first, since making calls in a thread changes it.
    pub fn save(thread: &Stopped, status: &Fields, memory: &RemoteMemory) -> Result<Self> {
        let (tid, registers) = (thread.tid(), portable(thread, memory)?);
        let stat = proc::stat(tid)?;
        Ok(Self {
            tid: status.own_id("NSpid"),
            name: proc::name(tid)?,
            nice: stat.nice,
            registers: Registers::from(&registers),
            call: interrupted::will_restart(&registers).then_some(registers.call_number() as u64),
            vector: VectorState::from_area(&thread.vector_area()?),
            mask: thread.signal_mask()?,
            pending: Vec::new(),
            rseq: thread.rseq()?.map(|r| [r.address.0, r.bytes.into(), r.signature.into()]),
            hides_rseq: (!thread.tells_of_rseq()).then_some(tid),
            alternate_stack: [0; 3],
            clear_at_exit: 0,
            robust_list: [0; 2],
            parent_death_signal: 0,
            policy: [stat.policy, stat.rt_priority].map(|field| field.unwrap_or(0).into()),
            timer_slack: None,
            cpu_time: Duration::ZERO,
        })
    }

    /// Saves what only the thread itself is told.
    pub fn save_inside(&mut self, thread: &mut impl Remote) -> Result<()> {
        let at = thread.scratch();
        call!(thread, SYS_sigaltstack, 0, at);
        call!(thread, SYS_prctl, libc::PR_GET_TID_ADDRESS, at + 24);
        call!(thread, SYS_get_robust_list, 0, at + 32, at + 40);
        call!(thread, SYS_prctl, libc::PR_GET_PDEATHSIG, at + 48);
        let [stack, flags, bytes, clear_at_exit, head, size, signal] = thread.answer()?;
        self.alternate_stack = [stack, u64::from(flags as u32 & !(libc::SS_ONSTACK as u32)), bytes];
        (self.clear_at_exit, self.robust_list) = (clear_at_exit, [head, size]);
        self.parent_death_signal = signal as u32;
        self.timer_slack = Some(call!(thread, SYS_prctl, libc::PR_GET_TIMERSLACK));
        if let Some(tid) = self.hides_rseq {
            self.rseq = rseq::find(thread, tid, self.registers.thread_pointer())?;
        }
        self.cpu_time = cpu_time::read(thread, libc::CLOCK_THREAD_CPUTIME_ID)?;
        Ok(())
    }

    /// `frame_bytes` is what a signal takes on the stack here, if that is more than it took before.
    pub fn check(&self, frame_bytes: Option<u64>) -> Result<()> {
        let [_, flags, stack_bytes] = self.alternate_stack;
        let why = if !self.vector.unsupported().is_empty() {
            "it has values in vector registers that this processor lacks"
        } else if flags & libc::SS_DISABLE as u64 == 0 && Some(stack_bytes) < frame_bytes {
            "its stack for signals is too small for this processor's registers"
        } else {
            return Ok(());
        };
        Err(JobError::Unfit(format!("{why}; restart on a node like the first")))
    }

    /// Restores all but the registers and the mask, once memory is in place.
    pub fn restore(&self, thread: &mut EmptyTask, context: &Context) -> Result<()> {
        call!(thread, SYS_prctl, libc::PR_SET_NAME, thread.put_text(&self.name)?);
        // Only a higher niceness than the restart's own is allowed.
        let _ = attempt!(thread, SYS_setpriority, libc::PRIO_PROCESS, 0, self.nice);
        if let [policy @ (1..), priority] = self.policy
            && attempt!(thread, SYS_sched_setscheduler, 0, policy, thread.put(&[priority])?)
                .is_err()
        {
            context
                .events
                .notice(format!("thread {} may not have its scheduling policy here", self.tid));
        }
        if let Some(slack) = self.timer_slack {
            call!(thread, SYS_prctl, libc::PR_SET_TIMERSLACK, slack);
        }
        call!(thread, SYS_sigaltstack, thread.put(&self.alternate_stack)?, 0);
        call!(thread, SYS_set_tid_address, self.clear_at_exit);
        if let [head, bytes] = self.robust_list
            && head != 0
        {
            call!(thread, SYS_set_robust_list, head, bytes);
        }
        if let Some([address, bytes, signature]) = self.rseq {
            call!(thread, SYS_rseq, address, bytes, 0, signature);
        }
        call!(thread, SYS_prctl, libc::PR_SET_PDEATHSIG, self.parent_death_signal);
        signals::restore_pending(thread, &self.pending)
    }

    /// The registers to go on from. A sleep is begun again, for the time that it had left, and interrupted,
    /// so that the kernel's own note of it is there.
    pub fn prepare_registers(&self, thread: &mut EmptyTask) -> Result<user_regs_struct> {
        let mut registers = self.registers.onto(thread.stopped()?.registers()?);
        registers.set_call_number(self.call.map_or(-1, u64::cast_signed));
        if timed_wait::is_timed_wait(&registers) {
            let result = match timed_wait::for_time_left(&registers) {
                Some(rest) => {
                    thread.interrupted_call(rest.call_number(), &interrupted::arguments(&rest))?
                }
                None => interrupted::ERESTARTNOHAND as u64,
            };
            registers.set_call_result(result.cast_signed());
        }
        Ok(registers)
    }

    /// Leaves the thread as it was saved. It can make no more calls for us.
    pub fn load(&self, thread: &mut EmptyTask, registers: &user_regs_struct) -> Result<()> {
        // Only on the way out of this kind of stop does the kernel restart calls and take signals.
        thread.stop_as_for_signal()?;
        let thread = thread.stopped()?;
        thread.set_registers(registers)?;
        thread.set_vector_area(&self.vector.to_area())?;
        Ok(thread.set_signal_mask(self.mask)?)
    }
}
