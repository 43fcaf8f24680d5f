//! Fits the timings of one end: `log time = window + sensitivity × disturbance + noise`.
//!
//! The disturbance is what the sharing detector read around a timing. A window has few timings, so its sensitivity is
//! drawn towards that of all the windows, and theirs towards the usual one.

use statrs::statistics::Statistics;

use super::{Case, Constants};
use crate::model::{
    KernelTrials, KernelWork, OriginFacts, Repeat, SHARED_DISTURBANCE, Timings, disturbance,
};

/// How firmly a sensitivity is drawn: as by three pairs of a calm and a shared timing. Readings beside a timing
/// miss some of what happens during it, which flattens the slope that a few timings show.
const SHRINKAGE: f64 = 0.5;
/// A timing that exceeds its window's lower quartile by more than this, for no reason that was read, is left out.
const OUTLIER: f64 = 0.22;
/// Timings by the instruction counter are used if they agree with the markers' so closely at both ends.
const COUNTER_TOLERANCE: f64 = 0.2;
/// The timings that follow a run say as much about it as this many readings during it.
const READINGS_IN_TIMINGS: f64 = 2.0;
/// About how long the origin's timings went on, for a probe that does not say.
const USUAL_ORIGIN_SECONDS: f64 = 2.0;

#[derive(Debug, Clone, Copy)]
struct Point {
    disturbance: f64,
    log_seconds: f64,
}

/// One window's time as a function of the disturbance.
#[derive(Debug, Clone, Copy)]
struct Line {
    mean: Point,
    slope: f64,
}

#[derive(Debug, Clone, Default)]
pub struct End {
    lines: Vec<Option<Line>>,
    /// The mean and the variance of the disturbance.
    pub disturbance: f64,
    pub variance: f64,
    pub sensitivity: f64,
    /// The variance of what the disturbance leaves unexplained in a timing.
    pub noise: f64,
    /// How long the timings went on.
    pub seconds: f64,
}

fn mean_of(points: &[Point]) -> Point {
    Point {
        disturbance: points.iter().map(|point| point.disturbance).mean(),
        log_seconds: points.iter().map(|point| point.log_seconds).mean(),
    }
}

/// The least-squares slope within these windows, drawn towards `prior`.
fn slope<'a>(windows: impl IntoIterator<Item = &'a Vec<Point>>, prior: f64) -> f64 {
    let (mut products, mut squares) = (SHRINKAGE * prior, SHRINKAGE);
    for points in windows {
        let mean = mean_of(points);
        for Point { disturbance, log_seconds } in points {
            products += (disturbance - mean.disturbance) * (log_seconds - mean.log_seconds);
            squares += (disturbance - mean.disturbance).powi(2);
        }
    }
    (products / squares).max(0.0)
}

impl Point {
    fn of(repeat: &Repeat, seconds: f32, baseline: f64) -> Self {
        Self { disturbance: repeat.disturbance(baseline), log_seconds: f64::from(seconds).ln() }
    }
}

/// Those of each window. `by_counter` says which of its two times to go by.
fn points(
    timings: &Timings,
    by_counter: impl Iterator<Item = bool>,
) -> impl Iterator<Item = Vec<Point>> {
    let baseline = timings.baseline();
    timings.windows.iter().zip(by_counter).map(move |(repeats, by_counter)| {
        let point = |repeat: &Repeat| {
            let seconds = if by_counter { repeat.counted_seconds? } else { repeat.seconds };
            Some(Point::of(repeat, seconds, baseline))
        };
        repeats.iter().filter(|repeat| repeat.is_alone()).filter_map(point).collect()
    })
}

fn drop_outliers(points: &mut Vec<Point>, sensitivity: f64) {
    let calm = |point: &Point| point.log_seconds - sensitivity * point.disturbance;
    points.sort_by(|a, b| calm(a).total_cmp(&calm(b)));
    let quartile = points.get(points.len().saturating_sub(1) / 4).map_or(0.0, calm);
    points.retain(|point| calm(point) <= quartile + OUTLIER);
}

impl Line {
    fn at(&self, disturbance: f64) -> f64 {
        self.mean.log_seconds + self.slope * (disturbance - self.mean.disturbance)
    }
}

