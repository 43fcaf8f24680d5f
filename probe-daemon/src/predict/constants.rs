//! The model's constants. `cargo xtask fit` finds them from the stored cases, and writes `fitted.json`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

/// The constants of the model that [`predict`](super::predict) uses.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Constants {
    /// Until timings show otherwise, the logarithm of a window's time grows by this much for each unit of disturbance.
    pub sensitivity: f64,
    /// About how long a host's disturbance lasts.
    pub persistence_seconds: f64,
    /// For each source of error, a standard deviation for each unit of a prediction's exposure to it.
    pub deviations: BTreeMap<ErrorSource, f64>,
}

/// The independent sources of a prediction's error.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorSource {
    /// The scatter among a phase's windows, where they are too few to show it.
    Windows,
    /// A replayed window is not quite the program in place.
    Method,
    /// Replays feel another core somewhat more, or less, than the program does.
    CoreChange,
    /// A machine whose timings scatter also drifts.
    Drift,
    /// Neighbours that share a core also load its caches and memory, by more or less from minute to minute.
    Neighbours,
    /// What the trials of cores, kernel, disk and load make of the time.
    Trials,
    /// Time that nothing measures on the target.
    Unmeasured,
    /// One run differs from the next on the steadiest machine.
    Run,
}

impl Constants {
    pub fn fitted() -> &'static Self {
        static FITTED: LazyLock<Constants> = LazyLock::new(|| {
            serde_json::from_str(include_str!("fitted.json")).expect("the tests read this file")
        });
        &FITTED
    }

    /// The share of a disturbance's variance that is left in its mean over so many seconds.
    pub(super) fn lasting(&self, seconds: f64) -> f64 {
        self.persistence_seconds / (self.persistence_seconds + seconds)
    }
}
