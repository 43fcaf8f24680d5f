//! Runs a job under `probe record`, and measures from outside what the program and the recorder did.

use std::collections::HashMap;
use std::fs;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::job::Job;
use super::workloads::Group;
use super::{Bench, timing};
use crate::sys;

/// The target for the recorder's own memory, beside its snapshots.
pub const MOST_RECORDER_BYTES: f64 = 100e6;
const SEARCH_POLL: Duration = Duration::from_millis(1);
const MEMORY_POLL_MILLISECONDS: u8 = 50;
/// Walking the recorder's page tables disturbs it, so that is done only this often.
const SURVEY_SECONDS: f64 = 0.5;
/// A recorder that runs this much longer than twenty plain runs is taken to hang.
const TIMEOUT_SECONDS: f64 = 120.0;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Recording {
    /// From the program's start to its end.
    pub program_seconds: f64,
    /// From the program's end to the recorder's.
    pub finishing_seconds: f64,
    /// The recorder's peak memory beside its snapshots while the program ran, and with them over its whole life.
    pub watching_bytes: u64,
    pub peak_bytes: u64,
    pub exit_code: Option<i32>,
    /// A fingerprint of the program's results.
    pub output: Option<String>,
    /// Why there is no probe, when there is none.
    pub failure: Option<String>,
}

/// Where the first probe that this build makes of a job is kept.
pub fn probe_file(bench: &Bench, job: &Job) -> Result<PathBuf> {
    let folder = bench.results.join("probes").join(bench.build());
    fs::create_dir_all(&folder)?;
    Ok(folder.join(format!("{}.probe", job.id)))
}

/// Records a job into `file`, which must not exist yet.
pub fn record(bench: &Bench, job: &Job, file: &Path) -> Result<Recording> {
    let mut recorder = bench.probe();
    recorder.args(["record", "-o"]).arg(file).arg("--");
    let mut watch = Watch::new(bench, job);
    let look = |pid, seconds| watch.look(pid, seconds);
    let timing = timing::time_watching(&mut job.command_under(recorder)?, look)?;
    ensure!(
        watch.program.is_some() || !file.exists(),
        "the program was not seen under the recorder"
    );
    let end = watch.end.unwrap_or(timing.seconds);
    Ok(Recording {
        program_seconds: end - watch.start,
        finishing_seconds: (timing.seconds - end).max(0.0),
        watching_bytes: watch.watching_bytes,
        peak_bytes: watch.peak_bytes,
        exit_code: timing.status.code(),
        output: job.output().ok(),
        failure: (!file.exists()).then(|| format!("{}: {}", timing.status, job.last_words())),
    })
}

#[derive(Default)]
struct Watch {
    recorder: PathBuf,
    /// The job's command as `/proc/PID/cmdline` gives it.
    words: String,
    limit: Option<f64>,
    program: Option<(u32, OwnedFd)>,
    start: f64,
    end: Option<f64>,
    next_survey: f64,
    watching_bytes: u64,
    peak_bytes: u64,
}

impl Watch {
    fn new(bench: &Bench, job: &Job) -> Self {
        let known = job.workload.group != Group::Given;
        let limit = known.then(|| TIMEOUT_SECONDS + 20.0 * job.expected_seconds());
        let words = job.words.join("\0") + "\0";
        Self { recorder: bench.probe_path().into(), words, limit, ..Self::default() }
    }

    fn look(&mut self, pid: u32, seconds: f64) -> Option<Duration> {
        self.peak_bytes = self.peak_bytes.max(timing::resident_peak(pid).unwrap_or(0));
        if self.limit.is_some_and(|limit| seconds > limit) {
            let program = self.program.iter().filter(|_| self.end.is_none());
            for pid in program.map(|program| program.0).chain([pid]) {
                let _ = kill(Pid::from_raw(pid.cast_signed()), Signal::SIGKILL);
            }
            return None;
        }
        let Some((_, program)) = &self.program else {
            let found = self.find_program(pid);
            self.program = found.and_then(|pid| Some((pid, sys::pidfd_open(pid).ok()?)));
            self.start = if self.program.is_some() { seconds } else { 0.0 };
            return Some(SEARCH_POLL);
        };
        if self.end.is_some() {
            return Some(Duration::from_millis(MEMORY_POLL_MILLISECONDS.into()));
        }
        if seconds >= self.next_survey {
            self.watching_bytes = self.watching_bytes.max(own_bytes(pid).unwrap_or(0));
            self.next_survey = seconds + SURVEY_SECONDS;
        }
        let waiting = std::time::Instant::now();
        let mut ended = [PollFd::new(program.as_fd(), PollFlags::POLLIN)];
        if poll(&mut ended, MEMORY_POLL_MILLISECONDS) == Ok(1) {
            self.end = Some(seconds + waiting.elapsed().as_secs_f64());
        }
        Some(Duration::ZERO)
    }

    /// The first descendant that runs the job, and not `probe` or one of its replays.
    fn find_program(&self, pid: u32) -> Option<u32> {
        children(pid).into_iter().find_map(|child| {
            let executable = fs::read_link(format!("/proc/{child}/exe")).ok()?;
            if executable == self.recorder {
                return self.find_program(child);
            }
            // A script's interpreter and folder stand before its name.
            let words = fs::read(format!("/proc/{child}/cmdline")).ok()?;
            words.ends_with(self.words.as_bytes()).then_some(child)
        })
    }
}

pub fn children(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists = threads.filter_map(|task| fs::read_to_string(task.path().join("children")).ok());
    lists.collect::<String>().split_whitespace().filter_map(|child| child.parse().ok()).collect()
}

/// Resident memory outside the snapshots' buffers, which are the mappings that a fork does not copy.
fn own_bytes(pid: u32) -> Option<u64> {
    // A mapping that grows while the file is read is listed again, so they go by their starts.
    let (mut own, mut start, mut resident) = (HashMap::new(), "", 0);
    let smaps = fs::read_to_string(format!("/proc/{pid}/smaps")).ok()?;
    for line in smaps.lines() {
        let mut words = line.split_whitespace();
        match words.next()? {
            "Rss:" => resident = words.next()?.parse::<u64>().ok()? * 1024,
            "VmFlags:" if words.all(|flag| flag != "dc") => _ = own.insert(start, resident),
            word => start = word.split_once('-').map_or(start, |(start, _)| start),
        }
    }
    Some(own.values().sum())
}
