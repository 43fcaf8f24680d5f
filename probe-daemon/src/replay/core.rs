//! Chooses the core that a replay runs on, and notices when something outside this machine's view is slowing it.
//!
//! A virtual core shares its hardware with other tenants, and runs at half speed for a few tenths of a second
//! whenever one of them is busy. No clock shows that, but a short loop of known work does.

use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use nix::sched::{CpuSet, sched_getcpu};

use crate::arch::cpu;
use crate::sys::affinity::Affinity;

/// About 15 µs of work.
const PULSE_ROUNDS: u64 = 20_000;
const CYCLES_PER_MULTIPLICATION: f64 = 3.0;
/// A core that takes this much longer over a pulse than the best is shared.
const SHARED: f64 = 1.2;
const CORES_TRIED: usize = 3;
/// A host places a virtual core afresh once it has slept.
const NAP: Duration = Duration::from_millis(2);

/// The fewest cycles that a round of the pulse has taken. Any core with AVX2 has four integer units, and
/// needs about two cycles when it is alone, so sharing shows even if it never lets up.
static BEST_CYCLES: LazyLock<Mutex<f64>> =
    LazyLock::new(|| Mutex::new(if cpu::has("avx2") { 2.1 } else { f64::INFINITY }));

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
    // The middle one is free of interrupts.
    let ([_, _, pulse, ..], [clock, ..]) = (timings(cpu::saturate), timings(cpu::multiply_in_turn));
    let cycles = CYCLES_PER_MULTIPLICATION * pulse.div_duration_f64(clock);
    let mut best = BEST_CYCLES.lock().unwrap_or_else(PoisonError::into_inner);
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
    /// Says whether it has found one.
    pub fn calm(patience: Duration) -> (Self, bool) {
        let started = Instant::now();
        loop {
            let guard = Self::stay();
            let calm = guard.move_to_calm();
            if calm || started.elapsed() >= patience {
                return (guard, calm);
            }
            drop(guard);
            std::thread::sleep(NAP);
        }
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
