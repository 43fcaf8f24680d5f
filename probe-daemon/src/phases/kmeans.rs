//! Weighted k-means for one k, and the score of its result.

use std::f64::consts::TAU;

use super::points::{LANES, Lanes, Points, each_lane};

/// Iteration stops once a round lowers the distortion by less than this share.
const TOLERANCE: f64 = 1e-3;
/// A little under a half, so that rounding never rules out the nearest centre.
const HALF_WITH_MARGIN: f32 = 0.499;

/// How the first centres are chosen among the points.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Seeding {
    /// At random, favouring points far from the centres so far (k-means++).
    Spread,
    /// At random.
    Sample,
    /// Each as far as possible from the centres so far.
    Furthest,
}

#[derive(Debug, Clone)]
pub struct Clustering {
    /// One centre after another.
    pub centres: Vec<f32>,
    pub labels: Vec<u32>,
    /// Each point's squared distance from its centre.
    pub distances: Vec<f32>,
    /// The weighted sum of `distances`.
    pub distortion: f64,
}

pub fn squared_distance(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| (a - b) * (a - b)).sum()
}

/// Rules out centres unseen: one that is over twice as far from a point's own centre as the point is cannot be nearer.
struct Bounds<'a> {
    before: &'a Clustering,
    /// How far each centre has moved since then.
    shifts: Vec<f32>,
    /// Half the distance between each two centres.
    gaps: Vec<f32>,
}

impl<'a> Bounds<'a> {
    fn new(before: &'a Clustering, centres: &[f32], dimensions: usize) -> Self {
        let each = || centres.chunks_exact(dimensions);
        let moved = each().zip(before.centres.chunks_exact(dimensions));
        let pairs = each().flat_map(|a| each().map(move |b| (a, b)));
        Self {
            before,
            shifts: moved.map(|(a, b)| squared_distance(a, b).sqrt()).collect(),
            gaps: pairs.map(|(a, b)| squared_distance(a, b).sqrt() * HALF_WITH_MARGIN).collect(),
        }
    }

    /// Marks the centres that may be nearest to some point of a tile.
    #[inline(always)]
    fn mark(&self, tile: usize, wanted: &mut [bool]) {
        let points = tile * LANES..self.before.labels.len().min((tile + 1) * LANES);
        let (labels, distances) =
            (&self.before.labels[points.clone()], &self.before.distances[points]);
        wanted.fill(false);
        let mut furthest = 0_f32;
        for (lane, (&label, &distance)) in labels.iter().zip(distances).enumerate() {
            furthest = furthest.max(distance);
            // Neighbours mostly share a centre, and the furthest of them speaks for all.
            if labels.get(lane + 1) == Some(&label) {
                continue;
            }
            let reach = std::mem::take(&mut furthest).sqrt() + self.shifts[label as usize];
            let gaps = &self.gaps[label as usize * wanted.len()..];
            wanted.iter_mut().zip(gaps).for_each(|(wanted, &gap)| *wanted |= gap <= reach);
        }
    }
}

#[inline(always)]
fn nearest_in_tile(
    tile: &[Lanes<f32>],
    centres: &[f32],
    wanted: &[bool],
) -> (Lanes<u32>, Lanes<f32>) {
    let (mut labels, mut least) = ([0; LANES], [f32::INFINITY; LANES]);
    for ((label, centre), &wanted) in (0..).zip(centres.chunks_exact(tile.len())).zip(wanted) {
        if !wanted {
            continue;
        }
        let mut distances = [0.0; LANES];
        for (lanes, coordinate) in tile.iter().zip(centre) {
            each_lane!(lane => {
                let difference = lanes[lane] - coordinate;
                distances[lane] += difference * difference;
            });
        }
        each_lane!(lane => {
            let nearer = distances[lane] < least[lane];
            labels[lane] = if nearer { label } else { labels[lane] };
            least[lane] = if nearer { distances[lane] } else { least[lane] };
        });
    }
    (labels, least)
}

impl Clustering {
    /// Gives each point to the nearest of `centres`.
    pub fn around(points: &Points, centres: Vec<f32>) -> Self {
        Self::within(points, centres, None)
    }

