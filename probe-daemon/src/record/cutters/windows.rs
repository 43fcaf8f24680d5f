//! Cuts the windows of one snapshot, each for another of its running threads, and puts them in the spool.

use std::collections::BTreeSet;

use super::{Cutters, Job};
use crate::arch::level::Level;
use crate::model::{PAGE_BYTES, PageNumber, WindowCode, WindowEntry};
use crate::record::Error;
use crate::record::attempt::{Kept, Miss, Moment};
use crate::replay::cut::{self, Cut, CutError, Material};
use crate::sys::shortage;

/// Threads that take turns in a replay give the same window, whichever is first. It shows by this share of its pages.
const SAME_WORK: f64 = 0.8;

fn does_same_work(pages: &BTreeSet<PageNumber>, other: &BTreeSet<PageNumber>) -> bool {
    pages.intersection(other).count() as f64 >= SAME_WORK * pages.len().min(other.len()) as f64
}

impl Cutters<'_> {
    /// Up to `wanted` outcomes. A thread that only repeats the work of another has none.
    pub(super) fn cut(
        &self,
        Job { moment, snapshot, clocks, turn, .. }: Job,
        number: usize,
        wanted: usize,
    ) -> Result<Vec<Result<Kept, Miss>>, Error> {
        let resident_bytes = snapshot.resident_bytes;
        let (process, calls, memory) = (&snapshot.process, &snapshot.calls[..], &*snapshot.memory);
        let running = process.threads.iter().filter(|thread| thread.running).count();
        let turns = turn.map_or(number..number + wanted.min(running).max(1), |it| it..it + 1);
        let draft = |turn| {
            let material = Material { process, calls, memory, resident_bytes, clocks, turn };
            cut::draft(&material, &self.options)
        };
        let drafts = Vec::from_iter(turns.map(draft));
        drop(snapshot);

        let (mut outcomes, mut seen) = (Vec::new(), Vec::new());
        for draft in drafts {
            let pages = draft.as_ref().map(cut::Draft::pages).unwrap_or_default();
            if seen.iter().any(|other| does_same_work(&pages, other) && !pages.is_empty()) {
                continue;
            }
            match draft.and_then(|draft| draft.finish_with_code(&self.options)) {
                // Some steps carry on without a replay that fails.
                _ if shortage::check().is_err() => outcomes.push(Err(Miss::for_lack_of_memory())),
                Ok((cut, code)) => {
                    outcomes.push(Ok(self.keep(moment, resident_bytes, cut, code)?));
                    seen.push(pages);
                }
                Err(CutError::Sandbox(error)) => return Err(error.into()),
                Err(error) => {
                    tracing::debug!(at = moment.elapsed, %error, "no window");
                    outcomes.push(Err(Miss::of(&error, turn.is_some())));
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
