//! Turns timed windows into a predicted run time with an interval. Pure: no I/O, no kernel.
//!
//! `evidence` sorts the timings by phase, after their `sharing` and `correction`; `estimate` scales the origin's time by them;
//! `interval` bounds the result with the constants of `calibration`, and `warnings` names what was assumed.
//! `fit` says how the probe's code suits the target's CPU, and `portability` how it suits each level; both go by its `coverage`.

mod calibration;
mod correction;
mod coverage;
mod estimate;
mod evidence;
mod fit;
mod interval;
mod neighbours;
mod portability;
mod prediction;
mod sharing;
mod student;
#[cfg(test)]
mod tests;
pub mod text;
mod warnings;

pub(crate) use fit::Fit;
pub(crate) use portability::Portability;
pub use prediction::{PhasePrediction, PredictedSplit, Prediction};
pub(crate) use warnings::trivial_gaps;

use crate::model::{Manifest, Measurement};
use estimate::Estimate;
use evidence::Evidence;

/// With windows for less than this percentage of the run, there is no prediction.
pub const LEAST_QUALITY: f64 = 50.0;

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum PredictError {
    #[error(
        "no prediction: windows that verified here cover {:.0} % of the run, and {LEAST_QUALITY} % is the least; \
         use a complete probe of higher quality, or record for a CPU like this one, as `probe inspect` advises\n  {}",
        quality.floor(), reasons.join("\n  ")
    )]
    LowQuality { quality: f64, reasons: Vec<String> },
    #[error("the probe contradicts itself ({0}); record it again")]
    Inconsistent(&'static str),
}

/// Predicts the recorded run's time on the machine where its windows were measured.
pub fn predict(manifest: &Manifest, measurement: &Measurement) -> Result<Prediction, PredictError> {
    predict_with(manifest, measurement, &Fit::default())
}

/// The same, allowing for code that the target cannot run, or would run with wider vectors.
pub(crate) fn predict_with(
    manifest: &Manifest,
    measurement: &Measurement,
    fit: &Fit,
) -> Result<Prediction, PredictError> {
    let evidence = Evidence::gather(manifest, measurement)?;
    // Rounded, so that weights which sum to 1 give exactly 100.
    let quality = ((evidence.covered() - fit.skipped).max(0.0) * 1e8).round() / 1e6;
    if quality < LEAST_QUALITY {
        return Err(PredictError::LowQuality { quality, reasons: warnings::losses(&evidence) });
    }
    let estimate = Estimate::new(manifest, measurement, &evidence);
    let interval_seconds = interval::around(&estimate, &evidence, manifest, fit);
    let phases = evidence.phases.iter().zip(&manifest.phases).map(|(seen, phase)| {
        let origin_seconds = seen.weight * estimate.origin_busy;
        PhasePrediction {
            weight: seen.weight,
            origin_seconds,
            seconds: origin_seconds * seen.ratio().unwrap_or(estimate.speed) * estimate.contention,
            verification: seen.verification(),
            functions: phase.functions.clone(),
            windows: seen.windows,
            verified_windows: seen.verified.len(),
            gap: seen.gap.clone(),
            instructions: seen
                .mean_work(|work, window| Some(work.per_second * window.ratio))
                .map(|rate| (rate * seen.weight * manifest.time_split.user) as u64),
            ipc: seen.mean_work(|work, _| work.per_cycle),
        }
    });
    Ok(Prediction {
        predicted_seconds: estimate.seconds(),
        interval_seconds,
        origin_seconds: manifest.origin_seconds,
        ratio: estimate.seconds() / manifest.origin_seconds,
        quality,
        warnings: warnings::all(manifest, measurement, &evidence, &estimate, &fit.warnings),
        phases: phases.collect(),
        time_split: estimate.split(),
        safe_limit_seconds: (interval_seconds[1] * calibration::SAFE_LIMIT_MARGIN).ceil(),
        partial: evidence.missing_windows > 0,
        command: manifest.command.clone(),
        scope: manifest.scope,
        processes: manifest.processes,
        origin: manifest.origin.clone(),
        target: measurement.target.clone(),
    })
}
