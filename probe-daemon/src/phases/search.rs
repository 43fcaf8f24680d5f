//! Chooses the number of clusters: the smallest k whose score comes near the best.

use std::collections::BTreeMap;

use super::kmeans::Clustering;
use super::points::Points;

/// Which numbers of clusters to try.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Candidates {
    /// A binary search from 1 to this.
    UpTo(usize),
    /// Each of these.
    Listed(Vec<usize>),
}

#[derive(Debug, Clone)]
pub struct Search {
    pub candidates: Candidates,
    /// How far from the worst score to the best the chosen k must come, from 0 to 1.
    pub threshold: f64,
    /// How many random starts each k gets.
    pub starts: usize,
    pub iterations: usize,
    pub seed: u64,
    /// Centres are sought among at most this many points, and then refined on all.
    pub sample_size: usize,
    pub sample_seed: u64,
    /// The result does not depend on this.
    pub threads: usize,
}

struct Trial {
    clustering: Clustering,
    score: f64,
}

impl Search {
    /// Clusters at least one point. Variance below `least_variance`, per dimension, counts as noise.
    pub(super) fn run(&self, points: &Points, least_variance: f64) -> Clustering {
        let sample = (points.len() > self.sample_size)
            .then(|| points.sample(self.sample_size, self.sample_seed));
        let training = sample.as_ref().unwrap_or(points);
        let mut trials = BTreeMap::new();
        let attempt = |trials: &mut BTreeMap<usize, Trial>, k: usize| {
            trials.entry(k).or_insert_with(|| {
                let mut clustering = self.best_start(training, k);
                if sample.is_some() {
                    clustering = Clustering::around(points, clustering.centres);
                }
                Trial { score: clustering.score(points, least_variance), clustering }
            });
        };
        match &self.candidates {
            Candidates::Listed(list) => list.iter().for_each(|&k| attempt(&mut trials, k)),
            Candidates::UpTo(most) => {
                // With a cluster for every point the fit is perfect, and says nothing.
                let (mut low, mut high) = (1, (*most).min(training.len() - 1).max(1));
                attempt(&mut trials, low);
                attempt(&mut trials, high);
                while low + 1 < high {
                    let middle = low.midpoint(high);
                    attempt(&mut trials, middle);
                    let enough = trials[&middle].score >= self.passing_score(&trials);
                    *(if enough { &mut high } else { &mut low }) = middle;
                }
            }
        }
        let passing = self.passing_score(&trials);
        let chosen = trials.into_values().find(|trial| trial.score >= passing);
        let chosen = chosen.map_or_else(|| self.best_start(points, 1), |trial| trial.clustering);
        chosen.refined(points, self.iterations)
    }

    fn passing_score(&self, trials: &BTreeMap<usize, Trial>) -> f64 {
        let scores = || trials.values().map(|trial| trial.score);
        let (worst, best) = (scores().fold(f64::MAX, f64::min), scores().fold(f64::MIN, f64::max));
        best - (best - worst) * (1.0 - self.threshold)
    }

    /// The tightest clustering among the random starts. The earliest wins a tie.
    fn best_start(&self, points: &Points, k: usize) -> Clustering {
        let from = |start: usize| {
            let seed = self.seed.wrapping_add(start as u64);
            (start, Clustering::seeded(points, k, seed).refined(points, self.iterations))
        };
        let better = |a: (usize, Clustering), b: (usize, Clustering)| {
            if (b.1.distortion, b.0) < (a.1.distortion, a.0) { b } else { a }
        };
        let threads = self.threads.clamp(1, self.starts.max(1));
        let share = |first: usize| {
            (first..self.starts).step_by(threads).skip(1).map(from).fold(from(first), better)
        };
        std::thread::scope(|scope| {
            let others: Vec<_> =
                (1..threads).map(|first| scope.spawn(move || share(first))).collect();
            let joined = others
                .into_iter()
                .map(|other| other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            joined.fold(share(0), better).1
        })
    }
}
