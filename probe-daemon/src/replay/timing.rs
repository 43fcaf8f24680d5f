//! Times one window and verifies it. The origin and the target both use this code, so its costs cancel in their ratio.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use probe_common::hash;

use super::core::OneCore;
use super::memory::Memory;
use super::player::{Halt, Player};
use super::{ReplayError, Result, overflow};
use crate::model::{Course, Marker, Pass, Verification, Window, WindowEntry, Work};
use crate::sys::perf::CountedEvent;

/// A replay may be this many times slower than at the origin, which allows for an emulator.
const SLOWEST: f64 = 300.0;
const SHORTEST_LIMIT_SECONDS: f64 = 1.0;
const LONGEST_LIMIT_SECONDS: f64 = 120.0;
/// The least spread of a single timing, as a share of it, however well a few agree.
const LEAST_SPREAD: f64 = 0.005;
/// About the root of the number of timings at the origin: their spread over their standard error.
const ORIGIN_ERRORS: f64 = 2.2;
/// Further timings at the origin follow too closely to count as independent.
const INDEPENDENT_TIMINGS: f64 = 6.0;
/// Timings within this factor of the lower quartile count as undisturbed. A tighter limit, or one on the shortest,
/// would make the estimate fall as timings are added.
const UNDISTURBED: f64 = 1.25;
/// How far the two ways of timing a window may differ.
const COUNTER_TOLERANCE: f64 = 0.2;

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
}

impl Outcome {
    /// Flags and vector registers stay out: CPUs differ in the bits of them that mean nothing.
    pub fn digest(&self) -> u64 {
        self.registers.iter().chain(&self.hashes).copied().fold(0, hash::mix)
    }
}

/// The CPU time after which a replay of `course` counts as lost.
pub fn time_limit(course: &Course) -> f64 {
    (course.expected_seconds * SLOWEST)
        .max(0.0)
        .clamp(SHORTEST_LIMIT_SECONDS, LONGEST_LIMIT_SECONDS)
}

/// Replays a window in a new sandbox, which gives it new physical pages too.
pub fn replay(window: &Window) -> Result<Outcome> {
    let course = &window.script.course;
    let mut player = Player::new(Memory::of_window(window)?, &window.script)?;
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
    player.memory.check_no_strays()?;
    Ok(Outcome {
        seconds,
        registers: player.threads.registers().general,
        hashes: player.memory.hashes()?,
        faithful: player.faithful(),
        calls_used: player.threads.calls_used,
        call_times: player.call_times().to_vec(),
        turn_seconds: player.turn_seconds(),
    })
}

/// Times a tight loop without a counter in it: runs it freely for nearly as long as it will take, counts the passes
/// that are left, and scales up. A first, short attempt finds out how long that is.
fn time_unpatched(player: &mut Player, course: &Course, pass: &Pass) -> Result<f64> {
    const ATTEMPTS: usize = 6;
    const FIRST_SHARE: f64 = 0.25;
    const AIM: f64 = 0.9;
    const LEAST_BELIEVED: f64 = 0.1;
    const ENOUGH: f64 = 0.6;
    let mut free_seconds = (course.expected_seconds * FIRST_SHARE).max(0.0).min(time_limit(course));
    let mut overshot = f64::INFINITY;
    for attempt in 1..=ATTEMPTS {
        match run_freely(player, course, pass, free_seconds) {
            Ok((seconds, done)) if done >= ENOUGH || (attempt == ATTEMPTS && done > 0.0) => {
                return Ok(seconds / done);
            }
            Ok((seconds, done)) => {
                let aimed = AIM * seconds / done.max(LEAST_BELIEVED);
                free_seconds = aimed.min((seconds + overshot) / 2.0).min(time_limit(course));
            }
            Err(error @ (ReplayError::Sandbox(_) | ReplayError::MissingFeatures(_))) => {
                return Err(error);
            }
            Err(error) if attempt == ATTEMPTS => return Err(error),
            // Past its end, a window can go wrong in any way.
            Err(_) => (overshot, free_seconds) = (free_seconds, free_seconds / 2.0),
        }
        player.rewind()?;
    }
    Err(ReplayError::MarkerMissed)
}

