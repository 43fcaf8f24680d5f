//! Cuts the windows of one snapshot, for several of its running threads and one after another, and puts them in the spool.

use std::collections::{BTreeSet, VecDeque};

use super::{Cutters, Job};
use crate::arch::level::Level;
use crate::model::{PAGE_BYTES, PageNumber, WindowCode, WindowEntry};
use crate::record::Error;
use crate::record::attempt::{Kept, Miss, Moment};
use crate::replay::cut::{Cursor, Cut, CutError, Draft, Material};
use crate::sys::shortage;

/// Threads that take turns in a replay give the same window, whichever is first. It shows by this share of its pages.
const SAME_WORK: f64 = 0.8;

fn does_same_work(pages: &BTreeSet<PageNumber>, other: &BTreeSet<PageNumber>) -> bool {
    pages.intersection(other).count() as f64 >= SAME_WORK * pages.len().min(other.len()) as f64
}

impl Cutters<'_> {
    /// The first window of each running thread that does other work than the rest, and then later ones of theirs in turn.
    /// Only the failure of a first one says something about the program.
    fn drafts(
        &self,
        materials: &[Material],
        wanted: usize,
    ) -> Vec<(Result<Draft, CutError>, bool)> {
        let (mut drafts, mut seen, mut cursors) = (Vec::new(), Vec::new(), VecDeque::new());
        for material in materials {
            let first = Cursor::new(material).and_then(|mut cursor| {
                let draft = cursor.draft(&self.options, wanted > drafts.len() + 1)?;
                Ok((draft.pages(), draft, cursor))
            });
            match first {
                Ok((pages, ..)) if seen.iter().any(|it| does_same_work(&pages, it)) => {}
                Ok((pages, draft, cursor)) => {
                    seen.push(pages);
                    drafts.push((Ok(draft), true));
                    cursors.push_back(cursor);
                }
                Err(error) => drafts.push((Err(error), true)),
            }
        }
        while drafts.len() < wanted
            && let Some(mut cursor) = cursors.pop_front()
        {
            if cursor.has_more() {
                drafts.push((cursor.draft(&self.options, wanted > drafts.len() + 1), false));
                cursors.push_back(cursor);
            }
        }
        drafts
    }

    /// Up to `wanted` outcomes, which must be one for a partial copy.
    pub(super) fn cut(
        &self,
        Job { moment, snapshot, clocks, turn, .. }: Job,
        number: usize,
        wanted: usize,
    ) -> Result<Vec<Result<Kept, Miss>>, Error> {
        let resident_bytes = snapshot.resident_bytes;
        let (process, calls, memory) = (&snapshot.process, &snapshot.calls[..], &*snapshot.memory);
        let running = process.threads.iter().filter(|thread| thread.running).count();
        let first = turn.unwrap_or(number);
        let material = |turn| Material { process, calls, memory, resident_bytes, clocks, turn };
        let materials = Vec::from_iter((first..first + wanted.min(running).max(1)).map(material));
        let drafts = self.drafts(&materials, wanted);
        drop(snapshot);

        let mut outcomes = Vec::new();
        for (draft, is_first) in drafts {
            match draft.and_then(|draft| draft.finish_with_code(&self.options)) {
                // Some steps carry on without a replay that fails.
                _ if shortage::check().is_err() => outcomes.push(Err(Miss::for_lack_of_memory())),
                Ok((cut, code)) => {
                    outcomes.push(Ok(self.keep(moment, resident_bytes, cut, code)?))
                }
                Err(CutError::Sandbox(error)) => return Err(error.into()),
                Err(error) => {
                    tracing::debug!(at = moment.elapsed, is_first, %error, "no window");
                    outcomes.extend(is_first.then(|| Err(Miss::of(&error, turn.is_some()))));
                }
            }
        }
        Ok(outcomes)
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
