//! How samples divide among functions, and whether two such mixes differ by more than chance.

use std::collections::HashMap;
use std::f64::consts::FRAC_2_PI;
use std::sync::Arc;

use crate::model::{Block, Interval};

/// Mixes that share all but this much of their time are one phase, however well they are sampled.
const LEAST_DIFFERENCE: f64 = 0.15;
/// Clustering cuts pure noise into parts that lie a few deviations of one interval apart.
const INTERVAL_DEVIATIONS: f64 = 3.0;
/// A small cluster may also be the unluckiest few among thousands of intervals.
const CLUSTER_DEVIATIONS: f64 = 1.5;
/// A function is foreign to one mix if the other has this many samples in it, and this many times its share.
const FOREIGN_SAMPLES: f64 = 4.0;
const FOREIGN_FACTOR: f64 = 6.0;
/// Sums of shares are off by less than this.
const ROUNDING: f64 = 1e-9;
/// How many functions name a phase.
const NAMES: usize = 5;
/// A function with less than this share of the hottest one's samples is not worth naming.
const LEAST_NAMED: f64 = 0.05;

/// Numbers the functions that blocks belong to.
#[derive(Debug, Clone, Default)]
pub struct Functions {
    numbers: HashMap<(Arc<str>, u64), u64>,
    of_block: Vec<u64>,
    first_blocks: Vec<Block>,
}

impl Functions {
    /// Takes in the blocks that have been appended since the last call.
    pub fn learn(&mut self, blocks: &[Block]) {
        for block in blocks.iter().skip(self.of_block.len()) {
            let key = (block.file.clone(), block.function_offset);
            self.of_block.push(*self.numbers.entry(key).or_insert_with(|| {
                self.first_blocks.push(block.clone());
                self.first_blocks.len() as u64 - 1
            }));
        }
    }

    pub fn mix(&self, interval: &Interval) -> Mix {
        Mix::of_interval(interval.counts.iter().filter_map(|&(block, count)| {
            Some((*self.of_block.get(block.0 as usize)?, f64::from(count)))
        }))
    }

    /// The names of a mix's hottest functions, hottest first.
    pub fn hottest(&self, mix: &Mix) -> Vec<String> {
        hottest(mix.counts.iter().map(|&(function, count)| {
            let block = &self.first_blocks[function as usize];
            (function_name(&block.file, block.function_offset, block.symbol.as_deref()), count)
        }))
    }
}

/// The symbol, or else the file and the offset in it.
pub fn function_name(file: &str, offset: u64, symbol: Option<&str>) -> String {
    let file = file.rsplit('/').next().unwrap_or_default();
    symbol.map_or_else(|| format!("{file}+{offset:#x}"), String::from)
}

/// The few names with the highest totals, highest first.
pub fn hottest(counts: impl Iterator<Item = (String, f64)>) -> Vec<String> {
    let mut totals = HashMap::<String, f64>::new();
    for (name, count) in counts {
        *totals.entry(name).or_default() += count;
    }
    let mut totals: Vec<_> = totals.into_iter().collect();
    totals.sort_by(|a, b| b.1.total_cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
    let least = totals.first().map_or(0.0, |top| top.1 * LEAST_NAMED);
    totals.into_iter().take(NAMES).filter(|total| total.1 >= least).map(|total| total.0).collect()
}

/// Samples per function, over one or more intervals.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Mix {
    /// Sorted by function.
    counts: Vec<(u64, f64)>,
    samples: f64,
    /// The sum of the squares of the intervals' sample counts.
    squares: f64,
}

#[derive(Debug, Clone, Copy)]
pub struct Comparison {
    /// The share of their time that two mixes spend in the same code, allowing for noise: 0 to 1.
    pub similarity: f64,
    /// Whether they differ by enough to matter, and by more than noise explains.
    pub distinct: bool,
}

impl Mix {
    pub fn of_interval(counts: impl IntoIterator<Item = (u64, f64)>) -> Self {
        let mut counts: Vec<_> = counts.into_iter().filter(|count| count.1 > 0.0).collect();
        // A stable sort finds the runs that are already in order, which makes pooling cheap.
        counts.sort_by_key(|count| count.0);
        counts.dedup_by(|next, kept| {
            let same = next.0 == kept.0;
            kept.1 += if same { next.1 } else { 0.0 };
            same
        });
        let samples = counts.iter().map(|count| count.1).sum();
        Self { counts, samples, squares: samples * samples }
    }

    /// Makes one longer interval of this one and the next.
    pub fn extend_interval(&mut self, next: &Self) {
        *self = Self::of_interval(self.counts.iter().chain(&next.counts).copied());
    }

