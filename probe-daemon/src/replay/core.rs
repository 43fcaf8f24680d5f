//! Chooses the core that a replay runs on, and notices when something outside this machine's view is slowing it.
//!
//! A virtual core shares its hardware with other tenants, and runs at half speed for a few tenths of a second
//! whenever one of them is busy. No clock shows that, but a short loop of known work does.

use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use nix::sched::{CpuSet, sched_getcpu};

use crate::arch::pulse::{self, Pulse};
use crate::sys::affinity::Affinity;

/// About 15 µs of work.
const PULSE_ROUNDS: u64 = 20_000;
const CYCLES_PER_MULTIPLICATION: f64 = 3.0;
/// A core that takes this much longer over a pulse than the best is shared.
const SHARED: f64 = 1.2;
const CORES_TRIED: usize = 3;
/// A host places a virtual core afresh once it has slept.
const NAP: Duration = Duration::from_millis(2);

/// Its `cycles_alone` fall to the fewest that a round has taken.
static PULSE: LazyLock<Mutex<Pulse>> = LazyLock::new(|| Pulse::for_this_cpu().into());

/// Keeps this thread, and any sandbox that it starts, on one core.
/// They take turns, and waking an idle core for each turn costs several times more than the turn.
pub struct OneCore(Option<Affinity>);

/// How much longer than the best the core takes over a pulse now.
fn slowness() -> f64 {
    let timings = |work: fn(u64)| {
        let mut timings: [_; 5] = std::array::from_fn(|_| {
            let started = Instant::now();
            work(PULSE_ROUNDS);
            started.elapsed().max(Duration::from_nanos(1))
        });
        timings.sort_unstable();
        timings
    };
    let lock = || PULSE.lock().unwrap_or_else(PoisonError::into_inner);
    let run = lock().run;
    // The middle one is free of interrupts.
    let ([_, _, work, ..], [clock, ..]) = (timings(run), timings(pulse::multiply_in_turn));
    let cycles = CYCLES_PER_MULTIPLICATION * work.div_duration_f64(clock);
    let best = &mut lock().cycles_alone;
    *best = best.min(cycles);
    cycles / *best
}

impl OneCore {
    /// The core that the scheduler has chosen.
    pub fn stay() -> Self {
        let pin =
            |affinity: &Affinity| sched_getcpu().and_then(|core| affinity.move_to(core)).is_ok();
        Self(Affinity::save().ok().filter(pin))
    }

    /// That core, or another of those allowed if it is shared. Waits for one that is not, for up to `patience`.
    /// Says whether the first was calm.
    pub fn calm(patience: Duration) -> (Self, bool) {
        let (started, mut guard) = (Instant::now(), Self::stay());
        let at_once = guard.is_calm();
        while !(at_once || guard.move_to_calm() || started.elapsed() >= patience) {
            drop(guard);
            std::thread::sleep(NAP);
            guard = Self::stay();
        }
        (guard, at_once)
    }

    fn move_to_calm(&self) -> bool {
        let (Some(affinity), Ok(here)) = (&self.0, sched_getcpu()) else { return self.is_calm() };
        let from_here = (here..CpuSet::count()).chain(0..here);
        let allowed = from_here.filter(|&core| affinity.allowed.is_set(core) == Ok(true));
        allowed.take(CORES_TRIED).any(|core| affinity.move_to(core).is_ok() && self.is_calm())
    }

    pub fn is_calm(&self) -> bool {
        slowness() < SHARED
    }
}
