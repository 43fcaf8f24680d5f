//! The snapshots and windows that the cutters hold, and what to cut next.

use std::collections::VecDeque;

use super::Job;
use super::windows::OpenSnapshot;
use crate::capture::Method;
use crate::record::Error;
use crate::record::assemble::{ENOUGH_WINDOWS, TOUCHED_BUDGET_BYTES};
use crate::record::attempt::{Attempt, Moment, most_redundant};
use crate::sys::shortage;

/// Even an idle core shares the last cache with the program, which loses up to a tenth of its speed to a cutter.
/// So this many snapshots are left until it has ended.
/// Early ones are often thinned out before then.
const LEFT_FOR_LATER: usize = 8;
const LEFT_FOR_LATER_BYTES: u64 = 1 << 30;
/// Keeping a snapshot open costs a replay, so a reserve is kept only while this few are still waiting.
const RESERVE_AMONG_LAST: usize = 3;
/// Once there are so many windows, those to come are taken to be no smaller than the smallest.
const SIZES_TO_JUDGE_BY: usize = 4;

#[derive(Default)]
pub struct State {
    pub waiting: Vec<Job>,
    /// A snapshot is being taken.
    pub capturing: bool,
    pub working: usize,
    /// How many may work at once.
    pub allowed: usize,
    pub started: usize,
    pub patient_bytes: u64,
    /// The user has limited the overhead, so none is cut before it has to be.
    pub sparing: bool,
    pub attempts: Vec<Attempt>,
    pub failure: Option<Error>,
    /// Once the watch has ended, how many may have been started.
    pub released: usize,
    /// The watch has ended and the work need not be paced, so snapshots give further windows where there are too few.
    pub filling_up: bool,
    /// Snapshots that have given a window, and can give another.
    pub open: VecDeque<OpenSnapshot>,
    pub closed: bool,
}

impl State {
    pub fn waiting_bytes(&self) -> u64 {
        self.waiting.iter().map(|job| job.bytes).sum()
    }

    /// A fork that is still alive costs the program a fault for each page that it writes.
    fn is_urgent(&self) -> bool {
        self.waiting_bytes() > self.patient_bytes
            || self.waiting.iter().any(|job| job.snapshot.method == Method::HeldFork)
    }

    pub fn may_start(&self) -> bool {
        let few =
            self.waiting.len() <= LEFT_FOR_LATER && self.waiting_bytes() <= LEFT_FOR_LATER_BYTES;
        let can_wait = self.started >= self.released && (few || self.sparing);
        let allowed = if can_wait { 0 } else { self.allowed };
        self.to_start() > 0
            && shortage::check().is_ok()
            && self.working < allowed.max(self.is_urgent().into())
    }

    pub fn holds_snapshots(&self) -> bool {
        self.capturing || self.working > 0 || !self.waiting.is_empty() || !self.open.is_empty()
    }

    /// How many windows there will be, if none fails and no snapshot gives a further one.
    fn expected(&self) -> usize {
        self.kept().count() + self.working + self.waiting.len()
    }

    pub fn to_start(&self) -> usize {
        self.waiting.len() + ENOUGH_WINDOWS.saturating_sub(self.expected()).min(self.open.len())
    }

    /// Whether a snapshot should stay open for a further window. One does so in case that others fail.
    pub fn may_need_more(&self) -> bool {
        let in_reserve = self.open.is_empty() && self.waiting.len() <= RESERVE_AMONG_LAST;
        self.filling_up
            && (self.expected() < ENOUGH_WINDOWS || in_reserve && self.expected() == ENOUGH_WINDOWS)
    }

    /// A waiting snapshot whose window would only be dropped, because the windows are too large for so many.
    pub fn spare(&self) -> Option<Moment> {
        let sizes =
            self.attempts.iter().flat_map(|it| &it.outcome).map(|it| it.entry.touched_bytes);
        let sizes = Vec::from_iter(sizes);
        let least = *sizes.iter().min().filter(|_| sizes.len() >= SIZES_TO_JUDGE_BY)?;
        let others = self.expected().checked_sub(1).filter(|&others| others >= ENOUGH_WINDOWS)?;
        let moments = self.moments();
        let is_waiting =
            |moment: &Moment| self.waiting.iter().any(|job| job.moment.elapsed == moment.elapsed);
        let spare = most_redundant(&moments, is_waiting)?;
        let bytes = sizes.iter().sum::<u64>() + least * (others - sizes.len()) as u64;
        (bytes > TOUCHED_BUDGET_BYTES).then_some(moments[spare])
    }

    /// Those of the windows and of the waiting snapshots, in order.
    pub fn moments(&self) -> Vec<Moment> {
        let mut moments =
            Vec::from_iter(self.kept().chain(self.waiting.iter().map(|job| job.moment)));
        moments.sort_by(|a, b| a.elapsed.total_cmp(&b.elapsed));
        moments
    }

    pub fn kept(&self) -> impl Iterator<Item = Moment> {
        self.attempts.iter().filter(|attempt| attempt.outcome.is_ok()).map(|attempt| attempt.moment)
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use nix::unistd::Pid;

    use super::*;
    use crate::capture::{LogEnd, Snapshot};
    use crate::image::Spool;
    use crate::model::{Pages, Process, Window, WindowEntry};
    use crate::record::attempt::Kept;
    use crate::replay::cut::Clocks;

    fn job(elapsed: f64) -> Job {
        let snapshot = Snapshot {
            process: Process::default(),
            calls: Vec::new(),
            log_end: LogEnd::TimeReached,
            memory: Box::new(Pages::new()),
            method: Method::Copy,
            resident_bytes: 0,
            taken: Instant::now(),
            pause: Duration::ZERO,
            cost: Duration::ZERO,
        };
        let moment = Moment { elapsed, cpu_seconds: elapsed, phase: 0, pid: 1, stage: 0 };
        Job { moment, snapshot, clocks: Clocks::of(Pid::this()), turn: None, bytes: 0 }
    }

    /// The snapshots of these times are `waiting`, and so many later ones have given windows of `mib` each.
    fn after_the_watch(waiting: &[f64], windows: u32, mib: u64) -> State {
        let id = Spool::new().unwrap().put(&Window::default()).unwrap();
        let entry = WindowEntry { touched_bytes: mib << 20, ..WindowEntry::default() };
        let attempt = |number| Attempt {
            moment: job(10.0 + f64::from(number)).moment,
            outcome: Ok(Kept { id, entry: entry.clone(), places: [].into() }),
        };
        State {
            waiting: waiting.iter().copied().map(job).collect(),
            attempts: (0..windows).map(attempt).collect(),
            filling_up: true,
            ..State::default()
        }
    }

    #[test]
    fn an_open_snapshot_makes_up_for_a_window_that_fails() {
        let mut state = State { working: 1, ..after_the_watch(&[], 7, 1) };
        assert!(state.may_need_more());
        state.open.push_back(OpenSnapshot::new(job(1.0), 0));
        assert_eq!((state.may_need_more(), state.to_start()), (false, 0));
        state.working = 0;
        assert_eq!(state.to_start(), 1);
    }

    #[test]
    fn a_snapshot_is_spare_only_among_more_than_enough_large_windows() {
        let spare = |windows, mib| {
            after_the_watch(&[1.0, 4.0, 4.5, 8.0], windows, mib).spare().map(|it| it.elapsed)
        };
        assert_eq!([spare(5, 30), spare(4, 30), spare(5, 10)], [Some(4.0), None, None]);
        let many = Vec::from_iter((0..9).map(f64::from));
        assert!(after_the_watch(&many, 1, 30).spare().is_none());
    }
}
