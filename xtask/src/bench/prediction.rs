//! What `probe run` and `probe inspect` answer.

use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Bench;
use super::machine::Machine;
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
}

pub fn inspect(bench: &Bench, file: &Path) -> Result<Contents> {
    shell::json(bench.probe().args(["inspect", "--json"]).arg(file))
}

/// Runs a probe on a machine.
pub fn replay(bench: &Bench, file: &Path, machine: Machine) -> Result<Replay> {
    replay_with(bench, file, machine, &[])
}

pub fn replay_with(bench: &Bench, file: &Path, machine: Machine, flags: &[&str]) -> Result<Replay> {
    let (stdout, stderr) = (tempfile::NamedTempFile::new()?, tempfile::NamedTempFile::new()?);
    let mut command = bench.probe();
    command
        .args(["run", "--json"])
        .args(flags)
        .arg(file)
        .stdout(stdout.reopen()?)
        .stderr(stderr.reopen()?);
    let timing = machine.time(command)?;
    let outcome = if timing.status.success() {
        serde_json::from_slice(&std::fs::read(stdout)?).map_err(|error| error.to_string())
    } else {
        Err(format!("{}: {}", timing.status, shell::last_line(stderr.path())))
    };
    Ok(Replay { seconds: timing.seconds, peak_bytes: timing.peak_bytes, outcome })
}