    fn within(points: &Points, centres: Vec<f32>, bounds: Option<Bounds>) -> Self {
        let mut wanted = vec![true; centres.len() / points.dimensions()];
        let room = points.len() + LANES;
        let (mut labels, mut distances) = (Vec::with_capacity(room), Vec::with_capacity(room));
        crate::arch::vector::with_wide_vectors(
            #[inline(always)]
            || {
                for (number, tile) in points.tiles().enumerate() {
                    if let Some(bounds) = &bounds {
                        bounds.mark(number, &mut wanted);
                    }
                    let nearest = nearest_in_tile(tile, &centres, &wanted);
                    labels.extend_from_slice(&nearest.0);
                    distances.extend_from_slice(&nearest.1);
                }
            },
        );
        labels.truncate(points.len());
        distances.truncate(points.len());
        Self::new(points, centres, labels, distances)
    }

    /// Chooses `k` points as centres: fewer when fewer points differ.
    pub fn seeded(points: &Points, k: usize, seeding: Seeding, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut centres = Vec::new();
        let (mut labels, mut nearest) = (vec![0; points.len()], vec![f32::INFINITY; points.len()]);
        let mut next = draw(points.weights().iter().copied(), &mut random);
        for label in 0..k as u32 {
            let Some(point) = next else { break };
            centres.extend(points.coordinates(point));
            let distances = Self::around(points, points.coordinates(point).collect()).distances;
            for ((own, least), new) in labels.iter_mut().zip(&mut nearest).zip(distances) {
                *own = if new < *least { label } else { *own };
                *least = least.min(new);
            }
            let weighted = nearest.iter().zip(points.weights());
            next = match seeding {
                Seeding::Spread => draw(weighted.map(|(&d, w)| f64::from(d) * w), &mut random),
                Seeding::Sample => {
                    draw(weighted.map(|(&d, w)| f64::from(d > 0.0) * w), &mut random)
                }
                Seeding::Furthest => (0..points.len())
                    .filter(|&point| nearest[point] > 0.0)
                    .max_by(|&a, &b| nearest[a].total_cmp(&nearest[b])),
            };
        }
        Self::new(points, centres, labels, nearest)
    }

    /// Lloyd's iteration. Only points that changed sides are summed again.
    pub fn refined(mut self, points: &Points, iterations: usize) -> Self {
        let mut sums = Sums::new(points, self.centres.len(), &self.labels);
        for _ in 0..iterations {
            let centres = sums.means_or(&self.centres);
            let bounds = Bounds::new(&self, &centres, points.dimensions());
            let next = Self::within(points, centres, Some(bounds));
            for (point, (&from, &to)) in self.labels.iter().zip(&next.labels).enumerate() {
                if from != to {
                    sums.add(point, from, -1);
                    sums.add(point, to, 1);
                }
            }
            let settled = next.distortion >= self.distortion * (1.0 - TOLERANCE);
            self = next;
            if settled {
                break;
            }
        }
        self
    }

    /// The clusters that `labels` gives, each centred on its mean.
    pub fn labelled(points: &Points, labels: Vec<u32>) -> Self {
        let dimensions = points.dimensions();
        let origins =
            vec![0.0; labels.iter().max().map_or(0, |&last| last as usize + 1) * dimensions];
        let centres = Sums::new(points, origins.len(), &labels).means_or(&origins);
        Self::with_centres(points, labels, centres)
    }

    /// The same clusters, each centred on the member given for it.
    pub fn centred_on(mut self, points: &Points, members: &[Option<usize>]) -> Self {
        for (centre, member) in self.centres.chunks_exact_mut(points.dimensions()).zip(members) {
            let coordinates = member.iter().flat_map(|&member| points.coordinates(member));
            centre.iter_mut().zip(coordinates).for_each(|(old, new)| *old = new);
        }
        Self::with_centres(points, self.labels, self.centres)
    }

    fn with_centres(points: &Points, labels: Vec<u32>, centres: Vec<f32>) -> Self {
        let dimensions = points.dimensions();
        let distance = |(point, &label): (usize, &u32)| {
            let centre = &centres[label as usize * dimensions..];
            points.coordinates(point).zip(centre).map(|(a, b)| (a - b) * (a - b)).sum()
        };
        let distances = labels.iter().enumerate().map(distance).collect();
        Self::new(points, centres, labels, distances)
    }

    fn new(points: &Points, centres: Vec<f32>, labels: Vec<u32>, distances: Vec<f32>) -> Self {
        let distortion = distances.iter().zip(points.weights()).map(|(&d, w)| f64::from(d) * w);
        Self { distortion: distortion.sum(), centres, labels, distances }
    }

    /// The weight of each cluster's points.
    pub fn weights(&self, points: &Points) -> Vec<f64> {
        let mut weights = vec![0.0; self.centres.len() / points.dimensions()];
        for (&label, weight) in self.labels.iter().zip(points.weights()) {
            weights[label as usize] += weight;
        }
        weights
    }

