//! Joins clusters of exact vectors that hardly differ, and take turns.
//!
//! Exact vectors have no noise, so the score rewards splitting a steady loop by where the intervals happen to cut it.
//! Like clusters that follow one another are a drift, and stay apart: their points rebuild the run better.

use std::collections::BTreeSet;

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
        // Differences are not negative, so their bits are in the same order.
        (difference < least_difference).then_some((difference.to_bits(), a, b))
    };
    let (mut sums, mut members) = (run.by_cluster(clustering), clustering.members(points));
    let all_pairs = (0..centres.len()).flat_map(|a| (0..a).map(move |b| (a, b)));
    let mut pairs: BTreeSet<_> = all_pairs.filter_map(|(a, b)| alike(&sums, a, b)).collect();
    let mut labels = clustering.labels.clone();
    while let Some((_, gone, kept)) = pairs.pop_first() {
        if !take_turns(&members[gone], &members[kept]) {
            continue;
        }
        let (sum, moved) = (std::mem::take(&mut sums[gone]), std::mem::take(&mut members[gone]));
        moved.iter().for_each(|&member| labels[member] = kept as u32);
        sums[kept].absorb(&sum);
        members[kept].extend(moved);
        members[kept].sort();
        pairs.retain(|&(_, a, b)| ![a, b].iter().any(|label| [gone, kept].contains(label)));
        let others = (0..centres.len()).filter(|&other| other != kept);
        pairs.extend(others.filter_map(|other| alike(&sums, other, kept)));
    }
    labels
}

/// Each lists its intervals in order.
fn take_turns(a: &[usize], b: &[usize]) -> bool {
    let shuffled = 2.0 * a.len() as f64 * b.len() as f64 / (a.len() + b.len()) as f64;
    let (mut now, mut next) = if a.first() < b.first() { (a, b) } else { (b, a) };
    let mut turns = 0.0;
    while let Some(first) = next.first() {
        (now, next) = (next, &now[now.partition_point(|interval| interval < first)..]);
        turns += 1.0;
    }
    turns >= (LEAST_MIXING * shuffled).max(2.0)
}
