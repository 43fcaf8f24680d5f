//! Runs a stopped program's next window in a sandbox, so that a partial copy gets the pages that it will touch.
//!
//! The program waits meanwhile, so this is one quick round, which reads ahead wherever pages are touched in order.
//! Once nearly all pages come in such streams, the rest of each is copied without being run, at a fraction of the cost.
//! Otherwise a second run checks that the pages suffice, while there is still time for another snapshot.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use super::scout::{LEAST_SHARE, MAX_TRAPS, PAGES_PER_SECOND};
use super::source::Source;
use super::{CutError, Material, Options, SHORTEST_SECONDS};
use crate::model::{Address, PAGE_BYTES, PageNumber, Process, Span};
use crate::replay::ReplayError;
use crate::replay::memory::Memory;
use crate::replay::player::{Halt, Player, Trap};
use crate::replay::sandbox::Sandbox;

/// It goes a little further than a window, since loading makes its clock run fast.
const MARGIN: f64 = 1.1;
/// The most that loading pages usually adds to the pause.
const LOADING: Duration = Duration::from_millis(25);
/// A sandbox that is silent for this long is given up, so that the program runs on.
const SILENCE_LIMIT: Duration = Duration::from_millis(250);
/// Without overtime, it gives up after so many faults. A window that needs more seldom finds an end to them in time.
const HASTY_FAULTS: u32 = 350;
const MOST_PAGES_AHEAD: u64 = 64;
/// With pages for less of the program's work than this, the snapshot is of no use.
const USEFUL_SECONDS: f64 = 3.0 * SHORTEST_SECONDS;
/// With less than this share of that in the usual time, overtime would not be enough either.
const HOPELESS_SHARE: f64 = 0.125;
/// About the most that a fault adds to the clock.
const FAULT_SECONDS: f64 = 8e-6;
/// Streams are extended once they have brought so many pages, and so many of the last sixteen touches continued one.
/// A window that also touches pages at random would end at the first of those that was not copied.
const STREAMED_PAGES: u64 = 384;
const STREAMED_TOUCHES: u32 = 14;
/// Faults make the clock run fast, so a stream is taken to go this much further in a window than it seems to.
const STREAM_MARGIN: f64 = 3.0;

/// How far it came.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Reach {
    /// Far enough for a window.
    pub is_useful: bool,
    /// The usual time was not enough for that.
    pub needs_overtime: bool,
}

#[derive(PartialEq)]
enum Stop {
    Late,
    /// The rest of its streams has been copied.
    Streaming,
    Ended,
}

/// A sandbox that is started before the pause, and ended after it.
pub(crate) struct Lookahead {
    sandbox: Option<Sandbox>,
    seconds: f64,
}

impl Lookahead {
    /// Pages that are touched at random take a fault each. Waiting this much longer for them is still cheaper than a fork.
    pub const OVERTIME: Duration = Duration::from_millis(100);

    pub fn prepare(options: &Options) -> Result<Self, ReplayError> {
        let mut sandbox = Memory::empty_sandbox()?;
        sandbox.limit_silence(SILENCE_LIMIT).map_err(ReplayError::Sandbox)?;
        Ok(Self { sandbox: Some(sandbox), seconds: Self::length(options).as_secs_f64() })
    }

    /// How much of the program's work it does.
    pub fn length(options: &Options) -> Duration {
        (options.warmup.at_most() + options.timed.at_most()).mul_f64(MARGIN)
    }

    /// `fetch` has a run of pages copied in one go. `overtime` is used only if it has not come far enough without.
    pub fn run(
        &mut self,
        material: &Material,
        fetch: &dyn Fn(Span),
        overtime: Duration,
    ) -> Result<Reach, CutError> {
        let started = Instant::now();
        let Some(sandbox) = self.sandbox.take() else { return Ok(Reach::default()) };
        let source = Source::new(material)?;
        let script = material.script(&source)?;
        let serve = |page, access| source.page(page, access);
        let mut player = Player::new(Memory::on_demand_in(sandbox, &serve), &script)?;
        let deadline = started + LOADING + Duration::from_secs_f64(self.seconds);
        let reach = self.reach(&mut player, fetch, deadline, overtime);
        let (seconds, pages) = (player.seconds(), player.memory.order().len());
        tracing::debug!(seconds, pages, took = ?started.elapsed(), ?reach, "looked ahead");
        self.sandbox = Some(player.memory.sandbox);
        Ok(reach?)
    }

