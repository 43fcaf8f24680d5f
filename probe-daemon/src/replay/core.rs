//! Chooses the core that a replay runs on, and notices when something outside this machine's view is slowing it.
//!
//! A virtual core shares its hardware with other tenants, and runs at half speed for a few tenths of a second
//! whenever one of them is busy. No clock shows that, but a short loop of known work does.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use nix::sched::{CpuSet, sched_getcpu};

use crate::arch::cpu;
use crate::sys::affinity::Affinity;

/// About 15 µs of work.
const PULSE_ROUNDS: u64 = 20_000;
/// A core that takes this much longer than the best ever did is disturbed.
const DISTURBED: f64 = 1.15;
const CORES_TRIED: usize = 3;

/// The shortest time that any core has taken over a pulse, in nanoseconds.
static BEST_PULSE: AtomicU64 = AtomicU64::new(u64::MAX);

/// Keeps this thread, and any sandbox that it starts, on one core.
/// They take turns, and waking an idle core for each turn costs several times more than the turn.
pub struct OneCore(Option<Affinity>);

/// How much longer than the best the core takes over a pulse now.
fn slowness() -> f64 {
    let pulse = |_| {
        let started = Instant::now();
        cpu::saturate(PULSE_ROUNDS);
        started.elapsed().as_nanos() as u64
    };
    // The middle one is free of interrupts.
    let mut pulses: [u64; 5] = std::array::from_fn(pulse);
    pulses.sort_unstable();
    let nanoseconds = pulses[pulses.len() / 2].max(1);
    nanoseconds as f64
        / BEST_PULSE.fetch_min(nanoseconds, Ordering::Relaxed).min(nanoseconds) as f64
}

impl OneCore {
    /// The core that the scheduler has chosen.
    pub fn stay() -> Self {
        let pin =
            |affinity: &Affinity| sched_getcpu().and_then(|core| affinity.move_to(core)).is_ok();
        Self(Affinity::save().ok().filter(pin))
    }

    /// That core, or another of those allowed if it is disturbed.
    pub fn calmest() -> Self {
        let knows_best = BEST_PULSE.load(Ordering::Relaxed) != u64::MAX;
        let guard = Self::stay();
        let (Some(affinity), Ok(here)) = (&guard.0, sched_getcpu()) else { return guard };
        let from_here = (here..CpuSet::count()).chain(0..here);
        let mut tried = Vec::new();
        for core in from_here.filter(|&core| {
            affinity.allowed.is_set(core) == Ok(true) && affinity.move_to(core).is_ok()
        }) {
            let slowness = slowness();
            if knows_best && slowness < DISTURBED {
                return guard;
            }
            tried.push((slowness * BEST_PULSE.load(Ordering::Relaxed) as f64, core));
            if tried.len() == CORES_TRIED {
                break;
            }
        }
        if let Some(&(_, core)) = tried.iter().min_by(|a, b| a.0.total_cmp(&b.0)) {
            // If it has just been taken away, the last one tried will do.
            let _ = affinity.move_to(core);
        }
        guard
    }

    pub fn is_disturbed(&self) -> bool {
        slowness() >= DISTURBED
    }
}
