//! Writes the sections of an image: the saved files, then the memory of each process.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::describe::Described;
use super::drain::Drain;
use super::output::{Cancellation, Output};
use super::pages::Piece;
use super::prefault::{FEWEST_PIECES, Prefaulter};
use super::snapshot::Snapshot;
use super::{RESERVE_BYTES, Summary};
use crate::model::PAGE_BYTES;
use crate::restart::error::{Doing, JobError, Result};
use crate::restart::format::{CHUNK_BYTES, Chunk, Mark, Space};
use crate::restart::job::Job;
use crate::sys::headroom::Headroom;

const BETWEEN_MEMORY_CHECKS: Duration = Duration::from_millis(5);
/// Each holds a few descriptors.
const MOST_PREFAULTERS: usize = 64;

/// The pieces of the saved files that must be read while the job is stopped, or of the others.
pub fn file_pieces(described: &Described, volatile: bool) -> Result<Vec<Piece<'_>>> {
    let mut pieces = Vec::new();
    for (index, sources) in
        (0..).zip(&described.sources).filter(|(_, it)| it.is_volatile() == volatile)
    {
        let extents = sources.extents().doing("read a file of the job")?;
        pieces.extend(extents.into_iter().map(|extent| Piece::File { index, extent }));
    }
    Ok(pieces)
}

/// For each process that is a template, the place of the last that it is the template of.
fn last_uses(job: &Job) -> HashMap<i32, usize> {
    job.processes()
        .enumerate()
        .filter_map(|(place, (member, _))| Some((member.cloning.template()?, place)))
        .collect()
}

/// Prefaulting gives a fork its own copy of every page, so it is not for processes that share theirs.
pub fn prefaulters<'a>(
    job: &Job,
    snapshots: &[Snapshot],
    headroom: &'a Headroom,
) -> Result<Vec<Prefaulter<'a>>> {
    let (templates, mut prefaulters) = (last_uses(job), Vec::new());
    for (snapshot, (member, process)) in snapshots.iter().zip(job.processes()) {
        let bytes: u64 =
            process.layout.mappings.iter().map(|mapping| mapping.anonymous_bytes).sum();
        let shares = member.cloning.keeps_memory || templates.contains_key(&member.identity.pid);
        if !shares
            && bytes >= (FEWEST_PIECES * CHUNK_BYTES) as u64
            && prefaulters.len() < MOST_PREFAULTERS
        {
            let memory = snapshot.memory(None)?;
            let spans = snapshot
                .pieces(&memory, &process.layout)?
                .iter()
                .filter_map(Piece::writable_span)
                .collect();
            prefaulters.extend(Prefaulter::new(snapshot.pid, memory.own, spans, headroom));
        }
    }
    Ok(prefaulters)
}

/// Counts what is written, and watches over the job meanwhile.
pub struct Progress<'a> {
    pub summary: Summary,
    /// The private memory that a restart will take.
    pub memory_bytes: u64,
    cancellation: &'a Cancellation<'a>,
    expected_bytes: u64,
    checked_at: Instant,
}

impl<'a> Progress<'a> {
    pub fn new(
        summary: Summary,
        described: &Described,
        cancellation: &'a Cancellation<'a>,
    ) -> Self {
        Self {
            summary,
            memory_bytes: 0,
            cancellation,
            expected_bytes: described.own_bytes,
            checked_at: Instant::now(),
        }
    }

    fn count(&mut self, chunk: &Chunk) {
        let [stored, inherited] = [Mark::Stored, Mark::Inherited].map(|mark| chunk.count(mark));
        self.summary.stored_pages += stored;
        self.summary.inherited_pages += inherited;
        if let Space::Memory(_) = chunk.space {
            self.memory_bytes += (stored + inherited) as u64 * PAGE_BYTES;
            let [done, total] = [self.memory_bytes, self.expected_bytes.max(self.memory_bytes)]
                .map(|bytes| bytes >> 20);
            self.cancellation.events.progress("writing the checkpoint", done, Some(total));
        }
    }

    /// The forks hold the old copy of every page that the job changes. Should it need that room, they go at once.
    fn watch(&mut self, forks: Option<(&[Snapshot], &Headroom)>) -> Result<()> {
        if self.cancellation.is_asked_for() {
            return Err(JobError::Cancelled);
        }
        let Some((snapshots, headroom)) =
            forks.filter(|_| self.checked_at.elapsed() >= BETWEEN_MEMORY_CHECKS)
        else {
            return Ok(());
        };
        self.checked_at = Instant::now();
        if headroom.free() >= RESERVE_BYTES / 2 {
            return Ok(());
        }
        snapshots.iter().for_each(Snapshot::abandon);
        Err(JobError::busy(snapshots[0].pid, "it came to need the memory that the checkpoint held"))
    }

    /// `done` is told of each piece. `forks` are those of a job that runs on, with the limits on its memory.
    pub fn write(
        &mut self,
        drain: &Drain<Output>,
        pieces: Vec<Piece>,
        forks: Option<(&[Snapshot], &Headroom)>,
        done: impl Fn(&Piece) -> Result<()>,
    ) -> Result<()> {
        let failed = &self.cancellation.failed;
        drain.run(pieces, |written| {
            written.iter().for_each(|(_, chunk)| self.count(chunk));
            let turn =
                self.watch(forks).and_then(|()| written.map_or(Ok(()), |(piece, _)| done(piece)));
            turn.inspect_err(|_| failed.store(true, Relaxed))
        })
    }

    /// Writes a section for each process, and lets go of each fork as soon as no process has yet to be compared with it.
    pub fn write_processes(
        &mut self,
        drain: &Drain<Output>,
        job: &Job,
        snapshots: &[Snapshot],
        headroom: Option<&Headroom>,
    ) -> Result<()> {
        let (processes, last_uses): (Vec<_>, _) = (job.processes().collect(), last_uses(job));
        let places: HashMap<i32, usize> =
            processes.iter().map(|(member, _)| member.identity.pid).zip(0..).collect();
        for (place, (snapshot, (member, process))) in snapshots.iter().zip(&processes).enumerate() {
            let template = member.cloning.template().map(|id| (id, places[&id]));
            let memory = snapshot
                .memory(template.map(|(_, at)| (&snapshots[at], &processes[at].1.layout)))?;
            let pieces = snapshot.pieces(&memory, &process.layout)?;
            let is_template = last_uses.contains_key(&member.identity.pid);
            let release = |piece: &Piece| match piece.writable_span() {
                Some(span) if !is_template && span.len() == CHUNK_BYTES as u64 => {
                    snapshot.release(span)
                }
                _ => Ok(()),
            };
            let written =
                self.write(drain, pieces, headroom.map(|headroom| (snapshots, headroom)), release);
            let used = [Some(place), template.map(|(_, at)| at)];
            match written {
                Err(error) if error.is_busy() => return Err(error),
                written => used
                    .into_iter()
                    .flatten()
                    .try_for_each(|at| snapshots[at].confirm())
                    .and(written)?,
            }
            let done = template.filter(|(id, _)| last_uses[id] == place).map(|(_, at)| at);
            done.into_iter()
                .chain((!is_template).then_some(place))
                .for_each(|at| snapshots[at].abandon());
            drain.writer.end_section().map_err(JobError::Output)?;
        }
        Ok(())
    }
}
