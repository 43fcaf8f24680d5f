//! Corrects each window's ratio for the code that it happened to run.
//!
//! A window is too short to hold its phase's mix of loops, and a target slows each loop by its own factor. A ridge
//! regression over the *other* windows finds those factors, so a correction that does not work shows as scatter.

use nalgebra::{DMatrix, DVector};

use crate::model::MAX_HOT_SPOTS;

/// With fewer windows, there is nothing to learn from.
const LEAST_WINDOWS: usize = 4;
/// How firmly a hot spot is held to the common ratio: the variance of a window's timing over that among spots.
const RIDGE: f64 = 0.05;

pub struct Sample<'a> {
    pub ratio: f64,
    /// The shares of the hot spots in the window, and in its phase.
    pub own: &'a [f32],
    pub phase: &'a [f32],
}

impl Sample<'_> {
    fn is_described(&self, spots: usize) -> bool {
        let shares = |list: &[f32]| list.iter().all(|share| (0.0..=1.0).contains(share));
        [self.own, self.phase].into_iter().all(|list| list.len() == spots && shares(list))
    }

    /// Its shares, and a 1 for the ratio that all code has in common.
    fn terms(&self) -> DVector<f64> {
        DVector::from_iterator(
            self.own.len() + 1,
            self.own.iter().map(|&it| it.into()).chain([1.0]),
        )
    }
}

/// The ratio that each window would have had with its phase's mix. None leaves the range that was measured.
pub fn corrected(samples: &[Sample]) -> Vec<f64> {
    let spots = samples.iter().map(|s| s.own.len()).max().unwrap_or(0).min(MAX_HOT_SPOTS);
    let described = || samples.iter().filter(|sample| sample.is_described(spots));
    let ratios = || samples.iter().map(|sample| sample.ratio);
    if described().count() < LEAST_WINDOWS {
        return ratios().collect();
    }
    let (least, most) = (ratios().fold(f64::MAX, f64::min), ratios().fold(0.0, f64::max));
    // The normal equations. Before any sample, they pull each spot towards the common ratio.
    let ridge = DVector::from_fn(spots + 1, |term, _| if term < spots { RIDGE } else { 0.0 });
    let (mut matrix, mut sums) = (DMatrix::from_diagonal(&ridge), DVector::zeros(spots + 1));
    for (terms, ratio) in described().map(|sample| (sample.terms(), sample.ratio)) {
        matrix += &terms * terms.transpose();
        sums += terms * ratio;
    }
    let Some(all) = matrix.cholesky() else { return ratios().collect() };
    let correct = |sample: &Sample| {
        let (terms, mut others) = (sample.terms(), all.clone());
        others.rank_one_update(&terms, -1.0);
        let slopes = others.solve(&(&sums - terms * sample.ratio));
        let missing = sample.phase.iter().zip(sample.own).map(|(phase, own)| phase - own);
        let change = missing.zip(&slopes).map(|(share, slope)| f64::from(share) * slope);
        (sample.ratio + change.sum::<f64>()).clamp(least, most)
    };
    samples.iter().map(|s| if s.is_described(spots) { correct(s) } else { s.ratio }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const PHASE: &[f32] = &[0.5, 0.5];

    /// The first spot keeps its speed, and the second takes twice as long.
    fn sample(own: &[f32]) -> Sample<'_> {
        Sample { ratio: 1.0 + own.get(1).map_or(0.0, |&share| f64::from(share)), own, phase: PHASE }
    }

    #[test]
    fn an_unlucky_sample_of_windows_still_gives_the_phases_ratio() {
        let mixes = [0.0, 0.0, 0.1, 0.2, 0.0, 0.9, 0.0, 1.0].map(|slow| [1.0 - slow, slow]);
        let ratios = corrected(&mixes.each_ref().map(|own| sample(own)));
        assert!(ratios.iter().all(|ratio| (ratio - 1.5).abs() < 0.04), "{ratios:?}");
    }

    #[test]
    fn too_few_windows_and_damaged_shares_change_nothing() {
        let mixes: [&[f32]; 5] = [&[1.0, 0.0], &[0.0, 1.0], &[0.5, 0.5], &[f32::NAN, 0.0], &[]];
        assert_eq!(corrected(&mixes.map(sample)), [1.0, 2.0, 1.5, 1.0, 1.0]);
    }
}
