//! What replaying a probe's windows on a target showed.

use serde::{Deserialize, Serialize};

use super::Machine;

/// How well a replay agreed with the recording, worst first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verification {
    Failed,
    /// It reached its marker by the same system calls, within its touched set.
    Progress,
    /// It also ended with the same registers and memory, and wrote the same bytes.
    Exact,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WindowTiming {
    /// An index into the manifest's windows.
    pub window: usize,
    pub verification: Verification,
    /// Why it failed, when it did.
    pub reason: Option<String>,
    /// CPU time of the timed part (`T_new`). Meaningless when it failed.
    pub seconds: f64,
    /// The standard error of `seconds`, as a share of it.
    pub error: f64,
    /// `seconds` is for a core that something unseen was sharing, such as another tenant's hyperthread.
    pub shared: bool,
    /// Where instructions were counted.
    pub work: Option<Work>,
    /// How long its threads work before they wait for each other, if they keep doing so.
    pub turn_seconds: Option<f64>,
}

/// The rate at which a window retires instructions.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Work {
    pub per_second: f64,
    pub per_cycle: Option<f64>,
}

/// With `threads` threads wanting a core on the target, each took `factor` seconds per second of its CPU time.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Contention {
    pub threads: u32,
    pub factor: f64,
    /// The standard error of `factor`, as a share of it.
    pub error: f64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Measurement {
    pub target: Machine,
    /// The windows that arrived. A file that ends early has fewer than its manifest lists.
    pub windows: Vec<WindowTiming>,
    /// How long the timings went on.
    pub seconds: f64,
    /// The share of the timings that met a shared core.
    pub shared_time: f64,
    /// For the whole numbers of threads on either side of each of the manifest's degrees of parallelism, ascending.
    pub contention: Vec<Contention>,
    /// How much longer still, as a share, the run's usual number of threads take when they wait for each other at barriers.
    pub lockstep: f64,
    /// The memory that the program could have on the target, cgroup limits included.
    pub available_memory_bytes: Option<u64>,
}
