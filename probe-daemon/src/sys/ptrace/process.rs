//! Stops every thread of a process, while it may be starting and ending others.

use std::collections::BTreeSet;
use std::fs;

use nix::unistd::Pid;

use super::{PtraceError, Result, Running, Stop, Stopped};

/// The ids of a process's threads, the main thread first.
pub fn threads_of(pid: Pid) -> Result<Vec<Pid>> {
    let entries = fs::read_dir(format!("/proc/{pid}/task")).map_err(|_| PtraceError::Gone(pid))?;
    let ids = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    Ok(ids.map(Pid::from_raw).collect())
}

/// A process whose threads are stopped. They run on when it is dropped.
#[derive(Debug)]
pub struct StoppedProcess {
    /// Never empty at first. The main thread comes first, unless it has ended or was spared.
    pub threads: Vec<Stopped>,
}

impl StoppedProcess {
    pub fn seize(pid: Pid) -> Result<Self> {
        Self::seize_except(pid, &[])
    }

    /// Stops every thread but those in `spared`.
    pub fn seize_except(pid: Pid, spared: &[Pid]) -> Result<Self> {
        let mut process = Self { threads: Vec::new() };
        let mut seen: BTreeSet<Pid> = spared.iter().copied().collect();
        // A stopped thread starts no others, so a listing with nothing new in it is complete.
        loop {
            let mut new = threads_of(pid)?;
            new.retain(|&tid| seen.insert(tid));
            if new.is_empty() {
                break;
            }
            process.stop_all(&new)?;
        }
        if process.threads.is_empty() {
            return Err(PtraceError::Gone(pid));
        }
        process.threads.sort_by_key(|thread| thread.tid() != pid);
        Ok(process)
    }

    fn stop_all(&mut self, tids: &[Pid]) -> Result<()> {
        let mut seized = Vec::new();
        for &tid in tids {
            seized.extend(unless_gone(Running::seize(tid))?);
        }
        for thread in &seized {
            unless_gone(thread.interrupt())?;
        }
        // The main thread is last, because its death is reported only after the others'.
        let first = self.threads.len();
        while let Some(thread) = seized.pop() {
            self.threads.extend(unless_gone(thread.wait())?);
        }
        self.threads[first..].reverse();
        Ok(())
    }

    /// Whether SIGSTOP or Ctrl-Z holds the process.
    pub fn is_suspended(&self) -> bool {
        self.threads.iter().any(|thread| thread.reason() == Stop::JobControl)
    }
}

impl Drop for StoppedProcess {
    fn drop(&mut self) {
        while self.threads.pop().is_some() {}
    }
}

fn unless_gone<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(PtraceError::Gone(_)) => Ok(None),
        other => other.map(Some),
    }
}
