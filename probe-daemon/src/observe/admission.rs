//! Decides whether a live process can be watched, and if not, says why.

use nix::unistd::{Pid, geteuid, getpid};
use procfs::ProcError;
use procfs::process::{Process, StatFlags};

use super::error::Refusal;
use super::usage::Status;

/// Returns the process's command line.
pub fn check(pid: Pid) -> Result<Vec<String>, Refusal> {
    let process = Process::new(pid.as_raw()).map_err(|_| Refusal::Missing)?;
    let stat = process.stat().map_err(|_| Refusal::Missing)?;
    let status = Status::of(pid).ok_or(Refusal::Missing)?;
    if status.process != pid {
        return Err(Refusal::Thread(status.process.as_raw()));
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
    if let Err(ProcError::PermissionDenied(_)) = process.exe() {
        if status.owner == geteuid() {
            return Err(Refusal::Protected);
        }
        return Err(Refusal::Foreign(status.owner));
    }
    if let Some(tracer) = status.tracer {
        // The tracer is named by its thread.
        let tracer = Status::of(tracer).map_or(tracer, |status| status.process);
        let stat = Process::new(tracer.as_raw()).and_then(|tracer| tracer.stat());
        let name = stat.map_or("a debugger".into(), |stat| stat.comm);
        return Err(Refusal::Traced { name, pid: tracer.as_raw() });
    }
    let line = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let words: Vec<_> =
        String::from_utf8_lossy(&line).split_terminator('\0').map(String::from).collect();
    Ok(if words.is_empty() { vec![stat.comm] } else { words })
}
