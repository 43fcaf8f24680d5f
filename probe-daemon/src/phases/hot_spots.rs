//! The few stretches of code that a run spends most of its time in, and how a phase's or a window's time divides among them.

use std::collections::{BTreeMap, HashMap};

use crate::model::{Block, Interval, MAX_HOT_SPOTS, Place};

/// A long function is cut into spots of this size, since its loops can be quite unlike each other.
const SPOT_BYTES: u64 = 1024;
const LEAST_SHARE: f64 = 0.004;
/// A place further than this from the start of any sampled block lies in none.
const LONGEST_BLOCK_BYTES: u64 = 512;

pub struct HotSpots<'a> {
    count: usize,
    of_block: Vec<Option<usize>>,
    /// Blocks by their files and starts.
    blocks: BTreeMap<(&'a str, u64), usize>,
}

/// Each sampled block's part of the intervals' user time.
fn block_seconds<'a>(
    intervals: impl IntoIterator<Item = &'a Interval>,
) -> impl Iterator<Item = (usize, f64)> {
    intervals.into_iter().flat_map(|interval| {
        let samples: f64 = interval.counts.iter().map(|&(_, count)| f64::from(count)).sum();
        let each = interval.user.max(0.0) / samples.max(1.0);
        interval.counts.iter().map(move |&(id, count)| (id.0 as usize, each * f64::from(count)))
    })
}

impl<'a> HotSpots<'a> {
    pub fn of_run(intervals: &[Interval], blocks: &'a [Block]) -> Self {
        let spot = |block: &'a Block| {
            let part = block.offset.saturating_sub(block.function_offset) / SPOT_BYTES;
            (&*block.file, block.function_offset, part)
        };
        let mut seconds = BTreeMap::<_, f64>::new();
        for (block, part) in block_seconds(intervals) {
            *seconds.entry(spot(&blocks[block])).or_default() += part;
        }
        let least = LEAST_SHARE * seconds.values().sum::<f64>();
        let mut hottest: Vec<_> = seconds.into_iter().filter(|spot| spot.1 > least).collect();
        hottest.sort_by(|a, b| b.1.total_cmp(&a.1));
        let numbers: HashMap<_, _> =
            hottest.into_iter().map(|spot| spot.0).zip(0..MAX_HOT_SPOTS).collect();
        Self {
            count: numbers.len(),
            of_block: blocks.iter().map(|block| numbers.get(&spot(block)).copied()).collect(),
            blocks: blocks.iter().map(|block| (&*block.file, block.offset)).zip(0..).collect(),
        }
    }

    pub fn in_intervals<'b>(&self, intervals: impl IntoIterator<Item = &'b Interval>) -> Vec<f32> {
        self.shares(block_seconds(intervals).map(|(block, part)| (self.of_block[block], part)))
    }

    /// `places` are samples, evenly spaced in time.
    pub fn at_places(&self, places: &[Place]) -> Vec<f32> {
        let spot = |Place { file, offset }: &Place| {
            let near = (&**file, offset.saturating_sub(LONGEST_BLOCK_BYTES))..=(&**file, *offset);
            self.of_block[*self.blocks.range(near).next_back()?.1]
        };
        self.shares(places.iter().map(|place| (spot(place), 1.0)))
    }

    /// Empty if there is no time to divide.
    fn shares(&self, parts: impl Iterator<Item = (Option<usize>, f64)>) -> Vec<f32> {
        let (mut totals, mut whole) = (vec![0.0; self.count], 0.0);
        for (spot, part) in parts {
            whole += part;
            spot.into_iter().for_each(|spot| totals[spot] += part);
        }
        totals.into_iter().filter(|_| whole > 0.0).map(|total| (total / whole) as f32).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::BlockId;

    #[test]
    fn intervals_and_places_are_divided_among_the_same_spots() {
        let block = |offset| Block { file: "a".into(), offset, function_offset: 0, symbol: None };
        let blocks = [0, 100, 5000].map(block);
        let interval = |user, counts: [u32; 3]| Interval {
            user,
            counts: (0..).map(BlockId).zip(counts).collect(),
            ..Interval::default()
        };
        let intervals = [interval(1.0, [5, 5, 0]), interval(3.0, [0, 0, 10])];
        let spots = HotSpots::of_run(&intervals, &blocks);
        assert_eq!(spots.in_intervals(&intervals), [0.75, 0.25]);
        let place = |(file, offset): (&str, u64)| Place { file: file.into(), offset };
        let places = [("a", 7), ("a", 130), ("a", 3000), ("b", 5000)].map(place);
        assert_eq!(spots.at_places(&places), [0.0, 0.5]);
        assert!(spots.at_places(&[]).is_empty());
    }
}
