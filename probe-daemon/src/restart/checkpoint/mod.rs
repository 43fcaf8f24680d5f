//! Takes a checkpoint.
//!
//! The job is stopped (`tree`) for as long as it takes to read its kernel state (`describe`) and to fork each
//! process (`snapshot`). It then runs on, while the forks' pages are written behind it (`pages`, `drain`),
//! and a spare core takes page faults for it (`relief`).

mod base;
mod describe;
mod drain;
mod pages;
mod rehearsal;
mod relief;
mod snapshot;
mod soft_dirty;
mod summary;
mod tree;

use std::fs::File;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

pub use self::base::Base;
use self::drain::Work;
use self::pages::Piece;
use self::rehearsal::Rehearsal;
use self::relief::Relief;
use self::snapshot::Snapshot;
pub use self::summary::{Comparison, Summary};
use self::tree::{Found, Member};
pub use self::tree::{OMIT_VARIABLE, Scope};
use super::destination::Destination;
use super::error::{Doing, JobError, Result};
use super::format::{Lineage, Mark, Space, Writer, workers};
use super::job::{Job, Life};
use super::proc::Fields;
use super::state::layout::LARGEST_EMBEDDED_BYTES;
use super::state::saved_files::extents;
use crate::events::Subscriber;
use crate::sys::headroom::Headroom;
use crate::sys::ptrace::{FrozenCopy, StoppedProcess};
use crate::sys::relay;

#[derive(Default)]
pub struct CheckpointOptions {
    /// Keep the job stopped until the result is dropped, so that it does nothing that the image lacks.
    pub hold: bool,
    pub uncompressed: bool,
    /// Put even very large mapped files in the image.
    pub embed_everything: bool,
    /// Leave out the pages that this image has.
    pub base: Option<Base>,
    /// Have the kernel note which pages change from now on, for an incremental image to come.
    pub track_changes: bool,
}

/// A checkpoint that is safely on disk. A job that was held runs on when this is dropped.
pub struct Taken {
    pub summary: Summary,
    pids: Vec<Pid>,
    _held: Vec<Member>,
}

impl Taken {
    /// Sends `signal` to every process of the job.
    pub fn signal(self, signal: i32) {
        self.pids.iter().for_each(|&pid| relay::send(pid, signal));
    }
}

/// What the pause has gathered.
struct Paused {
    job: Job,
    /// One for each of the job's living processes.
    snapshots: Vec<Snapshot>,
    /// One for each of its saved files.
    copies: Vec<File>,
    comparison: Comparison,
    /// Set once the job runs on, if it leaves cores idle: how many, and the limits on its memory.
    spare: Option<(usize, Headroom)>,
}

fn living(members: &mut [Member]) -> impl Iterator<Item = (Pid, &mut StoppedProcess)> {
    members.iter_mut().filter_map(|member| match &mut member.found {
        Found::Stopped(stopped) => Some((member.pid, stopped)),
        _ => None,
    })
}

/// A fork of each process, or why the job is better off staying stopped.
fn fork_all(
    members: &mut [Member],
    rehearsal: &mut Rehearsal,
) -> std::result::Result<Vec<FrozenCopy>, String> {
    let private =
        |(pid, _)| Fields::status(pid).map_or(0, |status| status.number("RssAnon", 10) << 10);
    let free = rehearsal.headroom.get_or_insert_with(|| Headroom::of(members[0].pid)).free();
    if living(members).map(private).sum::<u64>() > free {
        return Err("there is no room for a second copy of its memory".into());
    }
    let fork = |(pid, stopped)| {
        snapshot::fork(pid, stopped, rehearsal).map_err(|hazard| hazard.to_string())
    };
    living(members).map(fork).collect()
}

impl Paused {
    fn gather(
        members: &mut [Member],
        rehearsal: &Rehearsal,
        options: &CheckpointOptions,
        id: u64,
    ) -> Result<Self> {
        let largest_embedded =
            if options.embed_everything { u64::MAX } else { LARGEST_EMBEDDED_BYTES };
        let (job, copies) = describe::describe(members, rehearsal, largest_embedded)?;
        let mut comparison =
            if options.base.is_some() { Comparison::Hashes } else { Comparison::None };
        let mut snapshots = Vec::new();
        for ((pid, _), (identity, process)) in living(members).zip(job.processes()) {
            let clean = options
                .base
                .as_ref()
                .map(|base| soft_dirty::clean_pages(pid, &process.layout, base.id));
            let clean = clean.transpose()?.flatten();
            if clean.is_some() {
                comparison = Comparison::SoftDirty;
            }
            if options.track_changes {
                soft_dirty::track_from(pid, &process.layout, id)?;
            }
            snapshots.push(Snapshot::new(pid, identity.pid, clean)?);
        }
        Ok(Self { job, snapshots, copies, comparison, spare: None })
    }

