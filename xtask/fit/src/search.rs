//! Finds the constants under which the true times are most likely.
//!
//! Two constants move the prediction itself, and are tried on a grid. The deviations only weigh its exposures, so for
//! each point of the grid they are found by a quick coordinate search. A weak prior holds a constant on which the
//! cases are silent.

use probe_daemon::predict::{Constants, ErrorModel, ErrorSource};

use crate::store::Stored;

const SENSITIVITIES: [f64; 5] = [0.45, 0.6, 0.75, 0.9, 1.05];
const PERSISTENCES: [f64; 4] = [1.0, 3.0, 10.0, 30.0];
const PRIORS: [(ErrorSource, f64); 8] = [
    (ErrorSource::Windows, 0.05),
    (ErrorSource::Method, 0.015),
    (ErrorSource::CoreChange, 0.1),
    (ErrorSource::Drift, 0.7),
    (ErrorSource::Neighbours, 0.1),
    (ErrorSource::Trials, 0.15),
    (ErrorSource::Unmeasured, 0.2),
    (ErrorSource::Run, 0.015),
];
/// The prior's standard deviation, in doublings.
const PRIOR_WIDTH: f64 = 1.0;
/// Errors follow Student's t with so many degrees of freedom, or a few wild cases would widen every interval.
const TAIL_FREEDOM: f64 = 4.0;
/// Its scale, over the standard deviation of the normal distribution that has the same 95 % interval.
const SCALE_OF_TAILS: f64 = 1.960 / 2.776;
const STEPS: [f64; 4] = [2.0, 1.4, 1.15, 1.05];

type Deviations = [f64; PRIORS.len()];

/// One case under one point of the grid.
struct Row {
    model: ErrorModel,
    exposures: Deviations,
    /// The mean squared logarithm of a truth over the nearer end of what errs only one way.
    squared_error: f64,
    /// The runs of one probe on one machine together count once.
    weight: f64,
}

pub struct Grid<'a> {
    cases: &'a [Stored],
    /// Each point's constants, and its row for each case that gives a prediction.
    points: Vec<(Constants, Vec<Option<Row>>)>,
}

impl Row {
    fn of(stored: &Stored, all: &[Stored], constants: &Constants) -> Option<Self> {
        let model = stored.case.errors(constants).ok()?;
        let key = |it: &Stored| [&it.host, &it.workload, &it.machine].map(String::clone);
        let squared = |&truth: &f64| {
            let nearest = truth.clamp(model.seconds - model.below, model.seconds + model.above);
            (truth / nearest).ln().powi(2)
        };
        let truths = &stored.true_seconds;
        Some(Self {
            exposures: PRIORS.map(|(source, _)| model.exposures[&source]),
            squared_error: truths.iter().map(squared).sum::<f64>() / truths.len().max(1) as f64,
            weight: 1.0 / all.iter().filter(|other| key(other) == key(stored)).count() as f64,
            model,
        })
    }
}

/// Twice the negative logarithm of the posterior, but for a constant.
fn loss(rows: &[&Row], deviations: &Deviations) -> f64 {
    let of_row = |row: &&Row| {
        let parts = row.exposures.iter().zip(deviations).map(|(exposure, it)| exposure * it * it);
        let variance = row.model.measured + parts.sum::<f64>();
        let scale = variance * SCALE_OF_TAILS.powi(2);
        let misfit = (row.squared_error / scale / TAIL_FREEDOM).ln_1p();
        row.weight * (scale.ln() + (TAIL_FREEDOM + 1.0) * misfit)
    };
    let from_prior = deviations.iter().zip(PRIORS).map(|(it, prior)| (it / prior.1).log2());
    rows.iter().map(of_row).chain(from_prior.map(|it| (it / PRIOR_WIDTH).powi(2))).sum()
}

fn best_deviations(rows: &[&Row]) -> (f64, Deviations) {
    let mut deviations = PRIORS.map(|(_, prior)| prior);
    let mut least = loss(rows, &deviations);
    for step in STEPS {
        let mut has_moved = true;
        while std::mem::take(&mut has_moved) {
            for (index, factor) in (0..PRIORS.len()).flat_map(|it| [(it, step), (it, 1.0 / step)]) {
                let mut tried = deviations;
                tried[index] *= factor;
                let loss = loss(rows, &tried);
                if loss < least {
                    (deviations, least, has_moved) = (tried, loss, true);
                }
            }
        }
    }
    (least, deviations)
}

impl<'a> Grid<'a> {
    pub fn new(cases: &'a [Stored]) -> Self {
        let point = |pair: (f64, f64)| {
            let mut constants = Constants::fitted().clone();
            (constants.sensitivity, constants.persistence_seconds) = pair;
            let rows = cases.iter().map(|stored| Row::of(stored, cases, &constants)).collect();
            (constants, rows)
        };
        let pairs = SENSITIVITIES.into_iter().flat_map(|a| PERSISTENCES.map(|b| (a, b)));
        Self { cases, points: pairs.map(point).collect() }
    }

    /// The best constants for the cases that are `used`.
    pub fn fit(&self, used: impl Fn(&Stored) -> bool) -> Constants {
        let fitted = self.points.iter().map(|(constants, rows)| {
            let rows = rows.iter().zip(self.cases).filter(|(_, stored)| used(stored));
            (best_deviations(&Vec::from_iter(rows.flat_map(|(row, _)| row))), constants)
        });
        let Some(((_, deviations), constants)) = fitted.min_by(|a, b| a.0.0.total_cmp(&b.0.0))
        else {
            return Constants::fitted().clone();
        };
        let mut constants = constants.clone();
        let rounded = deviations.map(|deviation| (deviation * 1e4).round() / 1e4);
        constants.deviations = PRIORS.map(|(source, _)| source).into_iter().zip(rounded).collect();
        constants
    }
}
