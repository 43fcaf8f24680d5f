//! The kinds of work that the kernel does for a program.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Repeat;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum KernelWork {
    /// The first touch of a page of 4 KiB.
    PageFault,
    /// The first touch of all of 2 MiB, for which the program asked to have a huge page.
    AdvisedHugePage,
    /// The same where it did not ask.
    HugePage,
    SystemCall,
    /// A byte that is read or written.
    Byte,
    ContextSwitch,
    /// A fork and an exec.
    Process,
    /// One that a later version counts.
    #[serde(other)]
    Unknown,
}

/// A count of each kind, or the CPU seconds that one of each takes.
pub(crate) type ByKernelWork = BTreeMap<KernelWork, f64>;

/// Every timing behind those prices.
pub(crate) type KernelTrials = BTreeMap<KernelWork, Vec<Repeat>>;
