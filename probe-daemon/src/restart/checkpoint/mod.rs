//! Takes a checkpoint.
//!
//! The job is stopped (`tree`) for as long as it takes to read its kernel state (`describe`) and to fork each
//! process (`snapshot`). It then runs on, while the forks' pages are written behind it (`sections`), and a spare
//! core takes page faults for it (`prefault`). A job that is to be killed stays stopped, and is first rebuilt
//! on trial (`proof`).

mod base;
mod cloning;
mod describe;
mod drain;
mod lending;
mod orphans;
mod output;
mod pages;
mod prefault;
mod prescan;
mod proof;
mod sections;
mod snapshot;
mod soft_dirty;
mod stop;
mod summary;
mod transfers;
mod tree;

use std::os::fd::RawFd;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

pub use self::base::Base;
use self::describe::Described;
use self::drain::Drain;
use self::output::{Cancellation, Output};
use self::pages::{Piece, Staged};
use self::prescan::Prescan;
pub(crate) use self::proof::become_owner;
use self::sections::Progress;
use self::snapshot::Snapshot;
pub use self::summary::{Comparison, Summary};
use self::tree::Member;
pub use self::tree::{OMIT_VARIABLE, Scope};
use super::destination::Destination;
use super::error::{JobError, Result};
use super::format::{Lineage, Writer, workers};
use super::state::layout::LARGEST_EMBEDDED_BYTES;
use super::state::open::abort_connections;
use crate::events::Subscriber;
use crate::sys::headroom::Headroom;
use crate::sys::ptrace::FrozenCopy;
use crate::sys::relay;

/// So much memory is left for a job that runs on to grow into, between two looks at it.
const RESERVE_BYTES: u64 = 64 << 20;
/// So much of the files that must be read during the pause is kept in memory. More is written during it.
const MOST_STAGED_BYTES: u64 = 16 << 20;
/// A job that is in the middle of something runs on for each of these times, and is stopped again.
const RETRY_MILLISECONDS: [u64; 8] = [2, 5, 10, 20, 50, 100, 200, 500];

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

/// What Probe's own commands can ask for beside the options.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Policy {
    /// The job is about to be killed, so fail unless the image is proved to restart.
    pub prove: bool,
    /// Save a connection that leaves the job as closed, rather than refuse it.
    pub close_connections: bool,
}

/// A checkpoint that is safely on disk. A job that was held runs on when this is dropped.
pub struct Taken {
    pub summary: Summary,
    pids: Vec<Pid>,
    connections: Vec<(Pid, RawFd)>,
    _held: Vec<Member>,
}

impl Taken {
    /// Sends `signal` to every process of the job.
    pub fn signal(self, signal: i32) {
        if signal == libc::SIGKILL {
            abort_connections(&self.connections);
        }
        self.pids.iter().for_each(|&pid| relay::send(pid, signal));
    }
}

/// A job that has been stopped and described.
struct Paused {
    members: Vec<Member>,
    described: Described,
    prescan: Prescan,
    since: Instant,
}

impl Paused {
    fn new(
        scope: Scope,
        options: &CheckpointOptions,
        policy: Policy,
        events: &dyn Subscriber,
    ) -> Result<(Self, Vec<String>)> {
        let largest_embedded =
            if options.embed_everything { u64::MAX } else { LARGEST_EMBEDDED_BYTES };
        let attempt = || {
            let mut prescan = if options.hold { Prescan::default() } else { Prescan::of(scope) };
            let (since, mut warnings) = (Instant::now(), Vec::new());
            let mut members = tree::freeze(scope, &mut prescan, &mut warnings)?;
            let described = describe::describe(
                &mut members,
                &prescan,
                (largest_embedded, policy),
                &mut warnings,
            )?;
            Ok((Self { members, described, prescan, since }, warnings))
        };
        for milliseconds in RETRY_MILLISECONDS {
            match attempt() {
                Err(error)
                    if JobError::is_busy(&error)
                        && !events.cancelled()
                        && !relay::asked_to_stop() =>
                {
                    std::thread::sleep(Duration::from_millis(milliseconds));
                }
                outcome => return outcome,
            }
        }
        attempt()
    }

