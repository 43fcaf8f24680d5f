//! Gathers a run's [`RunFacts`] by looking into `/proc` now and then. The program is neither stopped nor traced for it.

mod disturbance;
mod input;
mod kernel;
mod log;
mod outside;
mod threads;
mod waits;

use std::time::{Duration, Instant, SystemTime};

use nix::unistd::Pid;
use procfs::{Current, Uptime};

use crate::model::{InputSize, OriginFacts, Progress, RunFacts, Watch};
use crate::observe::{Process, Target};
use crate::sys::cpu_clock::thread_seconds;
use crate::sys::task_status::TaskStatus;
use crate::sys::topology;
use disturbance::DisturbanceMeter;
use input::Inputs;
use kernel::KernelMeter;
use log::Log;
pub(crate) use log::LogPattern;
use outside::Outside;
pub(super) use threads::Busiest;
use threads::Threads;
use waits::WaitMeter;

/// Looks follow each other by this share of the time watched so far, within the bounds below.
const REST_SHARE: f64 = 0.02;
const SHORTEST_REST_SECONDS: f64 = 0.04;
const LONGEST_REST_SECONDS: f64 = 2.0;
/// A look is also followed by a rest this many times as long as it took.
const REST_PER_LOOK: f64 = 500.0;
const MOST_POINTS: usize = 64;

/// What the user tells the recorder about the job.
#[derive(Debug, Clone, Default)]
pub(crate) struct Hints {
    pub input_size: Option<f64>,
    /// The share of the job that is done when the watch ends.
    pub done: Option<f64>,
    pub log: Option<LogPattern>,
}

/// The times at which a figure changed, with its new values. A long series keeps fewer of them.
#[derive(Default)]
struct Series(Vec<[f64; 2]>);

impl Series {
    fn note(&mut self, seconds: f64, value: f64) {
        if self.0.last().is_some_and(|last| last[1] == value) {
            return;
        }
        if self.0.len() == MOST_POINTS {
            let gap = |&index: &usize| self.0[index + 1][0] - self.0[index - 1][0];
            let closest = (1..MOST_POINTS - 1).min_by(|a, b| gap(a).total_cmp(&gap(b)));
            self.0.remove(closest.unwrap_or(1));
        }
        self.0.push([seconds, value]);
    }

    /// The highest value up to a time.
    fn peak_until(&self, seconds: f64) -> f64 {
        let points = self.0.iter().take_while(|point| point[0] <= seconds);
        points.map(|point| point[1]).fold(0.0, f64::max)
    }
}

pub(super) struct Meter {
    hints: Hints,
    earlier_seconds: f64,
    next_look: Instant,
    inputs: Inputs,
    log: Option<Log>,
    pub threads: Threads,
    pub kernel: KernelMeter,
    waits: WaitMeter,
    disturbance: DisturbanceMeter,
    outside: Outside,
    quota: Option<f64>,
    peak_virtual_bytes: u64,
    peak_data_bytes: u64,
    memory: Series,
    offsets: Series,
    logged: Series,
}

/// How long ago a process started, to the nearest tick.
fn age(pid: Pid) -> Option<f64> {
    let ticks = procfs::process::Process::new(pid.as_raw()).ok()?.stat().ok()?.starttime;
    let started = ticks as f64 / procfs::ticks_per_second() as f64;
    Some((Uptime::current().ok()?.uptime - started).max(0.0))
}

impl Meter {
    /// Call this before a launched program starts.
    pub fn new(target: &Target, hints: &Hints) -> Self {
        let earlier_seconds = age(target.pid()).filter(|_| !target.is_launched()).unwrap_or(0.0);
        let started = SystemTime::now() - Duration::from_secs_f64(earlier_seconds);
        Self {
            hints: hints.clone(),
            earlier_seconds,
            next_look: Instant::now(),
            inputs: Inputs::new(target, started),
            log: hints.log.clone().map(|pattern| Log::new(pattern, target)),
            threads: Threads::default(),
            kernel: KernelMeter::new(target.is_launched()),
            waits: WaitMeter::default(),
            disturbance: DisturbanceMeter::default(),
            outside: Outside::default(),
            quota: topology::quota(target.pid()),
            peak_virtual_bytes: 0,
            peak_data_bytes: 0,
            memory: Series::default(),
            offsets: Series::default(),
            logged: Series::default(),
        }
    }

