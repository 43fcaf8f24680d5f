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

/// The cycles that a round of the sharing detector takes on this core now.
pub(crate) fn reading() -> f32 {
    let timings = |work: fn(u64)| {
        let mut timings: [_; 5] = std::array::from_fn(|_| {
            let started = Instant::now();
            work(DETECTOR_ROUNDS);
            started.elapsed().max(Duration::from_nanos(1))
        });
        timings.sort_unstable();
        timings
    };
    // The middle one is free of interrupts.
    let ([_, _, work, ..], [clock, ..]) =
        (timings(DETECTOR.run), timings(sharing::multiply_in_turn));
    (CYCLES_PER_MULTIPLICATION * work.div_duration_f64(clock)) as f32
}
