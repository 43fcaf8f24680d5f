//! Gathers one window's timings, and compares them with the origin's: those on a calm core with calm ones, and
//! those on a shared core with shared ones.

use crate::model::{Verification, WindowEntry, Work};

/// The least spread of a single timing, as a share of it, however well a few agree.
const LEAST_SPREAD: f64 = 0.005;
/// About the root of the number of timings at the origin: their spread over their standard error.
const ORIGIN_ERRORS: f64 = 2.2;
/// Further timings at the origin follow too closely to count as independent.
const INDEPENDENT_TIMINGS: f64 = 6.0;
/// Timings within this factor of the lower quartile count as undisturbed. A tighter limit, or one on the shortest,
/// would make the estimate fall as timings are added.
const UNDISTURBED: f64 = 1.25;
/// How far the two ways of timing a window may differ.
const COUNTER_TOLERANCE: f64 = 0.2;

/// What the core was like just before and just after a timing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Company {
    Calm,
    Shared,
    Changing,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Series {
    /// From marker to marker.
    pub marked: Vec<f64>,
    /// From overflow to overflow.
    pub counted: Vec<f64>,
}

#[derive(Debug, Clone, Default)]
pub struct Samples {
    /// By [`Company`].
    series: [Series; 3],
    pub work: Option<Work>,
    pub turn_seconds: Option<f64>,
    pub(super) inexact: bool,
    /// How many of the timings met a shared core, also if they then found a calm one.
    pub(super) met_sharing: usize,
}

/// `T_new` on the scale of an entry's `T_off`.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub(super) struct Compared {
    pub seconds: f64,
    /// Its standard error, as a share of it.
    pub error: f64,
    /// It stands for a shared core.
    pub shared: bool,
}

/// The mean of the undisturbed timings, and its standard error as a share of it. A disturbance only ever
/// adds time, and a whole run meets far fewer of them than a timing that falls into one suggests.
///
/// The spread that is `expected` of one timing counts as one more observation.
fn estimate(timings: &[f64], expected: f64) -> (f64, f64) {
    let mut near = timings.to_vec();
    near.sort_by(f64::total_cmp);
    let quartile = near.get(near.len().saturating_sub(1) / 4).copied().unwrap_or(0.0);
    near.retain(|&seconds| seconds <= quartile * UNDISTURBED);
    let (mean, count) = (near.iter().sum::<f64>() / near.len() as f64, near.len() as f64);
    let squares = near.iter().map(|seconds| (seconds / mean - 1.0).powi(2)).sum::<f64>();
    (mean, (squares + expected.max(LEAST_SPREAD).powi(2)).sqrt() / count)
}

/// The share of all these timings that met a shared core.
pub fn shared_time<'a>(windows: impl IntoIterator<Item = &'a Samples>) -> f64 {
    let (met, all) = windows
        .into_iter()
        .fold((0, 0), |(met, all), samples| (met + samples.met_sharing, all + samples.timings()));
    met as f64 / all.max(1) as f64
}

impl Samples {
    pub(super) fn series_mut(&mut self, company: Company) -> &mut Series {
        &mut self.series[company as usize]
    }

    fn series(&self, company: Company) -> Option<&Series> {
        Some(&self.series[company as usize]).filter(|series| !series.marked.is_empty())
    }

    fn timings(&self) -> usize {
        self.series.iter().map(|series| series.marked.len()).sum()
    }

    /// Whether a timing has been made on a calm core.
    pub fn is_calm(&self) -> bool {
        self.series(Company::Calm).is_some()
    }

    /// Whether it has a timing that needs no allowance beside the entry's, or a calm one, which is the best to be had.
    pub(super) fn is_settled(&self, entry: &WindowEntry) -> bool {
        self.is_calm() || entry.has_shared_timing() && self.series(Company::Shared).is_some()
    }

    pub fn verification(&self) -> Verification {
        match self.timings() {
            0 => Verification::Failed,
            _ if self.inexact => Verification::Progress,
            _ => Verification::Exact,
        }
    }

    /// The calm timings, or else the shared ones, or else the rest.
    fn best(&self) -> &Series {
        let clear = self.series(Company::Calm).or(self.series(Company::Shared));
        clear.unwrap_or(&self.series[Company::Changing as usize])
    }

