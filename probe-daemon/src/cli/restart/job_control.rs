//! Stands between a terminal and a restarted job that leads a process group of its own, as a shell would.

use std::fs::File;
use std::io::stdin;
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal, killpg, raise};
use nix::unistd::{Pid, getpgrp, getsid, tcgetpgrp, tcsetpgrp};

use crate::restart::{self, Ready, Restarted};
use crate::sys::relay;

const TICK: Duration = Duration::from_millis(100);

/// Gives the terminal to the group `to`, if the group `from` has it.
fn pass_terminal(from: Pid, to: Pid) -> bool {
    // A process in the background is stopped for this, unless it blocks the signal.
    let _ = SigSet::from(Signal::SIGTTOU).thread_block();
    tcgetpgrp(stdin()) == Ok(from) && tcsetpgrp(stdin(), to).is_ok()
}

/// A job that is running.
pub(super) struct JobControl {
    job: Restarted,
    terminal: Option<Terminal>,
}

/// The controlling terminal, which this process's group and the job's take turns at.
struct Terminal {
    group: Pid,
    is_needed: bool,
    is_asked_to_stop: Arc<AtomicBool>,
}

impl Terminal {
    fn lend(&self) -> bool {
        self.is_needed && pass_terminal(getpgrp(), self.group)
    }

    fn take_back(&self) -> bool {
        pass_terminal(self.group, getpgrp())
    }

    fn attend(&self, job: &Restarted) {
        if job.is_suspended() && self.take_back() {
            // Ctrl-Z has reached the job alone, and whatever started this process is to stop too.
            let _ = killpg(getpgrp(), Signal::SIGTSTP);
        } else if self.is_asked_to_stop.swap(false, SeqCst) {
            let _ = killpg(self.group, Signal::SIGSTOP);
            let _ = raise(Signal::SIGSTOP);
            self.lend();
            let _ = killpg(self.group, Signal::SIGCONT);
        } else if job.is_suspended() && self.lend() {
            // It was started in the background, and has been waiting to read.
            let _ = killpg(self.group, Signal::SIGCONT);
        }
    }
}

impl JobControl {
    /// Lets the job run. Signals must already be relayed to its first process.
    pub fn start(job: Ready) -> Self {
        let group = job.own_group().inspect(|&group| relay::relay_to_group(group));
        let terminal = group.filter(|_| File::open("/dev/tty").is_ok()).map(|group| {
            // Only the foreground group may read the terminal. A job in a session of its own is not held to that.
            let is_needed = job.reads_standard_input() && getsid(Some(group)) == getsid(None);
            let is_asked_to_stop = Arc::<AtomicBool>::default();
            let _ = signal_hook::flag::register(libc::SIGTSTP, Arc::clone(&is_asked_to_stop));
            let terminal = Terminal { group, is_needed, is_asked_to_stop };
            terminal.lend();
            terminal
        });
        Self { job: job.run(), terminal }
    }

    pub fn wait(self) -> restart::Result<ExitStatus> {
        if let Some(terminal) = self.terminal {
            while !self.job.has_ended_within(TICK) {
                terminal.attend(&self.job);
            }
            terminal.take_back();
        }
        self.job.wait()
    }

    pub fn detach(self) {
        self.terminal.inspect(|terminal| _ = terminal.take_back());
        self.job.detach();
    }
}
