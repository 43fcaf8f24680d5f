//! What `probe run` and `probe inspect` answer.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::machine::Machine;
use super::{Bench, timing};
use crate::shell;

/// The part of `probe inspect --json` that the suites read.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Contents {
    /// A percentage.
    pub quality: f64,
    pub bytes: u64,
    pub full_bytes: u64,
    pub origin_seconds: f64,
    pub overhead: Overhead,
    pub windows: Vec<Window>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Window {
    pub touched_bytes: u64,
    pub origin_seconds: f64,
    pub in_place_seconds: Option<f64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Overhead {
    pub seconds: f64,
    pub longest_pause_seconds: f64,
}

/// The part of `probe run --json` that the suites read.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Prediction {
    pub predicted_seconds: f64,
    pub interval_seconds: [f64; 2],
    pub origin_seconds: f64,
    pub ratio: f64,
    /// A percentage.
    pub quality: f64,
    pub warnings: Vec<String>,
}

impl Prediction {
    /// The interval around `ratio`.
    pub fn ratio_interval(&self) -> [f64; 2] {
        self.interval_seconds.map(|seconds| seconds / self.origin_seconds)
    }

    /// As a share of the prediction.
    pub fn half_width(&self) -> f64 {
        let [low, high] = self.interval_seconds;
        (high - low) / 2.0 / self.predicted_seconds
    }
}

/// One `probe run`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Replay {
    pub seconds: f64,
    pub peak_bytes: u64,
    /// The prediction, or why there is none.
    pub outcome: Result<Prediction, String>,
    /// The file of its raw timings.
    pub timings: Option<PathBuf>,
}

pub fn inspect(bench: &Bench, file: &Path) -> Result<Contents> {
    shell::json(bench.probe().args(["inspect", "--json"]).arg(file))
}

/// Runs a probe on a machine.
pub fn replay(bench: &Bench, file: &Path, machine: Machine) -> Result<Replay> {
    replay_with(bench, file, machine, &[])
}

pub fn replay_with(bench: &Bench, file: &Path, machine: Machine, flags: &[&str]) -> Result<Replay> {
    replay_in(bench, file, flags, |command| machine.wrap(command))
}

/// Runs a probe in the surroundings that `wrap` makes, which last as long as its result.
pub fn replay_in<T>(
    bench: &Bench,
    file: &Path,
    flags: &[impl AsRef<std::ffi::OsStr>],
    wrap: impl FnOnce(&mut Command) -> Result<T>,
) -> Result<Replay> {
    let timings = bench.results.join(format!("timings/{:016x}.json", fastrand::u64(..)));
    std::fs::create_dir_all(bench.results.join("timings"))?;
    let (stdout, stderr) = (tempfile::NamedTempFile::new()?, tempfile::NamedTempFile::new()?);
    let mut command = bench.probe();
    command
        .args(["run", "--json", "--timings"])
        .arg(&timings)
        .args(flags)
        .arg(file)
        .stdout(stdout.reopen()?)
        .stderr(stderr.reopen()?);
    let _surroundings = wrap(&mut command)?;
    let timing = timing::time(&mut command)?;
    let outcome = if timing.status.success() {
        serde_json::from_slice(&std::fs::read(stdout)?).map_err(|error| error.to_string())
    } else {
        Err(format!("{}: {}", timing.status, shell::last_line(stderr.path())))
    };
    Ok(Replay {
        seconds: timing.seconds,
        peak_bytes: timing.peak_bytes,
        outcome,
        timings: timings.exists().then_some(timings),
    })
}

/// The error without the host's drift since the recording: of the median ratio of a prediction for the target to one
/// for the origin beside it. `None` without such a pair.
pub fn paired_error<'a>(
    pairs: impl Iterator<Item = (&'a Prediction, &'a Prediction)>,
    truth: f64,
) -> Option<f64> {
    let ratios = Vec::from_iter(pairs.map(|(here, there)| here.ratio / there.ratio));
    (!ratios.is_empty()).then(|| super::stats::error(super::stats::median(&ratios), truth))
}
