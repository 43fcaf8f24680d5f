//! Fits a law of growth to a few points.
//!
//! Three noisy points fit many laws. So every candidate is weighed by how well it fits and by how common it is: the
//! estimate is the weighted median of their answers, and the interval holds 95 % of the weight.

use std::fmt;

use super::range::{Range, quantiles};
use crate::predict::text::percent;

/// Errors follow Student's t with so many degrees of freedom, since a run is now and then far slower than its twins.
const TAIL_FREEDOM: f64 = 6.0;

/// How a figure depends on the input's size, which is 1 for the largest that was recorded.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Law {
    /// A `fixed` share at size 1, and a rest that grows as the size to a `power`.
    Power { fixed: f64, power: f64 },
    /// The largest size is `largest` in the user's units.
    NLogN { largest: f64 },
    /// It grows in proportion up to the size `knee`, and then no more.
    Levelled { fixed: f64, knee: f64 },
}

#[derive(Debug, Clone, Copy)]
pub struct Point {
    pub size: f64,
    pub value: f64,
    /// The standard error of `value`.
    pub error: f64,
}

const fn power(power: f64) -> Law {
    Law::Power { fixed: 0.0, power }
}

impl Law {
    fn at(self, size: f64) -> f64 {
        match self {
            Self::Power { fixed, power } => fixed + (1.0 - fixed) * size.powf(power),
            Self::NLogN { largest } => size * (size * largest).ln_1p() / largest.ln_1p(),
            Self::Levelled { fixed, knee } => fixed + (1.0 - fixed) * (size / knee).min(1.0),
        }
    }
}

impl fmt::Display for Law {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Power { power: 0.0, .. } => f.write_str("constant"),
            Self::Power { fixed, power } => {
                match (power * 100.0).round() / 100.0 {
                    1.0 => f.write_str("n"),
                    power => write!(f, "n^{power}"),
                }?;
                if fixed > 0.0 { write!(f, ", beside a fixed {}", percent(fixed)) } else { Ok(()) }
            }
            Self::NLogN { .. } => f.write_str("n log n"),
            Self::Levelled { .. } => f.write_str("levelled off"),
        }
    }
}

/// Laws, each with how often it is expected to hold before any point is seen.
pub struct Candidates(Vec<(Law, f64)>);

impl Candidates {
    /// Adds laws that share `weight` in the given proportions.
    fn with(mut self, weight: f64, laws: impl IntoIterator<Item = (Law, f64)>) -> Self {
        let laws = Vec::from_iter(laws);
        let total: f64 = laws.iter().map(|law| law.1).sum();
        self.0.extend(laws.into_iter().map(|(law, part)| (law, weight * part / total)));
        self
    }

    /// Every power up to 4, and most of all those near 1.
    fn with_any_power(self, weight: f64) -> Self {
        let powers = (1..=200).map(|step| f64::from(step) / 50.0);
        self.with(weight, powers.map(|p| (power(p), 0.02 + (-(p - 1.0).abs() / 0.2).exp())))
    }

    fn with_fixed_part(self, weight: f64, power: f64, likelihood: impl Fn(f64) -> f64) -> Self {
        let shares = (1..200).map(|step| f64::from(step) / 200.0);
        self.with(weight, shares.map(|fixed| (Law::Power { fixed, power }, likelihood(fixed))))
    }

    /// For a part of the run time.
    pub fn for_time(largest: f64) -> Self {
        let usual = [(0.0, 0.1), (1.0, 0.36), (1.5, 0.01), (2.0, 0.04), (3.0, 0.01)];
        Self(usual.map(|(exponent, weight)| (power(exponent), weight)).into())
            .with(0.16, [(Law::NLogN { largest }, 1.0)])
            .with_fixed_part(0.1, 1.0, |fixed| 1.0 / (fixed + 0.1))
            .with_any_power(0.22)
    }

