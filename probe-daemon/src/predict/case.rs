//! Everything that a prediction rests on, which is also the file that `probe run --timings` writes.

use serde::{Deserialize, Serialize};

use super::estimate::Estimate;
use super::evidence::Evidence;
use super::{Constants, ErrorModel, Fit, PredictError};
use crate::model::{Machine, Manifest, Measurement, OriginFacts, TargetFacts};

/// One probe's timings at its origin and on one target. It holds none of the program's memory.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Case {
    pub(crate) manifest: Manifest,
    /// An older probe lacks these.
    pub(crate) origin: Option<OriginFacts>,
    pub(crate) measurement: Measurement,
    /// A measurement that comes through [`predict`](super::predict) lacks these.
    pub(crate) target: Option<TargetFacts>,
    pub(crate) fit: Fit,
    /// With the program's usual sensitivity here, the prediction is for cores that no other tenant shares.
    #[serde(skip)]
    pub(crate) undisturbed: Option<f64>,
}

impl Case {
    /// The predicted time under these constants, and its exposure to each source of error.
    pub fn errors(&self, constants: &Constants) -> Result<ErrorModel, PredictError> {
        let evidence = Evidence::gather(self, constants)?;
        Ok(ErrorModel::of(self, &evidence, &Estimate::new(self, &evidence), constants))
    }

    /// Leaves out every name and sentence: the command, the hosts, the functions, the folders and the notes.
    pub fn keep_only_numbers(&mut self) {
        let manifest = &mut self.manifest;
        (manifest.command, manifest.notes, manifest.timeline) = Default::default();
        manifest.phases.iter_mut().for_each(|it| (it.functions, it.gap) = Default::default());
        manifest.windows.iter_mut().for_each(|window| window.cpu_features.clear());
        for machine in [&mut manifest.origin, &mut self.measurement.target] {
            *machine = Machine { cores: machine.cores, ..Machine::default() };
        }
        self.measurement.windows.iter_mut().for_each(|window| window.reason = None);
        self.target.iter_mut().for_each(|target| target.scenario.scratch = None);
        self.fit.warnings.clear();
    }

    pub(super) fn copies(&self) -> u32 {
        self.target.as_ref().map_or(1, |target| target.copies.max(1))
    }

    pub(super) fn check(&self) -> Result<(), PredictError> {
        let require =
            |holds: bool, fault| holds.then_some(()).ok_or(PredictError::Inconsistent(fault));
        let positive = |number: f64| number.is_finite() && number > 0.0;
        let amount = |number: f64| number.is_finite() && number >= 0.0;
        let (manifest, split) = (&self.manifest, self.manifest.time_split);
        let weights = || manifest.phases.iter().map(|phase| phase.weight.0);
        require(positive(manifest.origin_seconds), "the run took no time")?;
        require(
            [split.user, split.kernel, split.waiting].into_iter().all(amount),
            "a negative time",
        )?;
        require((0.0..=1.0).contains(&manifest.origin_shared_time), "a share is not from 0 to 1")?;
        require(weights().all(amount) && positive(weights().sum()), "its phases have no weights")?;
        require(
            manifest.concurrency.iter().all(|it| positive(it.threads) && amount(it.cpu_seconds)),
            "CPU time without a thread",
        )?;
        require(
            manifest
                .windows
                .iter()
                .all(|w| w.phase < manifest.phases.len() && w.position.is_finite()),
            "a window lies in no phase",
        )?;
        require(
            self.measurement.windows.iter().all(|timing| timing.window < manifest.windows.len()),
            "it holds a window that it does not list",
        )?;
        require(
            self.origin.as_ref().is_none_or(|origin| origin.is_sound(manifest.windows.len()))
                && self
                    .target
                    .as_ref()
                    .is_none_or(|it| it.timings.is_sound() && positive(it.cores)),
            "its timings are impossible",
        )
    }
}
