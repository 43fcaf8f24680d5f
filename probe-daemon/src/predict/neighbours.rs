//! How far a whole run may differ from the prediction because neighbours on its cores come and go.
//!
//! Windows compare like with like, which takes the predicted run to meet a shared core as often as the recorded one did.
//! All that is known of either is a short look: the share of the timings at that end that met one.

use super::calibration::{
    NEIGHBOURS_SPREAD, ORIGIN_LOOK_SECONDS, SHARING_SLOWDOWN, UNSTEADINESS_OVER_A_SECOND,
};
use crate::model::{Manifest, Measurement};

/// As shares of the predicted busy time.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Neighbours {
    /// The half-width that chance calls for.
    pub spread: f64,
    /// How much longer the run takes if each end stays as it was seen. It is negative for a calmer target.
    pub shift: f64,
}

/// The variance of the shared time in a stretch of this length, over that of a single moment.
/// Neighbours stay for anything from milliseconds to minutes, so it falls far more slowly than for independent draws.
fn unsteadiness(seconds: f64) -> f64 {
    (UNSTEADINESS_OVER_A_SECOND / seconds.cbrt()).min(1.0)
}

impl Neighbours {
    /// For a run that is busy for so long at the origin, and on the target.
    pub fn judge(manifest: &Manifest, measurement: &Measurement, busy: [f64; 2]) -> Self {
        let [there, here] =
            [manifest.origin_shared_time, measurement.shared_time].map(|seen| seen.clamp(0.0, 1.0));
        // A look that found a core always shared, or never, does not show that it stays so.
        let usual = there.max(here).min(0.5);
        let variance = |seen: f64, look: f64, run: f64| {
            let share = seen + unsteadiness(look) * (usual - seen);
            share * (1.0 - share) * (unsteadiness(look) + unsteadiness(run))
        };
        let variance = variance(there, ORIGIN_LOOK_SECONDS, busy[0])
            + variance(here, measurement.seconds, busy[1]);
        let slowdown = |share: f64| 1.0 + SHARING_SLOWDOWN * share;
        Self {
            spread: NEIGHBOURS_SPREAD * variance.sqrt() / slowdown(there.midpoint(here)),
            shift: slowdown(here) / slowdown(there) - 1.0,
        }
    }
}