    fn hand_over(&mut self, forks: Vec<FrozenCopy>, base: Option<&Base>) -> Result<()> {
        let mut each = self.snapshots.iter_mut().zip(self.job.processes()).zip(forks);
        each.try_for_each(|((snapshot, (_, process)), fork)| {
            snapshot.hand_over(fork, &process.layout, base)
        })
    }

    fn settle(&mut self) -> Result<()> {
        let layouts = self.job.members.iter_mut().filter_map(|member| match &mut member.life {
            Life::Alive(process) => Some(&mut process.layout),
            Life::Ended(_) => None,
        });
        self.snapshots
            .iter_mut()
            .zip(layouts)
            .try_for_each(|(snapshot, layout)| snapshot.settle(layout))
    }

    fn work(&self) -> Result<Work<'_>> {
        let (mut pieces, mut reliefs) = (Vec::new(), Vec::new());
        for (snapshot, (_, process)) in self.snapshots.iter().zip(self.job.processes()) {
            let own = snapshot.pieces(&process.layout)?;
            if let Some((_, headroom)) = &self.spare {
                reliefs.extend(Relief::new(snapshot.pid, &snapshot.still, &own, headroom));
            }
            pieces.extend(own);
        }
        for ((index, from), file) in (0..).zip(&self.copies).zip(&self.job.files) {
            let ranges = extents(from, 0..file.bytes).doing("read the copy of a file")?;
            pieces.extend(ranges.into_iter().map(|range| Piece::File { index, from, range }));
        }
        let threads = self.spare.as_ref().map_or(usize::MAX, |spare| spare.0).min(workers());
        Ok(Work { pieces, reliefs, threads })
    }

    /// Writes the image, and lets go of the forks. The summary lacks its times.
    fn write(
        self,
        out: &mut Destination,
        lineage: &Lineage,
        options: &CheckpointOptions,
        events: &dyn Subscriber,
    ) -> Result<Summary> {
        let writer = Writer::start(out, lineage, &self.job, !options.uncompressed)
            .map_err(JobError::Output)?;
        let mut summary = Summary::of(&self.job, self.comparison);
        let work = self.work()?;
        let (mut done, total) = (0, work.pieces.len() as u64);
        drain::drain(work, options.base.as_ref(), &writer, |piece, chunk| {
            summary.stored_pages += chunk.count(Mark::Stored);
            summary.inherited_pages += chunk.count(Mark::Inherited);
            let owner = self
                .snapshots
                .iter()
                .find(|snapshot| chunk.space == Space::Memory(snapshot.still.id));
            if let (Some(span), Some(owner)) = (piece.writable_span(), owner) {
                owner.release(span)?;
            }
            done += 1;
            events.progress("writing the checkpoint", done, Some(total));
            if events.cancelled() || relay::asked_to_stop() {
                Err(JobError::Cancelled)
            } else {
                Ok(())
            }
        })?;
        self.snapshots.iter().try_for_each(Snapshot::confirm)?;
        Ok(Summary { bytes: writer.finish().map_err(JobError::Output)?, ..summary })
    }
}

/// Writes an image of the processes in `scope`. Whatever fails, they run on unharmed.
pub fn checkpoint(
    scope: Scope,
    mut destination: Destination,
    options: &CheckpointOptions,
    events: &dyn Subscriber,
) -> Result<Taken> {
    let started = Instant::now();
    super::allow_many_descriptors();
    let base = options
        .base
        .as_ref()
        .map(|base| Ok::<_, JobError>((base.name_from(&destination)?, base.id)));
    let lineage = Lineage { id: fastrand::u64(..), base: base.transpose()? };
    let mut rehearsal = if options.hold { Rehearsal::default() } else { Rehearsal::of(scope) };

    let stopped_at = Instant::now();
    let mut members = tree::freeze(scope)?;
    let pids = living(&mut members).map(|(pid, _)| pid).collect();
    let mut paused = Paused::gather(&mut members, &rehearsal, options, lineage.id)?;
    let mut pause: Option<Duration> = None;
    let mut _aside = None;
    match (!options.hold).then(|| fork_all(&mut members, &mut rehearsal)) {
        Some(Ok(forks)) => {
            paused.hand_over(forks, options.base.as_ref())?;
            members.clear();
            pause = Some(stopped_at.elapsed());
            if rehearsal.spare_cores > 0 {
                _aside = relief::step_aside(&rehearsal.busy);
                paused.spare = rehearsal.headroom.map(|limits| (rehearsal.spare_cores, limits));
            }
            paused.settle()?;
        }
        Some(Err(why)) => {
            events.notice(format!("the job stays stopped while its image is written: {why}"))
        }
        None => {}
    }

    paused.job.open.warn_of_strays(events);
    let summary = paused.write(&mut destination, &lineage, options, events)?;
    if !options.hold {
        members.clear();
        pause.get_or_insert(stopped_at.elapsed());
    }
    destination.commit()?;
    let pause_seconds = pause.unwrap_or(stopped_at.elapsed()).as_secs_f64();
    let summary = Summary { pause_seconds, seconds: started.elapsed().as_secs_f64(), ..summary };
    Ok(Taken { summary, pids, _held: members })
}
