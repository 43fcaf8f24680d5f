//! Logs the system calls that follow a snapshot, so that a replay can be answered without making them.

mod effects;
mod table;
mod thread;

use std::collections::HashMap;
use std::fmt;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use self::effects::Recorder;
pub use self::thread::LoggedThread;
use self::thread::Step;
use super::{CaptureError, Options};
use crate::model::{Address, Call, Process};
use crate::sys::ptrace::{self, FrozenCopy, Running, Stopped, next_event};

/// The shortest time between looks at the threads' CPU clocks.
const SHORTEST_CHECK: Duration = Duration::from_millis(1);
const SPIN: Duration = Duration::from_micros(120);
const MOST_VAIN_SPINS: u32 = 4;

/// Why a log ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LogEnd {
    TimeReached,
    /// The program exited, or replaced itself with another.
    Exited,
    /// It made this call, whose effects a replay cannot reproduce.
    NotUnderstood(String),
    /// It reached the limit on calls or on bytes.
    Full,
    /// It ran its handler for this signal, or was stopped by it.
    Signal(i32),
    /// It kept making calls that a replay emulates, and tracing those would only have slowed it.
    Spinning,
    /// It mostly waited, or got little of the CPU.
    Idle,
}

impl fmt::Display for LogEnd {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::TimeReached => write!(f, "the window was complete"),
            Self::Exited => write!(f, "the program ended"),
            Self::NotUnderstood(call) => {
                write!(f, "the program made a call that cannot be replayed: {call}")
            }
            Self::Full => {
                write!(f, "the program made too many system calls, or moved too much data")
            }
            Self::Signal(number) => match nix::sys::signal::Signal::try_from(*number) {
                Ok(signal) => write!(f, "the program received {signal}"),
                Err(_) => write!(f, "the program received signal {number}"),
            },
            Self::Spinning => write!(f, "the program was spinning on a lock or a clock"),
            Self::Idle => write!(f, "the program was mostly waiting"),
        }
    }
}

pub struct Log {
    pub calls: Vec<Call>,
    pub end: LogEnd,
    /// The time that the worst affected thread lost to stops.
    pub stalled: Duration,
}

pub struct Logger {
    threads: Vec<LoggedThread>,
    /// The threads that are still traced, each with its place in `threads`.
    traced: HashMap<Pid, (usize, Running)>,
    recorder: Recorder,
    options: Options,
    resumed_at: Instant,
    vain_spins: u32,
}

impl Logger {
    /// Lets the threads run, the busy ones first.
    pub fn start(
        tid: Pid,
        mut threads: Vec<(LoggedThread, Stopped)>,
        process: &Process,
        heap_start: Address,
        options: &Options,
    ) -> Result<Self, CaptureError> {
        let mut logger = Self {
            threads: Vec::new(),
            traced: HashMap::new(),
            recorder: Recorder::new(tid, &process.regions, heap_start, options)?,
            options: options.clone(),
            resumed_at: Instant::now(),
            vain_spins: 0,
        };
        threads.sort_by_key(|(thread, _)| !thread.was_running);
        for (index, (mut thread, stopped)) in threads.into_iter().enumerate() {
            // Waking a thread can hand it this core, so the time is taken first.
            if thread.was_running {
                logger.resumed_at = Instant::now();
            }
            if !options.log_for.is_zero() {
                thread.start_clock();
                logger.traced.insert(thread.tid, (index, stopped.resume_to_call()?));
            }
            logger.threads.push(thread);
        }
        Ok(logger)
    }

    /// When the last busy thread was let go.
    pub fn resumed_at(&self) -> Instant {
        self.resumed_at
    }

    /// Logs until there is a reason to end. Reaps the fork, should it die meanwhile.
    pub fn run(&mut self, copy: &mut Option<FrozenCopy>) -> Log {
        let end = self.follow(copy);
        let stalled = self.threads.iter().map(|thread| thread.stalled).max().unwrap_or_default();
        Log { calls: self.recorder.take_calls(), end, stalled }
    }

    fn follow(&mut self, copy: &mut Option<FrozenCopy>) -> LogEnd {
        let mut check_at = self.resumed_at + self.options.log_for;
        loop {
            if Instant::now() >= check_at {
                let done =
                    self.threads.iter().map(LoggedThread::own_time).max().unwrap_or_default();
                if done >= self.options.log_for {
                    return LogEnd::TimeReached;
                } else if self.resumed_at.elapsed() > self.options.patience {
                    return LogEnd::Idle;
                }
                check_at = Instant::now() + (self.options.log_for - done).max(SHORTEST_CHECK);
            }
            let tid = match self.next_stop(check_at) {
                Ok(Some(tid)) => tid,
                Ok(None) => continue,
                Err(_) => return LogEnd::Exited,
            };
            if copy.take_if(|copy| copy.pid() == tid).is_none()
                && let Some(end) = self.attend(tid)
            {
                return end;
            }
        }
    }

    /// Waking a core takes longer than most calls do, so this looks for a while before it sleeps. Where that
    /// keeps failing, it may be holding the very core that the program needs, and gives up.
    fn next_stop(&mut self, until: Instant) -> ptrace::Result<Option<Pid>> {
        let started = Instant::now();
        while self.vain_spins < MOST_VAIN_SPINS && started.elapsed() < SPIN {
            if let Some(tid) = next_event(Duration::ZERO)? {
                self.vain_spins = 0;
                return Ok(Some(tid));
            }
        }
        self.vain_spins += 1;
        next_event(until.saturating_duration_since(Instant::now()))
    }

    /// Deals with one thread's stop, and says if it ends the log.
    fn attend(&mut self, tid: Pid) -> Option<LogEnd> {
        let Some((index, running)) = self.traced.remove(&tid) else { return Some(LogEnd::Exited) };
        let thread = &mut self.threads[index];
        let Ok(Step { running, end }) = thread.step(running, &mut self.recorder) else {
            return self.traced.is_empty().then_some(LogEnd::Exited);
        };
        self.traced.extend(running.map(|running| (tid, (index, running))));
        // A helper that does something unusual only drops out of the log.
        let matters = match end.as_ref()? {
            LogEnd::Exited | LogEnd::Full => true,
            LogEnd::Spinning => false,
            _ => thread.was_running,
        };
        end.filter(|_| matters || self.traced.is_empty())
    }

    /// Detaches from the threads, the busy ones first. Those in a call are left until it returns:
    /// all of them, or with `wake_sleepers` only those that a stop would disturb.
    pub fn release(mut self, wake_sleepers: bool) -> Lingering {
        let mut lingering = Lingering(HashMap::new());
        for thread in &self.threads {
            if let Some((_, running)) = self.traced.remove(&thread.tid)
                && thread.is_in_call()
                && (!wake_sleepers || thread.is_fragile())
            {
                lingering.0.insert(thread.tid, running);
            }
        }
        lingering
    }
}

/// Threads that are still traced, because they are inside a call.
pub struct Lingering(HashMap<Pid, Running>);

impl Lingering {
    /// Detaches from each as its call returns, until the fork is dead. The rest are left to the kernel.
    pub fn outlive(mut self, copy: Option<FrozenCopy>) {
        while copy.is_some() && !self.0.is_empty() {
            match next_event(Duration::from_secs(1)).map(|tid| tid.map(|tid| self.0.remove(&tid))) {
                Ok(Some(Some(thread))) => drop(thread.wait()),
                Ok(None) => {}
                Ok(Some(None)) | Err(_) => break,
            }
        }
        self.0.into_values().for_each(Running::abandon);
        copy.into_iter().for_each(FrozenCopy::outlive);
    }
}
