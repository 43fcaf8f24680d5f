//! Starts a program exactly as this process's parent would have, held just before its `exec`.
//!
//! `std::process::Command` resets SIGPIPE, and gives no time to attach counters before the first instruction.

use std::ffi::{CString, c_char, c_int};
use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nix::unistd::Pid;

static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);
static STREAM_WAS_CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

/// Runs before Rust's runtime, which ignores SIGPIPE and opens `/dev/null` on closed standard streams.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = note_inherited_state;

extern "C" fn note_inherited_state() {
    SIGPIPE_WAS_IGNORED.store(super::relay::is_ignored(libc::SIGPIPE), Relaxed);
    for (fd, closed) in (0..).zip(&STREAM_WAS_CLOSED) {
        // SAFETY: F_GETFD only reads the descriptor's flags.
        closed.store(unsafe { libc::fcntl(fd, libc::F_GETFD) } < 0, Relaxed);
    }
}

/// The exit statuses that `env` gives when `exec` fails.
const CANNOT_RUN: c_int = 126;
const NOT_FOUND: c_int = 127;

/// Holds a child before its `exec`. The child also goes ahead if this is dropped, or this process dies.
pub struct Gate(UnixStream);

impl Gate {
    /// Lets the child go, and returns what its `exec` said.
    pub fn open(mut self) -> io::Result<()> {
        self.0.shutdown(Shutdown::Write)?;
        let mut errno = [0; size_of::<c_int>()];
        match self.0.read_exact(&mut errno) {
            Ok(()) => Err(io::Error::from_raw_os_error(c_int::from_ne_bytes(errno))),
            Err(_) => Ok(()),
        }
    }
}

/// Forks a child that will run `arguments`, found through `PATH`, once its gate opens.
pub fn fork_held(arguments: &[CString], environment: &[CString]) -> io::Result<(Pid, Gate)> {
    if arguments.is_empty() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let pointers = |strings: &[CString]| -> Vec<*const c_char> {
        strings.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect()
    };
    let (argv, envp) = (pointers(arguments), pointers(environment));
    let (ours, theirs) = UnixStream::pair()?;
    // SAFETY: the child calls only `exec_when_released`, which is sound after a fork.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 => exec_when_released(ours.as_raw_fd(), theirs.as_raw_fd(), &argv, &envp),
        pid => Ok((Pid::from_raw(pid), Gate(ours))),
    }
}

fn exec_when_released(
    parents_end: RawFd,
    gate: RawFd,
    argv: &[*const c_char],
    envp: &[*const c_char],
) -> ! {
    // SAFETY: none of these calls allocates or locks, both arrays end in null and point to live
    // strings, and the buffers have the stated lengths.
    unsafe {
        libc::close(parents_end);
        if !SIGPIPE_WAS_IGNORED.load(Relaxed) {
            libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        }
        for (fd, _) in (0..).zip(&STREAM_WAS_CLOSED).filter(|(_, closed)| closed.load(Relaxed)) {
            libc::close(fd);
        }
        let mut byte = 0u8;
        while libc::read(gate, (&raw mut byte).cast(), 1) < 0
            && *libc::__errno_location() == libc::EINTR
        {}
        libc::execvpe(argv[0], argv.as_ptr(), envp.as_ptr());
        let errno = *libc::__errno_location();
        libc::send(gate, (&raw const errno).cast(), size_of::<c_int>(), libc::MSG_NOSIGNAL);
        libc::_exit(if errno == libc::ENOENT { NOT_FOUND } else { CANNOT_RUN })
    }
}
