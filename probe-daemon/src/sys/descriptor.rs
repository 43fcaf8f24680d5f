//! Takes ownership of a descriptor that the parent process passed by number.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

/// Adopts inherited descriptor `fd`, and keeps it from any program that this one starts.
///
/// A descriptor that is already close-on-exec was opened or adopted by this process, and is refused.
pub fn adopt(fd: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: F_GETFD only reads the descriptor's flags.
    let flags = unsafe { libc::fcntl(fd, libc::F_GETFD) };
    if fd <= libc::STDERR_FILENO || flags < 0 || flags & libc::FD_CLOEXEC != 0 {
        return Err(io::Error::other(format!("descriptor {fd} was not passed to this process")));
    }
    // SAFETY: the descriptor is open and came through exec, so nothing in this process owns it.
    unsafe {
        libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC);
        Ok(OwnedFd::from_raw_fd(fd))
    }
}
