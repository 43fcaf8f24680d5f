//! A child that tells signals sent to this process alone from those sent to its whole group.
//!
//! The watched program is in that group, and must not get such a signal twice. Nothing in a signal says which kind
//! it is, but the witness gets its own copy of the second kind.

use std::ffi::c_int;
use std::os::fd::{AsRawFd, IntoRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

use nix::sys::wait::waitpid;
use nix::unistd::Pid;

/// The kernel signals a group's members one after another, within far less than this.
const GROUP_TIMEOUT: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 5_000_000 };
/// What is closed where `close_range` is missing.
const USUAL_DESCRIPTORS: RawFd = 1024;

/// It is never closed, since a signal handler may be about to use it.
static SOCKET: AtomicI32 = AtomicI32::new(-1);
static WITNESS: AtomicI32 = AtomicI32::new(0);

/// Starts one that passes signals on to `program`. It ends with this process.
pub fn start(program: Pid) {
    spawn(program, None);
}

/// For a program in another `group`, to which a signal for this whole group is passed on.
pub fn start_for_group(program: Pid, group: Pid) {
    spawn(program, Some(group));
}

fn spawn(program: Pid, group: Option<Pid>) {
    let Ok((ours, theirs)) = UnixStream::pair() else { return };
    // SAFETY: the child calls only `listen`, which is sound after a fork.
    match unsafe { libc::fork() } {
        -1 => {}
        0 => listen(theirs.as_raw_fd(), program, group),
        pid => {
            WITNESS.store(pid, SeqCst);
            SOCKET.store(ours.into_raw_fd(), SeqCst);
        }
    }
}

/// Reports a signal that has arrived here, and whether the program should get it. False if there is no witness.
/// Safe in a signal handler.
pub fn tell(signal: c_int, relay: bool) -> bool {
    let (message, flags) = ([signal as u8, relay.into()], libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT);
    // SAFETY: the buffer has the stated length.
    unsafe { libc::send(SOCKET.load(SeqCst), message.as_ptr().cast(), message.len(), flags) > 0 }
}

pub fn dismiss() {
    if let pid @ 1.. = WITNESS.swap(0, SeqCst) {
        super::relay::send(Pid::from_raw(pid), libc::SIGKILL);
        // It is our child, so this fails only if it has been reaped already.
        let _ = waitpid(Pid::from_raw(pid), None);
    }
}

fn listen(socket: RawFd, program: Pid, group: Option<Pid>) -> ! {
    // SAFETY: none of these calls allocates or locks, and each pointer is to a live value of the right size.
    unsafe {
        let mut signals = std::mem::zeroed();
        libc::sigfillset(&raw mut signals);
        libc::sigprocmask(libc::SIG_SETMASK, &raw const signals, std::ptr::null_mut());
        // A signal sent by name is meant for its parent alone.
        libc::prctl(libc::PR_SET_NAME, c"witness".as_ptr());
        libc::dup2(socket, 0);
        if libc::syscall(libc::SYS_close_range, 1, u32::MAX, 0) < 0 {
            (1..USUAL_DESCRIPTORS).for_each(|fd| _ = libc::close(fd));
        }
        let mut message = [0u8; 2];
        while libc::recv(0, message.as_mut_ptr().cast(), message.len(), libc::MSG_WAITALL) == 2 {
            let [signal, relay] = message.map(c_int::from);
            libc::sigemptyset(&raw mut signals);
            libc::sigaddset(&raw mut signals, signal);
            let alone =
                libc::sigtimedwait(&raw const signals, std::ptr::null_mut(), &GROUP_TIMEOUT) < 0;
            if alone && relay == 1 {
                libc::kill(program.as_raw(), signal);
            } else if let Some(group) = group.filter(|_| !alone) {
                libc::killpg(group.as_raw(), signal);
            }
        }
        libc::_exit(0)
    }
}
