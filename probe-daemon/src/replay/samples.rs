//! Gathers one window's timings, and sums them up for the manifest and the [`Measurement`](crate::model::Measurement).
//!
//! A prediction goes by the timings themselves. The summaries serve readers that know nothing else.

use std::time::{SystemTime, UNIX_EPOCH};

use super::core::cycles_alone;
use crate::model::{
    Repeat, SHARED_DISTURBANCE, Timings, Verification, WindowEntry, Work, baseline,
};

/// From this disturbance on, a timing counts as one on a shared core.
const SHARED: f64 = SHARED_DISTURBANCE / 2.0;
/// Timings within this factor of the lower quartile are kept. A tighter limit, or one on the shortest,
/// would make the mean fall as timings are added.
const OUTLIER_FACTOR: f64 = 1.25;

#[derive(Debug, Clone, Default)]
pub struct Samples {
    /// Each with its time of day, in seconds since 1970.
    repeats: Vec<(f64, Repeat)>,
    pub work: Option<Work>,
    pub turn_seconds: Option<f64>,
    pub(super) inexact: bool,
    /// System calls for each second of the replay.
    pub(crate) call_rate: f32,
}

/// The mean of some timings without their outliers.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub(super) struct Mean {
    pub seconds: f64,
    /// Its standard error, as a share of it.
    pub error: f64,
}

impl Mean {
    fn of(timings: impl Iterator<Item = f32>) -> Option<Self> {
        let mut near = Vec::from_iter(timings.map(f64::from));
        near.sort_by(f64::total_cmp);
        let quartile = *near.get(near.len().checked_sub(1)? / 4)?;
        near.retain(|&seconds| seconds <= quartile * OUTLIER_FACTOR);
        let (seconds, count) = (near.iter().sum::<f64>() / near.len() as f64, near.len() as f64);
        let squares = near.iter().map(|each| (each / seconds - 1.0).powi(2)).sum::<f64>();
        Some(Self { seconds, error: squares.sqrt() / count })
    }
}

pub(crate) fn time_of_day() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

/// The share of all these timings that met a shared core.
pub fn shared_time<'a>(windows: impl IntoIterator<Item = &'a Samples>) -> f64 {
    let repeats = Vec::from_iter(windows.into_iter().flat_map(Samples::alone));
    let baseline = baseline(repeats.iter().copied(), cycles_alone());
    let shared = repeats.iter().filter(|repeat| repeat.disturbance(baseline) >= SHARED);
    shared.count() as f64 / repeats.len().max(1) as f64
}

/// The raw timings of these windows, which began at the time of day `started`.
pub(crate) fn timings<'a>(started: f64, windows: impl IntoIterator<Item = &'a Samples>) -> Timings {
    let dated = |&(time, repeat): &(f64, Repeat)| Repeat { at: (time - started) as f32, ..repeat };
    Timings {
        started,
        seconds: (time_of_day() - started).max(0.0),
        cycles_alone: cycles_alone(),
        windows: windows.into_iter().map(|it| it.repeats.iter().map(dated).collect()).collect(),
    }
}

impl Samples {
    pub(super) fn add(&mut self, repeat: Repeat) {
        self.repeats.push((time_of_day(), repeat));
    }

    fn alone(&self) -> impl Iterator<Item = &Repeat> {
        self.repeats.iter().map(|(_, repeat)| repeat).filter(|repeat| repeat.is_alone())
    }

    /// The timings on a shared core, or those on a calm one.
    fn of_kind(&self, shared: bool) -> impl Iterator<Item = &Repeat> {
        let baseline = baseline(self.alone(), cycles_alone());
        self.alone().filter(move |repeat| (repeat.disturbance(baseline) >= SHARED) == shared)
    }

    /// Whether a timing has been made on a calm core.
    pub fn is_calm(&self) -> bool {
        self.of_kind(false).next().is_some()
    }

    /// Whether more timings would no longer narrow an interval.
    pub(crate) fn is_precise(&self) -> bool {
        const LEAST_TIMINGS: usize = 5;
        const SMALL_ERROR: f64 = 0.005;
        let logs = Vec::from_iter(self.alone().map(|repeat| f64::from(repeat.seconds).ln()));
        let (mean, count) = (logs.iter().sum::<f64>() / logs.len() as f64, logs.len() as f64);
        let squares: f64 = logs.iter().map(|log| (log - mean).powi(2)).sum();
        logs.len() >= LEAST_TIMINGS && squares.sqrt() / count <= SMALL_ERROR
    }

    pub fn verification(&self) -> Verification {
        match self.repeats.len() {
            0 => Verification::Failed,
            _ if self.inexact => Verification::Progress,
            _ => Verification::Exact,
        }
    }

    /// Of the calm timings, or else of the shared ones.
    pub(super) fn mean(&self) -> Mean {
        Mean::of(self.of_kind(!self.is_calm()).map(|repeat| repeat.seconds)).unwrap_or_default()
    }

    /// Stores these as the window's times at the origin.
    pub fn fill_in(&self, entry: &mut WindowEntry) {
        Mean { seconds: entry.origin_seconds, error: entry.origin_error } = self.mean();
        entry.origin_shared = !self.is_calm();
        let counted = self.of_kind(entry.origin_shared).filter_map(|it| it.counted_seconds);
        entry.counted_origin_seconds = Mean::of(counted).map(|mean| mean.seconds);
        let shared = Mean::of(self.of_kind(true).map(|repeat| repeat.seconds));
        entry.shared_origin_seconds = shared.filter(|_| self.is_calm()).map(|mean| mean.seconds);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each is a reading and a time.
    fn timed(timings: &[(f32, f32)]) -> Samples {
        let mut samples = Samples::default();
        for &(reading, seconds) in timings {
            let readings = [reading; 2];
            samples.add(Repeat { seconds, counted_seconds: None, at: 0.0, readings, copies: 1 });
        }
        samples
    }

    #[test]
    fn one_disturbed_timing_does_not_move_the_mean_and_more_timings_do_not_lower_it() {
        let mean = |timings: &[f32]| Mean::of(timings.iter().copied()).unwrap().seconds;
        assert_eq!([mean(&[2.0, 2.25]), mean(&[9.0, 2.0, 2.0])], [2.125, 2.0]);
        let mut random = fastrand::Rng::with_seed(1);
        let many = Vec::from_iter((0..2000).map(|_| 0.88 + 0.24 * random.f32()));
        assert!((mean(&many) - 1.0).abs() < 0.005);
    }

    #[test]
    fn the_manifest_gets_the_calm_and_the_shared_time_apart() {
        let (samples, mut entry) = (timed(&[(1.0, 2.0), (2.0, 3.0)]), WindowEntry::default());
        samples.fill_in(&mut entry);
        assert_eq!((entry.origin_seconds, entry.shared_origin_seconds), (2.0, Some(3.0)));
        assert_eq!(shared_time(&[samples, timed(&[(1.0, 1.0); 2])]), 0.25);
    }

    #[test]
    fn timings_are_enough_once_they_agree() {
        let scattered = [(1.0, 1.0), (1.0, 1.1)].repeat(4);
        let precise = [&[(1.0, 1.0); 4][..], &[(1.0, 1.0); 5], &scattered];
        assert_eq!(precise.map(|timings| timed(timings).is_precise()), [false, true, false]);
    }
}
