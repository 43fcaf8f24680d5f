//! How wrong a prediction from some of a probe's windows is expected to be.
//!
//! The unit is the variance of one window's ratio within its phase, so a run that is sampled by `n` equal windows has a loss of `1 / n`.

use crate::model::{Manifest, WindowEntry, shares_of_phase};

/// The usual standard deviation of the ratio within a phase, against which a window's own timing error is weighed.
const RATIO_SPREAD: f64 = 0.1;
/// The most that a noisy timing counts against a window, so that any window is better than none.
const MOST_TIMING_VARIANCE: f64 = 1.0;
/// A phase without windows widens the interval by its weight, and borrows a ratio that may be far from its own.
const GAP_LINEAR: f64 = 0.5;
const GAP_SQUARED: f64 = 3.0;

/// The sampling variance that one phase adds to the prediction, when `windows` of it are timed.
pub fn variance(manifest: &Manifest, phase: usize, windows: &[usize]) -> f64 {
    let mut entries: Vec<&WindowEntry> = windows.iter().map(|&w| &manifest.windows[w]).collect();
    entries.sort_by(|a, b| a.position.total_cmp(&b.position));
    let shares = shares_of_phase(entries.iter().map(|entry| entry.position));
    let mut end = 0.0;
    let terms = entries.iter().zip(shares).map(|(entry, share)| {
        end += share;
        let timing = (entry.origin_error / RATIO_SPREAD).powi(2).min(MOST_TIMING_VARIANCE);
        // A window in the middle of its part speaks for it better than one at its edge.
        let off_centre = (entry.position - (end - share / 2.0)).powi(2);
        share * share * (1.0 + timing) + off_centre
    });
    manifest.phases[phase].weight.0.powi(2) * terms.sum::<f64>()
}

/// The variance of a phase, or the price of having no window of it.
pub fn loss(manifest: &Manifest, phase: usize, windows: &[usize]) -> f64 {
    let weight = manifest.phases[phase].weight.0;
    if windows.is_empty() {
        return GAP_LINEAR * weight + GAP_SQUARED * weight * weight;
    }
    variance(manifest, phase, windows)
}
