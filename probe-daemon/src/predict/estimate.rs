//! The estimate: the origin's busy time, scaled by the windows' ratio and by contention, plus its waiting.

use super::PredictedSplit;
use super::calibration::LEAST_LOCKSTEP;
use super::evidence::Evidence;
use crate::model::{Concurrency, Contention, Manifest, Measurement, mean_over_time};

/// Threads that lose less than this share to contention lose less at barriers too.
const CROWDED: f64 = 0.25;

#[derive(Debug, Clone, Copy)]
pub struct Estimate {
    /// Elapsed seconds at the origin in which some thread wanted a core.
    pub origin_busy: f64,
    pub waiting: f64,
    /// The kernel's share of the CPU time.
    pub kernel_share: f64,
    /// `R`: CPU time on the target per second of CPU time at the origin.
    pub speed: f64,
    /// How much longer the busy time gets for want of cores: 1 or more.
    pub contention: f64,
    /// The standard error of `contention`, as a share of it.
    pub contention_error: f64,
    /// The share by which `contention` would grow if all of the run's threads met at barriers.
    pub lockstep: f64,
    /// The share of the busy time in which several threads lack cores.
    pub crowded: f64,
}

impl Estimate {
    pub fn new(manifest: &Manifest, measurement: &Measurement, evidence: &Evidence) -> Self {
        let split = manifest.time_split;
        let waiting = split.waiting.min(manifest.origin_seconds);
        let (contention, error) = mean_contention(&manifest.concurrency, &measurement.contention);
        let crowded = mean_over_time(&manifest.concurrency, |level| {
            let (factor, _) = contention_at(level.threads, &measurement.contention);
            (level.threads - 1.0).clamp(0.0, 1.0) * ((factor - 1.0) / CROWDED).min(1.0)
        });
        let seen = evidence.weighted(|window| u8::from(window.in_lockstep).into());
        let lockstep = measurement.lockstep * crowded;
        let waits = (seen / crowded.max(f64::EPSILON)).clamp(LEAST_LOCKSTEP, 1.0);
        Self {
            lockstep,
            crowded,
            origin_busy: manifest.origin_seconds - waiting,
            waiting,
            kernel_share: split.kernel / (split.user + split.kernel).max(f64::MIN_POSITIVE),
            speed: evidence.weighted(|window| window.ratio),
            contention: contention * (1.0 + waits * lockstep),
            contention_error: error / contention,
        }
    }

    /// Elapsed seconds on the target in which some thread wants a core.
    pub fn busy(&self) -> f64 {
        self.origin_busy * self.speed * self.contention
    }

    pub fn seconds(&self) -> f64 {
        self.busy() + self.waiting
    }

    pub fn split(&self) -> PredictedSplit {
        let running = self.origin_busy * self.speed;
        PredictedSplit {
            user: running * (1.0 - self.kernel_share),
            kernel: running * self.kernel_share,
            waiting: self.waiting,
            contention: running * (self.contention - 1.0),
        }
    }
}

/// The factor and its standard error, over the degrees of parallelism, each by the elapsed time spent at it.
fn mean_contention(levels: &[Concurrency], measured: &[Contention]) -> (f64, f64) {
    if levels.iter().all(|level| level.cpu_seconds == 0.0) {
        return contention_at(1.0, measured);
    }
    let at = |level: &Concurrency| contention_at(level.threads, measured);
    (mean_over_time(levels, |level| at(level).0), mean_over_time(levels, |level| at(level).1))
}

/// The factor and its standard error, interpolated between the measured numbers of threads.
fn contention_at(threads: f64, measured: &[Contention]) -> (f64, f64) {
    let usable = || measured.iter().filter(|point| point.factor.is_finite());
    let below = usable().rfind(|point| f64::from(point.threads) <= threads);
    let above = usable().find(|point| f64::from(point.threads) >= threads);
    let (Some(below), Some(above)) = (below.or(above), above.or(below)) else { return (1.0, 0.0) };
    let span = f64::from(above.threads) - f64::from(below.threads);
    let along = if span > 0.0 { (threads - f64::from(below.threads)) / span } else { 0.0 };
    let between = |low: f64, high: f64| low + (high - low) * along;
    // A thread cannot use more CPU time than elapses: a factor under 1 is the clocks' noise.
    let factor = between(below.factor, above.factor).max(1.0);
    (factor, factor * between(below.error, above.error).max(0.0))
}