/// Returns the time run freely, and the share of the passes done in it. Leaves the player at the marker.
fn run_freely(
    player: &mut Player,
    course: &Course,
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

/// The timings of one window: the calm ones, if there are any.
#[derive(Debug, Clone, Default)]
pub struct Samples {
    /// From marker to marker.
    marked: Vec<f64>,
    /// From overflow to overflow.
    counted: Vec<f64>,
    pub work: Option<Work>,
    pub turn_seconds: Option<f64>,
    inexact: bool,
    /// Whether a timing has been made on a core that was calm before and after it.
    pub calm: bool,
}

/// The mean of the undisturbed timings, and its standard error as a share of it. A disturbance only ever
/// adds time, and a whole run meets far fewer of them than a timing that falls into one suggests.
///
/// The spread that is `expected` of one timing counts as one more observation.
fn estimate(timings: &[f64], expected: f64) -> (f64, f64) {
    let mut near = timings.to_vec();
    near.sort_by(f64::total_cmp);
    let quartile = near.get(near.len().saturating_sub(1) / 4).copied().unwrap_or(0.0);
    near.retain(|&seconds| seconds <= quartile * UNDISTURBED);
    let (mean, count) = (near.iter().sum::<f64>() / near.len() as f64, near.len() as f64);
    let squares = near.iter().map(|seconds| (seconds / mean - 1.0).powi(2)).sum::<f64>();
    (mean, (squares + expected.max(LEAST_SPREAD).powi(2)).sqrt() / count)
}

impl Samples {
    pub fn verification(&self) -> Verification {
        match self.marked.len() {
            0 => Verification::Failed,
            _ if self.inexact => Verification::Progress,
            _ => Verification::Exact,
        }
    }

    /// Stores these as the window's times at the origin.
    pub fn fill_in(&self, entry: &mut WindowEntry) {
        (entry.origin_seconds, entry.origin_error) = estimate(&self.marked, 0.0);
        entry.origin_error *= (self.marked.len() as f64 / INDEPENDENT_TIMINGS).max(1.0).sqrt();
        entry.origin_shared = !self.calm;
        entry.counted_origin_seconds =
            (!self.counted.is_empty()).then(|| estimate(&self.counted, 0.0).0);
    }

    /// `T_new` on the scale of the entry's `T_off`, and its standard error as a share of it.
    pub fn against(&self, entry: &WindowEntry) -> (f64, f64) {
        let spread = entry.origin_error * ORIGIN_ERRORS;
        let marked = estimate(&self.marked, spread);
        let Some(origin) = entry.counted_origin_seconds.filter(|_| !self.counted.is_empty()) else {
            return marked;
        };
        let (seconds, error) = estimate(&self.counted, spread);
        let seconds = seconds / origin * entry.origin_seconds;
        // A counter that disagrees with the markers is not counting what the origin's did.
        if (seconds / marked.0 - 1.0).abs() <= COUNTER_TOLERANCE {
            (seconds, error)
        } else {
            marked
        }
    }
}

/// Times a window once more by its markers, which also verifies it, and by its counts where this machine can.
///
/// Until the window has a calm timing, waiting for one and failing to get one use up `patience`.
pub fn time_window(window: &Window, samples: &mut Samples, patience: &mut Duration) -> Result<()> {
    let started = Instant::now();
    let (core, calm_before) = OneCore::calm(if samples.calm { Duration::ZERO } else { *patience });
    let waited = started.elapsed();
    let outcome = replay(window)?;
    let calm = calm_before && core.is_calm();
    drop(core);
    tracing::debug!(outcome.seconds, calm, pages = window.pages.len(), "timed");
    if !samples.calm {
        *patience = patience.saturating_sub(if calm { waited } else { started.elapsed() });
        if calm {
            (samples.marked, samples.counted, samples.calm) = (Vec::new(), Vec::new(), true);
        }
    }
    if !(outcome.seconds > 0.0 && outcome.seconds.is_finite()) {
        return Err(ReplayError::Malformed("its timed part takes no time"));
    }
    samples.inexact |= !outcome.faithful || window.script.course.digest != outcome.digest();
    samples.turn_seconds = outcome.turn_seconds;
    if samples.calm && !calm {
        return Ok(());
    }
    samples.marked.push(outcome.seconds);

    let counts = window.script.course.counts.filter(|counts| Some(counts.event) == counted_event());
    // A counter can be taken away at any moment, and the markers' timing stands without it.
    if let Some(Ok((seconds, work))) = counts.map(|counts| overflow::replay(window, counts)) {
        samples.counted.push(seconds);
        samples.work = Some(work);
    }
    Ok(())
}

/// What this machine can count, if anything.
pub fn counted_event() -> Option<CountedEvent> {
    static EVENT: LazyLock<Option<CountedEvent>> = LazyLock::new(CountedEvent::here);
    *EVENT
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_disturbed_timing_does_not_move_the_estimate() {
        assert_eq!(estimate(&[2.0], 0.04), (2.0, 0.04));
        assert_eq!(estimate(&[2.0, 2.25], 0.0).0, 2.125);
        assert_eq!(estimate(&[9.0, 2.0, 2.0], 0.0).0, 2.0);
        assert!(estimate(&[2.0; 12], 0.04).1 < 0.01);
    }

    #[test]
    fn the_estimate_does_not_fall_as_timings_are_added() {
        let mut random = fastrand::Rng::with_seed(1);
        let timings: Vec<_> = (0..2000).map(|_| 0.88 + 0.24 * random.f64()).collect();
        assert!((estimate(&timings, 0.0).0 - 1.0).abs() < 0.005);
    }

    #[test]
    fn each_way_of_timing_has_its_own_origin_and_a_wild_counter_is_ignored() {
        let entry = WindowEntry {
            origin_seconds: 10.0,
            counted_origin_seconds: Some(8.0),
            ..WindowEntry::default()
        };
        let on_target = |counted| {
            Samples { marked: vec![21.0], counted, ..Samples::default() }.against(&entry).0
        };
        assert_eq!([vec![16.0], vec![], vec![4.0]].map(on_target), [20.0, 21.0, 21.0]);
    }
}
