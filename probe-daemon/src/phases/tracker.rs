//! Notices changes of phase while the program runs, in bounded time per interval.

use super::MAX_PHASES;
use super::mix::{Functions, Mix};
use crate::model::{Block, Interval};

/// Sparser intervals are gathered until they have this many samples.
const LEAST_SAMPLES: f64 = 24.0;
/// A phase is known well enough after this many samples. That bounds its size, and keeps it from drifting.
const ENOUGH_SAMPLES: f64 = 2000.0;

/// The program has begun to behave differently.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Change {
    /// The tracker's own number, in order of first sight; [`of_run`](super::of_run) numbers phases otherwise.
    pub phase: usize,
    /// Whether the phase has not been seen before. True at most [`MAX_PHASES`] times.
    pub new: bool,
}

#[derive(Debug, Default)]
pub struct Tracker {
    functions: Functions,
    known: Vec<Mix>,
    current: Option<usize>,
    gathered: Mix,
}

impl Tracker {
    /// Takes the next interval, and all the blocks met so far. The first phase is a change too.
    pub fn observe(&mut self, interval: &Interval, blocks: &[Block]) -> Option<Change> {
        self.functions.learn(blocks);
        self.gathered.extend_interval(&self.functions.mix(interval));
        if self.gathered.samples() < LEAST_SAMPLES {
            return None;
        }
        let mix = std::mem::take(&mut self.gathered);
        let (phase, new) = match self.current {
            Some(current) if !self.known[current].compare(&mix).distinct => (current, false),
            _ => self.recognise(&mix).map_or((self.known.len(), true), |phase| (phase, false)),
        };
        if new {
            self.known.push(mix);
        } else if self.known[phase].samples() < ENOUGH_SAMPLES {
            self.known[phase] = Mix::pooled([&self.known[phase], &mix]);
        }
        (self.current.replace(phase) != Some(phase)).then_some(Change { phase, new })
    }

    /// The known phase that `mix` belongs to. When there is no room for another, the nearest has to do.
    fn recognise(&self, mix: &Mix) -> Option<usize> {
        let full = self.known.len() == MAX_PHASES;
        let comparisons = self.known.iter().map(|known| known.compare(mix)).enumerate();
        comparisons
            .filter(|(_, comparison)| full || !comparison.distinct)
            .max_by(|a, b| a.1.similarity.total_cmp(&b.1.similarity))
            .map(|(phase, _)| phase)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::phases::synthetic::{Run, flat, hot};

    fn changes(run: &Run) -> Vec<(usize, usize, bool)> {
        let mut tracker = Tracker::default();
        let observed = run.intervals.iter().map(|interval| tracker.observe(interval, &run.blocks));
        let changes = observed.enumerate().filter_map(|(index, change)| Some((index, change?)));
        changes.map(|(index, change)| (index, change.phase, change.new)).collect()
    }

    #[test]
    fn reports_new_and_returning_phases_and_no_noise() {
        let (a, b) = (hot(&[(0, 1), (1, 1)]), flat(2..300));
        let run = Run::new(1).then(&a, 300, 60).then(&b, 300, 60).then(&a, 5, 60);
        assert_eq!(changes(&run), [(0, 0, true), (300, 1, true), (600, 0, false)]);
    }

    #[test]
    fn leaves_a_flat_profile_only_for_other_code() {
        for next in [flat(900..905), flat(500..700)] {
            for first in [flat(0..80), flat(0..400)] {
                let run = Run::new(4).then(&first, 500, 75).then(&next, 50, 75);
                assert_eq!(changes(&run), [(0, 0, true), (500, 1, true)]);
            }
        }
    }

    #[test]
    fn gathers_sparse_intervals() {
        let run = Run::new(2).then(&hot(&[(0, 1)]), 12, 4).then(&hot(&[(1, 1)]), 12, 4);
        assert_eq!(changes(&run), [(5, 0, true), (17, 1, true)]);
    }

    #[test]
    fn remembers_a_bounded_number_of_phases() {
        let run = (0..50).fold(Run::new(3), |run, f| run.then(&hot(&[(f, 1)]), 1, 60));
        assert_eq!(changes(&run).iter().filter(|change| change.2).count(), MAX_PHASES);
    }
}
