//! Cuts a window out of a snapshot: finds its markers and its touched set, and checks that it replays from them alone.
//!
//! [`scout`] runs the snapshot with its pages loaded on demand from a [`source`], and notes the events that could
//! serve as markers. Where none falls in the right place, [`sites`] finds an instruction to count. Then [`features`]
//! finds the instruction sets that the window needs, [`shrink`] takes out what it can do without, and
//! [`places`] notes the code that it runs.

mod features;
mod length;
mod places;
mod scout;
mod shrink;
mod sites;
mod source;
mod vdso_random;

use super::memory::{Access, Memory};
use super::player::Player;
use super::{ReplayError, timing};
use crate::arch::counter::PAD_BYTES;
use crate::model::{
    Course, Marker, PageNumber, Pages, Place, Process, Script, Span, Window, zero_page,
};
pub use length::{LONGEST, Length};
use scout::{Timeline, scout};
pub use source::Clocks;
use source::Source;

/// A timed part shorter than this is mostly the noise of starting and stopping it.
const SHORTEST_SECONDS: f64 = 0.25e-3;

#[derive(Debug, Clone, Copy)]
pub struct Options {
    pub warmup: Length,
    pub timed: Length,
    /// Whether floating-point data may be thinned.
    pub thin: bool,
}

/// A snapshot, as [`cut`] needs it.
pub struct Material<'a> {
    pub process: &'a Process,
    pub calls: &'a [crate::model::Call],
    pub memory: &'a dyn crate::model::Memory,
    pub resident_bytes: u64,
    pub clocks: Clocks,
    /// Chooses among the running threads the one that the window follows.
    pub turn: usize,
}

pub struct Cut {
    pub window: Window,
    pub cpu_features: Vec<String>,
    /// Samples of its timed part; none if sampling failed.
    pub places: Vec<Place>,
    /// How long its timed part took in the program, where logged calls show that.
    pub in_place_seconds: Option<f64>,
}

/// Why a snapshot gave no window, as a clause about the program.
#[derive(Debug, thiserror::Error)]
pub enum CutError {
    #[error(transparent)]
    Sandbox(ReplayError),
    #[error("it was asleep")]
    Asleep,
    #[error("it only spins, waiting for another thread or process")]
    Spinning,
    #[error("it makes system calls or yields too often to be timed")]
    TooManyTraps,
    #[error("it touches too much memory too fast")]
    TooLarge,
    #[error("too little of it could be replayed to be timed")]
    TooBrief,
    #[error("it has no instruction that can be counted")]
    NoSite,
    #[error("its replay {0}")]
    Replay(ReplayError),
}

impl From<ReplayError> for CutError {
    fn from(error: ReplayError) -> Self {
        if matches!(error, ReplayError::Sandbox(_)) {
            Self::Sandbox(error)
        } else {
            Self::Replay(error)
        }
    }
}

/// A window that has its markers and its touched set, and has yet to be checked.
pub struct Draft {
    window: Window,
    /// How each page was first touched.
    order: Vec<(PageNumber, Access)>,
    warmup_seconds: f64,
}

/// The first half of cutting, after which the snapshot is no longer needed.
pub fn draft(material: &Material, options: &Options) -> Result<Draft, CutError> {
    let (source, event) = (Source::new(material)?, timing::counted_event());
    let running: Vec<_> =
        (0..).zip(&material.process.threads).filter(|(_, thread)| thread.running).collect();
    let &(first_thread, _) =
        running.get(material.turn % running.len().max(1)).ok_or(CutError::Asleep)?;
    let course = Course {
        first_thread,
        clock: source.clock(),
        time_stamp: Some(material.clocks.time_stamp),
        resident_bytes: material.resident_bytes,
        ..Course::default()
    };
    let mut script =
        Script { process: material.process.clone(), calls: material.calls.to_vec(), course };

    let serve = |page, access| source.page(page, access);
    let mut player = Player::new(Memory::on_demand(&serve)?, &script)?;
    let lengths = [options.warmup, options.timed];
    let rate = length::rate(&mut player, lengths, event)?;
    let [warmup, timed] = lengths.map(|length| length.seconds(rate));
    let timeline = scout(&mut player, warmup + timed)?;
    let placed = place_markers(&mut player, &source, &timeline, warmup / (warmup + timed))?;

    let mut order = player.memory.order().to_vec();
    order.truncate(placed.pages.unwrap_or(usize::MAX));
    let mut pages: Pages =
        order.iter().map(|(page, _)| (*page, player.memory.pages()[page].clone())).collect();
    drop(player);
    for marker in [&placed.start, &placed.end] {
        if let Marker::Pass(pass) = marker {
            pages.extend(Span::at(pass.pad, PAD_BYTES).pages().map(|page| (page, zero_page())));
        }
    }
    script.course = Course {
        start: placed.start,
        end: placed.end,
        time_stamp: script.course.time_stamp.filter(|_| !timeline.real_time_stamps),
        expected_seconds: placed.seconds,
        ..script.course
    };
    Ok(Draft { window: Window { script, pages }, order, warmup_seconds: placed.warmup_seconds })
}

