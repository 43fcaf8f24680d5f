//! Times one window and verifies it. The origin and the target both use this code, so its costs cancel in their ratio.

use std::sync::LazyLock;
use std::time::Duration;

use probe_common::hash;

use super::core::{OneCore, reading};
use super::memory::Memory;
use super::player::{Halt, Player};
use super::samples::Samples;
use super::{ReplayError, Result, overflow};
use crate::model::{Marker, Pass, Repeat, ReplayPlan, Window};
use crate::sys::perf::CountedEvent;

/// A replay may be this many times slower than at the origin, which allows for an emulator.
const SLOWEST: f64 = 300.0;
const SHORTEST_LIMIT_SECONDS: f64 = 1.0;
const LONGEST_LIMIT_SECONDS: f64 = 120.0;

/// How a replay ended.
#[derive(Debug, Clone)]
pub struct Outcome {
    /// CPU time of the timed part.
    pub seconds: f64,
    pub registers: [u64; 16],
    /// One for each page, in address order.
    pub hashes: Vec<u64>,
    pub faithful: bool,
    pub calls_used: usize,
    pub call_times: Vec<(usize, f64)>,
    pub turn_seconds: Option<f64>,
    /// System calls for each second of the whole replay.
    pub call_rate: f64,
}

impl Outcome {
    /// Flags and vector registers stay out: CPUs differ in the bits of them that mean nothing.
    pub fn digest(&self) -> u64 {
        self.registers.iter().chain(&self.hashes).copied().fold(0, hash::mix)
    }
}

/// The CPU time after which a replay of `course` counts as lost.
pub fn time_limit(course: &ReplayPlan) -> f64 {
    (course.expected_seconds * SLOWEST)
        .max(0.0)
        .clamp(SHORTEST_LIMIT_SECONDS, LONGEST_LIMIT_SECONDS)
}

/// Replays a window in a new sandbox, which gives it new physical pages too.
pub fn replay(window: &Window) -> Result<Outcome> {
    replay_between(window, || {})
}

/// Calls `look` just before the window's code runs and just after, since loading and checking it take far longer.
pub(super) fn replay_between(window: &Window, mut look: impl FnMut()) -> Result<Outcome> {
    let course = &window.script.course;
    let mut player = Player::new(Memory::of_window(window)?, &window.script)?;
    player.memory.sandbox.settle()?;
    look();
    let seconds = match &course.end {
        Marker::Pass(pass) if pass.registers.is_some() => {
            time_unpatched(&mut player, course, pass)?
        }
        end => {
            player.run_to(&course.start, time_limit(course))?;
            let started = player.seconds();
            player.run_to(end, time_limit(course))?;
            player.seconds() - started
        }
    };
    look();
    player.memory.check_no_strays()?;
    Ok(Outcome {
        seconds,
        registers: player.threads.registers().general,
        hashes: player.memory.hashes()?,
        faithful: player.faithful(),
        calls_used: player.threads.calls_used,
        call_times: player.call_times().to_vec(),
        turn_seconds: player.turn_seconds(),
        call_rate: player.threads.calls_used as f64 / player.seconds().max(seconds),
    })
}

