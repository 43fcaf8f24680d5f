//! Measures how much of a core a thread gets here, by spinning beside whatever else is running.

use std::collections::BTreeSet;
use std::sync::Barrier;
use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::time::{ClockId, clock_gettime};
use nix::unistd::Pid;

use crate::model::{Concurrency, Contention};
use crate::sys::cgroups;

/// The usual period of a cgroup's CPU quota. Any stretch of whole periods sees the same share of throttling.
const PERIOD: Duration = Duration::from_millis(100);
/// A first look that finds less contention than this settles the matter.
const QUIET: f64 = 1.03;
const LEAST_PERIODS: u32 = 4;
/// More threads than this are taken to share the cores as these do.
const MAX_SPINNERS: u32 = 512;

/// Contention at the whole numbers of threads around each level. Where there is any, it spends about `budget` on it.
pub fn measure(levels: &[Concurrency], budget: Duration) -> Vec<Contention> {
    let around = |level: &Concurrency| {
        [level.threads.floor(), level.threads.ceil()].map(|count| (count as u32).max(1))
    };
    let counts: BTreeSet<u32> = levels.iter().flat_map(around).chain([1]).collect();
    let most = counts.last().map_or(1, |&most| most.min(MAX_SPINNERS));
    let periods = (budget.div_duration_f64(PERIOD) as u32).max(LEAST_PERIODS);

    let crowd = spin(most, periods);
    let alone = if most == 1 || crowd.factor < QUIET { crowd } else { spin(1, periods) };
    let between = |threads: u32| {
        let shared = crowd.factor * f64::from(threads) / f64::from(most);
        if shared > alone.factor {
            Contention { threads, factor: shared, ..crowd }
        } else {
            Contention { threads, ..alone }
        }
    };
    counts.into_iter().map(between).collect()
}

/// Whether this process's cgroup, or one above it, may limit its CPU time.
fn has_quota() -> bool {
    cgroups::of(Pid::this(), &["cpu"]).iter().any(|group| {
        let limits =
            ["cpu.max", "cpu.cfs_quota_us"].map(|file| fs::read_to_string(group.join(file)));
        limits.iter().flatten().any(|limit| limit.starts_with(|c: char| c.is_ascii_digit()))
    })
}

fn spin(threads: u32, periods: u32) -> Contention {
    // Several threads first need a moment to spread over the cores. A first period also spans two fresh quotas.
    let settling = u32::from(threads > 1 || has_quota());
    let mut shares = core_shares(threads, settling, 1);
    if 1.0 / shares[0] >= QUIET {
        shares = core_shares(threads, settling, periods);
    }
    let count = shares.len() as f64;
    let mean = shares.iter().sum::<f64>() / count;
    let variance = shares.iter().map(|share| (share / mean - 1.0).powi(2)).sum::<f64>()
        / (count - 1.0).max(1.0);
    // Interrupts and brief wake-ups take a little from every program, at the origin too.
    let factor = Some(1.0 / mean).filter(|&factor| factor >= QUIET).unwrap_or(1.0);
    Contention { threads, factor, error: (variance / count).sqrt() }
}

/// For each of `periods` after `settling` ones, the share of a core that the average spinner got.
fn core_shares(threads: u32, settling: u32, periods: u32) -> Vec<f64> {
    let (ready, started) = (Barrier::new(threads as usize), Instant::now());
    let cpu_seconds = || {
        clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID)
            .map_or(0.0, |t| Duration::from(t).as_secs_f64())
    };
    let spinner = || -> Vec<f64> {
        ready.wait();
        let spin_through = |period: u32| {
            while started.elapsed() < PERIOD * period {}
            cpu_seconds()
        };
        (settling..=settling + periods).map(spin_through).collect()
    };
    let readings: Vec<Vec<f64>> = thread::scope(|scope| {
        let others: Vec<_> = (1..threads).map(|_| scope.spawn(spinner)).collect();
        [spinner()]
            .into_iter()
            .chain(others.into_iter().filter_map(|other| other.join().ok()))
            .collect()
    });
    let share = |period: usize| {
        let used =
            readings.iter().map(|reading| reading[period + 1] - reading[period]).sum::<f64>();
        (used / readings.len() as f64 / PERIOD.as_secs_f64()).max(f64::EPSILON)
    };
    (0..periods as usize).map(share).collect()
}
