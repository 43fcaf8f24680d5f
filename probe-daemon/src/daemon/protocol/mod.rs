//! The JSON that the daemon, its clients and its workers exchange. `api/openapi.json` describes the public part.

mod event;
mod job;
mod request;

use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

pub use event::{EVENT_KINDS, Lifecycle, Numbered};
pub(crate) use job::LabelledJob;
pub use job::{Job, JobId, JobState, ProbeId, Runner, StoredProbe};
pub(crate) use request::check_label;
pub use request::{JobKind, JobRequest};

/// The protocol to which `POST /v1/client-jobs` upgrades a connection.
pub const REPORT_PROTOCOL: &str = "probe-events";
/// What the daemon writes on such a connection to cancel its job. Merely closing it cancels nothing.
pub const CANCEL_LINE: &[u8] = b"cancel\n";

/// A job's last line, after its events.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(tag = "kind", rename = "end")]
pub struct End {
    pub exit_status: Option<i32>,
    pub error: Option<String>,
}

/// Seconds since 1970, to the microsecond.
pub fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as f64 / 1e6
}
