//! Signal handlers, and the signals that wait to be delivered.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::restart::error::Result;
use crate::restart::proc::{self, Fields};
use crate::restart::remote::{EmptyTask, Remote, call};
use crate::sys::ptrace::SignalInfo;

const MASK_BYTES: u64 = 8;

fn catchable() -> impl Iterator<Item = i32> {
    (1..=64).filter(|signal| ![libc::SIGKILL, libc::SIGSTOP].contains(signal))
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Signals {
    /// The kernel's `sigaction` for each signal that may not have the default.
    actions: BTreeMap<i32, [u64; 4]>,
    /// Sent to the process, rather than to one thread.
    pub pending: Vec<SignalInfo>,
}

impl Signals {
    /// Saves the handlers. [`pending`](Self::pending) is left empty.
    pub fn save(status: &Fields, thread: &mut impl Remote) -> Result<Self> {
        let changed = status.number("SigCgt", 16) | status.number("SigIgn", 16);
        let mut actions = BTreeMap::new();
        // SIGCHLD's flags matter even with the default action.
        for signal in catchable().filter(|&n| n == libc::SIGCHLD || changed >> (n - 1) & 1 == 1) {
            call!(thread, SYS_rt_sigaction, signal, 0, thread.scratch(), MASK_BYTES);
            actions.insert(signal, thread.answer()?);
        }
        Ok(Self { actions, pending: Vec::new() })
    }

    /// Adds the SIGCHLD that `child` would send by exiting with status 0.
    pub fn add_exit_of(&mut self, child: i32) {
        let mut info = SignalInfo::default();
        info[..3].copy_from_slice(&[libc::SIGCHLD as u64, libc::CLD_EXITED as u64, child as u64]);
        self.pending.push(info);
    }

    pub fn restore(&self, task: &mut EmptyTask) -> Result<()> {
        // Setting the default discards the SIGCHLD that came of rebuilding ended children.
        call!(task, SYS_rt_sigaction, libc::SIGCHLD, task.put(&[0u64; 4])?, 0, MASK_BYTES);
        // Only what is ignored can have come down to a new task.
        let ignored = proc::status(task.tid())?.number("SigIgn", 16);
        for signal in
            catchable().filter(|n| self.actions.contains_key(n) || ignored >> (n - 1) & 1 == 1)
        {
            let action = self.actions.get(&signal).copied().unwrap_or_default();
            call!(task, SYS_rt_sigaction, signal, task.put(&action)?, 0, MASK_BYTES);
        }
        let pid = call!(task, SYS_getpid);
        for (signal, info) in deliverable(&self.pending) {
            call!(task, SYS_rt_sigqueueinfo, pid, signal, task.put(info)?);
        }
        Ok(())
    }
}

fn deliverable(pending: &[SignalInfo]) -> impl Iterator<Item = (i32, &SignalInfo)> {
    let numbered = pending.iter().map(|info| (info[0] as i32, info));
    numbered.filter(|&(signal, _)| catchable().any(|other| other == signal))
}

/// Queues a thread's own signals. Only the thread itself may say that they came from the kernel.
pub fn restore_pending(thread: &mut EmptyTask, pending: &[SignalInfo]) -> Result<()> {
    for (signal, info) in deliverable(pending) {
        let (pid, tid) = (call!(thread, SYS_getpid), call!(thread, SYS_gettid));
        call!(thread, SYS_rt_tgsigqueueinfo, pid, tid, signal, thread.put(info)?);
    }
    Ok(())
}
