//! Runs made in pairs. A machine's speed drifts, so a run is compared only with a plain run right beside it.
//!
//! The two take [`turns`] where they can. Otherwise one plain run serves the runs before and after it. Truths do not depend on Probe, so the journal
//! keeps them across builds.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::Bench;
use super::early::Start;
use super::job::Job;
use super::machine::Machine;
use super::recording::{self, Recording};
use super::stats::Ratio;
use super::timing::{self, Timing};
use super::turns;
use super::workloads::Group;

/// Pairs are repeated until their ratio's standard error is this small.
pub const WANTED_ERROR: f64 = 0.015;
/// Fewer pairs than this can agree by chance.
const FEWEST_PAIRS: usize = 3;

/// How a run differs from a plain one at the origin.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Treatment {
    On(Machine),
    Recorded,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Pair {
    pub plain_seconds: f64,
    pub plain_peak_bytes: u64,
    pub seconds: f64,
    /// The same ratio over the first second only, where that could be found.
    pub early_ratio: Option<f64>,
    /// Whether both runs had the same output and status.
    pub same_result: bool,
    pub recording: Option<Recording>,
}

/// Every pair of one job and one treatment.
pub struct Series(pub Vec<Pair>);

impl Series {
    pub fn load(bench: &Bench, job: &Job, treatment: Treatment) -> Self {
        Self(bench.journal.all(&key(bench, job, treatment)))
    }

    pub fn ratio(&self) -> Ratio {
        Ratio::of(self.0.iter().map(|pair| pair.seconds / pair.plain_seconds))
    }

    pub fn values(&self, value: impl Fn(&Pair) -> f64) -> Vec<f64> {
        self.0.iter().map(value).collect()
    }

    pub fn recordings(&self) -> impl Iterator<Item = &Recording> {
        self.0.iter().filter_map(|pair| pair.recording.as_ref())
    }

    /// Why a recording left no probe, if one did not.
    pub fn failure(&self) -> Option<&str> {
        self.recordings().find_map(|recording| recording.failure.as_deref())
    }

    pub fn is_precise(&self) -> bool {
        self.0.len() >= FEWEST_PAIRS && self.ratio().error <= WANTED_ERROR
    }
}

/// The cap on repeats, for a ratio that stays imprecise.
pub fn most_pairs(bench: &Bench) -> usize {
    if bench.quick { 2 } else { 12 }
}

/// Brings each treatment that is still imprecise to more than `round` pairs, as far as time allows.
/// Going through all jobs round by round spreads a short budget evenly. Says whether anything ran.
pub fn extend(bench: &Bench, job: &Job, treatments: &[Treatment], round: usize) -> Result<bool> {
    let is_due = |&treatment: &Treatment| {
        let series = Series::load(bench, job, treatment);
        series.0.len() <= round && !series.is_precise() && series.failure().is_none()
    };
    let (mut due, mut ran) = (Vec::new(), false);
    for treatment in treatments.iter().copied().filter(is_due) {
        match treatment {
            Treatment::On(machine) if turns::can_stop(job) => {
                if bench.has_time_for((1.0 + cost(treatment)) * job.expected_seconds()) {
                    measure_in_turns(bench, job, machine)?;
                    ran = true;
                }
            }
            _ => due.push(treatment),
        }
    }
    for neighbours in due.chunks(2) {
        let runs = 1.0 + neighbours.iter().map(|&treatment| cost(treatment)).sum::<f64>();
        if bench.has_time_for(runs * job.expected_seconds()) {
            let mut sides = [Some(neighbours[0]), neighbours.get(1).copied()];
            // Changing sides cancels a steady drift, and any advantage in going first. So does
            // starting about half of the jobs on each side, when there is time for one round only.
            sides.rotate_left((round + job.name().len()) % 2);
            measure(bench, job, sides)?;
            ran = true;
        }
    }
    Ok(ran)
}

/// About how many plain runs' time a treatment takes.
fn cost(treatment: Treatment) -> f64 {
    match treatment {
        Treatment::On(machine) if machine.rations_cores() => 2.5,
        _ => 1.5,
    }
}

