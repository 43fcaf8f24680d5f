//! Cuts a stream of samples into intervals of equal work.

use std::collections::BTreeMap;

use crate::model::BlockId;
use crate::observe::history::rounded;
use crate::observe::sampling::Hit;

pub type Vector = Vec<(BlockId, u32)>;

#[derive(Default)]
pub struct Cutter {
    weights: BTreeMap<BlockId, f64>,
    /// How much of the open interval is filled, from 0 to 1.
    filled: f64,
}

impl Cutter {
    /// Adds hits whose order is unknown, each sample filling `share` of an interval. Returns the intervals that close.
    ///
    /// Where an interval ends among them, both sides get the same mixture.
    pub fn add(&mut self, hits: &[Hit], share: f64) -> Vec<Vector> {
        let whole = share * hits.iter().map(|hit| hit.samples).sum::<f64>();
        let (mut left, mut closed) = (whole, Vec::new());
        while left > 0.0 {
            let room = 1.0 - self.filled;
            let part = left.min(room);
            for hit in hits {
                *self.weights.entry(hit.block).or_default() += hit.samples * part / whole;
            }
            left -= part;
            self.filled += part;
            if part == room {
                closed.push(self.close());
            }
        }
        closed
    }

    pub fn filled(&self) -> f64 {
        self.filled
    }

    pub fn close(&mut self) -> Vector {
        rounded(&std::mem::take(self).weights, 1.0)
    }
}

#[cfg(test)]
mod tests {
    use nix::unistd::Pid;

    use super::*;

    #[test]
    fn a_batch_that_spans_intervals_gives_each_the_same_mixture() {
        let hit = |block, samples| Hit { thread: Pid::from_raw(1), block: BlockId(block), samples };
        let mut cutter = Cutter::default();
        assert_eq!(cutter.add(&[hit(0, 8.0)], 1.0 / 16.0), Vec::<Vector>::new());
        let closed = cutter.add(&[hit(1, 21.0), hit(2, 7.0)], 1.0 / 16.0);
        let [a, b, c] = [0, 1, 2].map(BlockId);
        assert_eq!(closed, [vec![(a, 8), (b, 6), (c, 2)], vec![(b, 12), (c, 4)]]);
        assert_eq!((cutter.filled(), cutter.close()), (0.25, vec![(b, 3), (c, 1)]));
    }
}
