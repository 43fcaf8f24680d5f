//! Turns timed windows into a predicted run time with an interval. Pure: no I/O, no kernel.
//!
//! A [`Case`] holds all that a prediction rests on. `regression` makes each window's ratio out of its raw timings,
//! `correction` moves that to its phase's mix of code, and `evidence` sorts the windows by phase. The `estimate` scales
//! the origin's time by them, and adds the terms of `kernel`, `cores`, `sharing` and `waiting`. `interval` bounds the
//! result with the fitted [`Constants`], and `warnings` names what was assumed.
//! `fit` says how the probe's code suits the target's CPU, and `portability` how it suits each level; both go by its `coverage`.

mod case;
pub(crate) mod comparison;
mod constants;
mod cores;
mod correction;
mod coverage;
mod estimate;
mod evidence;
mod fit;
mod forecast;
mod interval;
mod kernel;
mod portability;
mod prediction;
mod regression;
mod sharing;
#[cfg(test)]
mod tests;
pub mod text;
mod together;
mod waiting;
mod warnings;

pub use case::Case;
pub use constants::{Constants, ErrorSource};
pub(crate) use fit::Fit;
pub(crate) use forecast::{Causes, Forecast, Outlook};
pub use interval::ErrorModel;
pub(crate) use portability::Portability;
pub use prediction::{PhasePrediction, PredictedSplit, Prediction};
pub(crate) use together::{RunDisturbance, leave_undisturbed};
pub(crate) use warnings::{Warning, WarningCode, trivial_gaps};

use crate::model::{Manifest, Measurement};
use estimate::Estimate;
use evidence::Evidence;

/// With windows for less than this percentage of the run, there is no prediction.
pub const LEAST_QUALITY: f64 = 50.0;
/// A scheduler's time limit is the top of the interval times this: a killed job costs more than a loose limit.
const SAFE_LIMIT_MARGIN: f64 = 1.2;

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
///
/// These two arguments say nothing of further cores, of the kernel or of disks, which are then taken to be as at the origin.
pub fn predict(manifest: &Manifest, measurement: &Measurement) -> Result<Prediction, PredictError> {
    let (manifest, measurement) = (manifest.clone(), measurement.clone());
    Case { manifest, measurement, ..Case::default() }.predict()
}

impl Case {
    /// What `probe run` answered when it wrote this case, or what this version makes of the same timings.
    pub fn predict(&self) -> Result<Prediction, PredictError> {
        Ok(self.forecast()?.prediction)
    }

    pub(crate) fn forecast(&self) -> Result<Forecast, PredictError> {
        let (manifest, mut constants) = (&self.manifest, Constants::fitted().clone());
        constants.sensitivity = self.undisturbed.unwrap_or(constants.sensitivity);
        let constants = &constants;
        let evidence = Evidence::gather(self, constants)?;
        let estimate = Estimate::new(self, &evidence);
        let errors = ErrorModel::of(self, &evidence, &estimate, constants);
        let (seconds, interval_seconds) = (errors.seconds, errors.interval(constants));
        let prediction = Prediction {
            predicted_seconds: seconds,
            interval_seconds,
            origin_seconds: manifest.origin_seconds,
            ratio: seconds / manifest.origin_seconds,
            quality: evidence.quality,
            warnings: Vec::new(),
            phases: phases(manifest, &evidence, &estimate),
            time_split: estimate.split(),
            safe_limit_seconds: (interval_seconds[1] * SAFE_LIMIT_MARGIN).ceil(),
            partial: evidence.missing_windows > 0,
            command: manifest.command.clone(),
            scope: manifest.scope,
            processes: manifest.processes,
            origin: manifest.origin.clone(),
            target: self.measurement.target.clone(),
        };
        let findings = warnings::Findings {
            case: self,
            evidence: &evidence,
            estimate: &estimate,
            errors: &errors,
        };
        let outlook = Outlook {
            mean_interval_seconds: Some(errors.mean_interval(constants)),
            idle_seconds: Some(seconds - estimate.causes().load),
            warning_codes: Vec::new(),
            causes: Some(estimate.causes()),
            scenario: self
                .target
                .as_ref()
                .map(|target| target.scenario.clone())
                .unwrap_or_default(),
            copies: Some(self.copies()),
            jobs_per_hour: Some(3600.0 * f64::from(self.copies()) / seconds),
            larger_pool_seconds: findings.larger_pool_seconds(),
        };
        let mut forecast = Forecast { prediction, outlook };
        forecast.warn(true, findings.warnings());
        Ok(forecast)
    }
}

fn phases(manifest: &Manifest, evidence: &Evidence, estimate: &Estimate) -> Vec<PhasePrediction> {
    let phases =
        evidence.phases.iter().zip(&manifest.phases).map(|(seen, phase)| PhasePrediction {
            weight: seen.weight,
            origin_seconds: seen.weight * estimate.origin_busy,
            seconds: seen.weight
                * estimate.busy
                * seen.ratio().map_or(1.0, |it| it / estimate.speed),
            verification: seen.verification(),
            functions: phase.functions.clone(),
            windows: seen.windows,
            verified_windows: seen.verified.len(),
            gap: seen.gap.clone(),
            instructions: seen
                .mean_work(|work, window| Some(work.per_second * window.ratio))
                .map(|rate| (rate * seen.weight * manifest.time_split.user) as u64),
            ipc: seen.mean_work(|work, _| work.per_cycle),
        });
    phases.collect()
}
