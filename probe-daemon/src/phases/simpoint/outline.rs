//! Coarse copies of the vectors, which tell how well a few weighted intervals rebuild the whole run.
//!
//! The projection cannot tell: it keeps squared distances, in which a few hot blocks drown all the rest.

use crate::phases::kmeans::Clustering;
use crate::phases::points::{Points, scramble};

const BUCKETS: usize = 256;
/// How many of a cluster's most central members may become its point, and how often that is reconsidered.
const CANDIDATES: usize = 32;
const ROUNDS: usize = 3;
const WHOLE: f32 = u16::MAX as f32;

/// A vector's shares, with its blocks hashed into buckets, as fractions of [`WHOLE`].
pub type Outline = [u16; BUCKETS];

pub fn of(entries: &[(u64, f32)], total: f64) -> Outline {
    let mut sums = [0.0; BUCKETS];
    for &(block, count) in entries {
        sums[scramble(block) as usize % BUCKETS] += count;
    }
    let scale = WHOLE / total as f32;
    sums.map(|sum| (sum * scale + 0.5) as u16)
}

/// A weighted sum of outlines.
#[derive(Clone)]
pub struct Sum([f64; BUCKETS]);

impl Default for Sum {
    fn default() -> Self {
        Self([0.0; BUCKETS])
    }
}

impl Sum {
    fn of<'a>(outlines: impl Iterator<Item = (&'a Outline, f64)>) -> Self {
        let mut sum = Self::default();
        outlines.for_each(|(outline, weight)| sum.add(outline, weight));
        sum
    }

    fn add(&mut self, outline: &Outline, weight: f64) {
        self.0.iter_mut().zip(outline).for_each(|(sum, &share)| *sum += weight * f64::from(share));
    }

    pub fn absorb(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, more)| *sum += more);
    }

    /// The share of its instructions that one has in other buckets than the other. `None` if either is empty.
    pub fn difference(&self, other: &Self) -> Option<f64> {
        let [own, others] = [self, other].map(|sum| sum.0.iter().sum::<f64>());
        let gaps = self.0.iter().zip(&other.0).map(|(a, b)| (a / own - b / others).abs());
        (own > 0.0 && others > 0.0).then(|| gaps.sum::<f64>() / 2.0)
    }
}

/// The outlines of all points, and their sum.
pub struct Run<'a> {
    points: &'a Points,
    outlines: &'a [Outline],
    whole: Sum,
}

impl<'a> Run<'a> {
    pub fn new(points: &'a Points, outlines: &'a [Outline]) -> Self {
        let whole = Sum::of(outlines.iter().zip(points.weights().iter().copied()));
        Self { points, outlines, whole }
    }

    pub fn by_cluster(&self, clustering: &Clustering) -> Vec<Sum> {
        let mut sums = vec![Sum::default(); clustering.centres.len() / self.points.dimensions()];
        for (point, &label) in clustering.labels.iter().enumerate() {
            sums[label as usize].add(&self.outlines[point], self.points.weights()[point]);
        }
        sums
    }

    /// Each cluster's point: of the members near its centre, the one that best makes up for the other points' errors.
    pub fn best_members(&self, clustering: &Clustering) -> Vec<Option<usize>> {
        let mut candidates = clustering.members(self.points);
        for members in &mut candidates {
            members.sort_by(|&a, &b| clustering.distances[a].total_cmp(&clustering.distances[b]));
            members.truncate(CANDIDATES.min(members.len().div_ceil(2)));
        }
        let weights = clustering.weights(self.points);
        let mut chosen = clustering.nearest_members(self.points);
        let mut rebuilt = self.rebuilt(&chosen, &weights);
        for cluster in (0..ROUNDS).flat_map(|_| 0..weights.len()) {
            let Some(point) = &mut chosen[cluster] else { continue };
            rebuilt.add(&self.outlines[*point], -weights[cluster]);
            let with = |&member: &usize| {
                let mut sum = rebuilt.clone();
                sum.add(&self.outlines[member], weights[cluster]);
                (sum.difference(&self.whole).unwrap_or(0.0), member)
            };
            let best = candidates[cluster].iter().map(with).min_by(|a, b| a.0.total_cmp(&b.0));
            *point = best.map_or(*point, |(_, member)| member);
            rebuilt.add(&self.outlines[*point], weights[cluster]);
        }
        chosen
    }

    fn rebuilt(&self, chosen: &[Option<usize>], weights: &[f64]) -> Sum {
        let weighted = chosen.iter().zip(weights);
        Sum::of(weighted.filter_map(|(&member, &weight)| Some((&self.outlines[member?], weight))))
    }

    /// The share of the run that lands in the wrong bucket when each cluster's nearest member stands for the rest.
    pub fn rebuild_error(&self, clustering: &Clustering) -> f64 {
        let chosen = clustering.nearest_members(self.points);
        let rebuilt = self.rebuilt(&chosen, &clustering.weights(self.points));
        rebuilt.difference(&self.whole).unwrap_or(0.0)
    }
}