impl End {
    fn fit(mut windows: Vec<Vec<Point>>, constants: &Constants) -> Self {
        windows.iter_mut().for_each(|points| points.retain(|point| point.log_seconds.is_finite()));
        let all = || windows.iter().flatten().map(|point| point.disturbance);
        // Both are NaN without a timing, and `max` makes that 0.
        let (disturbance, variance) = (all().mean().max(0.0), all().population_variance().max(0.0));
        let rough = slope(&windows, constants.sensitivity);
        windows.iter_mut().for_each(|points| drop_outliers(points, rough));
        let sensitivity = slope(&windows, constants.sensitivity);
        let line = |points: &Vec<Point>| {
            (!points.is_empty())
                .then(|| Line { mean: mean_of(points), slope: slope([points], sensitivity) })
        };
        let lines = Vec::from_iter(windows.iter().map(line));
        let (mut squares, mut freedom) = (0.0, 0);
        for (points, line) in
            windows.iter().zip(&lines).filter_map(|(it, line)| Some((it, (*line)?)))
        {
            squares += points
                .iter()
                .map(|it| (it.log_seconds - line.at(it.disturbance)).powi(2))
                .sum::<f64>();
            freedom += points.len() - 1;
        }
        let noise = squares / freedom.max(1) as f64;
        Self { lines, disturbance, variance, sensitivity, noise, seconds: 0.0 }
    }

    fn of_timings(timings: &Timings, by_counter: &[bool], constants: &Constants) -> Self {
        let windows = points(timings, by_counter.iter().copied()).collect();
        Self { seconds: timings.seconds, ..Self::fit(windows, constants) }
    }

    /// Each kind of work takes the place of a window. The windows' `timings` show what an undisturbed core reads.
    fn of_kernel(
        (trials, timings): (&KernelTrials, &Timings),
        constants: &Constants,
    ) -> (Vec<KernelWork>, Self) {
        let baseline = timings.baseline();
        let point = |repeat: &Repeat| Point::of(repeat, repeat.seconds, baseline);
        let points = trials.values().map(|repeats| repeats.iter().map(point).collect());
        (trials.keys().copied().collect(), Self::fit(points.collect(), constants))
    }

    /// The windows of several probes or machines, as if they were of one.
    pub fn of_many<'a>(all: impl IntoIterator<Item = &'a Timings>, constants: &Constants) -> Self {
        let windows = all.into_iter().flat_map(|it| points(it, std::iter::repeat(false)));
        Self::fit(windows.collect(), constants)
    }

    /// From each window's mean time on a calm and on a shared core, and its standard error. A share of the timings was `shared`.
    fn of_means(means: Vec<([Option<f64>; 2], f64)>, shared: f64, constants: &Constants) -> Self {
        const USUAL_TIMINGS: f64 = 5.0;
        let points = |(seconds, _): &([Option<f64>; 2], f64)| {
            let both = seconds.iter().zip([0.0, SHARED_DISTURBANCE]);
            both.filter_map(|(&it, disturbance)| Some(Point { disturbance, log_seconds: it?.ln() }))
                .collect()
        };
        let errors = means.iter().map(|mean| mean.1).filter(|error| error.is_finite());
        let shared = shared.clamp(0.0, 1.0);
        Self {
            disturbance: shared * SHARED_DISTURBANCE,
            variance: shared * (1.0 - shared) * SHARED_DISTURBANCE.powi(2),
            noise: USUAL_TIMINGS * errors.quadratic_mean().max(0.0).powi(2),
            ..Self::fit(means.iter().map(points).collect(), constants)
        }
    }

    /// For the origin: the disturbance that the run met, and the share of it that rests on the timings after the run.
    pub fn during_run(&self, facts: Option<&OriginFacts>) -> (f64, f64) {
        let readings = facts.into_iter().flat_map(|facts| {
            let baseline = facts.timings.baseline();
            facts.readings.iter().map(move |&reading| disturbance(reading, baseline))
        });
        let (sum, count) = readings.fold((0.0, 0.0), |(sum, count), it| (sum + it, count + 1.0));
        let unread = READINGS_IN_TIMINGS / (count + READINGS_IN_TIMINGS);
        (unread * self.disturbance + sum / (count + READINGS_IN_TIMINGS), unread)
    }

    /// The variance of a single timing's logarithm.
    pub fn unsteadiness(&self) -> f64 {
        self.sensitivity.powi(2) * self.variance + self.noise
    }
}

/// The two ends, and the disturbances at which their times are compared.
#[derive(Debug, Clone)]
pub struct Ends {
    pub origin: End,
    pub target: End,
    /// What the recorded run met, and what a run on the target is expected to meet.
    during_run: f64,
    expected: f64,
    /// At each end, the kinds of the kernel's work that were tried repeatedly, and the fit of those trials.
    kernel: [(Vec<KernelWork>, End); 2],
    /// The variance that those two leave in the logarithm of a ratio, but for its fitted factor.
    pub drift: f64,
}

