//! Threads that cut windows out of snapshots, and the bounded store of what they have made.
//!
//! While the program runs they work only when a snapshot cannot wait or, without a user's limit on the overhead,
//! when many are waiting and a core is idle. One more thread gives their memory up under `pressure`.

mod pressure;
mod state;
mod windows;

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use nix::unistd::Pid;

use self::state::State;
use self::windows::OpenSnapshot;
use super::attempt::{Attempt, Miss, Moment, most_redundant};
use super::pacing::Pacer;
use super::{Error, Options};
use crate::arch::level::Level;
use crate::capture::Snapshot;
use crate::image::Spool;
use crate::replay::cut::{self, Clocks};
use crate::sys::affinity::{Affinity, running_on};
use crate::sys::headroom::Headroom;
use crate::sys::threads::start_some;
use crate::sys::{heap, shortage};

/// More snapshots and windows than this are thinned, the most redundant first.
const MAX_WINDOWS: usize = 28;
const MAX_MISSES: usize = 256;
/// Snapshots that wait for a free core may hold this share of the free memory, up to a limit.
/// Beyond that one is cut whatever the load, and beyond twice that no more are taken.
const PATIENT_SHARE: u64 = 6;
const MOST_PATIENT_BYTES: u64 = 3 << 30;
const MAX_THREADS: usize = 4;
/// Further windows of one snapshot would say little more about the run.
pub const MOST_WINDOWS_OF_ONE: usize = 4;
/// About the CPU time that it takes to cut a window.
pub const CUTTING_SECONDS: f64 = 0.4;

pub struct Job {
    pub moment: Moment,
    pub snapshot: Snapshot,
    pub clocks: Clocks,
    /// The running thread that its window must follow, if it is a partial copy.
    pub turn: Option<usize>,
    /// About the memory that it holds.
    pub bytes: u64,
}

pub struct Cutters<'a> {
    spool: &'a Spool,
    options: cut::Options,
    held_to: Option<Level>,
    headroom: Headroom,
    state: Mutex<State>,
    changed: Condvar,
}

fn patient_bytes(free: u64) -> u64 {
    (free / PATIENT_SHARE).min(MOST_PATIENT_BYTES)
}

/// Sends the threads home, also when the recorder fails.
struct Closing<'a, 'b>(&'a Cutters<'b>);

impl Drop for Closing<'_, '_> {
    fn drop(&mut self) {
        self.0.update(|state| {
            state.closed = true;
            state.waiting.clear();
            state.open.clear();
        });
    }
}

impl<'a> Cutters<'a> {
    pub fn new(spool: &'a Spool, options: &Options, program: Pid, held_to: Option<Level>) -> Self {
        let headroom = Headroom::of(program);
        let (patient_bytes, sparing) =
            (patient_bytes(headroom.free()), options.max_overhead.is_some());
        Self {
            spool,
            options: options.cut,
            held_to,
            state: State { patient_bytes, sparing, ..State::default() }.into(),
            headroom,
            changed: Condvar::new(),
        }
    }

