//! Keeps a replay on one core, and reads how much something outside this machine's view is slowing that core.
//!
//! A virtual core shares its hardware with other tenants, and runs at half speed for a few tenths of a second
//! whenever one of them is busy. No clock shows that, but a short loop of known work does.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use nix::sched::sched_getcpu;

use crate::arch::sharing::{self, SharingDetector};
use crate::sys::affinity::Affinity;

/// About 15 µs of work.
const DETECTOR_ROUNDS: u64 = 20_000;
const CYCLES_PER_MULTIPLICATION: f64 = 3.0;

static DETECTOR: LazyLock<SharingDetector> = LazyLock::new(SharingDetector::for_this_cpu);

/// Keeps this thread, and any sandbox that it starts, on one core.
/// They take turns, and waking an idle core for each turn costs several times more than the turn.
pub(crate) struct OneCore(#[expect(dead_code, reason = "it acts when dropped")] Option<Affinity>);

impl OneCore {
    /// The core that the scheduler has chosen.
    pub fn stay() -> Self {
        sched_getcpu().ok().and_then(Self::move_to).unwrap_or(Self(None))
    }

    pub fn move_to(core: usize) -> Option<Self> {
        let affinity = Affinity::save().ok()?;
        affinity.move_to(core).ok().map(|()| Self(Some(affinity)))
    }
}

/// The most that a [`reading`] can be on a core of its own, where the CPU's design says so.
pub(crate) fn cycles_alone() -> Option<f32> {
    Some(DETECTOR.cycles_alone as f32).filter(|cycles| cycles.is_finite())
}

/// Five timings of a round of `work` in seconds, the shortest first.
fn timings(work: fn(u64), rounds: u64) -> [f64; 5] {
    let mut timings = std::array::from_fn(|_| {
        let started = Instant::now();
        work(rounds);
        started.elapsed().max(Duration::from_nanos(1)).as_secs_f64() / rounds as f64
    });
    timings.sort_by(f64::total_cmp);
    timings
}

/// The cycles that a round of the sharing detector takes on this core now.
pub(crate) fn reading() -> f32 {
    // The middle one is free of interrupts.
    let [_, _, work, ..] = timings(DETECTOR.run, DETECTOR_ROUNDS);
    let cycle = timings(sharing::multiply_in_turn, DETECTOR_ROUNDS)[0] / CYCLES_PER_MULTIPLICATION;
    let dispatch = || timings(sharing::dispatch, DETECTOR_ROUNDS / 2)[2] / cycle;
    DETECTOR.without_throttling(work / cycle, dispatch) as f32
}
