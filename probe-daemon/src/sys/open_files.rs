//! Borrows another process's open files, and makes the kinds of descriptor that have no name.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use nix::errno::Errno;
use nix::unistd::Pid;

const KCMP_FILE: i32 = 0;
const KCMP_VM: i32 = 1;
const KCMP_FILES: i32 = 2;
const KCMP_FS: i32 = 3;
const KCMP_EPOLL_TFD: i32 = 7;
const F_GETSIG: i32 = 11;
const F_GETOWN_EX: i32 = 16;

/// # Safety
/// `result` must be what a call that makes a new descriptor has just returned.
unsafe fn own(result: libc::c_long) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches that nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(Errno::result(result)? as RawFd) })
}

/// Whether a call that needs no right has failed because the kernel lacks it, or a seccomp filter hides it.
pub(super) fn is_unavailable(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOSYS | libc::EPERM))
}

/// Whether [`borrow`] works without a [`Loan`].
pub(crate) fn can_borrow() -> bool {
    static ANSWER: LazyLock<bool> =
        LazyLock::new(|| !take_copy(Pid::this(), -1).is_err_and(|error| is_unavailable(&error)));
    *ANSWER
}

/// A descriptor here for the very description that `pid`, which this process may trace, has as `fd`.
pub fn borrow(pid: Pid, fd: RawFd) -> io::Result<File> {
    if can_borrow() {
        return take_copy(pid, fd);
    } else if pid == Pid::this() {
        // SAFETY: the call takes no pointers and returns a new descriptor.
        return unsafe { own(libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 0).into()).map(File::from) };
    }
    match lent().get(&(pid, fd)) {
        // Anyone could have sent it, and a process that shares the table could have replaced it since.
        Some(file) if same_description((pid, fd), (Pid::this(), file.as_raw_fd()))? => {
            file.try_clone().map(File::from)
        }
        _ => Err(Errno::ENOSYS.into()),
    }
}

fn take_copy(pid: Pid, fd: RawFd) -> io::Result<File> {
    let process = pidfd(pid, 0)?;
    // SAFETY: the call takes no pointers and returns a new descriptor.
    unsafe { own(libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), fd, 0)).map(File::from) }
}

fn lent() -> MutexGuard<'static, BTreeMap<(Pid, RawFd), OwnedFd>> {
    static LENT: Mutex<BTreeMap<(Pid, RawFd), OwnedFd>> = Mutex::new(BTreeMap::new());
    LENT.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Copies of one process's descriptors, which [`borrow`] hands out until this is dropped.
pub(crate) struct Loan {
    pid: Pid,
    numbers: Vec<RawFd>,
}

impl Loan {
    pub fn new(pid: Pid) -> Self {
        Self { pid, numbers: Vec::new() }
    }

    pub fn add(&mut self, fd: RawFd, copy: OwnedFd) {
        self.numbers.push(fd);
        lent().insert((self.pid, fd), copy);
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.numbers.iter().for_each(|&fd| drop(lent().remove(&(self.pid, fd))));
    }
}

pub(crate) fn pidfd(pid: Pid, flags: i32) -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointers and returns a new descriptor.
    unsafe { own(libc::syscall(libc::SYS_pidfd_open, pid.as_raw(), flags)) }
}

fn compare(kind: i32, a: (Pid, RawFd), b: (Pid, RawFd)) -> io::Result<Ordering> {
    // SAFETY: these kinds of comparison take no pointers.
    let order =
        unsafe { libc::syscall(libc::SYS_kcmp, a.0.as_raw(), b.0.as_raw(), kind, a.1, b.1) };
    let hidden = |errno| match errno {
        Errno::ENOSYS => {
            io::Error::other("this kernel was built without CONFIG_CHECKPOINT_RESTORE")
        }
        Errno::EPERM => io::Error::other(
            "a security policy forbids kcmp; in a container, add the SYS_PTRACE capability",
        ),
        errno => errno.into(),
    };
    Ok(match Errno::result(order).map_err(hidden)? {
        0 => Ordering::Equal,
        1 => Ordering::Less,
        _ => Ordering::Greater,
    })
}

fn same(kind: i32, a: (Pid, RawFd), b: (Pid, RawFd)) -> io::Result<bool> {
    compare(kind, a, b).map(Ordering::is_eq)
}

/// An order of open file descriptions that means nothing, but lets them be searched.
pub(crate) fn compare_descriptions(a: (Pid, RawFd), b: (Pid, RawFd)) -> io::Result<Ordering> {
    compare(KCMP_FILE, a, b)
}

/// Likewise, an order of the tasks' descriptor tables for `CLONE_FILES`, and of their working directories for `CLONE_FS`.
pub(crate) fn compare_resource(flag: i32, a: Pid, b: Pid) -> io::Result<Ordering> {
    compare(if flag == libc::CLONE_FILES { KCMP_FILES } else { KCMP_FS }, (a, 0), (b, 0))
}

/// Whether `target` is what `epoll` watches under the number `watched`, the `nth` time that it lists that number.
pub(crate) fn is_epoll_target(
    target: (Pid, RawFd),
    epoll: (Pid, RawFd),
    (watched, nth): (RawFd, u32),
) -> bool {
    let slot = [epoll.1 as u32, watched as u32, nth];
    let (first, second) = (target.0.as_raw(), epoll.0.as_raw());
    // SAFETY: `slot` has the layout of `kcmp_epoll_slot`, which the call only reads.
    unsafe { libc::syscall(libc::SYS_kcmp, first, second, KCMP_EPOLL_TFD, target.1, &slot) == 0 }
}

/// Whom a file signals: the `f_owner_ex` of its owner, and the signal if that is not SIGIO.
pub(crate) fn signal_owner(file: &File) -> io::Result<([i32; 2], i32)> {
    let (fd, mut owner) = (file.as_raw_fd(), [0i32; 2]);
    // SAFETY: the first command stores two ints, and the second takes no pointer.
    unsafe {
        Errno::result(libc::fcntl(fd, F_GETOWN_EX, &mut owner))?;
        Ok((owner, Errno::result(libc::fcntl(fd, F_GETSIG))?))
    }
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
