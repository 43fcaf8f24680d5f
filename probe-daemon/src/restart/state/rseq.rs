//! Finds a thread's rseq registration before Linux 5.13, from the errors of calls that can change nothing.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use nix::errno::Errno;
use nix::unistd::Pid;

use crate::capture::rseq::{AREA_BYTES, USUAL_SIGNATURE, possible_areas};
use crate::restart::error::{JobError, Result};
use crate::restart::remote::{Remote, attempt};

/// An address that no thread can register.
const IN_THE_KERNEL: u64 = 0xffff_8000_0000_0000;

/// Its address, size and signature. A thread that has a registration is refused another, and told if it is the same.
pub fn find(thread: &mut impl Remote, tid: Pid, thread_pointer: u64) -> Result<Option<[u64; 3]>> {
    /// All threads of a process have it at the same distance from their thread pointers.
    static LAST_OFFSET: AtomicU64 = AtomicU64::new(0);
    if attempt!(thread, SYS_rseq, IN_THE_KERNEL, AREA_BYTES, 0, 0) != Err(Errno::EINVAL) {
        return Ok(None);
    }
    let likeliest = thread_pointer.wrapping_add(LAST_OFFSET.load(Relaxed));
    let others =
        possible_areas(thread_pointer, thread.memory()).into_iter().map(|(area, _)| area.0);
    for area in [likeliest].into_iter().chain(others) {
        if attempt!(thread, SYS_rseq, area, AREA_BYTES, 0, USUAL_SIGNATURE) == Err(Errno::EBUSY) {
            LAST_OFFSET.store(area.wrapping_sub(thread_pointer), Relaxed);
            return Ok(Some([area, AREA_BYTES, USUAL_SIGNATURE.into()]));
        }
    }
    let why =
        "it has registered restartable sequences in a way that only Linux 5.13 and later reveal";
    Err(JobError::unsupported(tid, why))
}
