//! A window: a snapshot, the calls that followed it, and where its timed part starts and ends.

use serde::{Deserialize, Serialize};

use super::{Address, Call, PageNumber, Pages, Process};

/// A window cut down to its touched set.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Window {
    pub script: WindowMetadata,
    pub pages: Pages,
}

/// All of a window but its memory.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct WindowMetadata {
    pub process: Process,
    pub calls: Vec<Call>,
    pub course: ReplayPlan,
}

/// How a window is replayed, and what it must come to.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ReplayPlan {
    /// The thread that runs first. A replay runs one at a time, each until it waits or yields.
    pub first_thread: u32,
    /// The end of the warm-up.
    pub start: Marker,
    pub end: Marker,
    /// The two pages of the virtual clock: its stubs, then its readings.
    pub clock: Address,
    /// Where the virtual time-stamp counter starts. `None` lets a window that reads it often use the real one.
    pub time_stamp: Option<u64>,
    /// The hash of the registers and memory at the end.
    pub digest: u64,
    /// The resident memory of the process, which decides how much of the window starts outside the caches.
    pub resident_bytes: u64,
    /// Roughly how long the timed part took at the origin; it sets a replay's time limit.
    pub expected_seconds: f64,
    /// Where the origin could count instructions.
    pub counts: Option<Counts>,
}

/// Another way to end a window's parts, for a target that counts the same event. They end before the markers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub event: CountedEvent,
    pub warmup: u64,
    pub timed: u64,
}

/// What is counted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CountedEvent {
    /// Retired user-mode instructions.
    Instructions,
    /// Nanoseconds on a core. It stands in for instructions in tests, and equals them under QEMU's `-icount`.
    TaskClock,
}

/// A point in a window that every replay passes after the same work, however fast it runs.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Marker {
    /// The snapshot itself.
    #[default]
    Snapshot,
    /// The first access to this page.
    Touch(PageNumber),
    /// The Nth system call, yield or reading of the time-stamp counter since the snapshot, before it is answered.
    Trap(u32),
    Pass(Pass),
}

/// The Nth pass of one address since the previous marker.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pass {
    pub site: Address,
    pub count: u64,
    /// Two spare pages near the site, for the counter.
    pub pad: Address,
    /// For a site passed so often that counting would change what is timed: the general registers at the last pass,
    /// which no earlier pass has. The code is then timed unpatched, and only the passes left over are counted.
    pub registers: Option<[u64; 16]>,
}

#[doc(hidden)]
#[deprecated = "use `ReplayPlan`"]
pub type Course = ReplayPlan;

#[doc(hidden)]
#[deprecated = "use `WindowMetadata`"]
pub type Script = WindowMetadata;
