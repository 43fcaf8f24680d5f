//! Descriptors: passing them by number to a child, their limit, and starting their writeback.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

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

/// Closes every inherited descriptor but the standard three.
pub fn close_inherited() -> io::Result<()> {
    for entry in std::fs::read_dir("/proc/self/fd")? {
        let fd = entry?.file_name().to_str().and_then(|name| name.parse().ok());
        drop(fd.map(adopt));
    }
    Ok(())
}

/// Keeps descriptor `fd` open in `command`'s process, and in no other that this one starts.
pub fn pass(command: &mut Command, fd: RawFd) {
    // SAFETY: the hook only calls fcntl, which is safe between fork and exec.
    unsafe {
        command.pre_exec(move || {
            nix::Error::result(libc::fcntl(fd, libc::F_SETFD, 0))?;
            Ok(())
        });
    }
}

/// Starts putting a file's dirty pages on disk, without waiting for them. It is a hint, and errors show at `fsync`.
pub fn start_writeback(file: &std::fs::File) {
    let descriptor = std::os::fd::AsRawFd::as_raw_fd(file);
    // SAFETY: the call takes integers only.
    unsafe { libc::sync_file_range(descriptor, 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
}

/// Raises this process's limit on descriptors as far as it may.
pub(crate) fn allow_many() {
    if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    }
}