/// Times a tight loop without a counter in it: runs it freely for nearly as long as it will take, counts the passes
/// that are left, and scales up. A first, short attempt finds out how long that is.
fn time_unpatched(player: &mut Player, course: &ReplayPlan, pass: &Pass) -> Result<f64> {
    const ATTEMPTS: usize = 12;
    const FIRST_SHARE: f64 = 0.25;
    const AIM: f64 = 0.9;
    const LEAST_BELIEVED: f64 = 0.1;
    const ENOUGH: f64 = 0.6;
    /// The later half of the attempts may be scaled up from this share of the passes. From less, it would be a guess.
    const LEAST_SCALED: f64 = 0.25;
    let mut free_seconds = (course.expected_seconds * FIRST_SHARE).max(0.0).min(time_limit(course));
    let mut overshot = f64::INFINITY;
    for attempt in 1..=ATTEMPTS {
        match run_freely(player, course, pass, free_seconds) {
            Ok((seconds, done))
                if done >= ENOUGH || (attempt >= ATTEMPTS / 2 && done >= LEAST_SCALED) =>
            {
                return Ok(seconds / done);
            }
            Ok((seconds, done)) => {
                // The machine may have slowed down since an attempt went too far.
                overshot = overshot.max(seconds * ENOUGH / done.max(LEAST_BELIEVED));
                let aimed = AIM * seconds / done.max(LEAST_BELIEVED);
                free_seconds = aimed.min((seconds + overshot) / 2.0).min(time_limit(course));
            }
            Err(error @ (ReplayError::Sandbox(_) | ReplayError::MissingFeatures(_))) => {
                return Err(error);
            }
            Err(error) if attempt == ATTEMPTS => return Err(error),
            // Past its end, a window can go wrong in any way, and touch any page.
            Err(_) => {
                player.memory.forget_strays()?;
                (overshot, free_seconds) = (free_seconds, free_seconds / 2.0);
            }
        }
        player.rewind()?;
    }
    Err(ReplayError::MarkerMissed)
}

/// Returns the time run freely, and the share of the passes done in it. Leaves the player at the marker.
fn run_freely(
    player: &mut Player,
    course: &ReplayPlan,
    pass: &Pass,
    seconds: f64,
) -> Result<(f64, f64)> {
    player.run_to(&course.start, time_limit(course))?;
    let started = player.seconds();
    player.run_until(started + seconds)?;
    let seconds = player.seconds() - started;
    player.plant_counter(pass)?;
    let arrived = player.run_until(time_limit(course))? == Halt::Counted;
    if !arrived || Some(player.threads.registers().general) != pass.registers {
        return Err(ReplayError::MarkerMissed);
    }
    let left = player.passes(pass)?;
    player.remove_counter()?;
    Ok((seconds, 1.0 - left as f64 / pass.count as f64))
}

/// Times a window once more. The last argument has no effect: disturbed timings are corrected, not waited out.
pub fn time_window(window: &Window, samples: &mut Samples, _: &mut Duration) -> Result<()> {
    time_alone(window, samples)
}

/// Times a window by its markers, which also verifies it, and by its counts where this machine can.
pub(crate) fn time_alone(window: &Window, samples: &mut Samples) -> Result<()> {
    let (_core, mut readings) = (OneCore::stay(), [0.0; 2]);
    let outcome = replay_between(window, || readings = [readings[1], reading()])?;
    tracing::debug!(outcome.seconds, ?readings, pages = window.pages.len(), "timed");
    let usable = |seconds: f64| Some(seconds as f32).filter(|it| *it > 0.0 && it.is_finite());
    let seconds =
        usable(outcome.seconds).ok_or(ReplayError::Malformed("its timed part takes no time"))?;
    samples.inexact |= !outcome.faithful || window.script.course.digest != outcome.digest();
    (samples.turn_seconds, samples.call_rate) = (outcome.turn_seconds, outcome.call_rate as f32);

    let counts = window.script.course.counts.filter(|counts| Some(counts.event) == counted_event());
    // A counter can be taken away at any moment, and the markers' timing stands without it.
    let counted = counts.and_then(|counts| overflow::replay(window, counts).ok());
    samples.work = counted.map(|(_, work)| work).or(samples.work);
    let counted_seconds = counted.and_then(|(seconds, _)| usable(seconds));
    samples.add(Repeat { seconds, counted_seconds, at: 0.0, readings, copies: 1 });
    Ok(())
}

/// What this machine can count, if anything.
pub fn counted_event() -> Option<CountedEvent> {
    static EVENT: LazyLock<Option<CountedEvent>> = LazyLock::new(CountedEvent::here);
    *EVENT
}
