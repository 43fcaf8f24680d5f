//! Borrows another process's open files, and makes the kinds of descriptor that have no name.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::unistd::Pid;

const KCMP_FILE: i32 = 0;
const KCMP_VM: i32 = 1;

/// # Safety
/// `result` must be what a call that makes a new descriptor has just returned.
unsafe fn own(result: libc::c_long) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches that nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(Errno::result(result)? as RawFd) })
}

/// A descriptor here for the very description that `pid`, which this process may trace, has as `fd`.
pub fn borrow(pid: Pid, fd: RawFd) -> io::Result<File> {
    // SAFETY: both calls take no pointers and return a new descriptor.
    unsafe {
        let process = own(libc::syscall(libc::SYS_pidfd_open, pid.as_raw(), 0))?;
        own(libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), fd, 0)).map(File::from)
    }
}

fn same(kind: i32, a: (Pid, RawFd), b: (Pid, RawFd)) -> io::Result<bool> {
    // SAFETY: these kinds of comparison take no pointers.
    let order =
        unsafe { libc::syscall(libc::SYS_kcmp, a.0.as_raw(), b.0.as_raw(), kind, a.1, b.1) };
    Ok(Errno::result(order)? == 0)
}

/// Whether two descriptors, each of some process, share one description: one offset, one set of flags.
pub fn same_description(a: (Pid, RawFd), b: (Pid, RawFd)) -> io::Result<bool> {
    same(KCMP_FILE, a, b)
}

pub fn same_address_space(a: Pid, b: Pid) -> io::Result<bool> {
    same(KCMP_VM, (a, 0), (b, 0))
}

/// The number of bytes that wait to be read from a pipe or a stream socket.
pub fn unread_bytes(file: &File) -> io::Result<usize> {
    let mut bytes: libc::c_int = 0;
    // SAFETY: FIONREAD stores one int.
    Errno::result(unsafe { libc::ioctl(file.as_raw_fd(), libc::FIONREAD, &mut bytes) })?;
    Ok(bytes as usize)
}

/// Copies up to `bytes` from one pipe to another without taking them out of the first.
pub fn tee(from: &File, to: &File, bytes: usize) -> io::Result<usize> {
    // SAFETY: the call takes no pointers.
    let copied =
        unsafe { libc::tee(from.as_raw_fd(), to.as_raw_fd(), bytes, libc::SPLICE_F_NONBLOCK) };
    Ok(Errno::result(copied)? as usize)
}

pub fn signalfd(mask: u64) -> io::Result<OwnedFd> {
    // SAFETY: the call reads a mask of the given size, and returns a new descriptor.
    unsafe { own(libc::syscall(libc::SYS_signalfd4, -1, &mask, 8, libc::SFD_CLOEXEC)) }
}

/// A timer that is set to `setting`, an `itimerspec` as four words, and has `ticks` unread expirations.
pub fn timerfd(clock: i32, setting: [u64; 4], ticks: u64) -> io::Result<OwnedFd> {
    const TFD_IOC_SET_TICKS: libc::Ioctl = 0x4008_5400;
    // SAFETY: the first call returns a new descriptor; the others read values of the layout that they expect.
    unsafe {
        let timer = own(libc::syscall(libc::SYS_timerfd_create, clock, libc::TFD_CLOEXEC))?;
        let fd = timer.as_raw_fd();
        Errno::result(libc::syscall(libc::SYS_timerfd_settime, fd, 0, &setting, 0usize))?;
        if ticks > 0 {
            Errno::result(libc::ioctl(fd, TFD_IOC_SET_TICKS, &ticks))?;
        }
        Ok(timer)
    }
}
