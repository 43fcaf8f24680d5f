//! Cuts a window out of a snapshot: finds its markers and its touched set, and checks that it replays from them alone.
//!
//! [`scout`] runs the snapshot with its pages loaded on demand from a [`source`], and notes the events that could
//! serve as markers. Where none falls in the right place, [`sites`] finds an instruction to count. Then [`features`]
//! finds the instruction sets that the window needs, [`shrink`] takes out what it can do without, and
//! [`places`] and `libraries` note the code that it runs. Where glibc chose some of that (`ifunc`), the window gets
//! `variants` for lesser CPUs. Before all this, `lookahead` finds the pages for a partial copy.
//! A `cursor` cuts further windows from the same snapshot, each where the last one ended.

mod cursor;
mod features;
mod ifunc;
mod length;
mod libraries;
mod lookahead;
mod places;
mod scout;
mod shrink;
mod sites;
mod source;
mod variants;
mod vdso_random;

use std::collections::{BTreeSet, HashMap};

use probe_common::hash;

use super::memory::Access;
use super::player::Player;
use super::{ReplayError, timing};
use crate::arch::cpu;
use crate::model::{
    Effect, Marker, Page, PageNumber, Place, Process, ReplayPlan, Window, WindowCode,
    WindowMetadata,
};
pub(crate) use cursor::{Cursor, draft_at};
use ifunc::WholeCalls;
pub use length::{LONGEST, Length};
use libraries::Owners;
pub(crate) use lookahead::Lookahead;
use scout::{Event, Timeline};
pub use source::Clocks;
use source::Source;
use variants::{Maker, Plans};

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

impl Material<'_> {
    /// As yet without markers.
    fn script(&self, source: &Source) -> Result<WindowMetadata, CutError> {
        let running: Vec<_> =
            (0..).zip(&self.process.threads).filter(|(_, thread)| thread.running).collect();
        let &(first_thread, _) =
            running.get(self.turn % running.len().max(1)).ok_or(CutError::Asleep)?;
        let course = ReplayPlan {
            first_thread,
            clock: source.clock(),
            time_stamp: Some(self.clocks.time_stamp),
            resident_bytes: self.resident_bytes,
            ..ReplayPlan::default()
        };
        Ok(WindowMetadata { process: self.process.clone(), calls: self.calls.to_vec(), course })
    }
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
    owners: Owners,
    plans: Plans,
}

/// The first half of cutting, after which the snapshot is no longer needed.
pub fn draft(material: &Material, options: &Options) -> Result<Draft, CutError> {
    Ok(draft_at(material, None, options, false)?.0)
}

fn code_pages(order: &[(PageNumber, Access)]) -> BTreeSet<PageNumber> {
    order.iter().filter(|(_, access)| *access == Access::Execute).map(|(page, _)| *page).collect()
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
    calls: Option<WholeCalls>,
    timeline: &Timeline,
    warmup_share: f64,
) -> Result<Placed, CutError> {
    let process = &player.script().process;
    let attempt = |player: &mut Player, length: f64, calls: Option<WholeCalls>| {
        // A variant runs other functions, which touch other code, and data in another order.
        let usable = |event: &Event| match (calls, &event.marker) {
            (Some(WholeCalls { ifuncs, .. }), Marker::Touch(page)) => {
                !ifuncs.contains(event.ip) && !ifuncs.is_of_library(process, *page)
            }
            _ => true,
        };
        let warmup = length * warmup_share;
        let (start, started) = match timeline.nearest(warmup, 0.5 * warmup..2.0 * warmup, usable) {
            _ if warmup == 0.0 => (Marker::Snapshot, 0.0),
            Some(event) => (event.marker.clone(), event.seconds),
            None => sites::find_start(player, source, calls, warmup)?,
        };
        let earliest = started + 0.6 * (length - started).max(SHORTEST_SECONDS);
        let mut event = timeline.nearest(length, earliest..f64::INFINITY, usable);
        // A stall of the core counts as the scout's time, and makes early events look late.
        if let Some(Event { marker, .. }) = event
            && !sites::comes_after(player, marker, &start, (earliest - started) / 4.0)?
        {
            event = None;
        }
        let (end, ended, pages) = match event {
            Some(event) => (event.marker.clone(), event.seconds, Some(timeline.pages_until(event))),
            None => {
                let (end, ended) = sites::find_end(
                    player,
                    source,
                    calls,
                    &start,
                    (length - started).max(SHORTEST_SECONDS),
                )?;
                (end, ended, None)
            }
        };
        Ok(Placed { start, end, warmup_seconds: started, seconds: ended - started, pages })
    };
    // A window is worth having without variants, and with nothing to count at the full length it can end at its last event.
    let last = timeline
        .events
        .last()
        .map(|last| last.seconds)
        .filter(|&last| last > 4.0 * SHORTEST_SECONDS);
    let others = [calls.map(|_| timeline.seconds), last].into_iter().flatten();
    others.fold(attempt(player, timeline.seconds, calls), |placed, length| {
        placed.or_else(|_| attempt(player, length, None))
    })
}

