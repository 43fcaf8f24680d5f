//! Tells a real difference between two predictions from a tie.

use super::Prediction;

/// A predicted time and its 95 % interval.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Estimate {
    pub seconds: f64,
    pub interval: [f64; 2],
}

impl From<&Prediction> for Estimate {
    fn from(prediction: &Prediction) -> Self {
        Self { seconds: prediction.predicted_seconds, interval: prediction.interval_seconds }
    }
}

impl Estimate {
    /// Whether the gap to `other` is more than the two errors that face each other, added as independent ones.
    pub fn surely_slower_than(self, other: Self) -> bool {
        let error = f64::hypot(self.seconds - self.interval[0], other.interval[1] - other.seconds);
        self.seconds - other.seconds > error
    }
}
