//! Keeps the time for which the program was suspended, as by Ctrl-Z or a scheduler, out of its run.
//!
//! A whole job is stopped or frozen with its recorder, which can only tell afterwards: the kernel resumes an
//! interrupted `ppoll` with the time that it had left, so the wait is late by the length of the stop.

use std::time::{Duration, Instant};

use super::Target;
use super::usage::Tree;
use crate::sys::cpu_clock::thread_seconds;

/// A wait that is less late than this has only waited for a core.
const NOTICED: Duration = Duration::from_millis(10);

/// A program that has run this much longer than its recorder was awake was not stopped with it.
const RAN_ON: Duration = Duration::from_millis(250);
/// In a snapshot the recorder also waits for the program, and for its own threads.
const RAN_ON_IN_SNAPSHOT: Duration = Duration::from_secs(1);

/// The clocks at one moment.
struct Look {
    wall: Instant,
    this_thread: f64,
    program: f64,
}

pub struct Suspensions {
    pub total: Duration,
    /// How many cores the program lately used, and at least one.
    pub parallelism: f64,
    last: Look,
    stirrings: u64,
}

impl Suspensions {
    pub fn since(started: Instant) -> Self {
        let last = Look { wall: started, this_thread: thread_seconds(), program: 0.0 };
        Self { total: Duration::ZERO, parallelism: 1.0, last, stirrings: 1 }
    }

    /// Whether the recorder of a launched program has been stopped since the last look. It has `slept` by choice meanwhile.
    pub fn overslept(&mut self, slept: Duration, target: &Target) -> bool {
        target.is_launched() && self.last.wall.elapsed() > slept + NOTICED && {
            let now = target.stirrings();
            now > std::mem::replace(&mut self.stirrings, now)
        }
    }

    /// Returns how long the program has been suspended since the last look.
    pub fn look(&mut self, slept: Duration, overslept: bool, tree: &Tree) -> Duration {
        let now = Look {
            wall: Instant::now(),
            this_thread: thread_seconds(),
            program: tree.cpu_seconds(),
        };
        let seconds = |seconds: f64| Duration::from_secs_f64(seconds.max(0.0));
        let ran = seconds((now.program - self.last.program) / self.parallelism);
        let awake = slept + seconds(now.this_thread - self.last.this_thread);
        let passed = now.wall - self.last.wall;
        self.last = now;
        let ran_on = ran >= 2 * awake + if slept.is_zero() { RAN_ON_IN_SNAPSHOT } else { RAN_ON };
        let suspended = if tree.is_stopped() {
            passed.saturating_sub(ran)
        } else if overslept && !ran_on {
            passed.saturating_sub(ran.max(awake))
        } else {
            Duration::ZERO
        };
        self.total += suspended;
        suspended
    }
}
