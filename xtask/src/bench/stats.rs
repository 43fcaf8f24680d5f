//! Summaries of repeated measurements. Each is NaN when there is too little to summarise.

use std::fmt;

use super::table::Unit;

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

pub fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    match sorted.len() {
        0 => f64::NAN,
        n => f64::midpoint(sorted[(n - 1) / 2], sorted[n / 2]),
    }
}

pub fn max(values: &[f64]) -> f64 {
    values.iter().copied().fold(f64::NAN, f64::max)
}

pub fn min(values: &[f64]) -> f64 {
    values.iter().copied().fold(f64::NAN, f64::min)
}

/// The standard error of the mean.
pub fn standard_error(values: &[f64]) -> f64 {
    let (n, mean) = (values.len() as f64, mean(values));
    (values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (n - 1.0) / n).sqrt()
}

/// How far `predicted` lies above `truth`, as a share of it.
pub fn error(predicted: f64, truth: f64) -> f64 {
    predicted / truth - 1.0
}

/// The ratio between two ways to run one thing, from runs made in pairs.
#[derive(Debug, Clone, Copy)]
pub struct Ratio {
    /// The geometric mean, which a slow run moves equally on either side of a pair.
    pub value: f64,
    /// The standard error of `value`, as a share of it.
    pub error: f64,
    pub pairs: usize,
}

impl Ratio {
    pub fn of(ratios: impl IntoIterator<Item = f64>) -> Self {
        let logs: Vec<f64> = ratios.into_iter().map(f64::ln).collect();
        Self { value: mean(&logs).exp(), error: standard_error(&logs), pairs: logs.len() }
    }
}

impl fmt::Display for Ratio {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", Unit::Ratio.show(self.value))?;
        if self.pairs > 1 {
            write!(f, " ± {}", Unit::Share.show(self.error))?;
        }
        write!(f, " ({})", self.pairs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn summaries_match_values_worked_by_hand() {
        let values = [4.0, 1.0, 9.0, 2.0];
        assert_eq!([mean(&values), median(&values), min(&values), max(&values)], [4., 3., 1., 9.]);
        assert!((standard_error(&values) - (38.0f64 / 12.0).sqrt()).abs() < 1e-12);
        assert!((Ratio::of([0.5, 8.0]).value - 2.0).abs() < 1e-12);
    }

    #[test]
    fn too_few_values_give_no_number() {
        assert!(
            [mean(&[]), median(&[]), max(&[]), standard_error(&[1.0])].iter().all(|v| v.is_nan())
        );
    }
}
