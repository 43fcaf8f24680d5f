//! Stops one process of a job, at a point from which it can go on anywhere.

use std::time::Duration;

use nix::unistd::Pid;

use super::{lending, transfers};
use crate::arch::pointers::Pointers;
use crate::capture::{Hazard, Injection, Site};
use crate::model::{Address, Span};
use crate::restart::error::{JobError, Result};
use crate::restart::proc;
use crate::restart::state::maps;
use crate::sys::open_files::Loan;
use crate::sys::ptrace::{Injector, PtraceError, Stop, Stopped, StoppedProcess};

const MOST_NUDGES: usize = 500;
const NUDGE: Duration = Duration::from_micros(20);

/// The means to run system calls in the threads of one stopped process.
pub struct Entrance {
    pub pid: Pid,
    injection: Injection,
    site: Site,
}

impl Entrance {
    fn new(pid: Pid, injection: Option<Injection>) -> std::result::Result<Self, Hazard> {
        // It may have run another program since the injection was prepared.
        if let Some((Ok(site), injection)) = injection.map(|it| (it.site(pid), it)) {
            return Ok(Self { pid, injection, site });
        }
        let injection = Injection::prepare(pid)?;
        Ok(Self { pid, site: injection.site(pid)?, injection })
    }

    pub fn enter<'a>(&'a self, thread: &'a mut Stopped) -> Result<Injector<'a>> {
        self.injection.enter_at(&self.site, thread).map_err(JobError::hazard(self.pid))
    }
}

/// It runs on when this is dropped.
pub struct Frozen {
    _loan: Loan,
    /// The threads that the kernel has started for io_uring, and will again. They are let go first.
    _workers: Vec<Stopped>,
    pub process: StoppedProcess,
    pub entrance: Entrance,
}

/// Lets a thread take the signal that it has already been handed, and leave the vDSO, which another
/// kernel replaces.
fn settle(mut thread: Stopped, vdso: Span) -> Result<Stopped> {
    for _ in 0..MOST_NUDGES {
        if matches!(thread.reason(), Stop::Signal(_)) {
            thread.interrupt_again()?;
            thread = thread.resume()?.wait()?;
        } else if thread.reason() == Stop::Interrupt
            && vdso.contains(thread.registers()?.instruction_pointer())
        {
            let running = thread.resume()?;
            std::thread::sleep(NUDGE);
            thread = running.stop()?;
        } else {
            break;
        }
    }
    Ok(thread)
}

/// `injection` is prepared first, so that a process which must not be entered is not even stopped:
/// a write that the stop cut short could not be made to go on.
pub fn seize(pid: Pid, injection: std::result::Result<Injection, Hazard>) -> Result<Frozen> {
    let mut injection = match injection {
        Err(hazard @ (Hazard::Seccomp | Hazard::Guarded)) if proc::stat(pid)?.state != 'Z' => {
            return Err(JobError::hazard(pid)(hazard));
        }
        prepared => prepared.ok(),
    };
    loop {
        let (mut process, mut workers) = (StoppedProcess::seize(pid)?, Vec::new());
        let vdso =
            maps::outline(pid)?.into_iter().find(|area| area.path == "[vdso]").unwrap_or_default();
        for thread in std::mem::take(&mut process.threads) {
            match settle(thread, vdso.span) {
                Err(JobError::Ptrace(PtraceError::Gone(_))) => {}
                Ok(thread)
                    if thread.registers().is_ok_and(|it| {
                        [it.instruction_pointer(), it.stack_pointer()] == [Address(0); 2]
                    }) =>
                {
                    workers.push(thread)
                }
                settled => process.threads.push(settled?),
            }
        }
        let stat = proc::stat(pid)?;
        if stat.state == 'Z' {
            return Err(PtraceError::Gone(pid).into());
        }
        let entrance = Entrance::new(pid, injection).map_err(JobError::hazard(pid))?;
        // A transfer is looked into by way of the loan, but must go on even if that has failed.
        let loan = lending::lend(&mut process.threads[0], &entrance);
        process
            .threads
            .iter_mut()
            .try_for_each(|thread| transfers::resume_if_cut_short(thread, &entrance))?;
        // A thread that ran on for a moment may have started another, or ended.
        if stat.num_threads == (process.threads.len() + workers.len()) as i64 {
            return Ok(Frozen { _loan: loan?, _workers: workers, process, entrance });
        }
        injection = Some(entrance.injection);
    }
}
