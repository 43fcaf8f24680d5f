//! Cuts the windows of one snapshot, for several of its running threads and one after another, and puts them in the spool.

use std::collections::{BTreeSet, VecDeque};

use super::{Cutters, Job, MOST_WINDOWS_OF_ONE};
use crate::arch::level::Level;
use crate::capture::Method;
use crate::model::{PAGE_BYTES, PageNumber, WindowCode, WindowEntry};
use crate::record::Error;
use crate::record::attempt::{Kept, Miss, Moment};
use crate::replay::cut::{self, Cursor, Cut, CutError, Draft, Material};
use crate::sys::shortage;

/// Threads that take turns in a replay give the same window, whichever is first. It shows by this share of its pages.
const SAME_WORK: f64 = 0.8;

fn does_same_work(pages: &BTreeSet<PageNumber>, other: &BTreeSet<PageNumber>) -> bool {
    pages.intersection(other).count() as f64 >= SAME_WORK * pages.len().min(other.len()) as f64
}

/// A snapshot from which windows are being cut.
pub struct OpenSnapshot {
    job: Job,
    /// Where windows can start: at the snapshot for each running thread, by its turn, and then where one has ended.
    starts: VecDeque<(usize, Option<Cursor>)>,
    /// The pages of each thread's first window.
    seen: Vec<BTreeSet<PageNumber>>,
    /// How many more windows it may give.
    left: usize,
}

/// Half a window, which no longer needs its snapshot.
pub struct Drafted {
    draft: Result<Draft, CutError>,
    /// Only the failure of a thread's first window says something about the program.
    is_first: bool,
    is_partial: bool,
    moment: Moment,
    resident_bytes: u64,
}

impl OpenSnapshot {
    /// Snapshots start with different threads, by their `number`.
    pub fn new(job: Job, number: usize) -> Self {
        // A partial copy has the pages of one window, and a held fork costs the program for as long as it lives.
        let gives_one = job.turn.is_some() || job.snapshot.method == Method::HeldFork;
        let left = if gives_one { 1 } else { MOST_WINDOWS_OF_ONE };
        let running = job.snapshot.process.threads.iter().filter(|thread| thread.running).count();
        let turns = (job.turn.unwrap_or(number)..).take(running.clamp(1, left));
        Self { starts: turns.map(|turn| (turn, None)).collect(), seen: Vec::new(), left, job }
    }

    pub fn moment(&self) -> Moment {
        self.job.moment
    }

    pub fn has_more(&self) -> bool {
        self.left > 0 && !self.starts.is_empty()
    }

    /// The next window that does other work than the rest. A later one can follow it only if it is asked to `go_on`.
    pub fn draft(&mut self, options: &cut::Options, go_on: bool) -> Option<Drafted> {
        let Job { moment, ref snapshot, clocks, turn: only_turn, .. } = self.job;
        let (process, calls, memory) = (&snapshot.process, &snapshot.calls[..], &*snapshot.memory);
        let resident_bytes = snapshot.resident_bytes;
        self.left -= 1;
        loop {
            let (turn, cursor) = self.starts.pop_front()?;
            let material = Material { process, calls, memory, resident_bytes, clocks, turn };
            let is_first = cursor.is_none();
            let draft = cut::draft_at(&material, cursor, options, go_on && self.left > 0);
            if let (true, Ok((draft, _))) = (is_first, &draft) {
                let pages = draft.pages();
                if self.seen.iter().any(|other| does_same_work(&pages, other)) {
                    continue;
                }
                self.seen.push(pages);
            }
            let draft = draft.map(|(draft, next)| {
                self.starts.extend(next.map(|cursor| (turn, Some(cursor))));
                draft
            });
            let is_partial = only_turn.is_some();
            return Some(Drafted { draft, is_first, is_partial, moment, resident_bytes });
        }
    }
}

impl Cutters<'_> {
    /// `None` for a failure that says nothing about the program.
    pub(super) fn complete(&self, drafted: Drafted) -> Result<Option<Result<Kept, Miss>>, Error> {
        let Drafted { draft, is_first, is_partial, moment, resident_bytes } = drafted;
        match draft.and_then(|draft| draft.finish_with_code(&self.options)) {
            // Some steps carry on without a replay that fails.
            _ if shortage::check().is_err() => Ok(Some(Err(Miss::for_lack_of_memory()))),
            Ok((cut, code)) => Ok(Some(Ok(self.keep(moment, resident_bytes, cut, code)?))),
            Err(CutError::Sandbox(error)) => Err(error.into()),
            Err(error) => {
                tracing::debug!(at = moment.elapsed, is_first, %error, "no window");
                Ok(is_first.then(|| Err(Miss::of(&error, is_partial))))
            }
        }
    }

    fn keep(
        &self,
        moment: Moment,
        resident_bytes: u64,
        cut: Cut,
        code: WindowCode,
    ) -> Result<Kept, Error> {
        let Cut { window, cpu_features, places, in_place_seconds } = cut;
        let touched_bytes = window.pages.len() as u64 * PAGE_BYTES;
        tracing::debug!(at = moment.elapsed, touched_bytes, in_place_seconds, course = ?window.script.course, "window");
        let (chosen_for, held) = (self.held_to.or_else(Level::here), self.held_to.is_some());
        let id = self.spool.put_with(&window, WindowCode { chosen_for, held, ..code })?;
        let entry = WindowEntry {
            cpu_features,
            resident_bytes,
            touched_bytes,
            in_place_seconds,
            ..WindowEntry::default()
        };
        Ok(Kept { id, places: places.into(), entry })
    }
}
