//! Decides whether a live process can be watched, and if not, says why.

use std::io::ErrorKind;

use nix::unistd::{Pid, Uid, geteuid, getpid};
use procfs::process::StatFlags;

use super::error::Refusal;
use super::usage::stat_of;
use crate::sys::task_status::TaskStatus;

/// Returns the process's command line.
pub fn check(pid: Pid) -> Result<Vec<String>, Refusal> {
    let stat = stat_of(pid).ok_or(Refusal::Missing)?;
    let status = TaskStatus::of(pid).ok_or(Refusal::Missing)?;
    if status.pid("Tgid") != pid {
        return Err(Refusal::Thread(status.pid("Tgid")));
    }
    if pid == getpid() {
        return Err(Refusal::Ourselves);
    }
    if stat.flags & StatFlags::PF_KTHREAD.bits() != 0 {
        return Err(Refusal::KernelThread);
    }
    // A main thread that left by `pthread_exit` is a zombie too, while the others work on.
    if matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1 {
        return Err(Refusal::Zombie);
    }
    // Reading this link takes the same right as sampling does.
    let program = std::fs::read_link(format!("/proc/{pid}/exe"));
    if program.is_err_and(|error| error.kind() == ErrorKind::PermissionDenied) {
        let owner = Uid::from_raw(status.number("Uid") as u32);
        return Err(if owner == geteuid() { Refusal::Protected } else { Refusal::Foreign(owner) });
    }
    if let Some(thread) = TaskStatus::of(status.pid("TracerPid")) {
        let pid = thread.pid("Tgid");
        let tracer = TaskStatus::of(pid).unwrap_or(thread);
        return Err(Refusal::Traced { name: tracer.text("Name").into(), pid });
    }
    let line = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let words: Vec<_> =
        String::from_utf8_lossy(&line).split_terminator('\0').map(String::from).collect();
    Ok(if words.is_empty() { vec![stat.comm] } else { words })
}
