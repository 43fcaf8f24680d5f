//! Gives up the memory that snapshots hold, when the program is about to need it.

use std::sync::PoisonError;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::{Cutters, State, patient_bytes};
use crate::image::Spool;
use crate::record::attempt::{Attempt, Miss, most_redundant};
use crate::sys::headroom::Headroom;
use crate::sys::shortage;
use crate::sys::task_status::TaskStatus;

/// What is left free for a program that does not grow.
const RESERVE_BYTES: f64 = (24 << 20) as f64;
/// A growing one is also left what it takes in this time, which covers a look and the release of a snapshot.
const REACTION_SECONDS: f64 = 0.08;
/// No core fills new memory faster, even in huge pages.
const MOST_BYTES_PER_CORE_SECOND: f64 = 10e9;
const SHORTEST_PERIOD: Duration = Duration::from_millis(5);
const LONGEST_PERIOD: Duration = Duration::from_millis(500);

impl Cutters<'_> {
    /// While memory is short: drops waiting snapshots, then ends the work on others, then drops windows that lie in memory.
    pub(super) fn yield_memory(&self) {
        let (mut pressure, in_memory) =
            (Pressure::new(self.headroom.clone()), Spool::is_in_memory());
        let holds_nothing = |state: &mut State| {
            !(state.closed || state.holds_snapshots() || in_memory && state.kept().count() > 0)
        };
        loop {
            let state = self.changed.wait_while(self.lock(), holds_nothing);
            if state.unwrap_or_else(PoisonError::into_inner).closed {
                return;
            }
            let (short, mut state) = (pressure.is_short(), self.lock());
            state.patient_bytes = patient_bytes(pressure.free as u64);
            if state.may_start() {
                self.changed.notify_all();
            }
            if short && state.open.pop_front().is_some() {
                continue;
            }
            let expendable: Vec<_> = match state.holds_snapshots() {
                _ if !short => Vec::new(),
                true => state.waiting.iter().map(|job| job.moment).collect(),
                false => state.kept().filter(|_| in_memory).collect(),
            };
            if let Some(&moment) =
                expendable.get(most_redundant(&expendable, |_| true).unwrap_or(0))
            {
                tracing::debug!(at = moment.elapsed, "given up for lack of memory");
                self.discard(&mut state, moment.elapsed);
                self.store(
                    &mut state,
                    Attempt { moment, outcome: Err(Miss::for_lack_of_memory()) },
                );
                continue;
            }
            // Once it is declared, it lasts until the work that it ends has let go.
            let busy = |state: &mut State| state.capturing || state.working > 0;
            shortage::declare(short && busy(&mut state));
            let state = self.changed.wait_while(state, |state| short && busy(state));
            let mut state = state.unwrap_or_else(PoisonError::into_inner);
            if short {
                state.open.clear();
                shortage::declare(false);
                self.changed.notify_all();
            }
            drop(self.changed.wait_timeout_while(state, pressure.period(), |state| !state.closed));
        }
    }
}

/// Judges whether memory is short, and how soon to look again.
struct Pressure {
    headroom: Headroom,
    /// The fastest that the program can grow, in bytes a second.
    most_growth: f64,
    growth: f64,
    free: f64,
    /// When it was last looked at, and what would have been free then without the recorder.
    last: Option<(Instant, f64)>,
}

impl Pressure {
    fn new(headroom: Headroom) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let most_growth = MOST_BYTES_PER_CORE_SECOND * cores as f64;
        Self { headroom, most_growth, growth: 0.0, free: 0.0, last: None }
    }

    /// Looks at the memory now.
    fn is_short(&mut self) -> bool {
        let own = TaskStatus::of(Pid::this()).map_or(0, |status| status.bytes("RssAnon"));
        self.judge(Instant::now(), self.headroom.free() as f64, own as f64)
    }

    fn judge(&mut self, now: Instant, free: f64, own: f64) -> bool {
        self.free = free;
        let (then, before) = *self.last.get_or_insert((now, free + own));
        if now - then >= SHORTEST_PERIOD {
            // A moving average, since the kernel's counters advance in steps.
            let seconds = (now - then).as_secs_f64();
            let weight = (4.0 * seconds / REACTION_SECONDS).min(1.0);
            self.growth += weight * ((before - free - own).max(0.0) / seconds - self.growth);
            self.last = Some((now, free + own));
        }
        free < self.reserve()
    }

    fn reserve(&self) -> f64 {
        RESERVE_BYTES + REACTION_SECONDS * self.growth
    }

    /// The least time in which the program can use up half of what is to spare.
    fn period(&self) -> Duration {
        let seconds = (self.free - self.reserve()).max(0.0) / 2.0 / self.most_growth;
        Duration::from_secs_f64(seconds.min(LONGEST_PERIOD.as_secs_f64())).max(SHORTEST_PERIOD)
    }
}

#[test]
fn a_growing_program_is_left_more_room_and_the_recorders_own_growth_is_not_its() {
    // Every 20 ms, 40 MB more are taken.
    let first_short = |by_recorder: f64| {
        let (mut pressure, start) = (Pressure::new(Headroom::of(Pid::this())), Instant::now());
        (0..=10_u32).find(|&step| {
            let taken = 40e6 * f64::from(step);
            let now = start + Duration::from_millis(20) * step;
            pressure.judge(now, 400e6 - taken, by_recorder * taken)
        })
    };
    assert_eq!([first_short(0.0), first_short(1.0)], [Some(6), Some(10)]);
}