    /// Also says how the pages that the base has will be found.
    fn snapshots(
        &self,
        options: &CheckpointOptions,
        id: u64,
    ) -> Result<(Vec<Snapshot>, Comparison)> {
        let mut comparison =
            if options.base.is_some() { Comparison::Hashes } else { Comparison::None };
        let mut snapshots = Vec::new();
        for (&pid, (member, process)) in
            self.described.pids.iter().zip(self.described.job.processes())
        {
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
            snapshots.push(Snapshot::new(pid, member.identity.pid, clean));
        }
        Ok((snapshots, comparison))
    }

    /// A fork of each process, or why the job is better off staying stopped.
    fn fork_all(&mut self, headroom: &Headroom) -> std::result::Result<Vec<FrozenCopy>, String> {
        if self.described.own_bytes + RESERVE_BYTES > headroom.free() {
            return Err("there is no room for a second copy of its memory".into());
        }
        let living =
            self.members.iter_mut().filter_map(|member| Some((member.pid, member.frozen()?)));
        let forks =
            living.map(|(pid, frozen)| snapshot::fork(pid, &mut frozen.process, &mut self.prescan));
        forks.collect::<std::result::Result<_, _>>().map_err(|hazard| hazard.to_string())
    }

    /// Lets the job run on beside its forks. Returns how long it was stopped.
    fn run_on(
        &mut self,
        snapshots: &mut [Snapshot],
        forks: Vec<FrozenCopy>,
        base: Option<&Base>,
    ) -> Result<Duration> {
        for ((snapshot, (_, process)), fork) in
            snapshots.iter_mut().zip(self.described.job.processes()).zip(forks)
        {
            snapshot.hand_over(fork, &process.layout, base)?;
        }
        self.members.clear();
        Ok(self.since.elapsed())
    }

    /// Writes the image. The summary lacks its whole time, and its pause if the job is still stopped.
    fn write(
        &mut self,
        output: Output,
        lineage: &Lineage,
        (options, policy): (&CheckpointOptions, Policy),
        cancellation: &Cancellation,
    ) -> Result<Summary> {
        let (base, compress) = (options.base.as_ref(), !options.uncompressed);
        let headroom =
            self.prescan.headroom.take().unwrap_or_else(|| Headroom::of(self.described.pids[0]));
        let (mut snapshots, comparison) = self.snapshots(options, lineage.id)?;
        let mut progress = Progress::new(
            Summary::of(&self.described.job, comparison),
            &self.described,
            cancellation,
        );
        let mut threads = if headroom.free() < RESERVE_BYTES { 1 } else { workers() };
        let start = |output, job: &_| {
            Writer::start(output, lineage, job, compress).map_err(JobError::Output)
        };

        // A fork copies neither files nor shared memory.
        let volatile = sections::file_pieces(&self.described, true)?;
        let bytes = volatile.iter().map(Piece::file_bytes).sum::<u64>();
        let (writer, staged): (_, Vec<Staged>) =
            if options.hold || threads == 1 && bytes > 1 << 20 || bytes > MOST_STAGED_BYTES {
                let writer = start(output, &self.described.job)?;
                let drain = Drain {
                    writer: &writer,
                    base,
                    prefaulters: &[],
                    threads,
                    buffers: Default::default(),
                };
                progress.write(&drain, volatile, None, |_| Ok(()))?;
                (Ok(writer), Vec::new())
            } else {
                (Err(output), pages::stage(&volatile, base)?)
            };

        let (mut runs_on, mut _aside) = (false, None);
        match (!options.hold).then(|| self.fork_all(&headroom)) {
            Some(Ok(forks)) => {
                progress.summary.pause_seconds =
                    self.run_on(&mut snapshots, forks, base)?.as_secs_f64();
                runs_on = true;
                if self.prescan.spare_cores > 0 {
                    _aside = prefault::step_aside(&self.prescan.busy);
                    threads = threads.min(self.prescan.spare_cores);
                }
                let processes =
                    self.described.job.members.iter_mut().filter_map(|member| member.process_mut());
                snapshots
                    .iter_mut()
                    .zip(processes)
                    .try_for_each(|(snapshot, process)| snapshot.settle(&mut process.layout))?;
            }
            Some(Err(why)) => cancellation
                .events
                .notice(format!("the job stays stopped while its image is written: {why}")),
            None => {}
        }

        let (job, watched) = (&self.described.job, runs_on.then_some(&headroom));
        let writer = writer.or_else(|output| start(output, job))?;
        let has_spare_core = runs_on && self.prescan.spare_cores > 0;
        let prefaulters = if has_spare_core {
            sections::prefaulters(job, &snapshots, &headroom)?
        } else {
            Vec::new()
        };
        let drain = Drain {
            writer: &writer,
            base,
            prefaulters: &prefaulters,
            threads,
            buffers: Default::default(),
        };
        let pieces = staged
            .iter()
            .map(Piece::Staged)
            .chain(sections::file_pieces(&self.described, false)?)
            .collect();
        progress.write(
            &drain,
            pieces,
            watched.map(|headroom| (&snapshots[..], headroom)),
            |_| Ok(()),
        )?;
        if !self.described.sources.iter().all(|sources| sources.is_unchanged()) {
            return Err(JobError::busy(
                self.described.pids[0],
                "a file that it maps changed while it was being saved",
            ));
        }
        writer.end_section().map_err(JobError::Output)?;
        progress.write_processes(&drain, job, &snapshots, watched)?;
        if policy.prove {
            proof::check_memory(&self.described, progress.memory_bytes)?;
        }
        Ok(Summary { bytes: writer.finish().map_err(JobError::Output)?, ..progress.summary })
    }
}

