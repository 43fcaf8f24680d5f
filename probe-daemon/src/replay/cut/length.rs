//! The length of a window's parts, as a time or as a number of instructions.

use std::time::Duration;

use super::CutError;
use super::scout::scout;
use crate::model::{Counts, Window};
use crate::replay::memory::Memory;
use crate::replay::player::Player;
use crate::replay::{ReplayError, overflow};
use crate::sys::perf::CountedEvent;

/// No part of a window is longer.
pub const LONGEST: Duration = Duration::from_secs(1);
/// Few programs retire fewer instructions in a second.
const SLOW_RATE: f64 = 1e9;
/// How long the program is run to find its rate.
const RATE_SECONDS: f64 = 4e-3;
/// Counting stops this far into a window, so that a late overflow still finds its pages.
const COUNTED_SHARE: f64 = 0.8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Length {
    Time(Duration),
    Instructions(u64),
}

impl Length {
    /// In seconds, for a program that retires `rate` instructions in one.
    pub(super) fn seconds(self, rate: f64) -> f64 {
        match self {
            Self::Time(time) => time.as_secs_f64(),
            Self::Instructions(count) => {
                (count as f64 / rate / COUNTED_SHARE).min(LONGEST.as_secs_f64())
            }
        }
    }

    /// The longest that it is likely to take.
    pub fn at_most(self) -> Duration {
        Duration::from_secs_f64(self.seconds(SLOW_RATE))
    }

    fn cap(self, count: u64) -> u64 {
        if let Self::Instructions(wanted) = self { wanted.min(count) } else { count }
    }
}

/// The instructions that a snapshot retires in a second, where `lengths` need that to be known.
pub fn rate(
    player: &mut Player,
    lengths: [Length; 2],
    event: Option<CountedEvent>,
) -> Result<f64, CutError> {
    let Some(event) =
        event.filter(|_| lengths.iter().any(|length| matches!(length, Length::Instructions(_))))
    else {
        return Ok(SLOW_RATE);
    };
    let seconds = scout(player, RATE_SECONDS)?.seconds * COUNTED_SHARE;
    let count = overflow::count_for(player, event, seconds)?;
    player.rewind()?;
    Ok(count as f64 / seconds)
}

/// Counts that end a window's parts a little before its markers do.
pub fn counts(
    window: &Window,
    warmup_seconds: f64,
    [warmup, timed]: [Length; 2],
    event: CountedEvent,
) -> Result<Counts, ReplayError> {
    let mut player = Player::new(Memory::of_window(window)?, &window.script)?;
    let mut count = |seconds: f64| overflow::count_for(&mut player, event, seconds * COUNTED_SHARE);
    let warmup = if warmup_seconds > 0.0 { warmup.cap(count(warmup_seconds)?) } else { 0 };
    Ok(Counts { event, warmup, timed: timed.cap(count(window.script.course.expected_seconds)?) })
}