/// How the counter's times of a window compare with the markers', if it has both.
fn counted_over_marked(repeats: Option<&Vec<Repeat>>) -> Option<f64> {
    let ratios = repeats?.iter().filter_map(|it| Some(f64::from(it.counted_seconds? / it.seconds)));
    Some(ratios.geometric_mean()).filter(|ratio| ratio.is_finite())
}

impl Ends {
    pub fn fit(case: &Case, constants: &Constants) -> Self {
        let Case { manifest, measurement, .. } = case;
        let timings = [
            case.origin.as_ref().map(|it| &it.timings),
            case.target.as_ref().map(|it| &it.timings),
        ];
        let by_counter = Vec::from_iter((0..manifest.windows.len()).map(|window| {
            let [there, here] = timings.map(|it| counted_over_marked(it?.windows.get(window)));
            // A counter that disagrees with the markers is not counting what the origin's did.
            there
                .zip(here)
                .is_some_and(|(there, here)| (here / there - 1.0).abs() <= COUNTER_TOLERANCE)
        }));
        let by_kind =
            |seconds, shared: bool| [(!shared).then_some(seconds), shared.then_some(seconds)];
        let origin =
            timings[0].map(|it| End::of_timings(it, &by_counter, constants)).unwrap_or_else(|| {
                let means = manifest.windows.iter().map(|entry| {
                    let [calm, shared] = by_kind(entry.origin_seconds, entry.origin_shared);
                    ([calm, shared.or(entry.shared_origin_seconds)], entry.origin_error)
                });
                let end = End::of_means(means.collect(), manifest.origin_shared_time, constants);
                End { seconds: USUAL_ORIGIN_SECONDS, ..end }
            });
        let target =
            timings[1].map(|it| End::of_timings(it, &by_counter, constants)).unwrap_or_else(|| {
                let mut means = vec![([None; 2], f64::NAN); manifest.windows.len()];
                for timing in &measurement.windows {
                    means[timing.window] = (by_kind(timing.seconds, timing.shared), timing.error);
                }
                End {
                    seconds: measurement.seconds,
                    ..End::of_means(means, measurement.shared_time, constants)
                }
            });
        Self::compare(origin, target, case, constants)
    }

    fn compare(origin: End, target: End, case: &Case, constants: &Constants) -> Self {
        let (during_run, unread) = origin.during_run(case.origin.as_ref());

        // A short look at the target differs from the run by chance too. Only the rest of the difference will last.
        let [there, here] = [&origin, &target].map(|end| constants.lasting(end.seconds));
        let difference = target.disturbance - during_run;
        let chance = origin.variance.max(target.variance) * here;
        let believed = difference.powi(2) / (difference.powi(2) + chance).max(f64::MIN_POSITIVE);
        let of_disturbance = target.sensitivity.powi(2) * believed * chance
            + origin.sensitivity.powi(2) * origin.variance * there * unread;
        let drift = of_disturbance + origin.noise * there + target.noise * here;
        let expected =
            if case.undisturbed.is_some() { 0.0 } else { during_run + believed * difference };
        let kernel = [
            case.origin.as_ref().map(|it| (&it.kernel_trials, &it.timings)),
            case.target.as_ref().map(|it| (&it.kernel_trials, &it.timings)),
        ];
        let kernel =
            kernel.map(|end| end.map(|end| End::of_kernel(end, constants)).unwrap_or_default());
        Self { origin, target, during_run, expected, kernel, drift }
    }

    /// The price of a kind of the kernel's work at either end, at the same disturbances as the windows' times.
    pub fn kernel_prices(&self, kind: KernelWork) -> [Option<f64>; 2] {
        [(0, self.during_run), (1, self.expected)].map(|(end, disturbance)| {
            let (kinds, end) = &self.kernel[end];
            let line = end.lines[kinds.iter().position(|&it| it == kind)?]?;
            Some(line.at(disturbance).exp())
        })
    }

    /// `T_new / T_off` of a window, if both ends timed it.
    pub fn ratio(&self, window: usize) -> Option<f64> {
        let [there, here] = [&self.origin, &self.target].map(|end| *end.lines.get(window)?);
        Some((here?.at(self.expected) - there?.at(self.during_run)).exp())
    }
}