/// Writes an image of the processes in `scope`. Whatever fails, they run on unharmed.
///
/// Unlike `probe checkpoint --kill`, this does not prove that the image restarts.
pub fn checkpoint(
    scope: Scope,
    destination: Destination,
    options: &CheckpointOptions,
    events: &dyn Subscriber,
) -> Result<Taken> {
    checkpoint_with(scope, destination, options, Policy::default(), events)
}

pub(crate) fn checkpoint_with(
    scope: Scope,
    mut destination: Destination,
    options: &CheckpointOptions,
    policy: Policy,
    events: &dyn Subscriber,
) -> Result<Taken> {
    let started = Instant::now();
    // A job's descriptors may have any number below the hard limit.
    crate::sys::descriptor::allow_many();
    if policy.prove {
        proof::check_destination(&destination)?;
    }
    if Headroom::of(Pid::this()).free() < output::LEAST_BYTES {
        return Err(JobError::unsupported(
            scope.id(),
            "its limit leaves too little memory for Probe itself",
        ));
    }
    let base = options
        .base
        .as_ref()
        .map(|base| Ok::<_, JobError>((base.name_from(&destination)?, base.id)));
    let lineage = Lineage { id: fastrand::u64(..), base: base.transpose()? };
    let cancellation = Cancellation { events, failed: false.into() };
    let output = Output::new(&mut destination, &cancellation);

    let (mut paused, warnings) = Paused::new(scope, options, policy, events)?;
    if policy.prove {
        proof::try_restart(&paused.described, events)?;
    }
    let summary = paused.write(output, &lineage, (options, policy), &cancellation);
    let mut summary = summary
        .map_err(|error| if cancellation.is_asked_for() { JobError::Cancelled } else { error })?;
    let Paused { mut members, described, since, .. } = paused;
    if !options.hold && !members.is_empty() {
        members.clear();
        summary.pause_seconds = since.elapsed().as_secs_f64();
    }
    options.base.as_ref().map_or(Ok(()), Base::confirm)?;
    destination.commit()?;
    if options.hold {
        summary.pause_seconds = since.elapsed().as_secs_f64();
    }
    warnings.into_iter().for_each(|warning| events.notice(warning));
    summary.seconds = started.elapsed().as_secs_f64();
    Ok(Taken { summary, pids: described.pids, connections: described.connections, _held: members })
}
