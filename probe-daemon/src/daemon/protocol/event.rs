//! A line of the event stream.

use serde::{Deserialize, Serialize};

use super::{JobId, JobKind, JobState};

/// The kinds that a subscriber may ask for.
pub const EVENT_KINDS: [&str; 11] = [
    "job_started",
    "interval",
    "phase_changed",
    "window_captured",
    "probe_written",
    "window_timed",
    "prediction",
    "progress",
    "notice",
    "job_finished",
    "job_failed",
];

/// An event with its place in the stream.
#[derive(Debug, Serialize, Deserialize)]
pub struct Numbered<Body> {
    pub seq: i64,
    pub time: f64,
    pub job: Option<JobId>,
    #[serde(flatten)]
    pub body: Body,
}

/// The events that the daemon adds to those that jobs report.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Lifecycle {
    JobStarted {
        job_kind: JobKind,
        owner: u32,
        pid: Option<i32>,
        rule: Option<String>,
    },
    JobFinished {
        exit_status: Option<i32>,
    },
    JobFailed {
        state: JobState,
        error: String,
    },
    /// Events `from` to `to` are no longer kept. Some may have been for this subscriber.
    Missed {
        from: i64,
        to: i64,
    },
}
