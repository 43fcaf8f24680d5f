//! The chosen simulation points, and their text in SimPoint 3.2's three files.

use std::fmt::Write;

use serde::Serialize;

/// The significant digits that SimPoint writes.
const DIGITS: i32 = 6;
/// The distance given to an empty interval, so that no script takes it for the nearest to a centre.
const FAR: f32 = 1000.0;

/// A phase, and the interval that stands for it.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Point {
    /// The interval nearest the phase's centre, counted from 0.
    pub interval: usize,
    pub weight: f64,
    pub cluster: usize,
    /// How many intervals the phase has.
    pub intervals: usize,
    pub functions: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Selection {
    /// Heaviest first, which is also the order of their cluster numbers.
    pub phases: Vec<Point>,
    /// Each interval's cluster.
    pub labels: Vec<usize>,
    #[serde(skip)]
    distances: Vec<f32>,
}

impl Selection {
    /// `places` holds each interval's cluster and its distance from the centre. An empty interval
    /// has neither, and continues the phase before it.
    pub(super) fn new(phases: Vec<Point>, places: &[Option<(usize, f32)>]) -> Self {
        let mut latest = places.iter().flatten().next().map_or(0, |place| place.0);
        let filled = places.iter().map(|place| {
            let place = place.unwrap_or((latest, FAR));
            latest = place.0;
            place
        });
        let (labels, distances) = filled.unzip();
        Self { phases, labels, distances }
    }

    /// The fewest phases that make up `coverage` of the run, with their weights scaled to sum to 1.
    pub fn covering(&self, coverage: f64) -> Vec<Point> {
        let (mut kept, mut covered) = (Vec::new(), 0.0);
        for point in &self.phases {
            kept.push(point.clone());
            covered += point.weight;
            if covered >= coverage - f64::from(f32::EPSILON) {
                break;
            }
        }
        kept.iter_mut().for_each(|point| point.weight /= covered);
        kept
    }

    /// `CLUSTER DISTANCE`, a line for each interval.
    pub fn labels_file(&self) -> String {
        let mut text = String::new();
        for (label, &distance) in self.labels.iter().zip(&self.distances) {
            // Writing to a string cannot fail.
            let _ = writeln!(text, "{label} {}", rounded(distance.into()));
        }
        text
    }
}

impl Point {
    /// `INTERVAL CLUSTER`, a line for each point.
    pub fn simpoints_file(points: &[Self]) -> String {
        points.iter().map(|point| format!("{} {}\n", point.interval, point.cluster)).collect()
    }

    /// `WEIGHT CLUSTER`, a line for each point.
    pub fn weights_file(points: &[Self]) -> String {
        points
            .iter()
            .map(|point| format!("{} {}\n", rounded(point.weight), point.cluster))
            .collect()
    }
}

fn rounded(number: f64) -> f64 {
    if number <= 0.0 {
        return 0.0;
    }
    let scale = 10_f64.powi(DIGITS - 1 - number.log10().floor() as i32);
    (number * scale).round() / scale
}
