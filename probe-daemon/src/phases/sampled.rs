//! Clusters sampled vectors, so that sampling noise alone never splits a phase.

use super::MAX_PHASES;
use super::kmeans::Seeding;
use super::mix::{Comparison, Mix};
use super::points::{Points, Projection};
use super::search::{Candidates, Search};

/// More than SimPoint's 15, because noise takes up some of them.
const DIMENSIONS: usize = 24;
/// A cluster with less than this share of the samples may be no more than the borders between phases.
const BORDER_SHARE: f64 = 0.1;
/// The ways in which a border may divide an interval.
const BORDER_BLENDS: [f64; 5] = [0.2, 0.35, 0.5, 0.65, 0.8];

/// Takes the best score outright: too many clusters are joined again, while too few would stay.
fn generous_search() -> Search {
    Search {
        candidates: Candidates::Listed(vec![1, 2, 4, 7, 12, 19, MAX_PHASES]),
        threshold: 1.0,
        starts: 2,
        seeding: Seeding::Spread,
        iterations: 12,
        seed: 0,
        sample_size: usize::MAX,
        sample_seed: 0,
        threads: 1,
    }
}

/// The square roots of shares have the same noise in hot and in cold functions, as k-means assumes.
pub fn project(mix: &Mix, projection: Projection, image: &mut Vec<f32>) {
    let roots: Vec<_> = mix.shares().map(|(key, share)| (key, share.sqrt() as f32)).collect();
    projection.apply(&roots, 1.0, image);
}

/// The variance, per dimension, that sampling gives a projected interval in even a single function.
pub fn noise(mixes: &[Mix]) -> f64 {
    let mean_samples = mixes.iter().map(Mix::samples).sum::<f64>() / mixes.len() as f64;
    Projection::VARIANCE / (4.0 * mean_samples)
}

/// Labels consecutive intervals, each with samples. Some labels may go unused.
pub fn cluster(mixes: &[Mix]) -> Vec<usize> {
    if mixes.is_empty() {
        return Vec::new();
    }
    let (mut points, mut image) = (Points::new(DIMENSIONS), Vec::new());
    for mix in mixes {
        project(mix, Projection { dimensions: DIMENSIONS, seed: 0 }, &mut image);
        points.push(image.drain(..), mix.samples());
    }
    let search = generous_search();
    let trials = search.trials(&points, noise(mixes));
    denoised(mixes, &search.finish(&points, &trials[search.choose(&trials)]).labels)
}

/// The labels of consecutive intervals, without the clusters that noise or borders explain.
pub fn denoised(mixes: &[Mix], labels: &[u32]) -> Vec<usize> {
    let labels: Vec<_> = labels.iter().map(|&label| label as usize).collect();
    let mut clusters = Clusters { intervals: mixes, pooled: pool_by_label(mixes, &labels), labels };
    clusters.join_alike();
    clusters.dissolve_borders();
    clusters.labels
}

/// The mix of each label's intervals. There is always one for label 0.
pub fn pool_by_label(mixes: &[Mix], labels: &[usize]) -> Vec<Mix> {
    let pool = |label| {
        let members = mixes.iter().zip(labels).filter(move |member| *member.1 == label);
        Mix::pooled(members.map(|member| member.0))
    };
    (0..=labels.iter().copied().max().unwrap_or(0)).map(pool).collect()
}

struct Clusters<'a> {
    intervals: &'a [Mix],
    labels: Vec<usize>,
    pooled: Vec<Mix>,
}

impl Clusters<'_> {
    /// Joins clusters that are not distinct, the most similar pair first.
    fn join_alike(&mut self) {
        let mut live: Vec<_> =
            (0..self.pooled.len()).filter(|&label| self.pooled[label].samples() > 0.0).collect();
        let mut pairs: Vec<(usize, usize, Comparison)> = Vec::new();
        for (index, &a) in live.iter().enumerate() {
            pairs.extend(live[..index].iter().map(|&b| self.pair(a, b)));
        }
        while let Some(&(gone, kept, _)) = pairs
            .iter()
            .filter(|pair| !pair.2.distinct)
            .max_by(|a, b| a.2.similarity.total_cmp(&b.2.similarity))
        {
            self.pooled[kept] = Mix::pooled([&self.pooled[kept], &self.pooled[gone]]);
            self.pooled[gone] = Mix::default();
            self.labels.iter_mut().filter(|label| **label == gone).for_each(|label| *label = kept);
            live.retain(|&label| label != gone);
            pairs.retain(|&(a, b, _)| ![a, b].iter().any(|label| [gone, kept].contains(label)));
            pairs.extend(live.iter().filter(|&&b| b != kept).map(|&b| self.pair(kept, b)));
        }
    }

    fn pair(&self, a: usize, b: usize) -> (usize, usize, Comparison) {
        (a, b, self.pooled[a].compare(&self.pooled[b]))
    }

    /// An interval that straddles two phases looks like neither. A minor cluster of only such intervals is no phase.
    fn dissolve_borders(&mut self) {
        let total: f64 = self.pooled.iter().map(Mix::samples).sum();
        for label in 0..self.pooled.len() {
            if self.pooled[label].samples() >= BORDER_SHARE * total {
                continue;
            }
            let members = (0..self.labels.len()).filter(|&index| self.labels[index] == label);
            let moves: Option<Vec<_>> =
                members.map(|index| Some((index, self.side_of_border(index)?))).collect();
            for (index, side) in moves.unwrap_or_default() {
                self.labels[index] = side;
            }
        }
    }

    /// The neighbouring phase that an interval mostly belongs to, if it is a blend of its two neighbours.
    fn side_of_border(&self, index: usize) -> Option<usize> {
        let (before, after) = (self.labels[index.checked_sub(1)?], *self.labels.get(index + 1)?);
        if before == after || [before, after].contains(&self.labels[index]) {
            return None;
        }
        let fit = |share| {
            let blend = self.pooled[before].blended(share, &self.pooled[after]);
            (share, self.intervals[index].compare(&blend))
        };
        let fits = BORDER_BLENDS.map(fit).into_iter().filter(|fit| !fit.1.distinct);
        let (share, _) = fits.max_by(|a, b| a.1.similarity.total_cmp(&b.1.similarity))?;
        Some(if share >= 0.5 { before } else { after })
    }
}