    fn reach(
        &self,
        player: &mut Player,
        fetch: &dyn Fn(Span),
        mut deadline: Instant,
        overtime: Duration,
    ) -> Result<Reach, ReplayError> {
        let (mut reach, useful) = (Reach::default(), USEFUL_SECONDS.min(self.seconds));
        let most_faults = if overtime.is_zero() { HASTY_FAULTS } else { u32::MAX };
        for further in [overtime / 2, overtime / 2, Duration::ZERO] {
            // A replay that can go no further may have come far enough.
            let stop = self.advance(player, fetch, deadline, most_faults).unwrap_or(Stop::Ended);
            let reached = if stop == Stop::Streaming { useful } else { run_again(player, useful)? };
            reach.is_useful = reached >= useful;
            if reach.is_useful || stop == Stop::Ended || reached < HOPELESS_SHARE * useful {
                break;
            }
            reach.needs_overtime = true;
            if further.is_zero() {
                break;
            }
            deadline += further;
        }
        Ok(reach)
    }

    fn advance(
        &self,
        player: &mut Player,
        fetch: &dyn Fn(Span),
        deadline: Instant,
        most_faults: u32,
    ) -> Result<Stop, ReplayError> {
        let mut streams = Streams::default();
        let (mut time_stamps, mut faults) = (0, 0);
        while player.traps() < MAX_TRAPS + time_stamps {
            if Instant::now() >= deadline || faults >= most_faults {
                return Ok(Stop::Late);
            }
            match player.advance(self.seconds + f64::from(faults) * FAULT_SECONDS)? {
                Halt::Touched(page) => {
                    faults += 1;
                    let region = player.script().process.region_at(page.address());
                    // Code is changed as it is loaded, which is known only of a page that is executed.
                    let data = region.filter(|region| !region.executable);
                    if let Some(span) = data.and_then(|r| r.span.intersection(streams.after(page)?))
                    {
                        fetch(span);
                        player.memory.load_all(span)?;
                    }
                    let is_full = player.memory.order().len() as f64
                        >= self.seconds * PAGES_PER_SECOND
                        && player.seconds() >= self.seconds * LEAST_SHARE;
                    if self.extend_streams(&streams, player, fetch) {
                        return Ok(Stop::Streaming);
                    } else if is_full {
                        break;
                    }
                }
                Halt::Trapped(Trap::SystemCall) => guess_answer(player)?,
                Halt::Trapped(Trap::TimeStamp { .. }) => {
                    time_stamps += 1;
                    if time_stamps == super::scout::MAX_TIME_STAMPS {
                        player.trap_time_stamps(false)?;
                    }
                }
                Halt::Trapped(Trap::Yield) => {}
                _ => break,
            }
        }
        Ok(Stop::Ended)
    }

    /// Copies what the streams will reach within the window, if they bring nearly all of its pages.
    fn extend_streams(&self, streams: &Streams, player: &Player, fetch: &dyn Fn(Span)) -> bool {
        if !streams.bring_all() {
            return false;
        }
        let streamed = streams.streamed as f64;
        let at_this_pace = STREAM_MARGIN * streamed * self.seconds / player.seconds();
        let spans = streams.continuations(at_this_pace.min(self.seconds * PAGES_PER_SECOND));
        let Some(parts) = mapped_parts(spans, &player.script().process) else { return false };
        parts.into_iter().for_each(fetch);
        true
    }
}

/// The `spans`, cut where mappings meet. `None` if one runs out of them: only running on shows where that stream goes next.
fn mapped_parts(spans: impl Iterator<Item = Span>, process: &Process) -> Option<Vec<Span>> {
    let mut all = Vec::new();
    for span in spans {
        // A stream that runs downwards is found by its upper end.
        let ends = [span.start, Address(span.end.0 - 1)].into_iter();
        let regions = ends.filter_map(|end| process.region_at(end));
        let parts = BTreeSet::from_iter(regions.filter_map(|it| it.span.intersection(span)));
        if parts.iter().map(|part| part.len()).sum::<u64>() < span.len() {
            return None;
        }
        all.extend(parts);
    }
    Some(all)
}

/// How long the loaded pages last, up to `enough` seconds. Only a run without faults has a clock that tells.
fn run_again(player: &mut Player, enough: f64) -> Result<f64, ReplayError> {
    player.rewind()?;
    while player.traps() < MAX_TRAPS {
        match player.advance(enough) {
            Ok(Halt::Timer) => return Ok(enough),
            Ok(Halt::Trapped(Trap::SystemCall)) => guess_answer(player)?,
            Ok(Halt::Trapped(_)) => {}
            _ => break,
        }
    }
    Ok(player.seconds())
}

/// The program has yet to make its calls. These few nearly always succeed, and tell it nothing.
fn guess_answer(player: &mut Player) -> Result<(), ReplayError> {
    let (number, [_, buffer, bytes, ..]) = player.threads.registers().system_call();
    match number.cast_signed() {
        libc::SYS_write | libc::SYS_pwrite64 if bytes <= MOST_PAGES_AHEAD * PAGE_BYTES => {
            player.memory.load_all(Span::at(Address(buffer), bytes))?;
            player.answer_call(bytes.cast_signed());
        }
        libc::SYS_madvise | libc::SYS_munmap | libc::SYS_mprotect => player.answer_call(0),
        _ => {}
    }
    Ok(())
}