/// What a machine is expected to do to a job, until that has been measured.
fn usual_ratio(job: &Job, machine: Machine) -> f64 {
    match machine {
        Machine::Quota if !job.workload.one_core => 3.5,
        Machine::Quota | Machine::Busy => 2.1,
        _ => 1.15,
    }
}

fn key(bench: &Bench, job: &Job, treatment: Treatment) -> String {
    match treatment {
        Treatment::On(machine) => format!("truth {} {machine}", job.id),
        Treatment::Recorded => format!("record {} {}", job.id, bench.build()),
    }
}

fn measure(bench: &Bench, job: &Job, [before, after]: [Option<Treatment>; 2]) -> Result<()> {
    let run = |side: Option<Treatment>| side.map(|side| Run::treated(bench, job, side)).transpose();
    let first = run(before)?;
    let plain = Whole::run(job, Machine::Origin)?;
    for (treatment, run) in [before.zip(first), after.zip(run(after)?)].into_iter().flatten() {
        bench.journal.add(&key(bench, job, treatment), &run.beside(&plain))?;
    }
    Ok(())
}

fn measure_in_turns(bench: &Bench, job: &Job, machine: Machine) -> Result<()> {
    let (treatment, twin) = (Treatment::On(machine), Job::prepare(job.workload, job.scale)?);
    let known = Some(Series::load(bench, job, treatment).ratio().value).filter(|r| r.is_finite());
    let [plain, other] =
        turns::time(job, &twin, machine, known.unwrap_or(usual_ratio(job, machine)))?;
    let pair = Run::Whole(Whole::ended(&twin, other)?).beside(&Whole::ended(job, plain)?);
    bench.journal.add(&key(bench, job, treatment), &pair)
}

/// A whole run without Probe.
struct Whole {
    timing: Timing,
    start: Start,
    output: String,
}

impl Whole {
    fn run(job: &Job, machine: Machine) -> Result<Self> {
        let (mut command, mut start) = (job.command()?, Start::of(job));
        let _running = machine.wrap(&mut command)?;
        let timing = timing::time_watching(&mut command, |pid, seconds| start.look(pid, seconds))?;
        Self::ended(job, (timing, start))
    }

    fn ended(job: &Job, (timing, start): (Timing, Start)) -> Result<Self> {
        if job.workload.group == Group::Given {
            ensure!(timing.status.code().is_some(), "it ended with {}", timing.status);
        } else {
            job.check(timing)?;
        }
        Ok(Self { timing, start, output: job.output()? })
    }
}

enum Run {
    Whole(Whole),
    Recorded(Recording),
}

impl Run {
    fn treated(bench: &Bench, job: &Job, treatment: Treatment) -> Result<Self> {
        if let Treatment::On(machine) = treatment {
            return Whole::run(job, machine).map(Self::Whole);
        }
        let folder = tempfile::tempdir_in(&bench.results)?;
        let (file, kept) = (folder.path().join("new.probe"), recording::probe_file(bench, job)?);
        let recording = recording::record(bench, job, &file)?;
        if recording.failure.is_none() && !kept.exists() {
            std::fs::rename(file, kept)?;
        }
        Ok(Self::Recorded(recording))
    }

    fn beside(self, plain: &Whole) -> Pair {
        let pair = |seconds, exit_code, output: Option<&String>| Pair {
            plain_seconds: plain.timing.seconds,
            plain_peak_bytes: plain.timing.peak_bytes,
            seconds,
            early_ratio: None,
            same_result: exit_code == plain.timing.status.code() && output == Some(&plain.output),
            recording: None,
        };
        match self {
            Self::Whole(run) => Pair {
                early_ratio: run.start.ratio_to(&plain.start),
                ..pair(run.timing.seconds, run.timing.status.code(), Some(&run.output))
            },
            Self::Recorded(run) => Pair {
                recording: Some(run.clone()),
                ..pair(run.program_seconds, run.exit_code, run.output.as_ref())
            },
        }
    }
}
