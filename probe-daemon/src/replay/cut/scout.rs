//! Runs a snapshot ahead to find the pages that it touches, how far it can go, and the events on the way.
//!
//! Loading a page on demand disturbs the clock, so the snapshot is run in rounds. Each starts with the pages that
//! the earlier ones loaded, and the last loads almost none.

use std::ops::Range;

use super::{CutError, SHORTEST_SECONDS};
use crate::model::{Address, Marker, PageNumber};
use crate::replay::ReplayError;
use crate::replay::memory::Access;
use crate::replay::player::{Halt, Player, Trap};

const MAX_ROUNDS: usize = 20;
/// A round that loads no more pages than this has trustworthy times.
const CLEAN_LOADS: usize = 300;
/// About what loading a page adds to the clock. A round that loads goes that much further.
const LOAD_SECONDS: f64 = 3e-6;
/// A fault leaves the caches and the TLB cold. That can add this many times a stop's own cost to the clock.
const FAULT_OVER_STOP: f64 = 1.5;
/// A window that touches pages faster than this, about 1.4 GB/s, is cut short to keep it small and quick to load.
pub const PAGES_PER_SECOND: f64 = 340_000.0;
/// But it is given at least this share of its time, as long as it stays under `MAX_PAGES`.
pub const LEAST_SHARE: f64 = 0.25;
const MAX_PAGES: usize = 100_000;
/// Each trap costs a replay far more time than it cost the program.
pub const MAX_TRAPS: u32 = 400;
/// A window that reads the time-stamp counter more often than this gets the real one.
pub const MAX_TIME_STAMPS: u32 = 200;
/// Yields closer together than this are a spin loop.
const SPIN_SECONDS: f64 = 5e-6;
/// How many loaded pages are hidden again in each round, to see when they are reached.
const CHECKPOINTS: usize = 64;
/// CPUs differ in the order in which one instruction faults on several pages, so a few more are kept.
const SPARE_PAGES: usize = 2;

pub struct Event {
    pub seconds: f64,
    pub marker: Marker,
    pub ip: Address,
    /// For a touch, the page's place in the order of first touch.
    place: Option<usize>,
}

pub struct Timeline {
    pub events: Vec<Event>,
    /// How far a window can go.
    pub seconds: f64,
    pub real_time_stamps: bool,
    pages: usize,
}

impl Timeline {
    /// Among the events that are `usable` as markers.
    pub fn nearest(
        &self,
        seconds: f64,
        within: Range<f64>,
        usable: impl Fn(&Event) -> bool,
    ) -> Option<&Event> {
        let distance = |event: &Event| (event.seconds - seconds).abs();
        self.events
            .iter()
            .filter(|event| within.contains(&event.seconds) && usable(event))
            .min_by(|a, b| distance(a).total_cmp(&distance(b)))
    }

    /// How many pages, in the order of first touch, are enough to reach `event`.
    pub fn pages_until(&self, event: &Event) -> usize {
        let from_event = self.events.iter().skip_while(|other| other.marker != event.marker);
        from_event
            .filter_map(|event| event.place)
            .next()
            .map_or(self.pages, |place| place + 1 + SPARE_PAGES)
    }
}

/// Why a round ended.
enum End {
    /// It went as far as was wanted.
    Done,
    /// It has loaded enough for one round.
    Loading,
    TimeStamps,
    /// It can go no further.
    Early(CutError),
}

pub fn scout(player: &mut Player, seconds: f64) -> Result<Timeline, CutError> {
    let mut real_time_stamps = false;
    for number in 0..MAX_ROUNDS {
        let known = player.memory.order().len();
        let mut events = Vec::new();
        // Where loading adds more than was thought, each round would otherwise get only a little further.
        let load_seconds = LOAD_SECONDS * (number as f64 / 2.0).max(1.0);
        let end = round(player, seconds, load_seconds, &mut events)?;
        let clean = player.memory.order().len() - known <= CLEAN_LOADS;
        let (mut reached, overhead) = (player.seconds(), player.stop_overhead());
        player.rewind()?;
        match end {
            End::TimeStamps => {
                real_time_stamps = true;
                player.trap_time_stamps(false)?;
                continue;
            }
            End::Loading => continue,
            _ if !clean => continue,
            End::Done => {}
            End::Early(reason) => {
                reached = reached.min(events.last().map_or(0.0, |event| event.seconds));
                if reached < (2.0 * SHORTEST_SECONDS).max(overhead / 4.0) {
                    return Err(reason);
                }
            }
        }
        return Ok(Timeline {
            events,
            seconds: reached,
            real_time_stamps,
            pages: player.memory.order().len(),
        });
    }
    Err(CutError::TooLarge)
}

