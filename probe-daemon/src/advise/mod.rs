//! Turns predictions into answers: what to request, when a job will end, and whether a change slowed it. Pure: no I/O, no kernel.
//!
//! A `plan` sorts the probes by size and by threads, and an `answer` follows it for one machine: `growth` fits a `law`
//! to each part of the run's `profile`, `threads` scales the result, and `request` adds a margin. `whole_job` extends
//! a watched stretch, and `compare` sets two profiles side by side.

mod answer;
mod compare;
mod drift;
mod growth;
mod law;
mod plan;
mod probe;
mod profile;
mod range;
mod request;
#[cfg(test)]
mod tests;
pub(crate) mod text;
mod threads;
mod whole_job;

pub use answer::Advice;
pub(crate) use answer::Replays;
pub(crate) use compare::{Comparison, Pair, Verdict};
pub(crate) use plan::Plan;
pub(crate) use probe::{Probe, ProcessLimits, Resources};
pub(crate) use request::Format;
pub use request::Request;
pub(crate) use whole_job::{Length, WholeJob};

/// What the user wants to know. Without any of these, it is about the largest recorded run.
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct Question {
    /// In bytes, or in the measure that the probes were recorded with.
    pub input_size: Option<f64>,
    pub threads: Option<u32>,
    /// The longest that a job may run, in seconds.
    pub limit: Option<f64>,
    /// The share of the job that was done when the watch ended.
    pub done: Option<f64>,
}
