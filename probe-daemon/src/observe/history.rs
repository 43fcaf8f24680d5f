//! Keeps a run's intervals in bounded memory, by merging neighbours and thinning their samples.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::model::{BlockId, Interval};

const MAX_INTERVALS: usize = 1024;
/// A vector of more blocks than this is thinned to this many samples.
const MAX_BLOCKS_PER_INTERVAL: usize = 1024;

#[derive(Default)]
pub struct History {
    intervals: Vec<Interval>,
    merges: u32,
}

impl History {
    /// How many of the first intervals one interval now spans.
    pub fn stretch(&self) -> u32 {
        1 << self.merges
    }

    pub fn push(&mut self, interval: Interval) {
        self.intervals.push(interval);
        if self.intervals.len() == MAX_INTERVALS {
            self.intervals = self.intervals.chunks(2).map(merge).collect();
            self.merges += 1;
        }
    }

    /// Notes that one more thread was waiting for a core throughout `stretch`. Returns how much of it the history covers.
    pub fn add_delay(&mut self, stretch: Range<f64>) -> f64 {
        let end = |interval: &Interval| interval.start + interval.elapsed;
        let mut added = 0.0;
        for interval in
            self.intervals.iter_mut().rev().take_while(|interval| end(interval) > stretch.start)
        {
            let overlap =
                (end(interval).min(stretch.end) - interval.start.max(stretch.start)).max(0.0);
            interval.delay += overlap;
            added += overlap;
        }
        added
    }

    pub fn into_intervals(self) -> Vec<Interval> {
        self.intervals
    }
}

fn merge(neighbours: &[Interval]) -> Interval {
    let sum = |field: fn(&Interval) -> f64| neighbours.iter().map(field).sum();
    let mut weights = BTreeMap::new();
    for &(block, count) in neighbours.iter().flat_map(|interval| &interval.counts) {
        *weights.entry(block).or_default() += f64::from(count);
    }
    Interval {
        start: neighbours[0].start,
        elapsed: sum(|interval| interval.elapsed),
        user: sum(|interval| interval.user),
        kernel: sum(|interval| interval.kernel),
        delay: sum(|interval| interval.delay),
        counts: whole_samples(&weights),
    }
}

/// Rounds weights to whole samples, and thins a long vector. Each block keeps its share on average,
/// and the counts say truly how few samples the vector rests on.
pub fn whole_samples(weights: &BTreeMap<BlockId, f64>) -> Vec<(BlockId, u32)> {
    let total: f64 = weights.values().sum();
    let crowded = weights.len() > MAX_BLOCKS_PER_INTERVAL;
    let scale = if crowded { (MAX_BLOCKS_PER_INTERVAL as f64 / total).min(1.0) } else { 1.0 };
    rounded(weights, scale)
}

/// Multiplies by `scale` and rounds, carrying each remainder on to the next block.
pub fn rounded(weights: &BTreeMap<BlockId, f64>, scale: f64) -> Vec<(BlockId, u32)> {
    let mut remainder = 0.5;
    let mut counts = Vec::new();
    for (&block, weight) in weights {
        remainder += weight * scale;
        if remainder >= 1.0 {
            counts.push((block, remainder as u32));
            remainder = remainder.fract();
        }
    }
    counts.shrink_to_fit();
    counts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_wait_goes_to_the_intervals_in_which_it_was_spent() {
        let mut history = History::default();
        for start in [0.0, 1.0, 2.0] {
            history.push(Interval { start, elapsed: 1.0, ..Interval::default() });
        }
        assert_eq!(history.add_delay(1.75..3.5), 1.25);
        let delays: Vec<_> =
            history.into_intervals().iter().map(|interval| interval.delay).collect();
        assert_eq!(delays, [0.0, 0.25, 1.0]);
    }

    #[test]
    fn a_day_of_intervals_stays_bounded_and_keeps_its_time_and_shares() {
        let (mut history, mut start, mut next_block) = (History::default(), 0.0, 1..);
        while start < 86_400.0 {
            let elapsed = 0.0625 * f64::from(history.stretch());
            let rare =
                next_block.by_ref().take(50).map(|block| (BlockId(block), history.stretch()));
            let counts = [(BlockId(0), 50 * history.stretch())].into_iter().chain(rare).collect();
            history.push(Interval { start, elapsed, user: elapsed, counts, ..Interval::default() });
            start += elapsed;
        }
        let intervals = history.into_intervals();
        assert!((MAX_INTERVALS / 2..MAX_INTERVALS).contains(&intervals.len()));
        assert_eq!(intervals.iter().map(|interval| interval.user).sum::<f64>(), start);
        for pair in intervals.windows(2) {
            assert_eq!(pair[0].start + pair[0].elapsed, pair[1].start);
            let counts = &pair[0].counts;
            let total: u32 = counts.iter().map(|(_, count)| count).sum();
            assert!(counts.len() <= MAX_BLOCKS_PER_INTERVAL);
            assert!((f64::from(counts[0].1) / f64::from(total) - 0.5).abs() < 0.01);
        }
    }
}
