//! Follows one thread from stop to stop, and keeps account of its time.

use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::effects::Recorder;
use super::table::{self, Treatment};
use super::{LogEnd, SHORTEST_CHECK};
use crate::arch::interrupted;
use crate::arch::pointers::InCall;
use crate::capture::sleepers::is_fragile;
use crate::model::Thread;
use crate::sys::ptrace::{Result, Running, Stop, Stopped};
use crate::sys::task_stat::schedule_of;
use crate::sys::task_status::TaskStatus;

/// A thread that makes this many emulated calls is let go.
const MOST_EMULATED_CALLS: u32 = 128;
/// What one stop costs a thread beyond the time that it is held: in all, and on its own CPU clock.
const STOP_DELAY: Duration = Duration::from_micros(12);
const STOP_CPU: Duration = Duration::from_micros(4);

pub struct LoggedThread {
    pub tid: Pid,
    /// Its place among the snapshot's threads.
    index: u32,
    pub was_running: bool,
    /// The number and arguments of the call that it is in.
    call: Option<(i64, [u64; 6])>,
    emulated_calls: u32,
    stops: u32,
    /// When it last left a stop.
    since: Instant,
    /// Wall time outside calls and stops, up to `since`.
    outside: Duration,
    /// `None` if the kernel keeps no scheduler statistics.
    cpu_at_start: Option<Duration>,
    pub stalled: Duration,
}

/// The outcome of one stop.
pub struct Step {
    /// `None` once the thread has been let go.
    pub running: Option<Running>,
    /// Why nothing more can be logged of it.
    pub end: Option<LogEnd>,
}

impl LoggedThread {
    pub fn new(index: usize, thread: &Thread, stopped: Stopped) -> (Self, Stopped) {
        let logged = Self {
            tid: stopped.tid(),
            index: index as u32,
            was_running: thread.running,
            call: None,
            emulated_calls: 0,
            stops: 0,
            since: Instant::now(),
            outside: Duration::ZERO,
            cpu_at_start: None,
            stalled: Duration::ZERO,
        };
        (logged, stopped)
    }

    pub fn start_clock(&mut self) {
        self.cpu_at_start = self.cpu_time();
        self.since = Instant::now();
    }

    pub fn is_in_call(&self) -> bool {
        self.call.is_some()
    }

    pub fn is_fragile(&self) -> bool {
        self.call.is_some_and(|(number, arguments)| is_fragile(number, &arguments))
    }

    /// The time spent in its own code. The wall clock overstates that on a busy machine, and the CPU clock
    /// when calls are slow, so this is the smaller of the two.
    pub fn own_time(&self) -> Duration {
        let current = if self.is_in_call() { Duration::ZERO } else { self.since.elapsed() };
        let wall = self.outside + current;
        // Most threads of a large program sleep, and need no closer look.
        let Some(start) = self.cpu_at_start.filter(|_| wall >= SHORTEST_CHECK) else { return wall };
        let used = |cpu: Duration| cpu.saturating_sub(start + STOP_CPU * self.stops);
        self.cpu_time().map_or(self.outside, used).min(wall)
    }

    fn cpu_time(&self) -> Option<Duration> {
        Some(Duration::from_secs_f64(schedule_of(self.tid, self.tid)?.run))
    }

    pub fn step(&mut self, running: Running, recorder: &mut Recorder) -> Result<Step> {
        let held_from = Instant::now();
        let stopped = running.wait()?;
        if !self.is_in_call() {
            self.outside += (held_from - self.since).saturating_sub(STOP_DELAY);
        }
        let end = match stopped.reason() {
            Stop::CallEntry => self.enter(&stopped)?,
            Stop::CallExit => self.leave(&stopped, recorder)?,
            Stop::Signal(signal) => self.is_caught(signal).then_some(LogEnd::Signal(signal)),
            Stop::JobControl => Some(LogEnd::Signal(libc::SIGSTOP)),
            Stop::Interrupt | Stop::Spawned(_) => None,
        };
        self.stops += 1;
        self.since = Instant::now();
        self.stalled += self.since - held_from + STOP_DELAY;
        let running = end.is_none().then(|| stopped.resume_to_call()).transpose()?;
        Ok(Step { running, end })
    }

    /// A signal without a handler is either ignored or the program's end.
    fn is_caught(&self, signal: i32) -> bool {
        TaskStatus::of(self.tid)
            .is_some_and(|status| status.mask("SigCgt") >> (signal - 1) & 1 == 1)
    }

    fn enter(&mut self, stopped: &Stopped) -> Result<Option<LogEnd>> {
        let registers = stopped.registers()?;
        let number = interrupted::original_call(&registers);
        // The thread is let go before these: a traced exec would lose its set-id rights.
        match table::treatment(number) {
            Treatment::EndsProcess => return Ok(Some(LogEnd::Exited)),
            Treatment::EndsLog => return Ok(Some(LogEnd::NotUnderstood(table::name(number)))),
            _ => self.call = Some((number, interrupted::arguments(&registers))),
        }
        Ok(None)
    }

    fn leave(&mut self, stopped: &Stopped, recorder: &mut Recorder) -> Result<Option<LogEnd>> {
        let mut registers = stopped.registers()?;
        let Some((number, arguments)) = self.call.take() else { return Ok(None) };
        let result = registers.call_result();
        if interrupted::make_restartable(&mut registers) {
            // Only a traced thread is woken by a signal that it ignores. The next stop hides that.
            stopped.interrupt_again()?;
            return Ok(None);
        } else if interrupted::will_restart(&registers) {
            return Ok(None);
        }
        if let Treatment::Emulated = table::treatment(number) {
            self.emulated_calls += 1;
            let spinning = self.emulated_calls >= MOST_EMULATED_CALLS;
            return Ok(recorder.count_call().err().or(spinning.then_some(LogEnd::Spinning)));
        }
        Ok(recorder.record(self.tid, (self.index, self.outside), number, arguments, result).err())
    }
}
