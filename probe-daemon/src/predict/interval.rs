//! The 95 % interval. Independent errors add in quadrature; time that no window saw adds its whole bound.

use super::calibration::*;
use super::estimate::Estimate;
use super::evidence::{Evidence, PhaseEvidence};
use super::fit::Fit;
use super::student;
use crate::model::{Manifest, Verification};

/// An estimate of a variance, and its degrees of freedom.
#[derive(Debug, Clone, Copy)]
struct Variance {
    value: f64,
    freedom: f64,
}

impl Variance {
    /// Experience may narrow Student's t, and widen a variance that is small by luck. It never narrows a large one.
    fn with_prior(self) -> Self {
        let expected = USUAL_DEVIATION.powi(2);
        let freedom = self.freedom + PRIOR_FREEDOM;
        let value = self.value + (expected - self.value).max(0.0) * PRIOR_FREEDOM / freedom;
        Self { value, freedom }
    }
}

pub fn around(
    estimate: &Estimate,
    evidence: &Evidence,
    manifest: &Manifest,
    fit: &Fit,
) -> [f64; 2] {
    let (busy, speed) = (estimate.busy(), estimate.speed);
    let by_progress = evidence.phases.iter().filter(|p| p.verification() == Verification::Progress);
    let doubted_change = CHANGE_SPREAD * (1.0 / speed - 1.0).abs().min(MOST_DOUBTED_CHANGE);
    let half_widths = [
        // Both are the error of a sample: as its scatter shows it, and as experience does.
        busy * doubted_change.max(sampling_half_width(evidence) / speed),
        busy * student::NORMAL * estimate.contention_error,
        busy * MODEL_SPREAD,
        busy * evidence.neighbours.spread([estimate.origin_busy, busy]),
        busy * DRIFT_ERRORS * evidence.weighted(|window| window.error),
        busy * PROGRESS_SPREAD * by_progress.map(|phase| phase.weight).sum::<f64>(),
        busy * if manifest.processes > 1 { TREE_SPREAD } else { 0.0 },
        busy * estimate.kernel_share * KERNEL_SPREAD.max((1.0 / speed - 1.0).abs()),
        estimate.waiting * WAITING_SPREAD,
        estimate.split().contention * CONTENTION_SPREAD,
    ];
    let half_width = half_widths.into_iter().fold(0.0, f64::hypot);

    let relative = || evidence.ratios().map(|ratio| ratio / speed - 1.0);
    let unseen = busy * evidence.unseen();
    let below = unseen * relative().fold(-UNSEEN_SPREAD, f64::min) - busy * fit.gain;
    let above =
        unseen * relative().fold(UNSEEN_SPREAD, f64::max) + busy * fit.lacking * LACKING_SLOWDOWN;
    let [too_high, too_low] =
        [0, 1].map(|side| busy / speed * evidence.weighted(|w| w.ratio * w.doubt[side]));
    let ranks = if manifest.processes > 1 { estimate.crowded * RANKS_SPREAD } else { 0.0 };
    let lockstep = busy * ranks.max(estimate.lockstep * LOCKSTEP_SPREAD);
    let (down, up) = (half_width.hypot(too_high), half_width.hypot(too_low).hypot(lockstep));
    [(estimate.seconds() - down + below).max(0.0), estimate.seconds() + up + above]
}

/// How far `R` may be off because windows are only a sample of their phases, and are timed with error.
fn sampling_half_width(evidence: &Evidence) -> f64 {
    let (pool, covered) = (pooled_variance(evidence).with_prior(), evidence.covered());
    // Phases that borrow the pooled variance err together, so they make one term.
    let mut terms = vec![Variance { value: 0.0, ..pool }];
    for phase in &evidence.phases {
        let Some(ratio) = phase.ratio() else { continue };
        let own = own_variance(phase).filter(|_| phase.verified.len() >= WINDOWS_FOR_OWN_VARIANCE);
        let own = own.map(Variance::with_prior);
        // The scatter among windows already holds their timing errors, unless it is small by luck.
        let per_window = phase.verified.iter().map(|window| {
            window.share.powi(2) * own.unwrap_or(pool).value.max(window.error.powi(2))
        });
        let value = (phase.weight / covered * ratio).powi(2) * per_window.sum::<f64>();
        match own {
            Some(own) => terms.push(Variance { value, ..own }),
            None => terms[0].value += value,
        }
    }
    let total: f64 = terms.iter().map(|term| term.value).sum();
    if total == 0.0 {
        return 0.0;
    }
    // Welch and Satterthwaite's degrees of freedom for a sum of variances.
    let unsureness: f64 =
        terms.iter().map(|term| (term.value / total).powi(2) / term.freedom).sum();
    student::t(1.0 / unsureness) * total.sqrt()
}

/// The relative variance of a phase's ratios. Windows are spread evenly along the phase, so a slow
/// trend costs no accuracy, and only the differences between neighbours count.
fn own_variance(phase: &PhaseEvidence) -> Option<Variance> {
    let (mean, steps) = (phase.ratio()?, phase.verified.len() as f64 - 1.0);
    let squares = phase.verified.windows(2).map(|pair| (pair[1].ratio - pair[0].ratio).powi(2));
    (steps > 0.0).then(|| Variance {
        value: squares.sum::<f64>() / (2.0 * steps * mean * mean),
        // Neighbouring differences share a window, which costs up to a third of their freedom.
        freedom: 2.0 * steps * steps / (3.0 * steps - 1.0),
    })
}

/// The relative variance within phases. Where too few windows share a phase to show it, the
/// variance among all windows stands in, which errs on the wide side.
fn pooled_variance(evidence: &Evidence) -> Variance {
    let within = || evidence.phases.iter().filter_map(own_variance);
    let freedom: f64 = within().map(|variance| variance.freedom).sum();
    let count = evidence.ratios().count() as f64;
    if freedom >= 2.0 {
        let sum: f64 = within().map(|variance| variance.value * variance.freedom).sum();
        Variance { value: sum / freedom, freedom }
    } else if count > 1.0 {
        let mean = evidence.ratios().sum::<f64>() / count;
        let squares: f64 = evidence.ratios().map(|ratio| (ratio / mean - 1.0).powi(2)).sum();
        Variance { value: squares / (count - 1.0), freedom: count - 1.0 }
    } else {
        Variance { value: LONE_WINDOW_DEVIATION.powi(2), freedom: f64::INFINITY }
    }
}
