//! The phases of a watched run, with their weights and names.

use super::mix::{Functions, Mix};
use super::sampled;
use crate::model::{Block, Interval, Phase, Weight};

/// One phase's windows may speak for another that spends this share of its time in the same code.
const SIMILAR: f64 = 0.3;

#[derive(Debug, Clone, Default)]
pub struct RunPhases {
    /// Each interval's phase; none for an interval without user time.
    pub labels: Vec<Option<usize>>,
    /// Heaviest first. Their weights sum to 1.
    pub phases: Vec<Phase>,
    mixes: Vec<Mix>,
    functions: Functions,
}

/// Finds the phases of a run. The same intervals always give the same phases.
pub fn of_run(intervals: &[Interval], blocks: &[Block]) -> RunPhases {
    let mut run = RunPhases::default();
    run.functions.learn(blocks);
    let (indices, mixes): (Vec<usize>, Vec<Mix>) = (0..intervals.len())
        .filter(|&index| intervals[index].user > 0.0)
        .map(|index| (index, run.functions.mix(&intervals[index])))
        .filter(|(_, mix)| mix.samples() > 0.0)
        .unzip();
    let labels = sampled::cluster(&mixes);
    run.mixes = sampled::pool_by_label(&mixes, &labels);
    run.phases = vec![Phase::default(); run.mixes.len()];

    let user: f64 = intervals.iter().map(|interval| interval.user.max(0.0)).sum();
    for (index, interval) in intervals.iter().enumerate() {
        // An interval that no sample hit continues the phase before it.
        let latest = indices.partition_point(|&sampled| sampled <= index).saturating_sub(1);
        let label = (interval.user > 0.0).then(|| labels.get(latest).copied().unwrap_or(0));
        if let Some(label) = label {
            run.phases[label].weight.0 += interval.user / user;
        }
        run.labels.push(label);
    }
    for (phase, mix) in run.phases.iter_mut().zip(&run.mixes) {
        phase.functions = run.functions.hottest(mix);
    }
    run.renumber();
    run
}

impl RunPhases {
    /// The share of their time that two phases spend in the same functions, allowing for noise: 0 to 1.
    pub fn similarity(&self, a: usize, b: usize) -> f64 {
        self.mixes[a].compare(&self.mixes[b]).similarity
    }

    /// The other phase among `candidates` that is most like `phase`, if it is alike enough to speak for it.
    pub fn most_similar(
        &self,
        phase: usize,
        candidates: impl IntoIterator<Item = usize>,
    ) -> Option<usize> {
        let others = candidates.into_iter().filter(|&other| other != phase);
        let best = others
            .map(|other| (other, self.similarity(phase, other)))
            .max_by(|a, b| a.1.total_cmp(&b.1));
        best.filter(|best| best.1 >= SIMILAR).map(|best| best.0)
    }

    /// Folds `minor` into `into`. The phases are numbered afresh, heaviest first: the result holds each old phase's new number.
    pub fn merge(&mut self, minor: usize, into: usize) -> Vec<usize> {
        if minor != into {
            let Weight(weight) = std::mem::take(&mut self.phases[minor].weight);
            self.phases[into].weight.0 += weight;
            self.mixes[into] = Mix::pooled([&self.mixes[into], &self.mixes[minor]]);
            self.phases[into].functions = self.functions.hottest(&self.mixes[into]);
            let moved = self.labels.iter_mut().flatten().filter(|label| **label == minor);
            moved.for_each(|label| *label = into);
        }
        let mut numbers = self.renumber();
        numbers[minor] = numbers[into];
        numbers
    }

