//! A prediction, which is also the document that `probe run --json` prints.

use serde::{Deserialize, Serialize};

use crate::model::{Machine, Scope, Verification};

/// Times are elapsed seconds. It holds for the recorded input and thread count.
///
/// Keys beyond the core ones have defaults, since a surveyed machine may run another version of Probe.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Prediction {
    pub predicted_seconds: f64,
    /// The range of one run, at 95 %.
    pub interval_seconds: [f64; 2],
    pub origin_seconds: f64,
    /// Predicted over origin.
    pub ratio: f64,
    /// The percentage of user time in phases with a window that verified on the target.
    pub quality: f64,
    pub warnings: Vec<String>,
    /// All of the probe's phases, in its order. With the waiting, their times sum to the run's.
    pub phases: Vec<PhasePrediction>,
    #[serde(default)]
    pub time_split: PredictedSplit,
    /// A time limit to give a scheduler, in whole seconds.
    #[serde(default)]
    pub safe_limit_seconds: f64,
    /// Whether the file ended before its last window.
    #[serde(default)]
    pub partial: bool,
    #[serde(default)]
    pub command: Vec<String>,
    #[serde(default)]
    pub scope: Scope,
    /// How many processes did a noticeable part of the work.
    #[serde(default)]
    pub processes: u32,
    #[serde(default)]
    pub origin: Machine,
    #[serde(default)]
    pub target: Machine,
}

/// The parts of the predicted time, which sum to it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct PredictedSplit {
    pub user: f64,
    pub kernel: f64,
    pub waiting: f64,
    /// Time lost to other programs, to a quota, or to having fewer cores than threads.
    pub contention: f64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PhasePrediction {
    pub weight: f64,
    pub origin_seconds: f64,
    /// Without a verified window, this assumes the mean ratio of the other phases.
    pub seconds: f64,
    /// The weakest among the windows that the phase's time rests on; `failed` when there is none.
    pub verification: Verification,
    #[serde(default)]
    pub functions: Vec<String>,
    /// How many windows the probe lists for the phase.
    #[serde(default)]
    pub windows: usize,
    #[serde(default)]
    pub verified_windows: usize,
    /// Why no window verified, when none did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gap: Option<String>,
    /// Instructions retired in the phase's timed windows, where the target counts them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instructions: Option<u64>,
    /// Instructions per cycle, where the target counts both.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ipc: Option<f64>,
}
