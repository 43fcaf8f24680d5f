//! Drives every stage over one run of a program, and writes the probe.
//!
//! While the program runs, [`watch`] observes it and takes snapshots when the [`schedule`] says so, and [`cutters`]
//! turn them into windows. Afterwards [`origin`] accounts for its time and `demand` for its cores, `timing` times the
//! windows, and [`assemble`] gives each to a phase.

mod assemble;
mod attempt;
mod cutters;
mod demand;
mod facts;
mod load;
mod origin;
mod overhead;
mod pacing;
mod partial;
pub mod portable;
mod room;
mod schedule;
mod timing;
mod watch;
mod whole;

use std::path::PathBuf;
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::unistd::Pid;

use crate::arch::level::Level;
use crate::events::{Event, Silent, Subscriber};
use crate::files::PendingFile;
use crate::image::{self, Spool};
use crate::model::{ENDING_NOTE, Machine, Manifest, OriginFacts, Overhead, RunFacts, Scope};
use crate::observe::{self, Exit, Target};
use crate::phases::{self, HotSpots};
use crate::predict::Portability;
use crate::reduce;
use crate::replay::{self, ReplayError, cut};
use crate::sys::headroom;
use crate::sys::perf::self_test;
use cutters::Cutters;
use demand::Profile;
use facts::Meter;
pub(crate) use facts::{Hints, LogPattern};
use pacing::Pacer;
use watch::Watched;

/// A shorter run is quicker to make on the target than to predict.
const SHORTEST_RUN_SECONDS: f64 = 1.0;
const LEAST_USER_SECONDS: f64 = 0.1;
/// About the CPU time that it takes to pack a window.
const PACKING_SECONDS: f64 = 0.1;
const NOTEWORTHY_SUSPENSION_SECONDS: f64 = 0.1;
/// The signals by which a program ends through its own fault.
const CRASHES: [Signal; 7] = [
    Signal::SIGSEGV,
    Signal::SIGBUS,
    Signal::SIGILL,
    Signal::SIGFPE,
    Signal::SIGABRT,
    Signal::SIGSYS,
    Signal::SIGTRAP,
];

#[derive(Debug, Clone)]
pub struct Options {
    pub output: PathBuf,
    /// How long to watch. A launched program runs on afterwards.
    pub duration: Option<Duration>,
    /// The share of its time that the program may lose. Without one, the aim is 3 %, or up to 16 % while most of the run has no snapshot.
    pub max_overhead: Option<f64>,
    pub cut: cut::Options,
    pub size: reduce::Options,
}

impl Options {
    /// Those of `probe record -o output`.
    pub fn new(output: impl Into<PathBuf>) -> Self {
        let milliseconds = |count| cut::Length::Time(Duration::from_millis(count));
        let cut = cut::Options { warmup: milliseconds(2), timed: milliseconds(10), thin: true };
        let size = reduce::Options::default();
        Self { output: output.into(), duration: None, max_overhead: None, cut, size }
    }
}

/// What the command line can ask for beyond [`Options`].
#[derive(Debug, Clone, Default)]
pub(crate) struct Extras {
    /// The level that the program's environment holds it to.
    pub held_to: Option<Level>,
    pub hints: Hints,
    /// End the program once the watch is over, so that the windows are timed in peace.
    pub kill: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no probe written")]
    Unsuitable(#[from] Unsuitable),
    #[error("cancelled")]
    Cancelled,
    #[error(transparent)]
    Observe(#[from] observe::Error),
    #[error(transparent)]
    Replay(#[from] ReplayError),
    #[error(transparent)]
    Spool(#[from] image::Error),
    #[error(transparent)]
    Reduce(#[from] reduce::Error),
    #[error(transparent)]
    Output(#[from] std::io::Error),
}

/// What the program did that leaves nothing to predict.
#[derive(Debug, thiserror::Error)]
pub enum Unsuitable {
    #[error("the program crashed with {0}; record a run that finishes")]
    Crashed(Signal),
    #[error(
        "the program ended too soon: it was watched for {0:.2} s, and must run for at least 1 s; give it more work"
    )]
    TooShort(f64),
    #[error(
        "the program mostly sleeps or waits: it computed for {user:.2} s of {elapsed:.1} s; record it while it has work to do"
    )]
    Idle { user: f64, elapsed: f64 },
    #[error("no part of the run could be captured, because {0}")]
    NoWindows(String),
    #[error(
        "no snapshot fitted an overhead of {0} %; raise --max-overhead (for a watch rule, max_overhead), or record for longer"
    )]
    OverBudget(f64),
}

pub struct Recorded {
    pub summary: reduce::Summary,
    /// With every window, also those that the file has no room for.
    pub manifest: Manifest,
}

/// Watches `target` to its end, or for as long as asked, and writes its probe.
pub fn record(
    target: &Target,
    options: &Options,
    events: &dyn Subscriber,
) -> Result<Recorded, Error> {
    Ok(record_with(target, &Extras::default(), options, events)?.0)
}

