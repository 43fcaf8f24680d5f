//! The few files of `/proc` that are read many times a second. A process may vanish between any two reads.

use std::path::Path;

use nix::unistd::{Pid, getpid};

use crate::sys::fields::{Fields, kibibytes};
use crate::sys::ptrace;
use crate::sys::task_stat::{read, schedule_of, state_of};
use crate::sys::task_status::TaskStatus;

/// The resident size, and the same with each shared page divided among the processes that map it.
pub fn proportional_bytes(pid: Pid) -> Option<(u64, u64)> {
    let fields = Fields(read(format!("/proc/{pid}/smaps_rollup"))?);
    let bytes = |name| fields.all(name).next().map(kibibytes);
    bytes("Rss").zip(bytes("Pss"))
}

/// Whether the thread is on a core or waiting for one.
pub fn is_running(pid: Pid, thread: Pid) -> bool {
    state_of(pid, thread) == Some('R')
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

pub fn run_seconds(pid: Pid, thread: Pid) -> Option<f64> {
    Some(schedule_of(pid, thread)?.run)
}

/// A snapshot's frozen copy looks like one of the program's children, except that we trace it.
pub fn is_snapshot(pid: Pid) -> bool {
    let is_our_thread = |thread: Pid| Path::new(&format!("/proc/self/task/{thread}")).exists();
    TaskStatus::of(pid).is_some_and(|status| is_our_thread(status.pid("TracerPid")))
}
