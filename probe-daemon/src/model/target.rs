//! What was found of a target beyond its [`Measurement`](super::Measurement), and what was asked about it.

use serde::{Deserialize, Serialize};

use super::{ByKernelWork, KernelTrials, Timings};

/// A run on the whole of the target, alone and with the origin's disk, is the default.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Scenario {
    /// The job has only so many of the cores.
    pub cores: Option<u32>,
    /// The job is one of several like it.
    pub copies: Option<Copies>,
    /// The folder whose file system the job would use.
    pub scratch: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Copies {
    /// As many as there are cores for.
    All,
    #[serde(untagged)]
    Count(u32),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TargetFacts {
    pub scenario: Scenario,
    pub timings: Timings,
    /// The cores that all the copies together can use, given the affinity and the quota.
    pub cores: f64,
    pub copies: u32,
    /// For each window, the system calls that it makes in a second of user time here.
    pub call_rates: Vec<f32>,
    /// Of the kinds that took a noticeable time at the origin.
    pub kernel_prices: ByKernelWork,
    #[serde(default)]
    pub kernel_trials: KernelTrials,
    pub disk: Option<Disk>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Disk {
    pub read_bytes_per_second: f64,
    pub write_bytes_per_second: f64,
    /// For a small write and its `fsync`.
    pub sync_seconds: f64,
    /// The wait for what the program writes between two syncs, at the program's own pace, if that was brief enough to try.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub paced_sync_seconds: Option<f64>,
}

impl Scenario {
    /// The flags of `probe run` that ask for it.
    pub fn flags(&self) -> Vec<String> {
        let copies = self.copies.map(|copies| match copies {
            Copies::All => "--copies=all".into(),
            Copies::Count(count) => format!("--copies={count}"),
        });
        let cores = self.cores.map(|cores| format!("--cores={cores}"));
        let scratch = self.scratch.as_ref().map(|folder| format!("--scratch={folder}"));
        cores.into_iter().chain(copies).chain(scratch).collect()
    }
}
