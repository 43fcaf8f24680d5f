//! Stands between a terminal and a restarted job that leads a process group of its own, as a shell would.

use std::fs::File;
use std::io::stdin;
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal, killpg, raise};
use nix::unistd::{Pid, getpgrp, getsid, tcgetpgrp, tcsetpgrp};

use crate::restart::{self, Ready};
use crate::sys::relay;

const TICK: Duration = Duration::from_millis(100);

/// Gives the terminal to the group `to`, if the group `from` has it.
fn pass_terminal(from: Pid, to: Pid) -> bool {
    // A process in the background is stopped for this, unless it blocks the signal.
    let _ = SigSet::from(Signal::SIGTTOU).thread_block();
    tcgetpgrp(stdin()) == Ok(from) && tcsetpgrp(stdin(), to).is_ok()
}

/// Lets the job run, and returns how it ended. Signals must already be relayed to its first process.
pub(super) fn run(job: Ready) -> restart::Result<ExitStatus> {
    let Some(group) = job.own_group() else { return job.run().wait() };
    relay::relay_to_group(group);
    if File::open("/dev/tty").is_err() {
        return job.run().wait();
    }
    // Only the foreground group may read the terminal. A job in a session of its own is not held to that.
    let (own, needs_terminal) =
        (getpgrp(), job.reads_standard_input() && getsid(Some(group)) == getsid(None));
    let lend = || needs_terminal && pass_terminal(own, group);
    let is_asked_to_stop = Arc::<AtomicBool>::default();
    let _ = signal_hook::flag::register(libc::SIGTSTP, Arc::clone(&is_asked_to_stop));
    lend();
    let job = job.run();
    while !job.has_ended_within(TICK) {
        if job.is_suspended() && pass_terminal(group, own) {
            // Ctrl-Z has reached the job alone, and whatever started this process is to stop too.
            let _ = killpg(own, Signal::SIGTSTP);
        } else if is_asked_to_stop.swap(false, SeqCst) {
            let _ = killpg(group, Signal::SIGSTOP);
            let _ = raise(Signal::SIGSTOP);
            lend();
            let _ = killpg(group, Signal::SIGCONT);
        } else if job.is_suspended() && lend() {
            // It was started in the background, and has been waiting to read.
            let _ = killpg(group, Signal::SIGCONT);
        }
    }
    pass_terminal(group, own);
    job.wait()
}