/// Places in the order of first touch: evenly spread, and closer together at the end, where touches are rarer.
fn checkpoints(order: &[(PageNumber, Access)]) -> impl Iterator<Item = usize> {
    let from_end = std::iter::successors(Some(1), |step| Some(step + 1 + step / 4))
        .map_while(|step| order.len().checked_sub(step));
    let even = (0..order.len()).step_by(order.len() / CHECKPOINTS + 1);
    even.chain(from_end).filter(|&place| order[place].1 != Access::Probe)
}

/// Whether the second half of the time so far has touched new pages too fast as well. A table that is read at
/// random is soon all touched, and the rest of the window then comes free.
fn still_growing(events: &[Event]) -> bool {
    let Some(&Event { seconds, place: Some(place), .. }) = events.last() else { return false };
    let halfway =
        events.iter().filter(|event| event.seconds >= seconds / 2.0).find_map(|event| event.place);
    place.saturating_sub(halfway.unwrap_or(0)) as f64 > seconds / 2.0 * PAGES_PER_SECOND
}

fn round(
    player: &mut Player,
    seconds: f64,
    load_seconds: f64,
    events: &mut Vec<Event>,
) -> Result<End, CutError> {
    let known = player.memory.order().len();
    let hidden: std::collections::HashMap<_, _> = checkpoints(player.memory.order())
        .map(|place| (player.memory.order()[place].0, place))
        .collect();
    hidden.keys().try_for_each(|&page| player.memory.hide(page))?;

    let enough_pages = (seconds * PAGES_PER_SECOND) as usize;
    let (mut time_stamps, mut spin_from) = (0, None);
    let early = loop {
        let loaded = player.memory.order().len() - known;
        let lost_to_loading = (loaded / CLEAN_LOADS * CLEAN_LOADS) as f64 * load_seconds;
        let halt = match player.advance(seconds + lost_to_loading) {
            Ok(halt) => halt,
            Err(error @ (ReplayError::Sandbox(_) | ReplayError::Lost(_))) => {
                return Err(error.into());
            }
            Err(error) => break error.into(),
        };
        let (now, ip) = (player.seconds(), player.instruction_pointer());
        match halt {
            Halt::Touched(page) => {
                let order = player.memory.order();
                let Some(place) = hidden
                    .get(&page)
                    .copied()
                    .or_else(|| order.iter().rposition(|(p, _)| *p == page))
                else {
                    continue;
                };
                events.push(Event {
                    seconds: now,
                    marker: Marker::Touch(page),
                    ip,
                    place: Some(place),
                });
                spin_from = None;
                if place >= MAX_PAGES {
                    break CutError::TooLarge;
                } else if place >= enough_pages
                    && loaded <= CLEAN_LOADS
                    && now - events.len() as f64 * LOAD_SECONDS >= seconds * LEAST_SHARE
                    && now - player.stop_overhead() * FAULT_OVER_STOP >= 4.0 * SHORTEST_SECONDS
                    && still_growing(events)
                {
                    return Ok(End::Done);
                } else if loaded > CLEAN_LOADS
                    && place >= (enough_pages + CLEAN_LOADS).max(2 * known)
                {
                    return Ok(End::Loading);
                }
            }
            Halt::Trapped(trap) => {
                time_stamps += u32::from(matches!(trap, Trap::TimeStamp { .. }));
                let idle = events.last().is_some_and(|last| now - last.seconds < SPIN_SECONDS)
                    && player.is_yielding();
                spin_from = if idle { spin_from.or(Some(events.len())) } else { None };
                events.push(Event {
                    seconds: now,
                    marker: Marker::Trap(player.traps()),
                    ip,
                    place: None,
                });
                if time_stamps > MAX_TIME_STAMPS {
                    return Ok(End::TimeStamps);
                } else if player.traps() >= MAX_TRAPS {
                    break if spin_from.is_some() {
                        CutError::Spinning
                    } else {
                        CutError::TooManyTraps
                    };
                }
            }
            _ => return Ok(End::Done),
        }
    };
    events.truncate(spin_from.unwrap_or(usize::MAX));
    Ok(End::Early(early))
}
