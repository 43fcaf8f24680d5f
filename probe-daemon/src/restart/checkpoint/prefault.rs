//! Takes, on a spare core, the page faults that a fork has left for a job that is rewriting its memory.
//!
//! Such a job hardly moves until each page has been parted from the fork's and made writable again.
//! So that comes before writing the image, which is slower.

use std::io;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use nix::unistd::Pid;
use procfs::process::Process;

use super::pages::FrozenMemory;
use crate::model::Span;
use crate::sys::affinity::{Affinity, last_core};
use crate::sys::headroom::Headroom;
use crate::sys::pagemap::Pagemap;
use crate::sys::unprotect::unprotect;

/// At this rate a process spends about a tenth of a core on copy-on-write.
const MANY_FAULTS_PER_SECOND: f64 = 30_000.0;
const BETWEEN_READINGS: Duration = Duration::from_millis(2);
/// A process takes no faults while it passes over the pages that are done, but will again.
const LULL: Duration = Duration::from_millis(50);
/// A process with fewer pieces is over its faults before help could come.
pub const FEWEST_PIECES: usize = 16;
/// A piece is written after this many, so that a cancellation is noticed.
const PIECES_PER_TURN: usize = 64;

/// Keeps this thread, and those that it starts, off the cores of the job's `busy` threads, if any other is left.
pub fn step_aside(busy: &[Pid]) -> Option<Affinity> {
    Affinity::away_from(&busy.iter().copied().filter_map(last_core).collect::<Vec<_>>())
}

/// Tells from a process's count of faults whether it needs help.
struct FaultRate {
    faults: u64,
    read_at: Instant,
    needy_until: Instant,
}

impl FaultRate {
    fn new(faults: u64, now: Instant) -> Self {
        Self { faults, read_at: now, needy_until: now }
    }

    fn is_needy(&mut self, now: Instant, faults: impl FnOnce() -> Option<u64>) -> bool {
        let passed = now - self.read_at;
        if passed >= BETWEEN_READINGS {
            let faults = faults().unwrap_or(self.faults);
            let new = faults.saturating_sub(self.faults) as f64;
            if new > MANY_FAULTS_PER_SECOND * passed.as_secs_f64() {
                self.needy_until = now + LULL;
            }
            (self.faults, self.read_at) = (faults, now);
        }
        now < self.needy_until
    }
}

/// The help for one process that runs on beside its fork. Any number of threads may give it.
pub struct Prefaulter<'a> {
    pid: Pid,
    process: Process,
    pagemap: Pagemap,
    fork: FrozenMemory,
    headroom: &'a Headroom,
    /// The size of the process's writable memory.
    bytes: u64,
    /// Spans are taken from the top. Programs mostly write upwards, and two cores on one page table slow each other.
    waiting: Mutex<(Vec<Span>, FaultRate)>,
}

impl<'a> Prefaulter<'a> {
    /// `spans` are the pieces of the writable memory of the process `pid`.
    pub fn new(
        pid: Pid,
        fork: FrozenMemory,
        spans: Vec<Span>,
        headroom: &'a Headroom,
    ) -> Option<Self> {
        if spans.len() < FEWEST_PIECES {
            return None;
        }
        let (process, pagemap) = (Process::new(pid.as_raw()).ok()?, Pagemap::open(pid).ok()?);
        let rate = FaultRate::new(process.stat().ok()?.minflt, Instant::now());
        let bytes = spans.iter().map(|span| span.len()).sum();
        Some(Self { pid, process, pagemap, fork, headroom, bytes, waiting: (spans, rate).into() })
    }

    /// Helps for a while, if the process needs it.
    pub fn take_turn(&self) {
        let mut spans = std::iter::from_fn(|| self.next()).take(PIECES_PER_TURN).peekable();
        // Help copies pages that the process might never write, so there must be memory to spare.
        if spans.peek().is_none() || self.headroom.free() < self.bytes {
            return;
        }
        // This only spares the process time, and fails when it has ended or run another program.
        let _ = spans.try_for_each(|span| self.part(span));
    }

    fn next(&self) -> Option<Span> {
        let (spans, rate) = &mut *self.waiting.lock().unwrap_or_else(PoisonError::into_inner);
        let faults = || Some(self.process.stat().ok()?.minflt);
        if !spans.is_empty() && rate.is_needy(Instant::now(), faults) { spans.pop() } else { None }
    }

    fn part(&self, span: Span) -> io::Result<()> {
        // Were the process to get the new pages, its core would be interrupted for each to flush its TLB.
        self.fork.unshare(span)?;
        unprotect(self.pid, &self.pagemap, span)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn help_starts_with_a_storm_of_faults_and_outlasts_a_lull() {
        let start = Instant::now();
        let mut rate = FaultRate::new(1000, start);
        let readings = [(10, 1100), (11, 9000), (20, 9000), (60, 9000), (80, 9000)];
        let needy =
            readings.map(|(ms, n)| rate.is_needy(start + Duration::from_millis(ms), || Some(n)));
        assert_eq!(needy, [false, false, true, true, false]);
    }
}
