//! Reports a profile's intervals as events.

use super::cutter::Vector;
use crate::events::{Event, Subscriber};
use crate::observe::usage::Times;

/// How far the reported intervals reach.
#[derive(Default)]
pub struct Announcer {
    intervals: usize,
    elapsed: f64,
    times: Times,
}

impl Announcer {
    /// Reports the intervals that have ended by `elapsed` seconds and `times`.
    /// Samples carry no times, so those that end within one poll get equal shares.
    pub fn announce(
        &mut self,
        vectors: &[Vector],
        elapsed: f64,
        times: Times,
        events: &dyn Subscriber,
    ) {
        if vectors.is_empty() {
            return;
        }
        let (count, used) = (vectors.len() as f64, times - self.times);
        let each = (elapsed - self.elapsed) / count;
        for (number, vector) in vectors.iter().enumerate() {
            events.emit(Event::Interval {
                index: self.intervals + number,
                start: self.elapsed + number as f64 * each,
                elapsed: each,
                user: used.user / count,
                kernel: used.kernel / count,
                samples: vector.iter().map(|&(_, samples)| u64::from(samples)).sum(),
            });
        }
        *self = Self { intervals: self.intervals + vectors.len(), elapsed, times };
    }
}
