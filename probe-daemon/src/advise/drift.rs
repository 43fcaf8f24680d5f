//! Tells a change in a few functions from a drift of the machine, which slows them all.
//!
//! Two runs' times are uncertain by tens of per cent on a shared host, while each function's share of its run is known
//! far better. A change to a program usually leaves most of its functions as they were, so those show the drift.

use statrs::distribution::{Continuous, Normal};

use super::profile::Profile;
use super::range::{Range, quantiles};

/// Before any evidence: how likely a function is to have changed by itself, and by what logarithm.
const ONE_CHANGES: (f64, f64) = (0.2, 0.7);
/// The same for all of them together, as with another compiler or more steps, once some are known to have changed.
const ALL_CHANGE: (f64, f64) = (0.2, 0.2);
/// Functions feel a drift differently, by this share of it; and differ by this much between runs in any case.
const UNEVEN_SHARE: f64 = 0.4;
const LEAST_SCATTER: f64 = 0.03;
/// A function counts from this share of both runs.
const LEAST_SHARE: f64 = 0.01;
/// The shares have changed if one has moved by so much of the run, and by so many standard errors.
const CLEAR: (f64, f64) = (0.05, 3.0);
const STEPS_EACH_WAY: i32 = 250;
const REACH_IN_ERRORS: f64 = 5.0;

/// The standard error of a function's logarithm beyond its sampling, where that of the drift is `error`.
pub fn scatter(error: f64) -> f64 {
    (UNEVEN_SHARE * error).hypot(LEAST_SCATTER)
}

fn density(distance: f64, deviation: f64) -> f64 {
    Normal::standard().pdf(distance / deviation) / deviation
}

/// Of a change that is 0 but for an `error`, or else is as `(chance, size)` says.
fn sparse_density(change: f64, error: f64, (chance, size): (f64, f64)) -> f64 {
    (1.0 - chance) * density(change, error) + chance * density(change, size.hypot(error))
}

/// The factor by which the new run's times are too long beside the old one's, where the standard error of its
/// logarithm is `error` beforehand. `None` unless some function's share has clearly changed.
pub fn between(profiles: &[Profile; 2], error: f64) -> Option<Range> {
    let [old, new] = profiles;
    let names = std::collections::BTreeSet::from_iter(old.functions().chain(new.functions()));
    let (mut changes, mut has_changed) = (Vec::new(), false);
    for name in names {
        let [before, after] = [old, new].map(|it| it.in_function(name) / it.user);
        let errors = [old, new].map(|it| it.sampling_error(it.in_function(name)) / it.user);
        let mean = before.midpoint(after);
        let noise = errors[0].hypot(errors[1]).hypot(scatter(error) * mean * (1.0 - mean));
        has_changed |= (after - before).abs() >= CLEAR.0.max(CLEAR.1 * noise);
        if before.min(after) >= LEAST_SHARE {
            let error = (errors[0] / before).hypot(errors[1] / after).hypot(scatter(error));
            changes.push(((after * new.user / before / old.user).ln(), error));
        }
    }
    if !has_changed || changes.is_empty() || error <= 0.0 {
        return None;
    }

    let reach = REACH_IN_ERRORS * error;
    let grid = |reach: f64| {
        let steps = -STEPS_EACH_WAY..=STEPS_EACH_WAY;
        steps.map(move |step| reach * f64::from(step) / f64::from(STEPS_EACH_WAY))
    };
    // Of the functions' changes, if those that did not change by themselves all show this one.
    let likelihood = |common: f64| -> f64 {
        let of_each =
            changes.iter().map(|&(it, error)| sparse_density(it - common, error, ONE_CHANGES));
        of_each.product()
    };
    let common_reach = reach + REACH_IN_ERRORS * ALL_CHANGE.1;
    let commons = Vec::from_iter(grid(common_reach).map(|common| (common, likelihood(common))));
    let weigh = |drift: f64| {
        let with_all = commons.iter().map(|it| it.1 * density(it.0 - drift, ALL_CHANGE.1));
        let with_all = with_all.sum::<f64>() * common_reach / f64::from(STEPS_EACH_WAY);
        let either = (1.0 - ALL_CHANGE.0) * likelihood(drift) + ALL_CHANGE.0 * with_all;
        (drift, density(drift, error) * either)
    };
    let weights = Vec::from_iter(grid(reach).map(weigh));
    let [value, low, high] = quantiles(&weights, |it| it.1).map(|(drift, _)| drift.exp());
    weights.iter().map(|it| it.1).sum::<f64>().is_normal().then_some(Range { value, low, high })
}
