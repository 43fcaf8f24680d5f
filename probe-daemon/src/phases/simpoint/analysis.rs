//! Clusters a file's vectors, for each k that is tried.

use super::{Names, Point, Selection, Vectors, outline, twins};
use crate::phases::kmeans::Clustering;
use crate::phases::points::Points;
use crate::phases::sampled;
use crate::phases::search::{Candidates, Search, Trial};

/// Exact vectors that lie closer together than this, per dimension, are the same but for rounding.
const ROUNDING_VARIANCE: f64 = 1e-10;

#[derive(Debug, Clone)]
pub struct Settings {
    pub search: Search,
    /// Whether an interval weighs as much as the sum of its counts. Otherwise all weigh the same.
    pub variable_length: bool,
    /// Clusters of exact vectors that differ in less than this share of their instructions, and take turns, are one phase.
    pub least_difference: f64,
}

pub struct Analysis<'a> {
    vectors: &'a Vectors,
    search: &'a Search,
    least_difference: f64,
    points: Points,
    /// The interval of each point: empty intervals have none.
    intervals: Vec<usize>,
    trials: Vec<Trial>,
}

/// A few points are easily fitted, so among few a very close fit counts for no more than a close one.
fn least_variance(points: &Points) -> f64 {
    let overall = Clustering::labelled(points, vec![0; points.len()]).variance(points);
    (overall / (points.len() as f64).powi(2)).max(ROUNDING_VARIANCE)
}

impl<'a> Analysis<'a> {
    pub fn new(vectors: &'a Vectors, settings: &'a Settings) -> Self {
        let intervals: Vec<_> =
            (0..vectors.totals.len()).filter(|&i| vectors.totals[i] > 0.0).collect();
        let mut points = Points::new(vectors.dimensions);
        for (image, &interval) in vectors.images.chunks_exact(vectors.dimensions).zip(&intervals) {
            let weight = if settings.variable_length { vectors.totals[interval] } else { 1.0 };
            points.push(image.iter().copied(), weight);
        }
        let noise =
            if vectors.sampled { sampled::noise(&vectors.mixes) } else { least_variance(&points) };
        let trials = settings.search.trials(&points, noise);
        let Settings { ref search, least_difference, .. } = *settings;
        Self { vectors, search, least_difference, points, intervals, trials }
    }

    /// Each k that was tried, in order.
    pub fn trials(&self) -> &[Trial] {
        &self.trials
    }

    /// The points for the k that the scores choose. Unless the user listed the k to try,
    /// clusters are joined where they hardly differ, or noise explains them.
    pub fn chosen(&self, names: &Names) -> Selection {
        let trial = &self.trials[self.search.choose(&self.trials)];
        if matches!(self.search.candidates, Candidates::Listed(_)) {
            return self.of_trial(trial, names);
        }
        let run = outline::Run::new(&self.points, &self.vectors.outlines);
        let clustering = self.finish(trial, &run);
        if self.vectors.sampled {
            let labels = sampled::denoised(&self.vectors.mixes, &clustering.labels);
            let labels = labels.iter().map(|&label| label as u32).collect();
            return self.select(&Clustering::labelled(&self.points, labels), names);
        }
        let labels = twins::joined(&clustering, &self.points, &run, self.least_difference);
        let joined = if labels == clustering.labels {
            clustering
        } else {
            Clustering::labelled(&self.points, labels)
        };
        self.select_best(joined, &run, names)
    }

    pub fn of_trial(&self, trial: &Trial, names: &Names) -> Selection {
        let run = outline::Run::new(&self.points, &self.vectors.outlines);
        self.select_best(self.finish(trial, &run), &run, names)
    }

    /// Each point is the central member that best makes up for the other points' errors.
    fn select_best(&self, clustering: Clustering, run: &outline::Run, names: &Names) -> Selection {
        let members = run.best_members(&clustering);
        self.select(&clustering.centred_on(&self.points, &members), names)
    }

    /// Starts of much the same tightness differ widely in how well their points stand for the run, so that decides.
    fn finish(&self, trial: &Trial, run: &outline::Run) -> Clustering {
        self.search.finish_by(&self.points, trial, |clustering| run.rebuild_error(clustering))
    }

    fn select(&self, clustering: &Clustering, names: &Names) -> Selection {
        let clusters = clustering.members(&self.points);
        let total: f64 = self.points.weights().iter().sum();
        let phases = clusters.iter().zip(clustering.nearest_members(&self.points)).filter_map(
            |(members, nearest)| {
                let point = Point {
                    interval: self.intervals[nearest?],
                    weight: members.iter().map(|&m| self.points.weights()[m]).sum::<f64>() / total,
                    cluster: 0,
                    intervals: members.len(),
                    functions: names
                        .hottest(members.iter().filter_map(|&m| self.vectors.mixes.get(m))),
                };
                Some((point, members))
            },
        );
        let mut phases: Vec<_> = phases.collect();
        phases.sort_by(|a, b| b.0.weight.total_cmp(&a.0.weight).then(a.1[0].cmp(&b.1[0])));

        let mut places = vec![None; self.vectors.totals.len()];
        for (cluster, (point, members)) in phases.iter_mut().enumerate() {
            point.cluster = cluster;
            for &member in *members {
                places[self.intervals[member]] =
                    Some((cluster, clustering.distances[member].sqrt()));
            }
        }
        Selection::new(phases.into_iter().map(|phase| phase.0).collect(), &places)
    }
}
