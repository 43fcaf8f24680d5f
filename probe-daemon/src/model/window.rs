//! A window: a snapshot, the calls that followed it, and where its timed part starts and ends.

use serde::{Deserialize, Serialize};

use super::{Call, Pages, Process};

/// A window cut down to its touched set.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Window {
    pub script: Script,
    pub pages: Pages,
}

/// All of a window but its memory.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Script {
    pub process: Process,
    pub calls: Vec<Call>,
}
