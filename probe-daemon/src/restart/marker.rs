//! The variable with which `cr_run` marks a job. Every process that the job starts inherits it, even one that
//! is orphaned, and it remembers which standard stream was which after a script has moved them.

use std::time::{Duration, SystemTime};

use nix::time::{ClockId, clock_gettime};
use nix::unistd::Pid;

use super::paths::FileId;
use super::proc;

pub const VARIABLE: &str = "PROBE_JOB";
/// How far a process's start time, and a file's birth time, may be off.
const TICK: Duration = Duration::from_millis(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Marker {
    /// The first process, and its start time in ticks.
    pub process: (Pid, i64),
    pub started: SystemTime,
    pub(super) streams: [FileId; 3],
}

impl Marker {
    /// The value for a job that this process is about to become.
    pub fn for_this_process() -> Option<String> {
        let (pid, now) = (Pid::this(), SystemTime::UNIX_EPOCH.elapsed().ok()?.as_nanos());
        let ticks = proc::stat(pid).ok()?.starttime;
        let streams = proc::streams(pid).map(|id| format!(".{}.{}", id.device, id.inode));
        Some(format!("{pid}.{ticks}.{now}{}", streams.concat()))
    }

    pub fn of(pid: Pid) -> Option<Self> {
        let value = proc::variable(pid, VARIABLE)?;
        let numbers: Option<Vec<u64>> =
            value.to_str()?.split('.').map(|n| n.parse().ok()).collect();
        let [pid, ticks, started, ids @ ..] = <[u64; 9]>::try_from(numbers?).ok()?;
        Some(Self {
            process: (Pid::from_raw(pid as i32), ticks as i64),
            started: SystemTime::UNIX_EPOCH + Duration::from_nanos(started),
            streams: [0, 2, 4].map(|at| FileId { device: ids[at], inode: ids[at + 1] }),
        })
    }

    /// Whether `pid` is the marked process itself: not a later one with its id, nor a restart of it.
    pub fn is_of(&self, pid: Pid) -> bool {
        proc::stat(pid).is_ok_and(|stat| self.process == (pid, stat.starttime as i64))
    }
}

/// The earliest and the latest that the job whose first process is `pid` can have started.
pub fn start_of(pid: Pid) -> [SystemTime; 2] {
    let by_ticks = || {
        let since_boot = TICK * u32::try_from(proc::stat(pid).ok()?.starttime).ok()?;
        let boot = SystemTime::now() - Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME).ok()?);
        Some([boot + since_boot - TICK, boot + since_boot + TICK])
    };
    let marked = Marker::of(pid).map(|marker| [marker.started - TICK, marker.started]);
    marked.or_else(by_ticks).unwrap_or([SystemTime::now(); 2])
}
