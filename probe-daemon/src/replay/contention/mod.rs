//! Measures how much of a core a thread gets here, by spinning beside whatever else is running.

mod lockstep;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::core::OneCore;
use crate::model::{Concurrency, Contention, mean_over_time};
use crate::sys::cpu_clock::thread_seconds;
use crate::sys::threads::on_threads;
use crate::sys::{affinity, topology};
pub use lockstep::Barriers;

/// The usual period of a cgroup's CPU quota. Any stretch of whole periods sees the same share of throttling.
const PERIOD: Duration = Duration::from_millis(100);
/// A first look that finds less contention than this settles the matter.
const QUIET: f64 = 1.03;
/// How long spinners wait to hear whether any was crowded, in periods.
const GRACE: f64 = 0.1;
const LEAST_PERIODS: u32 = 3;
/// One thread is not measured apart if this share of the run had the most threads.
const MOSTLY: f64 = 0.85;
/// A level this little above a whole number of threads is that number, and the clocks' noise.
const ROUNDING: f64 = 0.05;
/// More threads than this are taken to share the cores as these do.
const MAX_SPINNERS: u32 = 512;

/// Contention at the whole numbers of threads around each level. Where there is any, it spends about `budget` on it.
pub fn measure(levels: &[Concurrency], budget: Duration) -> Vec<Contention> {
    let around = |level: &Concurrency| {
        [level.threads.floor(), (level.threads - ROUNDING).ceil()]
            .map(|count| (count as u32).max(1))
    };
    let counts: BTreeSet<u32> = levels.iter().flat_map(around).chain([1]).collect();
    let most = counts.last().map_or(1, |&most| most.min(MAX_SPINNERS));
    let crowd = spin(most, periods(budget));
    let alone = match crowd.factor {
        _ if most == 1 => crowd,
        QUIET.. if share_at(most, levels) < MOSTLY => spin(1, periods(budget) - 1),
        _ => Contention { factor: 1.0, ..crowd },
    };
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

/// About the share of the busy time that had this many threads.
fn share_at(threads: u32, levels: &[Concurrency]) -> f64 {
    let nearness =
        |level: &Concurrency| (1.0 - (level.threads - f64::from(threads)).abs()).max(0.0);
    mean_over_time(levels, nearness)
}

/// How much longer still, as a share, the run's usual number of threads take if they meet at `barriers`.
pub fn in_lockstep(
    levels: &[Concurrency],
    measured: &[Contention],
    barriers: Barriers,
    budget: Duration,
) -> f64 {
    let share = |point: &Contention| share_at(point.threads, levels);
    let parallel = measured.iter().filter(|point| point.threads > 1);
    let usual = parallel.max_by(|a, b| share(a).total_cmp(&share(b)));
    let Some(crowd) = usual.filter(|crowd| crowd.factor >= QUIET) else { return 0.0 };
    let threads = crowd.threads.min(MAX_SPINNERS);
    let apart = crowd.factor * f64::from(threads) / f64::from(crowd.threads);
    let together = lockstep::factor(threads, barriers, periods(budget) - 1);
    together.map_or(0.0, |together| (together / apart - 1.0).max(0.0))
}

fn periods(budget: Duration) -> u32 {
    (budget.div_duration_f64(PERIOD) as u32).max(LEAST_PERIODS)
}

fn spin(threads: u32, periods: u32) -> Contention {
    // Several threads first need a moment to spread over the cores. A first period also spans two fresh quotas.
    let settling = u32::from(threads > 1 || topology::quota(Pid::this()).is_some());
    let shares = core_shares(threads, settling, periods);
    let count = shares.len() as f64;
    let mean = shares.iter().sum::<f64>() / count;
    let variance = shares.iter().map(|share| (share / mean - 1.0).powi(2)).sum::<f64>()
        / (count - 1.0).max(1.0);
    // Interrupts and brief wake-ups take a little from every program, at the origin too.
    let factor = Some(1.0 / mean).filter(|&factor| factor >= QUIET).unwrap_or(1.0);
    Contention { threads, factor, error: (variance / count).sqrt() }
}

/// Runs `work` on threads that start where the scheduler would have them in the end, and are free to move from there.
/// It can leave new threads together on one core for longer than they are measured.
fn on_spread_threads<T: Send>(threads: u32, work: impl Fn() -> T + Sync) -> Vec<T> {
    let (cores, started) = (topology::spread(&affinity::allowed()), AtomicUsize::new(0));
    on_threads(threads as usize, || {
        let core = cores.get(started.fetch_add(1, Relaxed) % cores.len().max(1));
        drop(core.filter(|_| threads > 1).and_then(|&core| OneCore::move_to(core)));
        work()
    })
}

/// For each of `periods` after `settling` ones, the share of a core that the average spinner got.
/// There is only the first, if that found a core for each.
fn core_shares(threads: u32, settling: u32, periods: u32) -> Vec<f64> {
    let (started, crowded) = (Instant::now(), AtomicBool::new(false));
    let spin_through = |period: f64| {
        while started.elapsed().div_duration_f64(PERIOD) < f64::from(settling) + period {}
        thread_seconds()
    };
    let spinner = || {
        let mut readings = vec![spin_through(0.0), spin_through(1.0)];
        crowded.fetch_or((readings[1] - readings[0]) * QUIET < PERIOD.as_secs_f64(), Relaxed);
        // One that has no core needs a moment to say so.
        spin_through(if threads > 1 { 1.0 + GRACE } else { 1.0 });
        let further = (2..=periods).take_while(|_| crowded.load(Relaxed));
        readings.extend(further.map(|period| spin_through(period.into())));
        readings
    };
    let readings = on_spread_threads(threads, spinner);
    let share = |period: usize| {
        let used =
            readings.iter().map(|reading| reading[period] - reading[period - 1]).sum::<f64>();
        (used / readings.len() as f64 / PERIOD.as_secs_f64()).max(f64::EPSILON)
    };
    (1..readings.iter().map(Vec::len).min().unwrap_or(0)).map(share).collect()
}
