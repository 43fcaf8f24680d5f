//! Measures what threads lose by waiting for each other: at a barrier, all wait for the one that has no core.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::{PERIOD, on_spread_threads};
use crate::sys::cpu_clock::thread_seconds;

/// With less work between barriers, the spinners would mostly time their own waking.
const FINEST_SECONDS: f64 = 250e-6;
/// For threads that no window saw meet: about one of the scheduler's slices.
const COARSEST_SECONDS: f64 = 3e-3;
const FEWEST_ROUNDS: u64 = 12;

/// How a program's threads wait for each other.
#[derive(Debug, Clone, Copy, Default)]
pub struct Barriers {
    /// The work between two of them, if a window showed it.
    pub work_seconds: Option<f64>,
    /// A thread that spins at one keeps its core from others, and uses up its own share of it.
    pub spin: bool,
}

/// Elapsed time over one thread's work, for `threads` that meet at `barriers`. Takes one period more than `periods`.
/// `None` if that many threads cannot be had, or sleep and meet too rarely to be timed.
pub fn factor(threads: u32, barriers: Barriers, periods: u32) -> Option<f64> {
    let grain =
        barriers.work_seconds.unwrap_or(COARSEST_SECONDS).clamp(FINEST_SECONDS, COARSEST_SECONDS);
    let (started, arrivals, met) = (Instant::now(), Mutex::new(0u64), Condvar::new());
    let (measured, worked) = (PERIOD..PERIOD * (periods + 1), AtomicU64::new(0));
    let passed = AtomicU64::new(0);
    let left = || measured.end.saturating_sub(started.elapsed());
    let spinner = || {
        for round in (1..).take_while(|_| !left().is_zero()) {
            let from = thread_seconds();
            while thread_seconds() - from < grain && !left().is_zero() {}
            worked.fetch_add(measured.contains(&started.elapsed()).into(), Relaxed);
            let mut arrived = arrivals.lock().unwrap_or_else(PoisonError::into_inner);
            *arrived += 1;
            let some_are_late = |arrived: &mut u64| *arrived < round * u64::from(threads);
            if !some_are_late(&mut arrived) {
                passed.store(round, Relaxed);
                drop(arrived);
                met.notify_all();
            } else if barriers.spin {
                drop(arrived);
                while passed.load(Relaxed) < round && !left().is_zero() {}
            } else {
                drop(met.wait_timeout_while(arrived, left(), some_are_late));
            }
        }
    };
    let had = on_spread_threads(threads, spinner).len();
    let are_too_few = arrivals.into_inner().unwrap_or(0) < FEWEST_ROUNDS * u64::from(threads);
    if had < threads as usize || are_too_few && !barriers.spin {
        return None;
    }
    // Spinning is what makes the rounds so few, and costs at least as much as if there had been one more.
    let turns = (worked.into_inner() + if are_too_few { threads.into() } else { 0 }).max(1);
    let each = Duration::from_secs_f64(grain * turns as f64) / threads;
    Some((PERIOD * periods).div_duration_f64(each))
}

#[test]
fn rounds_that_outlast_the_measurement_give_only_a_bound_for_spinners() {
    let cores = std::thread::available_parallelism().unwrap().get() as u32;
    assert_eq!(factor(16 * cores, Barriers::default(), 1), None);
    let spinning = Barriers { spin: true, ..Barriers::default() };
    assert!(factor(16 * cores, spinning, 1).is_some_and(|factor| factor > 2.0));
}