    /// Stores these as the window's times at the origin.
    pub fn fill_in(&self, entry: &mut WindowEntry) {
        let Series { marked, counted } = self.best();
        (entry.origin_seconds, entry.origin_error) = estimate(marked, 0.0);
        entry.origin_error *= (marked.len() as f64 / INDEPENDENT_TIMINGS).max(1.0).sqrt();
        entry.origin_shared = !self.is_calm();
        entry.counted_origin_seconds = (!counted.is_empty()).then(|| estimate(counted, 0.0).0);
        let shared = self.series(Company::Shared).filter(|_| self.is_calm());
        entry.shared_origin_seconds = shared.map(|series| estimate(&series.marked, 0.0).0);
    }

    pub(super) fn against(&self, entry: &WindowEntry) -> Compared {
        let spread = entry.origin_error * ORIGIN_ERRORS;
        let (series, shared) = match (self.series(Company::Shared), entry.shared_origin_seconds) {
            (Some(series), _) if entry.origin_shared => (series, true),
            (Some(series), Some(origin)) if !self.is_calm() => {
                let (seconds, error) = estimate(&series.marked, spread);
                let seconds = seconds / origin * entry.origin_seconds;
                return Compared { seconds, error, shared: false };
            }
            _ => (self.best(), !self.is_calm()),
        };
        let (seconds, error) = series.against(entry, spread);
        Compared { seconds, error, shared }
    }
}

impl Series {
    fn against(&self, entry: &WindowEntry, spread: f64) -> (f64, f64) {
        let marked = estimate(&self.marked, spread);
        let Some(origin) = entry.counted_origin_seconds.filter(|_| !self.counted.is_empty()) else {
            return marked;
        };
        let (seconds, error) = estimate(&self.counted, spread);
        let seconds = seconds / origin * entry.origin_seconds;
        // A counter that disagrees with the markers is not counting what the origin's did.
        if (seconds / marked.0 - 1.0).abs() <= COUNTER_TOLERANCE {
            (seconds, error)
        } else {
            marked
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Company::{Calm, Changing, Shared};
    use super::*;

    fn timed(timings: &[(Company, f64)]) -> Samples {
        let mut samples = Samples::default();
        for &(company, seconds) in timings {
            samples.series_mut(company).marked.push(seconds);
            samples.met_sharing += usize::from(company != Calm);
        }
        samples
    }

    #[test]
    fn one_disturbed_timing_does_not_move_the_estimate() {
        assert_eq!(estimate(&[2.0], 0.04), (2.0, 0.04));
        assert_eq!(estimate(&[2.0, 2.25], 0.0).0, 2.125);
        assert_eq!(estimate(&[9.0, 2.0, 2.0], 0.0).0, 2.0);
        assert!(estimate(&[2.0; 12], 0.04).1 < 0.01);
    }

    #[test]
    fn the_estimate_does_not_fall_as_timings_are_added() {
        let mut random = fastrand::Rng::with_seed(1);
        let timings: Vec<_> = (0..2000).map(|_| 0.88 + 0.24 * random.f64()).collect();
        assert!((estimate(&timings, 0.0).0 - 1.0).abs() < 0.005);
    }

    #[test]
    fn each_way_of_timing_has_its_own_origin_and_a_wild_counter_is_ignored() {
        let entry = WindowEntry {
            origin_seconds: 10.0,
            counted_origin_seconds: Some(8.0),
            ..WindowEntry::default()
        };
        let on_target = |counted| Series { marked: vec![21.0], counted }.against(&entry, 0.0).0;
        assert_eq!([vec![16.0], vec![], vec![4.0]].map(on_target), [20.0, 21.0, 21.0]);
    }

    #[test]
    fn like_is_compared_with_like_wherever_both_ends_have_it() {
        let compare = |origin: &[_], target: &[_]| {
            let mut entry = WindowEntry::default();
            timed(origin).fill_in(&mut entry);
            let Compared { seconds, shared, .. } = timed(target).against(&entry);
            (seconds / entry.origin_seconds, shared == entry.origin_shared)
        };
        let (origin, target) = ([(Calm, 2.0), (Shared, 3.0)], [(Calm, 4.0), (Shared, 9.0)]);
        assert_eq!(compare(&origin, &target), (2.0, true));
        assert_eq!(compare(&origin, &target[1..]), (3.0, true));
        assert_eq!(compare(&origin[1..], &target), (3.0, true));
        assert_eq!(compare(&origin[..1], &target[1..]), (4.5, false));
        assert_eq!(compare(&origin, &[(Changing, 5.0)]), (2.5, false));
    }

    #[test]
    fn sharing_is_a_share_of_all_timings() {
        let windows = [timed(&[(Calm, 1.0); 3]), timed(&[(Shared, 1.0)])];
        assert_eq!((shared_time(&windows), shared_time(&[])), (0.25, 0.0));
    }
}