    /// Looks at the program's `processes`, `seconds` into the watch, unless it is too soon for that.
    pub fn look(&mut self, seconds: f64, processes: impl FnOnce() -> Vec<Process>) {
        self.waits.sample(seconds);
        self.disturbance.look(seconds, self.threads.active.iter().map(|&(tid, _)| tid));
        if Instant::now() < self.next_look {
            return;
        }
        let (before, processes) = (thread_seconds(), processes());
        let pids = Vec::from_iter(processes.iter().map(|process| Pid::from_raw(process.pid)));
        for status in pids.iter().filter_map(|&pid| TaskStatus::of(pid)) {
            self.peak_virtual_bytes = self.peak_virtual_bytes.max(status.bytes("VmPeak"));
            self.peak_data_bytes = self.peak_data_bytes.max(status.bytes("VmData"));
        }
        let resident: u64 = processes.iter().map(|process| process.resident_bytes).sum();
        self.memory.note(seconds, resident as f64);
        self.threads.look(seconds, &processes);
        self.waits.follow(&self.threads.active);
        self.kernel.look(&pids);
        let stages = processes.iter().map(|process| self.threads.stage(&process.name));
        self.outside.look(seconds, &Vec::from_iter(pids.iter().copied().zip(stages)));
        if let Some(done) = self.inputs.look(&pids) {
            self.offsets.note(seconds, done);
        }
        if let Some(done) = self.log.as_mut().and_then(|log| log.look(&pids)) {
            self.logged.note(seconds, done);
        }
        let rest = (seconds * REST_SHARE).clamp(SHORTEST_REST_SECONDS, LONGEST_REST_SECONDS);
        let rest = rest.max((thread_seconds() - before) * REST_PER_LOOK);
        self.next_look = Instant::now() + Duration::from_secs_f64(rest);
        if let Some(largest) = processes.iter().max_by_key(|process| process.resident_bytes) {
            self.kernel.ask_about_huge_pages(Pid::from_raw(largest.pid));
        }
    }

    /// Why `--progress` found nothing, if it did not.
    pub fn complaint(&self) -> Option<String> {
        self.log.as_ref().filter(|_| self.logged.0.len() < 2).map(Log::complaint)
    }

    /// As yet without the windows and the demand for cores, of which the program had so many.
    pub fn origin_facts(&self, cores: u32) -> OriginFacts {
        OriginFacts {
            readings: self.disturbance.readings.clone(),
            cores: self.quota.unwrap_or(f64::INFINITY).min(cores.into()),
            busy_threads: self.threads.busy(),
            kernel_counts: self.kernel.counts(self.threads.switches),
            waits: self.waits.waits(),
            traffic: self.kernel.traffic(&self.waits),
            uses_gpu: self.outside.uses_gpu,
            ranks: self.outside.ranks,
            ..OriginFacts::default()
        }
    }

    /// The facts, but for the functions, of a watch that took `seconds` and saw the `whole` run or not.
    pub fn finish(&mut self, seconds: f64, whole: bool) -> RunFacts {
        let half = seconds / 2.0;
        let memory_growth = (self.memory.peak_until(seconds) - self.memory.peak_until(half)) / half;
        let (file_bytes, read_bytes) = self.inputs.finish();
        let progress = match self.hints.done {
            Some(done) => Some(Progress::Stated(done)),
            None if self.logged.0.len() > 1 => Some(Progress::Log(self.logged.0.clone())),
            None => (self.offsets.0.len() > 1).then(|| Progress::Offsets(self.offsets.0.clone())),
        };
        let watch =
            Watch { earlier_seconds: self.earlier_seconds, seconds, memory_growth, progress };
        RunFacts {
            input: InputSize { given: self.hints.input_size, file_bytes, read_bytes },
            threads: self.threads.most,
            busy_threads: self.threads.busy(),
            peak_virtual_bytes: self.peak_virtual_bytes,
            peak_data_bytes: self.peak_data_bytes,
            watch: (!whole).then_some(watch),
            ..RunFacts::default()
        }
    }
}

#[test]
fn a_long_series_keeps_its_ends_and_points_all_along() {
    let mut series = Series::default();
    (0..=10_000).for_each(|step| series.note(f64::from(step), f64::from(step / 2)));
    assert_eq!((series.0.len(), series.0[0]), (MOST_POINTS, [0.0, 0.0]));
    assert_eq!(series.0.last(), Some(&[10_000.0, 5000.0]));
    assert!(series.0.windows(2).all(|pair| pair[1][0] - pair[0][0] < 500.0));
}
