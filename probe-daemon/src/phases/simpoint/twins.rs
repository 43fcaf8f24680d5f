//! Joins clusters of exact vectors that hardly differ, and take turns.
//!
//! Exact vectors have no noise, so the score rewards splitting a steady loop by where the intervals happen to cut it.
//! Like clusters that follow one another are a drift, and stay apart: their points rebuild the run better.

use super::outline::{Run, Sum};
use crate::phases::kmeans::{Clustering, squared_distance};
use crate::phases::points::{Points, Projection};

/// Flat profiles have like outlines even with no block in common. Their centres then lie further apart than this share of their length.
const FURTHEST_CENTRES: f32 = 0.5;
/// Twins take turns at least this share as often as they would if shuffled.
const LEAST_MIXING: f64 = 0.25;

/// The labels after joining, nearest first, the twins that differ in less than `least_difference` of their instructions.
pub fn joined(
    clustering: &Clustering,
    points: &Points,
    run: &Run,
    least_difference: f64,
) -> Vec<u32> {
    let centres: Vec<_> = clustering.centres.chunks_exact(points.dimensions()).collect();
    let alike = |sums: &[Sum], a: usize, b: usize| {
        let squared_length: f32 = centres[a].iter().map(|x| (x - Projection::MEAN).powi(2)).sum();
        let near =
            squared_distance(centres[a], centres[b]) <= FURTHEST_CENTRES.powi(2) * squared_length;
        let difference = near.then(|| sums[a].difference(&sums[b]))??;
        (difference < least_difference).then_some((difference, a, b))
    };
    let (mut sums, mut labels) = (run.by_cluster(clustering), clustering.labels.clone());
    let all_pairs = (0..centres.len()).flat_map(|a| (0..a).map(move |b| (a, b)));
    let mut pairs: Vec<_> = all_pairs.filter_map(|(a, b)| alike(&sums, a, b)).collect();
    while let Some(nearest) = (0..pairs.len()).min_by(|&a, &b| pairs[a].0.total_cmp(&pairs[b].0)) {
        let (_, gone, kept) = pairs.swap_remove(nearest);
        if !take_turns(&labels, [gone as u32, kept as u32]) {
            continue;
        }
        let taken = std::mem::take(&mut sums[gone]);
        sums[kept].absorb(&taken);
        labels.iter_mut().filter(|label| **label == gone as u32).for_each(|l| *l = kept as u32);
        pairs.retain(|&(_, a, b)| ![a, b].iter().any(|label| [gone, kept].contains(label)));
        let others = (0..centres.len()).filter(|&other| other != kept);
        pairs.extend(others.filter_map(|other| alike(&sums, kept, other)));
    }
    labels
}

fn take_turns(labels: &[u32], pair: [u32; 2]) -> bool {
    let (mut counts, mut turns, mut last) = ([0.0; 2], 0.0, None);
    for side in labels.iter().filter_map(|label| pair.iter().position(|own| own == label)) {
        counts[side] += 1.0;
        turns += f64::from(last.replace(side).is_some_and(|last| last != side));
    }
    let shuffled = 2.0 * counts[0] * counts[1] / (counts[0] + counts[1]);
    turns >= (LEAST_MIXING * shuffled).max(2.0)
}
