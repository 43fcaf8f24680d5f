//! The raw timings of a probe's windows on one machine.

use serde::{Deserialize, Serialize};

/// The disturbance of a core whose sibling is busy all the time.
pub(crate) const SHARED_DISTURBANCE: f64 = 0.6;
/// The logarithm of a reading over the baseline, from which the sibling is taken to be busy all the time.
/// A higher one tells what kind of code the sibling runs, and little of what that costs a program.
const SATURATION: f64 = 0.25;
/// This share of a machine's readings is taken to be undisturbed, so that one lucky reading changes nothing.
const UNDISTURBED_QUANTILE: f64 = 0.1;

/// One replay of a window.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Repeat {
    /// CPU time of the timed part; of several copies, the mean of those on one core.
    pub seconds: f32,
    /// The same from one overflow of the instruction counter to the next.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub counted_seconds: Option<f32>,
    /// Seconds after [`Timings::started`].
    pub at: f32,
    /// The cycles that a round of the sharing detector took, just before the window's code and just after.
    pub readings: [f32; 2],
    /// How many copies ran at once. They took turns if the cores were fewer.
    pub copies: u32,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Timings {
    /// Seconds since 1970.
    pub started: f64,
    /// How long they went on.
    pub seconds: f64,
    /// The most that a reading can be on a core of its own, where the CPU's design says so.
    pub cycles_alone: Option<f32>,
    /// For each window, in the manifest's order.
    pub windows: Vec<Vec<Repeat>>,
}

fn positive(number: f32) -> bool {
    number.is_finite() && number > 0.0
}

impl Repeat {
    pub fn is_alone(&self) -> bool {
        self.copies == 1
    }

    pub fn is_sound(&self) -> bool {
        let mut numbers = self.readings.into_iter().chain(self.counted_seconds);
        numbers.all(positive) && positive(self.seconds) && self.copies > 0
    }

    /// From 0 on a core of its own, to [`SHARED_DISTURBANCE`].
    pub fn disturbance(&self, baseline: f64) -> f64 {
        let [before, after] = self.readings.map(|reading| disturbance(reading, baseline));
        before.midpoint(after)
    }
}

pub(crate) fn disturbance(reading: f32, baseline: f64) -> f64 {
    SHARED_DISTURBANCE * ((f64::from(reading) / baseline).ln() / SATURATION).clamp(0.0, 1.0)
}

/// The reading of an undisturbed core.
pub(crate) fn baseline<'a>(
    repeats: impl IntoIterator<Item = &'a Repeat>,
    cycles_alone: Option<f32>,
) -> f64 {
    let alone = repeats.into_iter().filter(|repeat| repeat.is_alone());
    let mut readings = Vec::from_iter(alone.flat_map(|repeat| repeat.readings));
    readings.sort_by(f32::total_cmp);
    let low = readings.get((readings.len() as f64 * UNDISTURBED_QUANTILE) as usize);
    low.copied().into_iter().chain(cycles_alone).reduce(f32::min).map_or(1.0, f64::from)
}

impl Timings {
    pub fn baseline(&self) -> f64 {
        baseline(self.windows.iter().flatten(), self.cycles_alone)
    }

    pub fn is_sound(&self) -> bool {
        self.seconds.is_finite()
            && self.seconds >= 0.0
            && self.cycles_alone.is_none_or(positive)
            && self.windows.iter().flatten().all(Repeat::is_sound)
    }
}

#[test]
fn one_lucky_reading_does_not_make_the_others_look_disturbed() {
    let repeat = |reading| Repeat {
        seconds: 1.0,
        counted_seconds: None,
        at: 0.0,
        readings: [reading, 2.0],
        copies: 1,
    };
    let repeats = Vec::from_iter([0.5].into_iter().chain([2.0; 9]).map(repeat));
    assert_eq!(baseline(&repeats, Some(2.1)), 2.0);
    assert_eq!(baseline(&repeats, Some(1.0)), 1.0);
}
