//! Plans whole snapshots, from what the earlier ones have cost this program.

use std::time::Duration;

use nix::unistd::Pid;

use super::cutters::MOST_WINDOWS_OF_ONE;
use crate::capture::{self, CaptureError, Estimate, Method, Obstacle, Planned, Snapshot};

/// A smaller process is left to the method with the shortest pause.
const LARGE_BYTES: u64 = 32 << 20;
/// The longest that a copy is planned to take, which leaves room for bad luck under the promised 40 ms.
const LONGEST_COPY: Duration = Duration::from_millis(33);
/// Another process, or another moment, may be slower to copy than the last.
const LEAST_COPY_FACTOR: f64 = 0.5;
/// Snapshots that cost more than this are so few that each must give several windows, and so needs a longer log,
const DEAR_SECONDS: f64 = 0.012;
/// unless that would stop the program for more calls than this.
const MOST_CALLS: f64 = 120.0;

pub struct WholePlanner {
    /// The pause of the last large copy, over its estimate.
    copy_factor: f64,
    calls_per_second: f64,
}

/// A snapshot's options, and what it should cost with them.
pub struct Whole {
    pub options: capture::Options,
    pub estimate: Estimate,
}

impl Whole {
    /// Where there is no room for a copy that was only preferred, a fork may still fit.
    pub fn planned(&self, pid: Pid, usual: &capture::Options) -> Result<Planned, CaptureError> {
        match Planned::new(pid, &self.options) {
            Err(CaptureError::TryLater(Obstacle::MemoryLow { .. }))
                if usual.method != self.options.method =>
            {
                Planned::new(pid, usual)
            }
            planned => planned,
        }
    }
}

impl Default for WholePlanner {
    fn default() -> Self {
        Self { copy_factor: 1.0, calls_per_second: 0.0 }
    }
}

impl WholePlanner {
    /// A fork has the shorter pause. But a program that rewrites its memory, or has it in huge pages, then loses two
    /// or three times as much to faults as it would to a copy.
    fn prefers_copy(&self, copy: Estimate) -> bool {
        copy.bytes > LARGE_BYTES && copy.cost.mul_f64(self.copy_factor) <= LONGEST_COPY
    }

    pub fn plan(&self, pid: Pid, usual: &capture::Options) -> Whole {
        let (estimate, mut options) = (capture::estimate(pid), usual.clone());
        let copy = capture::estimate_copy(estimate.bytes);
        if options.method.is_none() && self.prefers_copy(copy) {
            options.method = Some(Method::Copy);
            return Whole { options, estimate: copy };
        }
        Whole { options, estimate }
    }

    /// How long to log calls after a snapshot that costs the program so many seconds, if one window needs the `usual` time.
    pub fn log_for(&self, usual: Duration, seconds: f64) -> Duration {
        let long = usual * MOST_WINDOWS_OF_ONE as u32;
        let is_cheap = self.calls_per_second * long.as_secs_f64() <= MOST_CALLS;
        if seconds > DEAR_SECONDS && is_cheap { long } else { usual }
    }

    /// Learns from a snapshot of a process with so many private `bytes`.
    pub fn note(&mut self, snapshot: &Snapshot, bytes: u64, logged_for: Duration) {
        self.calls_per_second = snapshot.calls.len() as f64 / logged_for.as_secs_f64();
        if bytes > LARGE_BYTES {
            let measured = snapshot.pause.div_duration_f64(capture::estimate_copy(bytes).cost);
            self.learn((snapshot.method == Method::Copy).then_some(measured));
        }
    }

    /// Without a `measured` factor it drifts back to 1, or one slow copy would rule out all that could correct it.
    fn learn(&mut self, measured: Option<f64>) {
        self.copy_factor = measured.unwrap_or(self.copy_factor.powf(0.8)).max(LEAST_COPY_FACTOR);
    }
}

#[test]
fn a_slow_copy_is_remembered_for_a_while() {
    let mut planner = WholePlanner::default();
    let mut after = |measured| {
        planner.learn(measured);
        (planner.copy_factor * 10.0).round()
    };
    assert_eq!([after(Some(3.0)), after(None), after(Some(0.1))], [30.0, 24.0, 5.0]);
}

#[test]
fn a_large_process_is_copied_as_long_as_the_pause_is_short() {
    let copies = |mib: u64, copy_factor| {
        let cost = Duration::from_micros(200) * mib as u32;
        let copy = Estimate { cost, bytes: mib << 20, ..Estimate::default() };
        WholePlanner { copy_factor, ..WholePlanner::default() }.prefers_copy(copy)
    };
    assert_eq!([20, 100, 300].map(|mib| copies(mib, 1.0)), [false, true, false]);
    assert!(copies(300, 0.5));
}

#[test]
fn only_a_dear_snapshot_with_few_calls_gets_a_long_log() {
    let log_for = |seconds, calls_per_second| {
        let planner = WholePlanner { calls_per_second, ..WholePlanner::default() };
        planner.log_for(Duration::from_millis(10), seconds).as_millis()
    };
    assert_eq!([log_for(0.002, 0.0), log_for(0.05, 100.0), log_for(0.05, 1e4)], [10, 40, 10]);
}