    pub fn pooled<'a>(mixes: impl IntoIterator<Item = &'a Self> + Clone) -> Self {
        let counts = mixes.clone().into_iter().flat_map(|mix| mix.counts.iter().copied());
        let squares = mixes.into_iter().map(|mix| mix.squares).sum();
        Self { squares, ..Self::of_interval(counts) }
    }

    /// What an interval would show that spent `share` of its time like `self` and the rest like `other`.
    pub fn blended(&self, share: f64, other: &Self) -> Self {
        let samples = self.samples.min(other.samples);
        let parts = [(self, share), (other, 1.0 - share)].into_iter().flat_map(|(mix, share)| {
            mix.shares().map(move |(function, part)| (function, part * share * samples))
        });
        Self::of_interval(parts)
    }

    pub fn samples(&self) -> f64 {
        self.samples
    }

    pub fn shares(&self) -> impl Iterator<Item = (u64, f64)> {
        self.counts.iter().map(|&(function, count)| (function, count / self.samples))
    }

    pub fn compare(&self, other: &Self) -> Comparison {
        let (few, many) = if self.samples <= other.samples { (self, other) } else { (other, self) };
        if few.samples <= 0.0 {
            return Comparison { similarity: 0.0, distinct: false };
        }
        let overlap = Overlap::of(few, many);
        let rarity = 1.0 / few.samples + 1.0 / many.samples;
        let noise = INTERVAL_DEVIATIONS * few.interval_deviation().max(many.interval_deviation())
            + CLUSTER_DEVIATIONS * rarity.sqrt() / 2.0;
        // `noise` is for a share of a half. The overlap of flat profiles is small, and varies less.
        let steadiness = (overlap.variance * 4.0 / rarity).sqrt().min(1.0);
        let allowed = (noise * steadiness).max(LEAST_DIFFERENCE * overlap.expected);
        Comparison {
            similarity: (overlap.seen / overlap.expected.max(f64::EPSILON)).min(1.0),
            distinct: overlap.expected - overlap.seen > allowed + ROUNDING
                || overlap.foreign > noise.max(LEAST_DIFFERENCE),
        }
    }

    /// The greatest standard deviation that a share can have in a typical one of the intervals.
    fn interval_deviation(&self) -> f64 {
        (self.samples / self.squares).sqrt() / 2.0
    }

    /// Visits both counts of every function that either mix has.
    fn join(&self, other: &Self, mut visit: impl FnMut(f64, f64)) {
        let mut others = other.counts.iter().peekable();
        for &(function, count) in &self.counts {
            while let Some(earlier) = others.next_if(|entry| entry.0 < function) {
                visit(0.0, earlier.1);
            }
            visit(count, others.next_if(|entry| entry.0 == function).map_or(0.0, |entry| entry.1));
        }
        others.for_each(|later| visit(0.0, later.1));
    }
}

/// The share of their samples that two mixes have in the same functions.
///
/// Two samples of one flat profile overlap far less than fully, so the overlap is set against what
/// it would be if each function's samples had been dealt to the two at random.
#[derive(Default)]
struct Overlap {
    seen: f64,
    expected: f64,
    /// An upper bound on the variance of `seen`, were the samples dealt at random.
    variance: f64,
    /// The smaller mix's share in functions that are hot in it alone. This tells a few hot functions
    /// from a profile so flat that no overlap is expected.
    foreign: f64,
}

impl Overlap {
    fn of(few: &Mix, many: &Mix) -> Self {
        let odds = few.samples / (few.samples + many.samples);
        let rarity = 1.0 / few.samples + 1.0 / many.samples;
        let mut overlap = Self::default();
        few.join(many, |in_few, in_many| {
            let (a, b, both) = (in_few / few.samples, in_many / many.samples, in_few + in_many);
            let mean_share = both / (few.samples + many.samples);
            let expected = mean_share - binomial_mean_deviation(both, odds) * rarity / 2.0;
            overlap.seen += a.min(b);
            overlap.expected += expected.max(0.0);
            overlap.variance += expected.max(0.0) * (both / many.samples).min(1.0 / few.samples);
            if in_few >= FOREIGN_SAMPLES && a > FOREIGN_FACTOR * b {
                overlap.foreign += a - b;
            }
        });
        overlap
    }
}

/// Exact while under one success is expected, and the normal approximation from there on.
fn binomial_mean_deviation(trials: f64, odds: f64) -> f64 {
    let mean = trials * odds;
    if mean < 1.0 {
        2.0 * mean * (1.0 - odds).powf(trials)
    } else {
        (FRAC_2_PI * mean * (1.0 - odds)).sqrt()
    }
}