    /// For the peak memory, which nearly always has a fixed part. Tables of distinct things grow slower than the input.
    pub fn for_memory() -> Self {
        let tenths = || (0..20).map(|step| f64::from(step) / 20.0);
        let levelled = tenths()
            .skip(1)
            .flat_map(|knee| tenths().map(move |fixed| (Law::Levelled { fixed, knee }, 1.0)));
        let slower = (15..50).flat_map(|step| {
            let power = f64::from(step) / 50.0;
            (0..50).map(move |fixed| (Law::Power { fixed: f64::from(fixed) / 50.0, power }, 1.0))
        });
        Self(vec![(power(0.0), 0.3), (power(1.0), 0.02)])
            .with_fixed_part(0.33, 1.0, |_| 1.0)
            .with(0.17, slower)
            .with_fixed_part(0.015, 2.0, |_| 1.0)
            .with_fixed_part(0.005, 3.0, |_| 1.0)
            .with(0.1, levelled)
            .with_any_power(0.06)
    }

    /// The figure at `size`, and the law that gives it.
    pub fn fit(&self, points: &[Point], size: f64) -> (Range, Law) {
        let weigh = |&(law, expected): &(Law, f64)| {
            let sum = |term: &dyn Fn(f64, &Point) -> f64| -> f64 {
                points.iter().map(|p| term(law.at(p.size), p) / p.error.powi(2)).sum()
            };
            let scale = sum(&|shape, p| shape * p.value) / sum(&|shape, _| shape * shape);
            let misfit = sum(&|shape, p| (p.value - scale * shape).powi(2));
            let freedom = TAIL_FREEDOM + points.len() as f64 - 1.0;
            let likelihood = (1.0 + misfit / TAIL_FREEDOM).powf(-freedom / 2.0);
            (scale * law.at(size), expected * likelihood, law)
        };
        let mut answers: Vec<_> = self.0.iter().map(weigh).collect();
        answers.sort_by(|a, b| a.0.total_cmp(&b.0));
        let [&(value, _, law), low, high] = quantiles(&answers, |answer| answer.1);
        (Range { value, low: low.0, high: high.0 }, law)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fit(candidates: &Candidates, values: [f64; 3], error: f64, size: f64) -> (Range, String) {
        let points = [0.25, 0.5, 1.0].into_iter().zip(values);
        let points = points.map(|(size, value)| Point { size, value, error: error * value });
        let (range, law) = candidates.fit(&Vec::from_iter(points), size);
        (range, law.to_string())
    }

    #[test]
    fn noise_does_not_bend_a_usual_law_and_a_clear_power_is_followed() {
        let time = Candidates::for_time(1e6);
        for (values, expected, name) in [
            ([1.04, 1.95, 3.97], 39.8, "n"),
            ([3.0, 3.1, 2.95], 3.0, "constant"),
            ([1.0, 4.1, 15.8], 1608.0, "n^2"),
            ([1.0, 2.462, 6.063], 121.0, "n^1.3"),
        ] {
            let (range, law) = fit(&time, values, 0.03, 10.0);
            assert!((range.value / expected - 1.0).abs() < 0.01, "{range:?}");
            assert_eq!(law, name);
        }
        let n_log_n = [0.25, 0.5, 1.0].map(|size: f64| size * (size * 1e6).ln());
        assert_eq!(fit(&time, n_log_n, 0.01, 10.0).1, "n log n");
    }

    #[test]
    fn the_interval_grows_with_the_reach() {
        let width = |size| {
            let (range, _) = fit(&Candidates::for_time(1e6), [1.0, 2.0, 4.0], 0.05, size);
            range.high / range.low
        };
        assert!(width(2.0) < width(10.0) && width(10.0) < width(100.0));
    }

    #[test]
    fn memory_has_a_fixed_part_and_may_level_off() {
        let memory = |values| fit(&Candidates::for_memory(), values, 0.01, 10.0).0.value;
        assert!((memory([30.0, 40.0, 60.0]) / 420.0 - 1.0).abs() < 0.02);
        assert!((memory([60.0, 100.0, 100.0]) / 100.0 - 1.0).abs() < 0.02);
    }
}