/// The same with `extras`. Also says where the probe runs, and what else it knows of the run.
pub(crate) fn record_with(
    target: &Target,
    extras: &Extras,
    options: &Options,
    events: &dyn Subscriber,
) -> Result<(Recorded, Portability, RunFacts), Error> {
    // What is bound to fail should fail now, not after a run of hours.
    drop(PendingFile::create(&options.output)?);
    replay::touched_tier()?;
    self_test::failures().into_iter().for_each(|note| events.notice(note));
    let spool = Spool::new()?;
    headroom::be_killed_first(Pid::this());

    let cutters = Cutters::new(&spool, options, target.pid(), extras.held_to);
    let mut meter = Meter::new(target, &extras.hints);
    let (watched, mut attempts, mut pacer, mut facts) = cutters.run(|| {
        let watched = watch::watch(target, options, &cutters, &mut meter, events)?;
        check_suitable(&watched)?;
        let whole = is_whole_run(target, &watched);
        meter.complaint().filter(|_| !whole).into_iter().for_each(|text| events.notice(text));
        let facts = meter.finish(watched.observation.elapsed, whole);
        let allowed = options.max_overhead.unwrap_or(0.0) * watched.observation.elapsed;
        let mut pacer =
            Pacer::new(target, events, options.max_overhead, allowed - watched.lost.most);
        Ok((watched, cutters.finish(&mut pacer)?, pacer, facts))
    })?;
    if extras.kill {
        target.end();
    }
    if watched.refused && attempts.is_empty() {
        let budget = options.max_overhead.unwrap_or(schedule::HIGHEST_BUDGET);
        // Rounded, to undo the division that made it a share.
        return Err(Unsuitable::OverBudget((budget * 1e8).round() / 1e6).into());
    }
    let observe::Observation { intervals, blocks, .. } = &watched.observation;
    let load = watched.load;
    let times = origin::account(intervals, load, watched.lost);
    let mut manifest = describe(target, &watched, &times);
    let (run, spots) = (phases::of_run(intervals, blocks), HotSpots::of_run(intervals, blocks));
    assemble::drop_costly_spares(&mut attempts, &run, intervals);
    let profile = Profile {
        stretches: &times.stretches,
        busiest: &meter.threads.stretches,
        cores: load.cores.into(),
    };
    let mut origin = OriginFacts { demand: profile.demand(), ..meter.origin_facts(load.cores) };
    let run_at_origin = (times.seconds, &mut origin);
    let timed = timing::time_at_origin(&mut attempts, &profile, run_at_origin, &spool, &mut pacer)?;
    let windows = assemble::assemble(&mut manifest, run, intervals, &spots, &attempts)?;
    timed.fill_in(&windows, &mut manifest, &mut origin);
    facts.origin = Some(origin);

    pacer.wait_for(PACKING_SECONDS * windows.len() as f64);
    pacer.announce("writing the probe", 0, None)?;
    let mut file = PendingFile::create(&options.output)?;
    facts.functions = phases::hot_functions(intervals, blocks, &manifest.timeline);
    facts.samples = intervals.iter().flat_map(|it| &it.counts).map(|it| u64::from(it.1)).sum();
    let mut recording = reduce::Recording::new(manifest.clone(), &spool, windows)?;
    recording.run = Some(facts.clone());
    let (summary, written, code) =
        recording.write_and_describe(&options.size, &Silent, &mut file)?;
    if events.cancelled() {
        return Err(Error::Cancelled);
    }
    file.commit()?;
    let reduce::Summary { bytes, quality, windows, phases } = summary;
    events.emit(Event::ProbeWritten {
        path: options.output.display().to_string(),
        bytes,
        quality,
        phases,
        windows,
    });
    Ok((Recorded { summary, manifest }, Portability::of(&written, &code), facts))
}

fn is_whole_run(target: &Target, watched: &Watched) -> bool {
    target.is_launched() && matches!(watched.exit, Some(Exit::Code(_)))
}

fn fatal_signal(exit: Option<Exit>) -> Option<Signal> {
    if let Some(Exit::Signal(number)) = exit { Signal::try_from(number).ok() } else { None }
}

fn check_suitable(watched: &Watched) -> Result<(), Unsuitable> {
    let observe::Observation { elapsed, user, .. } = watched.observation;
    match fatal_signal(watched.exit) {
        Some(signal) if CRASHES.contains(&signal) => Err(Unsuitable::Crashed(signal)),
        _ if elapsed < SHORTEST_RUN_SECONDS => Err(Unsuitable::TooShort(elapsed)),
        _ if user < LEAST_USER_SECONDS => Err(Unsuitable::Idle { user, elapsed }),
        _ => Ok(()),
    }
}

/// The manifest, as yet without phases and windows.
fn describe(target: &Target, watched: &Watched, times: &origin::Times) -> Manifest {
    let observation = &watched.observation;
    let mut notes = Vec::new();
    if let Some(signal) = fatal_signal(watched.exit) {
        notes.push(format!("{ENDING_NOTE} was cut short by {signal}"));
    }
    if let Some(Exit::Code(status @ 1..)) = watched.exit {
        notes.push(format!("{ENDING_NOTE} ended with exit status {status}"));
    }
    if observation.suspended > NOTEWORTHY_SUSPENSION_SECONDS {
        let seconds = observation.suspended;
        notes.push(format!("the program was suspended for {seconds:.1} s, which is left out"));
    }
    notes.extend(times.note());
    Manifest {
        command: target.command().to_vec(),
        scope: if is_whole_run(target, watched) { Scope::WholeRun } else { Scope::Watched },
        origin: Machine { cores: watched.load.cores, ..Machine::here() },
        origin_seconds: times.seconds,
        time_split: times.split,
        concurrency: times.concurrency.clone(),
        processes: observation.processes,
        peak_memory_bytes: observation.peak_memory_bytes,
        overhead: Overhead {
            seconds: watched.lost.total().likely,
            longest_pause_seconds: watched.lost.longest_pause,
        },
        notes,
        ..Manifest::default()
    }
}
