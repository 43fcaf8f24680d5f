//! Chooses the number of clusters: the smallest k whose score comes near the best.

use std::borrow::Cow;

use super::kmeans::{Clustering, Seeding};
use super::points::Points;
use super::threads::on_threads;

/// The chosen k gets this many times the starts of each k that is tried.
const FINAL_STARTS_FACTOR: usize = 2;

/// Which numbers of clusters to try.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Candidates {
    /// A binary search from 1 to this.
    UpTo(usize),
    /// Each of these: at least one, and none 0.
    Listed(Vec<usize>),
}

#[derive(Debug, Clone)]
pub struct Search {
    pub candidates: Candidates,
    /// How far from the worst score to the best the chosen k must come, from 0 to 1.
    pub threshold: f64,
    /// How many random starts each k gets.
    pub starts: usize,
    pub seeding: Seeding,
    pub iterations: usize,
    pub seed: u64,
    /// Centres are sought among at most this many points, and then refined on all.
    pub sample_size: usize,
    pub sample_seed: u64,
    /// The result does not depend on this.
    pub threads: usize,
}

/// With a cluster for nearly every point the fit is perfect, and says nothing. But each of a handful may be a phase.
fn most_clusters(points: usize) -> usize {
    const HANDFUL: usize = 8;
    (points / 2).max(points.min(HANDFUL))
}

/// The best that was found for one k.
#[derive(Debug, Clone, serde::Serialize)]
pub struct Trial {
    pub k: usize,
    /// The Bayesian information criterion.
    #[serde(rename = "bic")]
    pub score: f64,
    #[serde(skip)]
    centres: Vec<f32>,
}

impl Search {
    /// Tries the candidates on at least one point, and returns the trials in the order made.
    /// Variance below `least_variance`, per dimension, counts as noise.
    pub(super) fn trials(&self, points: &Points, least_variance: f64) -> Vec<Trial> {
        let training = self.training(points);
        let attempt = |k: usize| {
            let start = |number| self.start(&training, k, number);
            let mut clustering = self.least(self.starts, start, |clustering| clustering.distortion);
            if training.len() < points.len() {
                clustering = Clustering::around(points, clustering.centres);
            }
            Trial {
                k,
                score: clustering.score(points, least_variance),
                centres: clustering.centres,
            }
        };
        let most = match &self.candidates {
            Candidates::Listed(list) => return list.iter().copied().map(attempt).collect(),
            Candidates::UpTo(most) => *most,
        };
        let (mut low, mut high) = (1, most.min(most_clusters(training.len())));
        let mut trials = vec![attempt(low)];
        trials.extend((high > low).then(|| attempt(high)));
        while low + 1 < high {
            let trial = attempt(low.midpoint(high));
            let (k, score) = (trial.k, trial.score);
            trials.push(trial);
            *(if score >= self.passing_score(&trials) { &mut high } else { &mut low }) = k;
        }
        trials
    }

    /// The index of the trial with the smallest k that passes.
    pub(super) fn choose(&self, trials: &[Trial]) -> usize {
        let passing = self.passing_score(trials);
        let passed = (0..trials.len()).filter(|&index| trials[index].score >= passing);
        passed.min_by_key(|&index| trials[index].k).unwrap_or(0)
    }

    /// A trial's clustering of all the points.
    pub(super) fn finish(&self, points: &Points, trial: &Trial) -> Clustering {
        Clustering::around(points, trial.centres.clone()).refined(points, self.iterations)
    }

    fn passing_score(&self, trials: &[Trial]) -> f64 {
        let scores = || trials.iter().map(|trial| trial.score);
        let (worst, best) = (scores().fold(f64::MAX, f64::min), scores().fold(f64::MIN, f64::max));
        best - (best - worst) * (1.0 - self.threshold)
    }

    /// Of a trial's clustering and those of further starts with the same k, the one of least `cost`.
    pub(super) fn finish_by(
        &self,
        points: &Points,
        trial: &Trial,
        cost: impl Fn(&Clustering) -> f64 + Sync,
    ) -> Clustering {
        let training = self.training(points);
        let from = |number: usize| match number {
            0 => self.finish(points, trial),
            _ => {
                let centres = self.start(&training, trial.k, self.starts + number).centres;
                Clustering::around(points, centres).refined(points, self.iterations)
            }
        };
        self.least(FINAL_STARTS_FACTOR * self.starts, from, cost)
    }

    /// The points among which centres are sought.
    fn training<'a>(&self, points: &'a Points) -> Cow<'a, Points> {
        if points.len() > self.sample_size {
            Cow::Owned(points.sample(self.sample_size, self.sample_seed))
        } else {
            Cow::Borrowed(points)
        }
    }

    fn start(&self, points: &Points, k: usize, number: usize) -> Clustering {
        let seed = self.seed.wrapping_add(number as u64);
        Clustering::seeded(points, k, self.seeding, seed).refined(points, self.iterations)
    }

    /// Makes `count` clusterings, on all threads, and returns the one of least cost. The earliest wins a tie.
    fn least(
        &self,
        count: usize,
        make: impl Fn(usize) -> Clustering + Sync,
        cost: impl Fn(&Clustering) -> f64 + Sync,
    ) -> Clustering {
        let ranked = |number: usize| {
            let clustering = make(number);
            ((cost(&clustering), number), clustering)
        };
        let better = |a: ((f64, usize), Clustering), b: (_, _)| if b.0 < a.0 { b } else { a };
        let threads = self.threads.clamp(1, count.max(1));
        let (own, others) = on_threads(threads, |first| {
            (first..count).step_by(threads).skip(1).map(ranked).fold(ranked(first), better)
        });
        others.into_iter().fold(own, better).1
    }
}
