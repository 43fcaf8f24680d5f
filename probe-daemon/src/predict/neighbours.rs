//! Allows for neighbours that come and go on the cores of either end.
//!
//! Windows compare like with like, which takes the predicted run to meet a shared core as often as the recorded one did.
//! All that is known of either is a short look: the share of the timings at that end that met one.

use super::calibration::*;
use crate::median::median;
use crate::model::{Manifest, Measurement};

#[derive(Debug, Clone, Copy)]
pub struct Neighbours {
    /// At the origin, and on the target.
    looks: [Look; 2],
    /// What a like-for-like ratio is multiplied by, for as much of the ends' difference as chance cannot explain.
    pub factor: f64,
    /// How much longer still, as a share, the run takes if all of the difference lasts. It is negative for a calmer target.
    pub rest: f64,
}

#[derive(Debug, Clone, Copy)]
struct Look {
    seconds: f64,
    /// The variance of whether the core is shared at a single moment.
    variance: f64,
    shared: f64,
}

/// The variance of the shared time in a stretch of this length, over that of a single moment.
/// Neighbours stay for anything from milliseconds to minutes, so it falls far more slowly than for independent draws.
fn unsteadiness(seconds: f64) -> f64 {
    (UNSTEADINESS_OVER_A_SECOND / seconds.cbrt()).min(1.0)
}

/// How much longer this program takes on a shared core, as a share.
fn slowdown(manifest: &Manifest) -> f64 {
    let ratios: Vec<_> = (manifest.windows.iter())
        .filter_map(|entry| Some(entry.shared_origin_seconds? / entry.origin_seconds))
        .filter(|ratio| ratio.is_finite())
        .collect();
    let enough = ratios.len() >= LEAST_CALM_WINDOWS;
    match median(ratios) {
        Some(ratio) if enough => ratio.clamp(1.0, MOST_SHARING_SLOWDOWN) - 1.0,
        _ => SHARING_SLOWDOWN,
    }
}

impl Neighbours {
    pub fn judge(manifest: &Manifest, measurement: &Measurement) -> Self {
        let (there, here) = (manifest.origin_shared_time, measurement.shared_time);
        // A look that found a core always shared, or never, does not show that it stays so.
        let usual = there.max(here).min(0.5);
        let look = |(shared, seconds): (f64, f64)| {
            let likely = shared + unsteadiness(seconds) * (usual - shared);
            Look { seconds, variance: likely * (1.0 - likely), shared }
        };
        let looks = [(there, ORIGIN_LOOK_SECONDS), (here, measurement.seconds)].map(look);
        let chance: f64 = looks.iter().map(|look| look.variance * unsteadiness(look.seconds)).sum();
        let (difference, slowdown) = (here - there, slowdown(manifest));
        let believed = 1.0 - CHANCE_DEVIATIONS.powi(2) * chance / difference.powi(2);
        let believed = if believed > 0.0 { believed } else { 0.0 };
        let factor = |part: f64| 1.0 + slowdown * part * difference / (1.0 + slowdown * there);
        Self { looks, factor: factor(believed), rest: factor(1.0) / factor(believed) - 1.0 }
    }

    /// The half-width, as a share of the busy time, for a run that is busy for so long at the origin and on the target.
    pub fn spread(&self, busy: [f64; 2]) -> f64 {
        let variance = |(look, run): (&Look, f64)| {
            look.variance * (unsteadiness(look.seconds) + unsteadiness(run))
        };
        let variance: f64 = self.looks.iter().zip(busy).map(variance).sum();
        let shared = self.looks[0].shared.midpoint(self.looks[1].shared);
        NEIGHBOURS_SPREAD * variance.sqrt() / (1.0 + SHARING_SLOWDOWN * shared)
    }
}