/// A run of touches in order.
#[derive(Clone, Copy)]
struct Stream {
    /// The pages by which it last advanced, upwards or downwards, and by which it has in all.
    step: i64,
    length: u64,
}

#[derive(Default)]
struct Streams {
    /// By the page that would continue each.
    by_next: HashMap<u64, Stream>,
    streamed: u64,
    /// A bit for each of the last touches, set if it continued a stream.
    recent: u16,
}

fn pages_from(first: u64, end: u64) -> Span {
    Span { start: PageNumber(first).address(), end: PageNumber(end).address() }
}

impl Streams {
    /// The pages to load once `page` has been touched. Their number doubles while the touches go on in order.
    fn after(&mut self, PageNumber(page): PageNumber) -> Option<Span> {
        let last = self.by_next.remove(&page);
        self.recent = self.recent << 1 | u16::from(last.is_some());
        let Some(last) = last else {
            let start = |step| (page.saturating_add_signed(step), Stream { step, length: 0 });
            self.by_next.extend([1, -1].map(start));
            return None;
        };
        let step = (2 * last.step).clamp(-(MOST_PAGES_AHEAD as i64), MOST_PAGES_AHEAD as i64);
        let next = page.saturating_add_signed(step);
        self.by_next.insert(next, Stream { step, length: last.length + step.unsigned_abs() });
        self.streamed += step.unsigned_abs();
        Some(if step > 0 { pages_from(page + 1, next) } else { pages_from(next + 1, page) })
    }

    fn bring_all(&self) -> bool {
        self.streamed >= STREAMED_PAGES && self.recent.count_ones() >= STREAMED_TOUCHES
    }

    /// So many further `pages`, shared among the streams that are under way as their lengths are.
    fn continuations(&self, pages: f64) -> impl Iterator<Item = Span> {
        let is_under_way = |(_, stream): &(&u64, &Stream)| stream.length >= MOST_PAGES_AHEAD / 4;
        self.by_next.iter().filter(is_under_way).map(move |(&next, stream)| {
            let further = (pages * stream.length as f64 / self.streamed as f64).ceil() as u64;
            match stream.step {
                1.. => pages_from(next, next + further),
                _ => pages_from((next + 1).saturating_sub(further), next + 1),
            }
        })
    }
}

#[test]
fn reading_ahead_doubles_in_either_direction_and_spares_lone_pages() {
    let mut streams = Streams::default();
    let ahead = [100, 500, 101, 499, 103, 497, 300].map(|page| {
        streams.after(PageNumber(page)).map(|span| span.start.page().0..span.end.page().0)
    });
    let expected =
        [None, None, Some(102..103), Some(498..499), Some(104..107), Some(494..497), None];
    assert_eq!(ahead, expected);
}

#[test]
fn streams_are_continued_in_proportion_to_their_lengths() {
    let mut streams = Streams::default();
    for page in [1000, 1001, 1003, 1007, 1015, 9000, 8999, 8997, 8993, 8985, 8969, 5000] {
        streams.after(PageNumber(page));
    }
    let further = BTreeSet::from_iter(streams.continuations(920.0));
    assert_eq!(further, [pages_from(1031, 1331), pages_from(8318, 8938)].into());
}

#[test]
fn a_long_stream_is_not_all_of_a_window_that_also_touches_pages_at_random() {
    for with_lone_touches in [false, true] {
        let (mut streams, mut page) = (Streams::default(), PageNumber(1000));
        for turn in 1..20 {
            page = streams.after(page).map_or(PageNumber(page.0 + 1), |span| span.end.page());
            if with_lone_touches {
                streams.after(PageNumber(100_000 * turn));
            }
        }
        assert_eq!(streams.bring_all(), !with_lone_touches);
    }
}

#[test]
fn a_stream_that_reaches_the_end_of_its_mapping_is_not_taken_to_go_on() {
    use crate::model::{Region, RegionKind};

    let region = |span| Region {
        span,
        readable: true,
        writable: true,
        executable: false,
        shared: false,
        huge: false,
        kind: RegionKind::Anonymous,
    };
    let regions = [pages_from(100, 200), pages_from(200, 300)].map(region).into();
    let process = Process { regions, ..Process::default() };
    let parts = |first, end| mapped_parts([pages_from(first, end)].into_iter(), &process);
    assert_eq!(parts(150, 250), Some(vec![pages_from(150, 200), pages_from(200, 250)]));
    assert_eq!([parts(250, 350), parts(50, 150)], [None, None]);
}
