//! Finds out by trying whether this kernel offers a feature to this user.

use std::fs::File;
use std::os::unix::fs::FileExt;

use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::Pid;

use crate::model::PAGE_BYTES;

const SOFT_DIRTY: u64 = 1 << 55;

/// A page that has been written, in a process that never cleared its bits, is soft-dirty if any is.
pub fn has_soft_dirty() -> bool {
    let mut entry = [0; size_of::<u64>()];
    let page = std::hint::black_box(&raw const entry) as u64 / PAGE_BYTES;
    let read = File::open("/proc/self/pagemap")
        .and_then(|map| map.read_exact_at(&mut entry, page * size_of::<u64>() as u64));
    read.is_ok() && u64::from_ne_bytes(entry) & SOFT_DIRTY != 0
}

/// Whether a user namespace can be made, and gives the right to make a PID namespace inside it.
pub fn has_user_namespaces() -> bool {
    // SAFETY: the child makes only system calls, and ends.
    let child = unsafe {
        let child = libc::fork();
        if child == 0 {
            let made =
                libc::unshare(libc::CLONE_NEWUSER) == 0 && libc::unshare(libc::CLONE_NEWPID) == 0;
            libc::_exit((!made).into());
        }
        child
    };
    child > 0 && matches!(waitpid(Pid::from_raw(child), None), Ok(WaitStatus::Exited(_, 0)))
}