    /// Sorts the phases and drops those without weight. Returns each old phase's new number.
    fn renumber(&mut self) -> Vec<usize> {
        let weight = |phase: usize| self.phases[phase].weight.0;
        let mut order: Vec<_> = (0..self.phases.len()).filter(|&old| weight(old) > 0.0).collect();
        order.sort_by(|&a, &b| weight(b).total_cmp(&weight(a)));
        let mut numbers = vec![0; self.phases.len()];
        for (new, &old) in order.iter().enumerate() {
            numbers[old] = new;
        }
        self.labels.iter_mut().flatten().for_each(|label| *label = numbers[*label]);
        self.phases = order.iter().map(|&old| std::mem::take(&mut self.phases[old])).collect();
        self.mixes = order.iter().map(|&old| std::mem::take(&mut self.mixes[old])).collect();
        numbers
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::phases::synthetic::{Run, flat, hot};

    fn phases_of(run: &Run) -> RunPhases {
        of_run(&run.intervals, &run.blocks)
    }

    fn weights(found: &RunPhases) -> Vec<f64> {
        found.phases.iter().map(|phase| (phase.weight.0 * 100.0).round()).collect()
    }

    #[test]
    fn noise_does_not_split_a_steady_program() {
        let programs = [
            hot(&[(0, 1)]),
            hot(&[(0, 1), (1, 1)]),
            hot(&[(0, 6), (1, 3), (2, 1)]),
            flat(0..80),
            flat(0..900),
        ];
        for (seed, program) in (0..).zip(&programs) {
            for (intervals, samples) in [(12, 100), (300, 50), (60, 10)] {
                let run = Run::new(seed).then(program, intervals, samples);
                assert_eq!(weights(&phases_of(&run)), [100.0], "{seed}: {intervals} of {samples}");
            }
        }
    }

    #[test]
    fn finds_phases_with_their_weights_and_names() {
        let (a, b, c) = (hot(&[(0, 3), (1, 1)]), hot(&[(2, 1)]), hot(&[(0, 1), (1, 3)]));
        let run = Run::new(1).then(&c, 9, 80).then(&a, 30, 80).then(&b, 30, 80).then(&a, 30, 80);
        let found = phases_of(&run.then(&hot(&[(7, 1)]), 1, 80));
        assert_eq!(weights(&found), [60.0, 30.0, 9.0, 1.0]);
        assert_eq!(found.phases[0].functions, ["f0", "f1"]);
        assert_eq!(found.phases[2].functions, ["f1", "f0"]);
        assert_eq!([0, 9, 39, 69, 99].map(|i| found.labels[i].unwrap()), [2, 0, 1, 0, 3]);
    }

    #[test]
    fn tells_flat_profiles_apart() {
        let run = Run::new(2).then(&flat(0..200), 60, 75).then(&flat(200..400), 40, 75);
        assert_eq!(weights(&phases_of(&run)), [60.0, 40.0]);
    }

    #[test]
    fn a_border_is_no_phase() {
        let run = Run::new(3).then(&hot(&[(0, 1)]), 11, 100).then(&hot(&[(0, 2), (1, 1)]), 1, 100);
        assert_eq!(weights(&phases_of(&run.then(&hot(&[(1, 1)]), 8, 100))), [60.0, 40.0]);
    }

    #[test]
    fn there_are_at_most_thirty() {
        let run = (0..36).fold(Run::new(4), |run, f| run.then(&hot(&[(f, 1)]), 5, 60));
        assert_eq!(phases_of(&run).phases.len(), crate::phases::MAX_PHASES);
    }

    #[test]
    fn idle_and_unsampled_intervals() {
        assert!(of_run(&[], &[]).phases.is_empty());
        let unsampled = Interval { user: 0.1, ..Interval::default() };
        let found = of_run(&[Interval::default(), unsampled.clone()], &[]);
        assert_eq!((weights(&found), found.labels), (vec![100.0], vec![None, Some(0)]));

        let mut run = Run::new(5).then(&hot(&[(0, 1)]), 6, 100).then(&hot(&[(1, 1)]), 3, 100);
        run.intervals.extend([Interval::default(), unsampled]);
        let found = phases_of(&run);
        assert_eq!(found.labels[8..], [Some(1), None, Some(1)]);
        assert_eq!(weights(&found), [60.0, 40.0]);
    }

    #[test]
    fn only_a_similar_phase_takes_a_minor_one_in() {
        let run = Run::new(6).then(&hot(&[(5, 1)]), 9, 400).then(&hot(&[(0, 1)]), 8, 400);
        let mut found = phases_of(&run.then(&hot(&[(0, 7), (1, 3)]), 3, 400));
        assert_eq!(found.most_similar(2, [0, 2]), None);
        assert_eq!(found.most_similar(2, 0..3), Some(1));
        assert_eq!(found.merge(2, 1), [1, 0, 0]);
        assert_eq!(weights(&found), [55.0, 45.0]);
        assert_eq!((found.labels[0], found.labels[19]), (Some(1), Some(0)));
    }
}
