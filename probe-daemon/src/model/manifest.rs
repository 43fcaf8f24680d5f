//! Everything that a probe says about the run, apart from the windows' own state.

use serde::{Deserialize, Serialize};

use super::Machine;

/// The most stretches of code by which phases and windows are described.
pub const MAX_HOT_SPOTS: usize = 32;

/// A share of the run's user CPU time, from 0 to 1.
#[derive(Debug, Clone, Copy, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct Weight(pub f64);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub command: Vec<String>,
    pub scope: Scope,
    pub origin: Machine,
    /// Elapsed time at the origin, without the recorder's overhead and without waiting for other programs' cores.
    pub origin_seconds: f64,
    pub time_split: TimeSplit,
    /// How the run's CPU time divides among degrees of parallelism.
    pub concurrency: Vec<Concurrency>,
    /// The share of the origin's timings that met a shared core.
    #[serde(default)]
    pub origin_shared_time: f64,
    /// How many processes did a noticeable part of the work.
    pub processes: u32,
    pub peak_memory_bytes: u64,
    /// Heaviest first. Their weights sum to 1.
    pub phases: Vec<Phase>,
    pub timeline: Vec<Stretch>,
    /// In the order in which the file holds them.
    pub windows: Vec<WindowEntry>,
    pub overhead: Overhead,
    /// What the recorder wants every reader of a prediction to know.
    pub notes: Vec<String>,
}

/// How the notes start that say that the run failed or was killed.
pub(crate) const ENDING_NOTE: &str = "the recorded run";

pub(crate) fn is_about_ending(note: &str) -> bool {
    note.starts_with(ENDING_NOTE)
}

/// What a prediction is of.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    #[default]
    WholeRun,
    /// Only the part of a live process's run that was watched.
    Watched,
}

/// In seconds. `user` and `kernel` are summed over threads; `waiting` is elapsed time in which no thread wanted a core.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct TimeSplit {
    pub user: f64,
    pub kernel: f64,
    pub waiting: f64,
}

/// `cpu_seconds` of user and kernel time were spent while, on average, `threads` threads (1 or more) wanted a core.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Concurrency {
    pub threads: f64,
    pub cpu_seconds: f64,
}

/// The mean of a figure over the levels, each by the elapsed time spent at it. 0 if there are none.
pub fn mean_over_time(levels: &[Concurrency], figure: impl Fn(&Concurrency) -> f64) -> f64 {
    let seconds = |level: &Concurrency| level.cpu_seconds / level.threads;
    let sum: f64 = levels.iter().map(|level| seconds(level) * figure(level)).sum();
    sum / levels.iter().map(seconds).sum::<f64>().max(f64::MIN_POSITIVE)
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Phase {
    pub weight: Weight,
    /// The hottest functions, hottest first.
    pub functions: Vec<String>,
    /// Why the phase has no window, when it has none.
    pub gap: Option<String>,
    /// The share of its time in each of the run's hot spots. Empty if that is unknown.
    #[serde(default)]
    pub hot_spots: Vec<f32>,
}

/// Elapsed time that the run spent in one phase, or in none because it was waiting.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Stretch {
    pub seconds: f64,
    pub phase: Option<usize>,
}

/// What is known of a window without unpacking it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct WindowEntry {
    /// An index into the manifest's phases.
    pub phase: usize,
    /// How much of its phase's user time had passed at the snapshot, from 0 to 1.
    /// A window speaks for the part of its phase that is nearer to it than to any other window.
    pub position: f64,
    /// CPU time of the timed part, replayed at the origin (`T_off`).
    pub origin_seconds: f64,
    /// The standard error of `origin_seconds`, as a share of it.
    pub origin_error: f64,
    /// Every timing at the origin was on a shared core.
    #[serde(default)]
    pub origin_shared: bool,
    /// `T_off` on a shared core, where the origin had timings of both kinds.
    #[serde(default)]
    pub shared_origin_seconds: Option<f64>,
    /// `T_off` for the timed part as its counts end it, where it has them.
    pub counted_origin_seconds: Option<f64>,
    /// How long the timed part took in the program itself, where its logged calls show that.
    #[serde(default)]
    pub in_place_seconds: Option<f64>,
    /// The instruction-set extensions that the window executes, by their names in lower case.
    pub cpu_features: Vec<String>,
    /// The resident memory of the whole snapshot.
    pub resident_bytes: u64,
    /// The size of the touched set.
    pub touched_bytes: u64,
    /// As for a phase, of the timed part.
    #[serde(default)]
    pub hot_spots: Vec<f32>,
}

impl WindowEntry {
    pub fn has_shared_timing(&self) -> bool {
        self.origin_shared || self.shared_origin_seconds.is_some()
    }
}

/// The share of a phase that is nearer to each of these ascending positions than to the others. Equal ones split theirs.
pub fn shares_of_phase(positions: impl IntoIterator<Item = f64>) -> Vec<f64> {
    let positions: Vec<_> =
        positions.into_iter().map(|position| position.clamp(0.0, 1.0)).collect();
    let (mut shares, mut start) = (Vec::new(), 0.0);
    for together in positions.chunk_by(|a, b| a == b) {
        let next = positions.get(shares.len() + together.len());
        let end = next.map_or(1.0, |next| next.midpoint(together[0]));
        shares.extend(together.iter().map(|_| (end - start) / together.len() as f64));
        start = end;
    }
    shares
}

/// What watching cost the program.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Overhead {
    pub seconds: f64,
    pub longest_pause_seconds: f64,
}
