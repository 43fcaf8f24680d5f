//! Finds out whether a process's seccomp filters would let it fork.
//!
//! Filters cannot be read without root, and may kill for a call that they dislike. But in a container the
//! program's filters are the recorder's too, so a process that does not matter can try first.

use std::iter::successors;
use std::sync::LazyLock;

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;

use super::fork::Forker;
use crate::sys::launch::fork_held;
use crate::sys::ptrace::Parent;
use crate::sys::task_status::TaskStatus;

/// How many of the thread's filters are known to allow a fork.
pub fn harmless_filters(tid: Pid) -> u64 {
    static TRIAL_PASSED: LazyLock<bool> =
        LazyLock::new(|| [Parent::Same, Parent::Reaper].into_iter().all(survives_fork));
    let filters = shared_filters(tid);
    if filters > 0 && *TRIAL_PASSED { filters } else { 0 }
}

/// The number of this process's filters, if the thread has exactly those, and otherwise 0.
///
/// Filters are inherited and never removed, so two processes have the same ones when a common ancestor has as many.
fn shared_filters(tid: Pid) -> u64 {
    let filters = own_filters();
    let ours = lineage(Pid::this(), filters);
    if lineage(tid, filters).iter().any(|pid| ours.contains(pid)) { filters } else { 0 }
}

fn own_filters() -> u64 {
    TaskStatus::of(Pid::this()).map_or(0, |status| status.number("Seccomp_filters"))
}

/// The thread and its ancestors, for as long as they have this many filters.
fn lineage(tid: Pid, filters: u64) -> Vec<Pid> {
    successors(TaskStatus::of(tid), |status| TaskStatus::of(status.pid("PPid")))
        .take_while(|status| filters > 0 && status.number("Seccomp_filters") == filters)
        .map(|status| status.pid("Tgid"))
        .collect()
}

fn survives_fork(parent: Parent) -> bool {
    // The child waits at its gate, and would end at once if that opened.
    let Ok((pid, _gate)) = fork_held(&[c"/".into()], &[]) else { return false };
    let survived = Forker::rehearse(pid, parent, own_filters()).is_ok();
    let _ = kill(pid, Signal::SIGKILL);
    let _ = waitpid(pid, None);
    survived
}
