//! A run's time by function, under names that match from one probe to the next.

use std::collections::BTreeMap;

use super::Probe;
use crate::model::HotFunction;
use crate::predict::Prediction;

/// Probes are of one program if one of them spends this share of its time in functions that the other runs.
const RELATED: f64 = 0.5;
/// Samples come in runs, so they scatter this much more than independent ones.
const CLUMPING: f64 = 1.5;

/// Seconds of elapsed time, without any that other programs take.
#[derive(Debug, Clone, Default)]
pub struct Profile {
    /// For each phase, its time in each hot function.
    pub phases: Vec<BTreeMap<String, f64>>,
    /// All time in user code, also outside the hot functions.
    pub user: f64,
    pub kernel: f64,
    pub waiting: f64,
    /// The time that one sample stands for, or 0 if that is unknown.
    sample_seconds: f64,
}

/// The share of a prediction's busy time that is left without contention.
pub fn uncontended(prediction: &Prediction) -> f64 {
    let split = prediction.time_split;
    let running = split.user + split.kernel;
    if running > 0.0 { running / (running + split.contention) } else { 1.0 }
}

/// The hot functions; for an older probe, the one that leads each phase, with all of its weight.
fn functions_of(probe: &Probe) -> Vec<HotFunction> {
    let leaders = probe.manifest.phases.iter().enumerate().filter_map(|(number, phase)| {
        let shares = vec![(number, phase.weight.0 as f32)];
        Some(HotFunction { name: phase.functions.first()?.clone(), place: None, shares })
    });
    probe.run.as_ref().map_or_else(|| leaders.collect(), |run| run.functions.clone())
}

impl Profile {
    /// At the origin, or else on the target of a `prediction`. Code without a symbol takes the name that it has in `namer`.
    pub fn of(probe: &Probe, namer: &Probe, prediction: Option<&Prediction>) -> Self {
        let (manifest, known) = (&probe.manifest, functions_of(namer));
        let split = manifest.time_split;
        let waiting = split.waiting.min(manifest.origin_seconds);
        let busy = manifest.origin_seconds - waiting;
        let kernel = busy * split.kernel / (split.user + split.kernel).max(f64::MIN_POSITIVE);
        let speed = prediction.map_or(1.0, |prediction| {
            (prediction.time_split.user + prediction.time_split.kernel) / busy.max(f64::EPSILON)
        });
        let speed_of = |phase: usize| {
            let ratio = |it: &Prediction| Some(it.phases.get(phase)?.ratio()? * uncontended(it));
            prediction.and_then(ratio).unwrap_or(speed)
        };

        let mut phases = vec![BTreeMap::new(); manifest.phases.len()];
        for function in functions_of(probe) {
            let same = known.iter().find(|it| it.place.is_some() && it.place == function.place);
            let name = &same.unwrap_or(&function).name;
            for &(phase, share) in &function.shares {
                *phases[phase].entry(name.clone()).or_default() +=
                    f64::from(share) * (busy - kernel) * speed_of(phase);
            }
        }
        let listed: f64 = phases.iter().flat_map(BTreeMap::values).sum();
        let user = listed.max((busy - kernel) * speed);
        let samples = probe.run.as_ref().map(|run| run.samples).filter(|&samples| samples > 0);
        let sample_seconds = samples.map_or(0.0, |samples| user / samples as f64);
        Self { phases, user, kernel: kernel * speed, waiting, sample_seconds }
    }

    /// With the time in which it ran multiplied by `factor`.
    pub fn slowed(mut self, factor: f64) -> Self {
        let in_functions = self.phases.iter_mut().flat_map(BTreeMap::values_mut);
        let others = [&mut self.user, &mut self.kernel, &mut self.sample_seconds];
        in_functions.chain(others).for_each(|seconds| *seconds *= factor);
        self
    }

    pub fn seconds(&self) -> f64 {
        self.user + self.kernel + self.waiting
    }

    pub fn functions(&self) -> impl Iterator<Item = &str> {
        self.phases.iter().flat_map(BTreeMap::keys).map(String::as_str)
    }

    pub fn in_function(&self, name: &str) -> f64 {
        self.phases.iter().filter_map(|phase| phase.get(name)).fold(0.0, |sum, part| sum + part)
    }

    /// The standard error that sampling leaves in a part of the user time.
    pub fn sampling_error(&self, seconds: f64) -> f64 {
        let others = (1.0 - seconds / self.user.max(f64::EPSILON)).max(0.0);
        CLUMPING * ((seconds * others + self.sample_seconds) * self.sample_seconds).sqrt()
    }

    pub fn is_related_to(&self, other: &Self) -> bool {
        let shares_enough = |one: &Self, other: &Self| {
            let parts = || one.phases.iter().flatten();
            let common = parts().filter(|(name, _)| other.in_function(name) > 0.0);
            common.map(|part| part.1).sum::<f64>() >= RELATED * parts().map(|it| it.1).sum::<f64>()
        };
        shares_enough(self, other) || shares_enough(other, self)
    }
}
