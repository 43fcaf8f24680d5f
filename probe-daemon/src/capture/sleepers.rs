//! Finds the threads that a stop would disturb, so that they can be left asleep.
//!
//! Most calls carry on after a stop as if nothing had happened. A few start their timeout afresh,
//! or return with their work half done.

use std::time::Duration;
use std::{fs, thread};

use libc::*;
use nix::unistd::Pid;

use super::{CaptureError, Obstacle};
use crate::sys::ptrace::threads_of;
use crate::sys::task_status::TaskStatus;

const ATTEMPTS: u32 = 40;
const BETWEEN_ATTEMPTS: Duration = Duration::from_micros(500);

/// A thread that is left alone, and where it sleeps.
#[derive(Debug, Clone, Copy)]
pub struct Sleeper {
    pub tid: Pid,
    pub stack: u64,
    /// The address after its `syscall` instruction.
    pub next_instruction: u64,
}

/// Whether a stop changes the outcome of this call, once it has blocked.
pub fn is_fragile(number: i64, arguments: &[u64; 6]) -> bool {
    #[allow(non_upper_case_globals)]
    match number {
        SYS_epoll_wait | SYS_epoll_pwait => arguments[3] as i32 > 0,
        SYS_epoll_pwait2 | SYS_semtimedop => arguments[3] != 0,
        SYS_rt_sigtimedwait => arguments[2] != 0,
        SYS_recvfrom => arguments[3] as i32 & MSG_WAITALL != 0,
        SYS_recvmsg => arguments[2] as i32 & MSG_WAITALL != 0,
        SYS_write | SYS_writev | SYS_sendto | SYS_sendmsg | SYS_sendmmsg | SYS_recvmmsg
        | SYS_sendfile | SYS_splice | SYS_vmsplice | SYS_io_getevents | SYS_io_uring_enter => true,
        // The parent of a vfork cannot stop until its child execs, and the others would wait for it.
        SYS_vfork | SYS_clone | SYS_clone3 => true,
        _ => false,
    }
}

/// The threads to spare. If that would be all of them, waits a little for one to wake.
pub fn find(pid: Pid) -> Result<Vec<Sleeper>, CaptureError> {
    for _ in 0..ATTEMPTS {
        // A suspended thread shows the call that it was leaving, as if it slept in it.
        if TaskStatus::of(pid).is_some_and(|status| status.text("State").starts_with('T')) {
            return Err(Obstacle::Suspended.into());
        }
        let mut others = threads_of(pid)?;
        let sleepers: Vec<_> = others.iter().copied().filter_map(fragile_sleeper).collect();
        others.retain(|&tid| sleepers.iter().all(|sleeper| sleeper.tid != tid));
        if sleepers.is_empty() || others.iter().any(|&tid| TaskStatus::of_living(tid).is_some()) {
            return Ok(sleepers);
        }
        thread::sleep(BETWEEN_ATTEMPTS);
    }
    Err(Obstacle::Asleep.into())
}

fn fragile_sleeper(tid: Pid) -> Option<Sleeper> {
    // "running", or the call's number, its arguments, the stack pointer and the instruction pointer.
    let text = fs::read_to_string(format!("/proc/{tid}/syscall")).ok()?;
    let mut words = text.split_whitespace();
    let number = words.next()?.parse().ok()?;
    let values: Vec<u64> =
        words.filter_map(|w| u64::from_str_radix(w.get(2..)?, 16).ok()).collect();
    let (arguments, &[stack, next_instruction]) = values.split_first_chunk()? else { return None };
    is_fragile(number, arguments).then_some(Sleeper { tid, stack, next_instruction })
}
