//! The few files of `/proc` that are read many times a second. A process may vanish between any two reads.

use std::io::Read;
use std::path::Path;

use nix::unistd::{Pid, getpid};
use procfs::FromRead;
use procfs::process::Stat;

use crate::sys::ptrace;
use crate::sys::task_status::TaskStatus;

/// A process names itself, and the name need not be UTF-8.
fn read(path: String) -> Option<String> {
    let mut bytes = Vec::with_capacity(2048);
    // `take` hides the file, whose own `read_to_end` first asks for a size that `/proc` does not know.
    std::fs::File::open(path).ok()?.take(u64::MAX).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

pub fn stat_of(pid: Pid) -> Option<Stat> {
    Stat::from_read(read(format!("/proc/{pid}/stat"))?.as_bytes()).ok()
}

/// The resident size, and the same with each shared page divided among the processes that map it.
pub fn proportional_bytes(pid: Pid) -> Option<(u64, u64)> {
    let text = read(format!("/proc/{pid}/smaps_rollup"))?;
    let bytes = |name| {
        let value = text.lines().find_map(|line| line.strip_prefix(name))?;
        Some(value.split_whitespace().next()?.parse::<u64>().ok()? << 10)
    };
    bytes("Rss:").zip(bytes("Pss:"))
}

/// Whether the thread is on a core or waiting for one.
pub fn is_running(pid: Pid, thread: Pid) -> bool {
    read(format!("/proc/{pid}/task/{thread}/stat"))
        .is_some_and(|stat| stat.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with('R')))
}

pub fn threads_of(pid: Pid) -> Vec<Pid> {
    ptrace::threads_of(pid).unwrap_or_default()
}

pub fn children_of(pid: Pid, thread: Pid) -> Vec<Pid> {
    let list = read(format!("/proc/{pid}/task/{thread}/children")).unwrap_or_default();
    list.split_whitespace().filter_map(|child| child.parse().ok()).map(Pid::from_raw).collect()
}

/// Every thread of `root` and its descendants, but ours.
pub fn threads_in_tree(root: Pid) -> Vec<Pid> {
    let (mut found, mut pending) = (Vec::new(), vec![root]);
    while let Some(pid) = pending.pop() {
        for thread in threads_of(pid) {
            found.push(thread);
            pending.extend(children_of(pid, thread).into_iter().filter(|&child| child != getpid()));
        }
    }
    found
}

/// Seconds that a thread has spent on a core, and waiting for one.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Schedule {
    pub run: f64,
    pub delay: f64,
}

pub fn schedule_of(pid: Pid, thread: Pid) -> Option<Schedule> {
    let text = read(format!("/proc/{pid}/task/{thread}/schedstat"))?;
    let mut seconds = text.split(' ').map(|field| Some(field.parse::<u64>().ok()? as f64 * 1e-9));
    Some(Schedule { run: seconds.next()??, delay: seconds.next()?? })
}

pub fn run_seconds(pid: Pid, thread: Pid) -> Option<f64> {
    Some(schedule_of(pid, thread)?.run)
}

/// A snapshot's frozen copy looks like one of the program's children, except that we trace it.
pub fn is_snapshot(pid: Pid) -> bool {
    let is_our_thread = |thread: Pid| Path::new(&format!("/proc/self/task/{thread}")).exists();
    TaskStatus::of(pid).is_some_and(|status| is_our_thread(status.pid("TracerPid")))
}
