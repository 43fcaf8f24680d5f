//! Takes a snapshot of a running process without harming it, and logs the system calls that follow.
//!
//! Whatever can be learnt beforehand is (`plan`). The process is then stopped just long enough to read its
//! registers and either copy its memory, or a `partial` copy of it, or fork it (`pause`). It runs on while its
//! calls are logged (`log`).

mod backing;
mod copied;
mod cost;
mod error;
mod fork;
mod injection;
mod log;
mod maps;
mod maps_cache;
mod memory;
mod partial;
mod pause;
mod plan;
pub(crate) mod rseq;
mod seccomp;
mod sleepers;
mod tracer;
mod v8;
mod warden;

use std::time::{Duration, Instant};

use nix::unistd::Pid;

pub use self::cost::{Estimate, estimate};
pub(crate) use self::cost::{estimate_copy, estimate_partial};
pub use self::error::{CaptureError, Obstacle};
pub(crate) use self::injection::Site;
pub use self::injection::{Hazard, Injection};
pub use self::log::LogEnd;
pub(crate) use self::maps::huge_pages_are_advised;
pub(crate) use self::maps_cache::MapsCache;
use self::partial::{Loan, PartialCopy};
use self::plan::Plan;
use self::tracer::Tracer;
use crate::model::{Call, Memory, Process, Span};
use crate::sys::affinity::Affinity;
pub use fork::Forker;
pub(crate) use fork::enters_new_namespace;

/// How a snapshot keeps the process's memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    /// Copies it while the process is stopped.
    Copy,
    /// Forks the process, copies the fork's memory while the process runs on, and kills the fork.
    Fork,
    /// Forks the process, and reads pages from the fork on demand. The program pays for every page
    /// that it writes meanwhile, so drop such a snapshot soon.
    HeldFork,
}

#[derive(Debug, Clone)]
pub struct Options {
    /// The CPU time that the busiest thread should spend in its own code while calls are logged.
    /// Zero logs nothing.
    pub log_for: Duration,
    /// The longest that logging goes on by the wall clock, for a program that mostly waits.
    pub patience: Duration,
    /// The most calls for which the program is stopped, whether they are logged or not.
    pub max_calls: usize,
    /// The most bytes that logged calls may bring in or send out.
    pub max_bytes: u64,
    /// The program's processes together leave no core free.
    pub crowded: bool,
    /// `None` picks the cheapest. A fork that is unsafe becomes a copy regardless.
    /// The default is from `PROBE_SNAPSHOT`: `copy`, `fork` or `held-fork`.
    pub method: Option<Method>,
}

impl Default for Options {
    fn default() -> Self {
        let method = match std::env::var("PROBE_SNAPSHOT").as_deref() {
            Ok("copy") => Some(Method::Copy),
            Ok("fork") => Some(Method::Fork),
            Ok("held-fork") => Some(Method::HeldFork),
            _ => None,
        };
        Self {
            log_for: Duration::from_millis(15),
            patience: Duration::from_secs(1),
            max_calls: 400,
            max_bytes: 16 << 20,
            crowded: false,
            method,
        }
    }
}

/// A process at one instant, and what the kernel told it next.
pub struct Snapshot {
    /// A thread other than the main one is left out if it was asleep in a call that a stop would disturb.
    pub process: Process,
    /// In order of completion.
    pub calls: Vec<Call>,
    pub log_end: LogEnd,
    pub memory: Box<dyn Memory>,
    pub method: Method,
    pub resident_bytes: u64,
    pub taken: Instant,
    /// The longest that the program was stopped.
    pub pause: Duration,
    /// An estimate of all the time that the program lost to stops and faults, or is about to.
    pub cost: Duration,
}

/// Takes a snapshot, and returns when its log has ended.
///
/// Meanwhile no other thread may collect `pid`'s status: see [`crate::sys::ptrace`].
pub fn snapshot(pid: Pid, options: &Options) -> Result<Snapshot, CaptureError> {
    Planned::new(pid, options)?.take()
}

/// A [`snapshot`] whose method has been chosen, and which has as yet cost next to nothing.
pub struct Planned(Plan, Options);

impl Planned {
    pub fn new(pid: Pid, options: &Options) -> Result<Self, CaptureError> {
        let plan = Plan::new(pid, options.method).map_err(|error| error.reconsidered(pid))?;
        Ok(Self(plan, options.clone()))
    }

    /// For [`take_with`](Self::take_with).
    pub(crate) fn partial(
        pid: Pid,
        options: &Options,
        cache: &mut MapsCache,
    ) -> Result<Self, CaptureError> {
        let plan = Plan::partial(pid, cache).map_err(|error| error.reconsidered(pid))?;
        Ok(Self(plan, options.clone()))
    }

    /// Copies the pages that `lookahead` reads while the program is stopped, and few others.
    /// Its last argument copies a run of pages in one go.
    pub(crate) fn take_with(
        mut self,
        lookahead: impl FnOnce(&Process, &dyn Memory, &dyn Fn(Span)),
    ) -> Result<Snapshot, CaptureError> {
        let (pid, [lender, borrower]) = (self.0.pid, Loan::ends());
        self.0.loan = Some(lender.into());
        let borrow = move || {
            let Ok((process, mut memory)) = borrower.receive.recv() else { return };
            lookahead(&process, &memory, &|span| memory.partial.iter().for_each(|p| p.fetch(span)));
            memory.partial.iter_mut().for_each(PartialCopy::close);
            let _ = borrower.send.send((process, memory));
        };
        take(self.0, self.1, borrow).map_err(|error| error.reconsidered(pid))
    }

    pub fn estimate(&self) -> Estimate {
        cost::estimate_by(self.0.method, self.0.private_bytes, self.0.cores)
    }

    pub fn take(self) -> Result<Snapshot, CaptureError> {
        let pid = self.0.pid;
        take(self.0, self.1, || {}).map_err(|error| error.reconsidered(pid))
    }
}

fn take(
    mut plan: Plan,
    options: Options,
    while_stopped: impl FnOnce(),
) -> Result<Snapshot, CaptureError> {
    plan.prepare()?;
    let tracer = Tracer::start(plan, options)?;
    while_stopped();
    let paused = tracer.paused()?;
    let (mut memory, mut held_up) = (paused.memory, Duration::ZERO);
    // The tracer logs calls meanwhile.
    if paused.method == Method::Fork {
        let _elsewhere = Affinity::away_from(&paused.busy_cores);
        held_up = memory.absorb_fork()?;
    }
    let log = tracer.logged(paused.method)?;
    let faults = paused.faults.map_or(Duration::ZERO, |meter| meter.cost(paused.method));
    Ok(Snapshot {
        process: paused.process,
        calls: log.calls,
        log_end: log.end,
        memory: Box::new(memory),
        method: paused.method,
        resident_bytes: paused.resident_bytes,
        taken: paused.taken,
        pause: paused.pause,
        cost: paused.pause + log.stalled + faults + held_up,
    })
}
