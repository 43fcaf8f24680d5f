//! Another process's CPU clocks, which are finer and cheaper than `/proc/PID/stat`.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use nix::unistd::Pid;

/// Each sums every thread of the process, those that have ended too. The numbers are the kernel's `CPUCLOCK_*`.
#[derive(Clone, Copy)]
pub enum CpuClock {
    /// User and kernel time, in whole ticks.
    Ticks = 0,
    /// User time, in whole ticks.
    UserTicks = 1,
    /// User and kernel time, as the scheduler measures it.
    Exact = 2,
}

impl CpuClock {
    /// Seconds so far, or `None` once the process has been reaped.
    pub fn read(self, pid: Pid) -> Option<f64> {
        let id = ClockId::from_raw((!pid.as_raw() << 3) | self as i32);
        clock_gettime(id).ok().map(|time| Duration::from(time).as_secs_f64())
    }
}

/// The clock that stamps samples. Safe in a signal handler.
pub fn monotonic_nanoseconds() -> u64 {
    clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(0, |time| Duration::from(time).as_nanos() as u64)
}

/// The CPU time of the calling thread.
pub fn thread_seconds() -> f64 {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map_or(0.0, |t| Duration::from(t).as_secs_f64())
}
