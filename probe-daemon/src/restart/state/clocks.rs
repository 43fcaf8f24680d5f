//! The clocks that count from boot. In a time namespace they go on from where the job last saw them.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::restart::error::{Doing, Result};
use crate::restart::remote::Remote;

const CLOCKS: [(ClockId, &str); 2] =
    [(ClockId::CLOCK_MONOTONIC, "monotonic"), (ClockId::CLOCK_BOOTTIME, "boottime")];
const NANOSECONDS: i128 = 1_000_000_000;
/// A coarse clock lags by up to a tick, and so could seem to go back by one.
const LONGEST_TICK: Duration = Duration::from_millis(10);

/// The readings of [`CLOCKS`].
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Clocks([Duration; 2]);

impl Clocks {
    pub fn save(thread: &mut impl Remote) -> Result<Self> {
        let mut clocks = Self::default();
        for (reading, (clock, _)) in clocks.0.iter_mut().zip(CLOCKS) {
            *reading = super::cpu_time::read(thread, clock.as_raw())?;
        }
        Ok(clocks)
    }

    /// How far each saved reading is ahead of the clock here, in nanoseconds.
    fn leads(&self) -> Result<[i128; 2]> {
        let mut leads = [0; 2];
        for ((lead, saved), (clock, _)) in leads.iter_mut().zip(self.0).zip(CLOCKS) {
            let now = Duration::from(clock_gettime(clock).doing("read the clock")?);
            *lead = saved.as_nanos() as i128 - now.as_nanos() as i128;
        }
        Ok(leads)
    }

    /// Whether the job would see time go back without a namespace.
    pub fn are_ahead(&self) -> Result<bool> {
        Ok(self.leads()?.iter().any(|&lead| lead > 0))
    }

    /// The text for a new namespace's `timens_offsets`.
    pub fn offsets(&self) -> Result<String> {
        // Offsets count from the machine's clocks, and this process may be in a namespace itself.
        let own = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
        let lines = self.leads()?.into_iter().zip(CLOCKS).map(|(lead, (_, name))| {
            let words = own.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
            let numbers = words.split_whitespace().filter_map(|word| word.parse::<i128>().ok());
            let own = numbers.fold(0, |sum, number| sum * NANOSECONDS + number);
            let offset = own + lead + LONGEST_TICK.as_nanos() as i128;
            let (seconds, rest) = (offset.div_euclid(NANOSECONDS), offset.rem_euclid(NANOSECONDS));
            format!("{name} {seconds} {rest}\n")
        });
        Ok(lines.collect())
    }
}
