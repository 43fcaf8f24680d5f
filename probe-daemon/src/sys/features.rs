//! Finds out by trying whether this kernel offers a feature to this user.

use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use super::fault;
use super::pagemap::Pagemap;
use crate::model::Address;

/// A page that has been written, in a process that never cleared its bits, is soft-dirty if any is.
pub fn has_soft_dirty() -> bool {
    let written = std::hint::black_box(0);
    let page = Address(&raw const written as u64).page().span();
    let dirty = Pagemap::open(Pid::this()).and_then(|map| map.soft_dirty(page));
    !fault::without("soft-dirty") && dirty.is_ok_and(|runs| !runs.is_empty())
}

/// Whether a user namespace can be made, and gives the right to make a PID namespace inside it.
pub fn has_user_namespaces() -> bool {
    // SAFETY: the child has a copy of memory, makes only system calls, and ends.
    let child = unsafe {
        // It sends no SIGCHLD, which this process may ignore, or leave pending for a program that it executes.
        let child = libc::syscall(libc::SYS_clone, 0u64, 0u64, 0u64, 0u64, 0u64) as i32;
        if child == 0 {
            let made =
                libc::unshare(libc::CLONE_NEWUSER) == 0 && libc::unshare(libc::CLONE_NEWPID) == 0;
            libc::_exit((!made).into());
        }
        child
    };
    child > 0
        && matches!(
            waitpid(Pid::from_raw(child), Some(WaitPidFlag::__WALL)),
            Ok(WaitStatus::Exited(_, 0))
        )
}
