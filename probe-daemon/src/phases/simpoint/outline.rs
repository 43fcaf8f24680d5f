//! Coarse copies of the vectors, which tell how well a few weighted intervals rebuild the whole run.
//!
//! The projection cannot tell: it keeps squared distances, in which a few hot blocks drown all the rest.

use crate::phases::kmeans::Clustering;
use crate::phases::points::{Points, scramble};

const BUCKETS: usize = 256;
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

/// The outlines of all points, and their weighted sum.
pub struct Run<'a> {
    points: &'a Points,
    outlines: &'a [Outline],
    whole: [f64; BUCKETS],
}

fn weighted_sum<'a>(outlines: impl Iterator<Item = (&'a Outline, f64)>) -> [f64; BUCKETS] {
    let mut sums = [0.0; BUCKETS];
    for (outline, weight) in outlines {
        sums.iter_mut().zip(outline).for_each(|(sum, &share)| *sum += weight * f64::from(share));
    }
    sums
}

impl<'a> Run<'a> {
    pub fn new(points: &'a Points, outlines: &'a [Outline]) -> Self {
        let whole = weighted_sum(outlines.iter().zip(points.weights().iter().copied()));
        Self { points, outlines, whole }
    }

    /// How much of the run lands in the wrong bucket when each cluster's nearest member stands for the rest.
    pub fn rebuild_error(&self, clustering: &Clustering) -> f64 {
        let members = clustering.nearest_members(self.points).into_iter();
        let chosen = members.zip(clustering.weights(self.points));
        let rebuilt = weighted_sum(
            chosen.filter_map(|(member, weight)| Some((&self.outlines[member?], weight))),
        );
        rebuilt.iter().zip(self.whole).map(|(rebuilt, whole)| (rebuilt - whole).abs()).sum()
    }
}