struct Placed {
    start: Marker,
    end: Marker,
    warmup_seconds: f64,
    /// Roughly how long it is from one to the other.
    seconds: f64,
    /// How many pages, in the order of first touch, are enough to reach the end. `None` for all.
    pages: Option<usize>,
}

fn place_markers(
    player: &mut Player,
    source: &Source,
    timeline: &Timeline,
    warmup_share: f64,
) -> Result<Placed, CutError> {
    let attempt = |player: &mut Player, length: f64| {
        let warmup = length * warmup_share;
        let (start, started) = match timeline.nearest(warmup, 0.5 * warmup..2.0 * warmup) {
            _ if warmup == 0.0 => (Marker::Snapshot, 0.0),
            Some(event) => (event.marker.clone(), event.seconds),
            None => sites::find_start(player, source, warmup)?,
        };
        let earliest = started + 0.6 * (length - started).max(SHORTEST_SECONDS);
        let (end, ended, pages) = match timeline.nearest(length, earliest..f64::INFINITY) {
            Some(event) => (event.marker.clone(), event.seconds, Some(timeline.pages_until(event))),
            None => {
                let (end, ended) = sites::find_end(player, source, &start, length - started)?;
                (end, ended, None)
            }
        };
        Ok(Placed { start, end, warmup_seconds: started, seconds: ended - started, pages })
    };
    // With nothing to count at the full length, the window can still end at its last event.
    attempt(player, timeline.seconds).or_else(|error| match timeline.events.last() {
        Some(last) if last.seconds > 4.0 * SHORTEST_SECONDS => attempt(player, last.seconds),
        _ => Err(error),
    })
}

impl Draft {
    /// The second half of cutting, which replays the window from its own pages.
    pub fn finish(self, options: &Options) -> Result<Cut, CutError> {
        let Self { mut window, order, warmup_seconds } = self;
        let cpu_features = features::find(&mut window, &order)?;
        let mut outcome = timing::replay(&window)?;
        if outcome.seconds < SHORTEST_SECONDS {
            return Err(CutError::TooBrief);
        }
        let in_place_seconds = against_original(&window.script, &outcome, warmup_seconds)
            .map(|ratio| outcome.seconds / ratio);
        window.script.calls.truncate(outcome.calls_used);
        window.script.course.expected_seconds = outcome.seconds;

        shrink::blank_environment(&mut window, &mut outcome);
        shrink::drop_overwritten(&mut window, &order, &mut outcome);
        if options.thin {
            shrink::thin(&mut window, &mut outcome);
        }
        window.script.course.digest = outcome.digest();
        let count = |event| {
            length::counts(&window, warmup_seconds, [options.warmup, options.timed], event).ok()
        };
        window.script.course.counts = timing::counted_event().and_then(count);
        let places = places::sample(&window).unwrap_or_default();
        Ok(Cut { window, cpu_features, places, in_place_seconds })
    }
}

/// Compares the time from the first call after the warm-up to the last, if one thread made them far enough apart.
fn against_original(
    script: &Script,
    outcome: &timing::Outcome,
    warmup_seconds: f64,
) -> Option<f64> {
    /// Each logged call blurs the original's time by a few microseconds.
    const SECONDS_PER_CALL: f64 = 100e-6;
    let &(first, from) =
        outcome.call_times.iter().find(|(_, seconds)| *seconds >= warmup_seconds)?;
    let &(last, to) = outcome.call_times.last()?;
    let original = script.calls[last].made_after.checked_sub(script.calls[first].made_after)?;
    let alone = script.process.threads.iter().filter(|thread| thread.running).count() == 1
        && script.calls.iter().all(|call| call.thread == script.course.first_thread);
    let clear = to - from > (outcome.seconds / 3.0).max((last - first) as f64 * SECONDS_PER_CALL);
    (alone && clear).then(|| (to - from) / original.as_secs_f64())
}
