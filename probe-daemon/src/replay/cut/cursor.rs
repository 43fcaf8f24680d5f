//! Drafts a snapshot's windows one after another. Each starts from the state in which the last one left the program.

use super::ifunc::{self, Ifuncs};
use super::libraries::Owners;
use super::scout::{Timeline, scout};
use super::source::{Changes, Source};
use super::variants::{self, Plans};
use super::{CutError, Draft, Material, Options, code_pages, length, place_markers};
use crate::arch::counter::PAD_BYTES;
use crate::model::{Marker, Pages, ReplayPlan, Span, Window, WindowMetadata, zero_page};
use crate::replay::memory::Memory;
use crate::replay::player::Player;
use crate::replay::timing;

/// No window follows a larger one: it would take seconds to cut, and the probe would have no room for it.
const MOST_PAGES: usize = 10_000;

/// Where a window has ended, and the next can start.
pub(crate) struct Cursor {
    script: WindowMetadata,
    changes: Changes,
}

/// What a replay has made of the program.
struct Progress {
    script: WindowMetadata,
    cleared: Vec<Span>,
    changed: Pages,
}

impl Progress {
    /// `None` if the replay fails, or is no longer the program's run.
    fn after(player: &mut Player, timeline: &Timeline) -> Option<Self> {
        player.rewind().and_then(|()| player.run_until(timeline.seconds)).ok()?;
        let mut script = player.faithful().then(|| player.rest_of_script().ok())??;
        script.course.time_stamp.take_if(|_| timeline.real_time_stamps);
        let cleared = player.memory.cleared().to_vec();
        Some(Self { script, cleared, changed: player.memory.changed_pages().ok()? })
    }
}

/// The window at a `cursor`, or else at the snapshot.
///
/// It comes with a cursor for the next only if it is asked to `go_on`, and the log of calls reaches so far.
pub(crate) fn draft_at(
    material: &Material,
    cursor: Option<Cursor>,
    options: &Options,
    go_on: bool,
) -> Result<(Draft, Option<Cursor>), CutError> {
    let mut source = Source::new(material)?;
    let mut script = match cursor {
        Some(Cursor { script, changes }) => {
            source.changes = changes;
            script
        }
        None => material.script(&source)?,
    };
    let ifuncs = Ifuncs::of(&source, &script)?;
    let calls = ifunc::leave(&ifuncs, &mut source, &mut script)?;

    let serve = |page, access| source.page(page, access);
    let mut player = Player::new(Memory::on_demand(&serve)?, &script)?;
    let lengths = [options.warmup, options.timed];
    let rate = length::rate(&mut player, lengths, timing::counted_event())?;
    let [warmup, timed] = lengths.map(|length| length.seconds(rate));
    let timeline = scout(&mut player, warmup + timed)?;
    let placed = place_markers(&mut player, &source, calls, &timeline, warmup / (warmup + timed))?;

    let mut order = player.memory.order().to_vec();
    // Code that goes by the real time-stamp counter can touch its pages in another order each time.
    order.truncate(placed.pages.filter(|_| !timeline.real_time_stamps).unwrap_or(usize::MAX));
    let mut pages: Pages =
        order.iter().map(|(page, _)| (*page, player.memory.pages()[page].clone())).collect();
    let redirections = ifuncs.redirections(&source, &script, &code_pages(&order))?;
    let limit = timing::time_limit(&ReplayPlan {
        expected_seconds: placed.seconds,
        ..ReplayPlan::default()
    });
    for redirection in &redirections {
        variants::load_pages(&mut player, redirection, [&placed.start, &placed.end], limit)?;
    }
    let spare = if redirections.is_empty() { Pages::new() } else { player.memory.pages().clone() };
    // A thread that could not leave a long call of glibc's would take as long to fail again.
    let go_on = go_on && pages.len() <= MOST_PAGES && calls.is_some();
    let progress = go_on.then(|| Progress::after(&mut player, &timeline)).flatten();
    drop(player);
    for marker in [&placed.start, &placed.end] {
        if let Marker::Pass(pass) = marker {
            pages.extend(Span::at(pass.pad, PAD_BYTES).pages().map(|page| (page, zero_page())));
        }
    }
    script.course = ReplayPlan {
        start: placed.start,
        end: placed.end,
        time_stamp: script.course.time_stamp.filter(|_| !timeline.real_time_stamps),
        expected_seconds: placed.seconds,
        ..script.course
    };
    let owners = Owners::new(&source, &script.process, ifuncs);
    let next = progress.map(|Progress { script, cleared, changed }| {
        source.changes.add(&cleared, changed);
        Cursor { script, changes: source.changes }
    });
    let (window, plans) = (Window { script, pages }, Plans { redirections, spare });
    Ok((Draft { owners, window, order, warmup_seconds: placed.warmup_seconds, plans }, next))
}