    /// Each cluster's points, in order.
    pub fn members(&self, points: &Points) -> Vec<Vec<usize>> {
        let mut clusters = vec![Vec::new(); self.centres.len() / points.dimensions()];
        for (point, &label) in self.labels.iter().enumerate() {
            clusters[label as usize].push(point);
        }
        clusters
    }

    /// For each cluster, the member nearest its centre.
    pub fn nearest_members(&self, points: &Points) -> Vec<Option<usize>> {
        let mut nearest = vec![None::<usize>; self.centres.len() / points.dimensions()];
        for (point, &label) in self.labels.iter().enumerate() {
            let best = &mut nearest[label as usize];
            if best.is_none_or(|best| self.distances[point] < self.distances[best]) {
                *best = Some(point);
            }
        }
        nearest
    }

    /// The variance around the centres, per dimension.
    pub fn variance(&self, points: &Points) -> f64 {
        self.distortion / points.weights().iter().sum::<f64>() / points.dimensions() as f64
    }

    /// The Bayesian information criterion of a mixture of spherical Gaussians: higher is better.
    ///
    /// A fit tighter than `least_variance` earns nothing, or identical points would score infinity.
    pub fn score(&self, points: &Points, least_variance: f64) -> f64 {
        let (count, dimensions) = (points.len() as f64, points.dimensions() as f64);
        let weights = self.weights(points);
        let total: f64 = weights.iter().sum();
        let variance = self.variance(points).max(least_variance);
        let shares = weights.iter().filter(|&&weight| weight > 0.0).map(|weight| weight / total);
        let entropy: f64 = shares.map(|share| -share * share.ln()).sum();
        let likelihood = -count * (entropy + dimensions * ((TAU * variance).ln() + 1.0) / 2.0);
        let parameters = weights.len() as f64 * (dimensions + 1.0);
        likelihood - parameters / 2.0 * count.ln()
    }
}

/// An index, with a probability in proportion to its chance. None when nothing has a chance.
fn draw(
    mut chances: impl Iterator<Item = f64> + Clone,
    random: &mut fastrand::Rng,
) -> Option<usize> {
    let target = random.f64() * chances.clone().sum::<f64>();
    let mut passed = 0.0;
    chances.position(|chance| {
        passed += chance;
        passed > target
    })
}

/// The running totals from which the clusters' means follow.
struct Sums<'a> {
    points: &'a Points,
    coordinates: Vec<f64>,
    weights: Vec<f64>,
    members: Vec<i64>,
}

impl<'a> Sums<'a> {
    fn new(points: &'a Points, coordinates: usize, labels: &[u32]) -> Self {
        let k = coordinates / points.dimensions();
        let mut sums = Self {
            points,
            coordinates: vec![0.0; coordinates],
            weights: vec![0.0; k],
            members: vec![0; k],
        };
        labels.iter().enumerate().for_each(|(point, &label)| sums.add(point, label, 1));
        sums
    }

    fn add(&mut self, point: usize, label: u32, times: i8) {
        let (label, weight) = (label as usize, self.points.weights()[point] * f64::from(times));
        self.members[label] += i64::from(times);
        self.weights[label] += weight;
        let sums = &mut self.coordinates[label * self.points.dimensions()..];
        for (sum, coordinate) in sums.iter_mut().zip(self.points.coordinates(point)) {
            *sum += weight * f64::from(coordinate);
        }
    }

    /// An empty cluster keeps its centre from `previous`.
    fn means_or(&self, previous: &[f32]) -> Vec<f32> {
        let mean = |(index, &previous)| {
            let label = index / self.points.dimensions();
            let (members, weight): (i64, f64) = (self.members[label], self.weights[label]);
            let sum: f64 = self.coordinates[index];
            if members > 0 && weight > 0.0 { (sum / weight) as f32 } else { previous }
        };
        previous.iter().enumerate().map(mean).collect()
    }
}

#[test]
fn shortcuts_give_each_point_the_centre_that_a_full_search_gives() {
    let (mut points, mut random) = (Points::new(3), fastrand::Rng::with_seed(1));
    for point in 0..1003 {
        points.push([(point / 90) as f32 * 0.4 + random.f32(), random.f32(), random.f32()], 1.0);
    }
    for rounds in 0..6 {
        let quick = Clustering::seeded(&points, 20, Seeding::Sample, 2).refined(&points, rounds);
        let full = Clustering::around(&points, quick.centres.clone());
        assert!(quick.labels == full.labels && quick.distances == full.distances, "{rounds}");
    }
}
