//! The 95 % intervals. The logarithm of the true time is that of the estimate, plus independent errors.
//!
//! An error's variance is a fitted constant squared, times the prediction's *exposure* to that source. What can err
//! only one way adds its whole bound on that side.

use std::collections::BTreeMap;

use statrs::distribution::{ContinuousCDF, Normal, StudentsT};

use super::estimate::Estimate;
use super::evidence::{Evidence, PhaseEvidence};
use super::{Case, Constants, ErrorSource};

const UPPER_QUANTILE: f64 = 0.975;
/// The fitted scatter among windows counts as so many degrees of freedom beside a probe's own.
const PRIOR_FREEDOM: f64 = 1.0;
/// Code whose features the target lacks may take this much longer still: half the vectors, and no FMA.
const LACKING_SLOWDOWN: f64 = 2.0;

/// A predicted time, and what its error is made of.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct ErrorModel {
    pub seconds: f64,
    /// The variance that the timings show by themselves.
    pub measured: f64,
    /// For one run.
    pub exposures: BTreeMap<ErrorSource, f64>,
    /// The part of the exposure to drift that averages out over many runs.
    passing_drift: f64,
    /// The seconds by which it can only be too long, and only too short.
    pub below: f64,
    pub above: f64,
}

fn quantile(distribution: impl ContinuousCDF<f64, f64>) -> f64 {
    distribution.inverse_cdf(UPPER_QUANTILE)
}

/// The squared differences between the logarithms of neighbouring snapshots' ratios, and their degrees of freedom.
/// They are spread evenly along their phase, so a slow trend costs no accuracy.
fn scatter(evidence: &Evidence) -> (f64, f64) {
    let phases = Vec::from_iter(evidence.phases.iter().map(PhaseEvidence::snapshots));
    let pairs = phases.iter().flat_map(|snapshots| snapshots.windows(2));
    let squares = pairs.map(|pair| (pair[1].ratio / pair[0].ratio).ln().powi(2) / 2.0);
    squares.fold((0.0, 0.0), |(sum, freedom), square| (sum + square, freedom + 1.0))
}

fn sum_of_squares(numbers: impl IntoIterator<Item = f64>) -> f64 {
    numbers.into_iter().map(|number| number * number).sum()
}

impl ErrorModel {
    pub(super) fn of(
        case: &Case,
        evidence: &Evidence,
        estimate: &Estimate,
        constants: &Constants,
    ) -> Self {
        let (seconds, speed, waiting) = (estimate.seconds(), estimate.speed, estimate.waiting);
        let busy = (estimate.busy / seconds).powi(2);

        let (squares, freedom) = scatter(evidence);
        let freedom = freedom + PRIOR_FREEDOM;
        let student = StudentsT::new(0.0, 1.0, freedom).map_or(f64::NAN, quantile);
        let (mut sample, mut within) = (0.0, 0.0);
        for phase in &evidence.phases {
            for snapshot in phase.snapshots() {
                let part =
                    phase.weight / evidence.covered() * snapshot.share * snapshot.ratio / speed;
                sample += part.powi(2);
                within += part.powi(2) * snapshot.variance;
            }
        }
        let between = sample * squares / freedom;
        let sampling = between * (student / quantile(Normal::standard())).powi(2);
        let sampling = sampling.max(within);
        let among_all = evidence.weighted(|window| (window.ratio / speed).ln().powi(2));
        let sharing: f64 = evidence.sharing.iter().flatten().map(|end| end.variance).sum();
        let of_trials = sharing + estimate.cores.load_error().powi(2);

        let ends = &evidence.ends;
        let passing_drift = busy * ends.target.unsteadiness() * constants.lasting(estimate.busy);
        let of_recorded_run = ends.origin.noise * constants.lasting(estimate.origin_busy);
        let trials = estimate.steps[1..].windows(2).map(|step| (step[1] / step[0]).ln());
        let is_elsewhere = case.origin.as_ref().is_some_and(|origin| {
            origin.uses_gpu || origin.ranks.is_some_and(|ranks| ranks.on_this_machine < ranks.all)
        });
        let unmeasured = [
            estimate.busy * evidence.unseen(),
            estimate.busy * estimate.unpriced_kernel_share,
            waiting.other + waiting.untried,
            if is_elsewhere { seconds } else { 0.0 },
        ];
        let exposures = [
            (ErrorSource::Windows, busy * sample * PRIOR_FREEDOM / freedom),
            (ErrorSource::Method, busy),
            (ErrorSource::CoreChange, busy * evidence.weighted(|it| it.ratio.ln().powi(2))),
            (ErrorSource::Drift, busy * (ends.drift + of_recorded_run) + passing_drift),
            (ErrorSource::Neighbours, busy * (ends.origin.disturbance + ends.target.disturbance)),
            (ErrorSource::Trials, sum_of_squares(trials)),
            (ErrorSource::Unmeasured, sum_of_squares(unmeasured) / seconds.powi(2)),
            (ErrorSource::Run, 1.0),
        ];
        Self {
            seconds,
            measured: busy * (sampling + among_all * evidence.unseen().powi(2) + of_trials),
            exposures: exposures.into(),
            passing_drift,
            // A brief trial of barriers can catch the threads on their cores at the same times, or never.
            below: estimate.busy * case.fit.gain
                + estimate.meeting * estimate.at_barriers
                + waiting.most_saved,
            above: estimate.busy * case.fit.lacking * LACKING_SLOWDOWN
                + estimate.at_barriers
                + waiting.most_further,
        }
    }

    pub(super) fn variance_from(&self, source: ErrorSource, constants: &Constants) -> f64 {
        let deviation = constants.deviations.get(&source).copied().unwrap_or(0.0);
        deviation.powi(2) * self.exposures[&source]
    }

    pub(super) fn variance(&self, constants: &Constants) -> f64 {
        let sources = self.exposures.keys().map(|&source| self.variance_from(source, constants));
        self.measured + sources.sum::<f64>()
    }

    /// The range of one run, in seconds.
    pub fn interval(&self, constants: &Constants) -> [f64; 2] {
        let factor = (quantile(Normal::standard()) * self.variance(constants).sqrt()).exp();
        [(self.seconds - self.below).max(0.0) / factor, self.seconds * factor + self.above]
    }

    /// The range of the mean of many runs.
    pub(super) fn mean_interval(&self, constants: &Constants) -> [f64; 2] {
        let mut of_mean = self.clone();
        of_mean.exposures.remove(&ErrorSource::Run);
        of_mean.exposures.entry(ErrorSource::Drift).and_modify(|it| *it -= self.passing_drift);
        of_mean.interval(constants)
    }
}
