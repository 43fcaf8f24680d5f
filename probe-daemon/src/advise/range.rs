//! A figure with its 95 % interval, and how such figures combine.

/// The share of the weight that lies beyond each end of an interval.
const TAIL: f64 = 0.025;

/// The weighted median of `sorted`, which is not empty, and then the low and the high end of its interval.
pub(super) fn quantiles<T>(sorted: &[T], weight: impl Fn(&T) -> f64) -> [&T; 3] {
    let total: f64 = sorted.iter().map(&weight).sum();
    [0.5, TAIL, 1.0 - TAIL].map(|share| {
        let mut left = share * total;
        let reached = sorted.iter().find(|item| {
            left -= weight(item);
            left <= 0.0
        });
        reached.unwrap_or(&sorted[sorted.len() - 1])
    })
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Range {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

impl Range {
    pub fn exactly(value: f64) -> Self {
        Self { value, low: value, high: value }
    }

    /// The smallest range around `value` that holds all of `others`.
    pub fn holding(value: f64, others: impl IntoIterator<Item = f64>) -> Self {
        let widen = |range: Self, other: f64| Self {
            low: range.low.min(other),
            high: range.high.max(other),
            ..range
        };
        others.into_iter().fold(Self::exactly(value), widen)
    }

    pub fn ends(self) -> [f64; 2] {
        [self.low, self.high]
    }

    pub fn scaled(self, factor: f64) -> Self {
        Self { value: self.value * factor, low: self.low * factor, high: self.high * factor }
    }

    /// How far it reaches down and up, as natural logarithms.
    pub fn spreads(self) -> [f64; 2] {
        const WIDEST: f64 = 10.0;
        let spread = |ratio: f64| if self.value > 0.0 { ratio.ln().abs().min(WIDEST) } else { 0.0 };
        [spread(self.low / self.value), spread(self.high / self.value)]
    }

    /// With a further, independent error of these spreads.
    pub fn widened(self, [down, up]: [f64; 2]) -> Self {
        let [own_down, own_up] = self.spreads();
        Self {
            low: self.value / own_down.hypot(down).exp(),
            high: self.value * own_up.hypot(up).exp(),
            ..self
        }
    }

    /// The product of two figures whose errors are independent.
    pub fn times(self, other: Self) -> Self {
        self.scaled(other.value).widened(other.spreads())
    }

    /// The sum of two figures whose errors are independent.
    pub fn plus(self, other: Self) -> Self {
        let value = self.value + other.value;
        Self {
            value,
            low: value - (self.value - self.low).hypot(other.value - other.low),
            high: value + (self.high - self.value).hypot(other.high - other.value),
        }
    }
}
