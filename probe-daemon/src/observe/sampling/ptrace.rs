//! Samples by stopping a running thread for a moment, where performance events are denied.

use std::thread;

use nix::unistd::Pid;
use probe_common::sample::SAMPLE_WEIGHT;

use crate::arch::pointers::{InCall, Pointers};
use crate::model::Address;
use crate::observe::usage::{Tree, is_running};
use crate::sys::cpu_clock::monotonic_nanoseconds;
use crate::sys::perf::{Record, What};
use crate::sys::ptrace::{PtraceError, Running, Stop};

/// Each stop is waited for, so a poll takes a few threads at random rather than all.
const THREADS_PER_POLL: usize = 4;

/// Fails, saying why, if the process may not be traced.
pub fn check(process: Pid) -> Result<(), PtraceError> {
    match on_own_thread(|| Running::seize(process).map(Running::abandon)) {
        // Its first thread may have ended before the others.
        None | Some(Ok(()) | Err(PtraceError::Gone(_))) => Ok(()),
        Some(Err(error)) => Err(error),
    }
}

/// When a tracing thread ends, the kernel lets go of whatever it still holds, without waking it.
fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> Option<T> {
    thread::scope(|scope| thread::Builder::new().spawn_scoped(scope, work).ok()?.join().ok())
}

pub fn sample(tree: &Tree, records: &mut Vec<Record>) {
    let mut threads: Vec<_> = tree.busy_threads().collect();
    fastrand::shuffle(&mut threads);
    // A sleeping thread is left alone: it has nothing to show, and a stop could end its call early.
    let running = threads.into_iter().filter(|&(process, thread)| is_running(process, thread));
    for (process, thread) in running.take(THREADS_PER_POLL) {
        if let Some(address) = on_own_thread(|| user_address(thread)).flatten() {
            let what = What::Ran { first: address, last: address, weight: SAMPLE_WEIGHT };
            records.push(Record { time: monotonic_nanoseconds(), process, thread, what });
        }
    }
}

/// Where the thread is, unless that is in a system call, which the other tiers do not sample either.
fn user_address(thread: Pid) -> Option<Address> {
    let stopped = Running::seize(thread).and_then(Running::stop).ok()?;
    let registers = stopped.registers().ok()?;
    let in_call = registers.call_number() >= 0;
    (stopped.reason() == Stop::Interrupt && !in_call).then_some(registers.instruction_pointer())
}