impl Draft {
    /// Its touched set.
    pub(crate) fn pages(&self) -> BTreeSet<PageNumber> {
        self.window.pages.keys().copied().collect()
    }

    /// The second half of cutting, which replays the window from its own pages.
    pub fn finish(self, options: &Options) -> Result<Cut, CutError> {
        Ok(self.finish_with_code(options)?.0)
    }

    /// Also returns the window's libraries and variants.
    pub(crate) fn finish_with_code(self, options: &Options) -> Result<(Cut, WindowCode), CutError> {
        let Self { mut window, order, warmup_seconds, owners, plans } = self;
        let needs = features::find(&mut window, &code_pages(&order), &owners)?;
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
            shrink::thin(&mut window, &owners.ifuncs, &mut outcome);
        }
        let own: HashMap<_, _> = window.pages.keys().copied().zip(outcome.hashes.clone()).collect();
        let variants = Maker { plans: &plans, owners: &owners, needs: &needs }.make(&mut window)?;
        let variant_pages =
            Vec::from_iter(window.pages.keys().copied().filter(|page| !own.contains_key(page)));
        // The window leaves its variants' pages as they are, unless one of its calls clears them.
        if variant_pages.iter().any(|&page| is_cleared(&window.script, page)) {
            outcome = timing::replay(&window)?;
        } else {
            let hash_of = |(number, page): (_, &Page)| {
                own.get(number).copied().unwrap_or_else(|| hash::page(page))
            };
            outcome.hashes = window.pages.iter().map(hash_of).collect();
        }
        window.script.course.digest = outcome.digest();
        let count = |event| {
            length::counts(&window, warmup_seconds, [options.warmup, options.timed], event).ok()
        };
        window.script.course.counts = timing::counted_event().and_then(count);
        let samples = places::sample(&window).unwrap_or_default();
        let places =
            samples.iter().filter_map(|&at| places::place(&window.script.process, at)).collect();
        let libraries = owners.libraries(&window, &needs, &samples);
        let cpu_features = cpu::names(needs.iter().fold(0, |all, (_, needs)| all | needs));
        let share_above = libraries::share_above(&window, &samples);
        let code =
            WindowCode { libraries, share_above, variants, variant_pages, ..WindowCode::default() };
        Ok((Cut { window, cpu_features, places, in_place_seconds }, code))
    }
}

fn is_cleared(script: &WindowMetadata, page: PageNumber) -> bool {
    let mut effects = script.calls.iter().flat_map(|call| &call.effects);
    effects.any(|effect| matches!(effect, Effect::Fresh(span) if span.contains(page.address())))
}

/// Compares the time from the first call after the warm-up to the last, if one thread made them far enough apart.
fn against_original(
    script: &WindowMetadata,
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
