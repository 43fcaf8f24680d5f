//! What a job reports while it works. The terminal and the daemon subscribe to the same stream.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Event {
    /// An interval ended, `start` seconds into the run.
    Interval {
        index: usize,
        start: f64,
        elapsed: f64,
        user: f64,
        kernel: f64,
        samples: u64,
    },
    /// The program's behaviour changed. These numbers are provisional: the probe's phases are found at the end.
    PhaseChanged {
        phase: usize,
        new: bool,
        start: f64,
    },
    /// A snapshot has been taken. Its window is cut later, and may be thinned out.
    WindowCaptured {
        window: usize,
        pid: i32,
        start: f64,
        pause_seconds: f64,
        resident_bytes: u64,
    },
    ProbeWritten {
        path: String,
        bytes: u64,
        quality: f64,
        phases: usize,
        windows: usize,
    },
    WindowTimed {
        window: usize,
        phase: usize,
        seconds: f64,
        verification: crate::model::Verification,
    },
    Prediction {
        predicted_seconds: f64,
        interval_seconds: [f64; 2],
        ratio: f64,
        quality: f64,
    },
    /// How far a long step has come; `total` is unknown for a step with no set end.
    Progress {
        step: String,
        done: u64,
        total: Option<u64>,
    },
    /// Something that the user should be told.
    Notice {
        text: String,
    },
}

pub trait Subscriber: Sync {
    fn emit(&self, event: Event);

    /// True once nobody wants the result any more. The job then lets go of the program and ends.
    fn cancelled(&self) -> bool {
        false
    }

    fn notice(&self, text: String) {
        self.emit(Event::Notice { text });
    }

    fn progress(&self, step: &str, done: u64, total: Option<u64>) {
        self.emit(Event::Progress { step: step.into(), done, total });
    }
}

/// A subscriber for callers that want no events.
pub struct Silent;

impl Subscriber for Silent {
    fn emit(&self, _: Event) {}
}
