//! The files `stat` and `schedstat` of a process or a thread, which may vanish between any two reads.

use std::io::Read;

use nix::unistd::Pid;
use procfs::FromRead;
use procfs::process::{Schedstat, Stat};

/// A process names itself, and the name need not be UTF-8.
pub fn read(path: String) -> Option<String> {
    let mut bytes = Vec::with_capacity(2048);
    // `take` hides the file, whose own `read_to_end` first asks for a size that `/proc` does not know.
    std::fs::File::open(path).ok()?.take(u64::MAX).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

pub fn stat_of(pid: Pid) -> Option<Stat> {
    Stat::from_read(read(format!("/proc/{pid}/stat"))?.as_bytes()).ok()
}

/// The letter that `ps` shows.
pub fn state_of(pid: Pid, thread: Pid) -> Option<char> {
    Some(Stat::from_read(read(format!("/proc/{pid}/task/{thread}/stat"))?.as_bytes()).ok()?.state)
}

/// Seconds that a thread has spent on a core, and waiting for one.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Schedule {
    pub run: f64,
    pub delay: f64,
}

pub fn schedule_of(pid: Pid, thread: Pid) -> Option<Schedule> {
    let text = read(format!("/proc/{pid}/task/{thread}/schedstat"))?;
    let Schedstat { sum_exec_runtime, run_delay, .. } =
        Schedstat::from_read(text.as_bytes()).ok()?;
    Some(Schedule { run: sum_exec_runtime as f64 * 1e-9, delay: run_delay as f64 * 1e-9 })
}