    /// Keeps the threads for as long as `body` runs.
    pub fn run<T>(&self, body: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
        thread::scope(|scope| {
            let _closing = Closing(self);
            let threads = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
            start_some(scope, 1, || self.yield_memory())?;
            start_some(scope, threads, || self.work())?;
            body()
        })
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.lock());
        self.changed.notify_all();
    }

    /// Tells them how many cores the program leaves free.
    pub fn allow(&self, cores: usize) {
        if self.lock().allowed != cores {
            self.update(|state| state.allowed = cores);
        }
    }

    pub fn have_room(&self) -> bool {
        let state = self.lock();
        state.waiting_bytes() <= 2 * state.patient_bytes
    }

    pub fn working(&self) -> usize {
        self.lock().working
    }

    /// Whether a further snapshot of this size would make one be cut whatever the load.
    pub fn would_hurry(&self, bytes: u64) -> bool {
        let mut state = self.lock();
        // Memory is watched only while snapshots are held, so a shortage may be long over.
        if bytes > state.patient_bytes && !state.holds_snapshots() {
            state.patient_bytes = patient_bytes(self.headroom.free());
        }
        state.waiting_bytes() + bytes > state.patient_bytes
    }

    /// Fails if no more windows can be made: the disk is full, or there is no sandbox.
    pub fn check(&self) -> Result<(), Error> {
        self.lock().failure.take().map_or(Ok(()), Err)
    }

    /// Takes a snapshot, with the memory watched meanwhile.
    pub fn capture<T>(&self, take: impl FnOnce() -> T) -> T {
        self.update(|state| state.capturing = true);
        let taken = take();
        self.update(|state| state.capturing = false);
        taken
    }

    pub fn submit(&self, job: Job) {
        self.update(|state| {
            state.waiting.push(job);
            self.thin(state);
        });
    }

    pub fn note_miss(&self, moment: Moment, miss: Miss) {
        self.update(|state| self.store(state, Attempt { moment, outcome: Err(miss) }));
    }

    fn store(&self, state: &mut State, attempt: Attempt) {
        let place =
            state.attempts.partition_point(|other| other.moment.elapsed < attempt.moment.elapsed);
        state.attempts.insert(place, attempt);
        if state.attempts.len() > MAX_WINDOWS + MAX_MISSES
            && let Some(oldest) = state.attempts.iter().position(|attempt| attempt.outcome.is_err())
        {
            state.attempts.remove(oldest);
        }
        self.thin(state);
    }

    fn thin(&self, state: &mut State) {
        while state.filling_up
            && let Some(spare) = state.spare()
        {
            self.discard(state, spare.elapsed);
        }
        let moments = state.moments();
        if moments.len() <= MAX_WINDOWS {
            return;
        }
        let doomed =
            most_redundant(&moments, |_| true).or((moments.len() > 2 * MAX_WINDOWS).then_some(0));
        let Some(doomed) = doomed.map(|index| moments[index].elapsed) else { return };
        self.discard(state, doomed);
    }

    /// Drops the snapshot, or the window, of the moment with this elapsed time.
    fn discard(&self, state: &mut State, elapsed: f64) {
        state.waiting.retain(|job| job.moment.elapsed != elapsed);
        for attempt in state.attempts.extract_if(.., |attempt| attempt.moment.elapsed == elapsed) {
            attempt.outcome.into_iter().for_each(|kept| self.spool.remove(kept.id));
        }
    }

    /// Cuts the snapshots that are left, on every core unless they must be paced, and returns all attempts in order.
    pub fn finish(&self, pacer: &mut Pacer) -> Result<Vec<Attempt>, Error> {
        const LOOK_AGAIN: Duration = Duration::from_millis(100);
        let left = |state: &State| (state.to_start() + state.working) as u64;
        let mut total = 0;
        self.update(|state| state.filling_up = pacer.budget().is_none());
        loop {
            let state = self.lock();
            let (left, idle) =
                (left(&state), state.working == 0 && state.started >= state.released);
            if left == 0 {
                break;
            } else if idle {
                drop(state);
                pacer.wait_for(CUTTING_SECONDS);
            } else {
                drop(self.changed.wait_timeout(state, LOOK_AGAIN));
            }
            total = left.max(total);
            pacer.announce("cutting windows", total - left, Some(total))?;
            let paced = pacer.budget().is_some();
            self.update(|state| {
                state.allowed = MAX_THREADS;
                state.released = match (paced, idle) {
                    (false, _) => usize::MAX,
                    (true, true) => state.started + 1,
                    (true, false) => state.released,
                };
            });
        }
        let mut state = self.lock();
        state.open.clear();
        state.failure.take().map_or_else(|| Ok(std::mem::take(&mut state.attempts)), Err)
    }

    fn work(&self) {
        while let Some((mut snapshot, go_on)) = self.next_snapshot() {
            let moment = snapshot.moment();
            // A replay stays on the core where it starts.
            let elsewhere = Affinity::away_from(&running_on(Pid::from_raw(moment.pid)));
            let drafted = snapshot.draft(&self.options, go_on);
            // Another thread can draft its next window while this one completes the last.
            let open =
                Some(snapshot).filter(|it| go_on && it.has_more() && shortage::check().is_ok());
            self.update(|state| state.open.extend(open));
            let outcome = drafted.map_or(Ok(None), |drafted| self.complete(drafted));
            heap::trim();
            drop(elsewhere);
            self.update(|state| {
                state.working -= 1;
                match outcome {
                    Ok(Some(outcome)) => self.store(state, Attempt { moment, outcome }),
                    Ok(None) => {}
                    Err(error) => state.failure = Some(error),
                }
            });
        }
    }

    /// The latest snapshot first: it is the costliest to keep, and the least likely to be thinned out.
    /// Then the open ones take turns. It comes with whether it should stay open.
    fn next_snapshot(&self) -> Option<(OpenSnapshot, bool)> {
        let idle = |state: &mut State| !state.closed && !state.may_start();
        let mut state =
            self.changed.wait_while(self.lock(), idle).unwrap_or_else(PoisonError::into_inner);
        let fresh = state.waiting.pop().map(|job| OpenSnapshot::new(job, state.started));
        let snapshot = fresh.or_else(|| state.open.pop_front()).filter(|_| !state.closed)?;
        state.working += 1;
        state.started += 1;
        Some((snapshot, state.may_need_more()))
    }
}
