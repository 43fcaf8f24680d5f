//! Turns one blank into one process of the job.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::memory::AddressSpace;
use super::{Blank, RestartOptions};
use crate::restart::error::Result;
use crate::restart::inside::call;
use crate::restart::job::Process;
use crate::restart::state::descriptors;
use crate::restart::state::open::{OpenFiles, Reopened};
use crate::restart::state::saved_files::RestoredFiles;

/// Gives the blank the process's mappings, ready for their pages.
pub fn lay_out(
    process: &Process,
    blank: &mut Blank,
    files: &RestoredFiles,
    options: &RestartOptions,
) -> Result<AddressSpace> {
    process.attributes.exec(blank, &options.relocations)?;
    blank.empty(&process.layout.spans())?;
    if let Some(vdso) = &process.layout.vdso {
        vdso.restore(blank)?;
    }
    AddressSpace::open(blank.tid(), process.layout.restore(blank, files, &options.relocations)?)
}

/// A process that lacks only the word to go.
pub struct Rebuilt {
    pid: Pid,
    /// The main thread comes first.
    threads: Vec<Blank>,
    suspended: bool,
}

impl Rebuilt {
    /// Restores all that is left, once memory is filled. Without `in_namespaces`, nothing else would
    /// end the process when the restart is killed, so it is told to die with its keeper.
    pub fn finish(
        process: &Process,
        mut main: Blank,
        (open, reopened): (&OpenFiles, &Reopened),
        options: &RestartOptions,
        in_namespaces: bool,
    ) -> Result<Self> {
        descriptors::restore(&mut main, &process.descriptors, open, reopened)?;
        process.attributes.restore(&mut main, &options.relocations)?;
        process.signals.restore(&mut main)?;
        let mut rebuilt =
            Self { pid: main.tid(), threads: vec![main], suspended: process.suspended };
        for thread in process.threads.iter().skip(1) {
            let thread = rebuilt.threads[0].new_thread(thread.tid)?;
            rebuilt.threads.push(thread);
        }
        for (saved, thread) in process.threads.iter().zip(&mut rebuilt.threads) {
            process.attributes.privileges.restore(thread)?;
            saved.restore(thread)?;
        }
        if !in_namespaces {
            call!(&mut rebuilt.threads[0], SYS_prctl, libc::PR_SET_PDEATHSIG, libc::SIGKILL);
        }
        let ids = process.threads.iter().map(|thread| thread.tid);
        process.timers.restore(&mut ids.zip(&mut rebuilt.threads).collect::<Vec<_>>())?;
        process.attributes.restore_limits(&mut rebuilt.threads[0], |_| true)?;
        rebuilt.load_registers(process).map(|()| rebuilt)
    }

    fn load_registers(&mut self, process: &Process) -> Result<()> {
        let pairs = process.threads.iter().zip(&mut self.threads);
        let registers = pairs
            .map(|(saved, thread)| saved.prepare_registers(thread))
            .collect::<Result<Vec<_>>>()?;
        self.threads[0].remove_workspace()?;
        let pairs = process.threads.iter().zip(&mut self.threads);
        pairs
            .zip(&registers)
            .try_for_each(|((saved, thread), registers)| saved.load(thread, registers))
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    pub fn release(mut self) {
        if self.suspended {
            let _ = kill(self.pid, Signal::SIGSTOP);
        }
        self.threads.drain(..).rev().for_each(Blank::release);
    }
}

impl Drop for Rebuilt {
    fn drop(&mut self) {
        // A main thread's death can be collected only after the others'.
        while self.threads.pop().is_some() {}
    }
}
