//! Undoes, from outside, what a fork leaves behind in a process's page tables once the fork has gone.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::LazyLock;

use nix::errno::Errno;
use nix::unistd::Pid;

use super::pagemap::Pagemap;
use super::process_handle::ProcessHandle;
use super::task_status::TaskStatus;
use crate::model::{Address, Span};

/// The most that the kernel pins before it tries to copy.
pub const BATCH_BYTES: u64 = 2 << 20;
const MADV_COLLAPSE: i32 = 25;
const CAP_SYS_NICE: u64 = 1 << 23;

/// Takes the write faults of up to [`BATCH_BYTES`] on this core, so that the process need not. Stores nothing.
///
/// `process_vm_writev` pins its destination for writing before it finds that its source is unreadable.
pub fn unprotect(tid: Pid, pages: &Pagemap, span: Span) -> io::Result<()> {
    static STORES_NOTHING: LazyLock<bool> = LazyLock::new(|| {
        let mut canary = [0xa5u8; 64];
        let span = Span::at(Address(canary.as_mut_ptr() as u64), canary.len() as u64);
        write_from_nowhere(Pid::this(), span) == Err(Errno::EFAULT)
            && *std::hint::black_box(&mut canary) == [0xa5; 64]
    });
    // A page that the process has dropped or shared since must stay as it is.
    for run in pages.exclusive(span)? {
        if *STORES_NOTHING {
            let _ = write_from_nowhere(tid, run);
        }
    }
    Ok(())
}

fn write_from_nowhere(tid: Pid, span: Span) -> nix::Result<isize> {
    let source = vector(Span::at(Address(0), span.len()));
    // SAFETY: the kernel checks both ranges, and nothing is mapped at the source.
    Errno::result(unsafe { libc::process_vm_writev(tid.as_raw(), &source, 1, &vector(span), 1, 0) })
}

/// Whether this process may [`collapse`] another's pages. That needs Linux 6.1 too.
pub fn may_collapse() -> bool {
    TaskStatus::of(Pid::this()).is_some_and(|own| own.mask("CapEff") & CAP_SYS_NICE != 0)
}

/// Joins huge pages that copy-on-write has split, if the kernel has the memory for it.
pub fn collapse(process: &ProcessHandle, span: Span) {
    let (fd, range) = (process.as_fd().as_raw_fd(), vector(span));
    // SAFETY: the call reads one iovec, and the advice changes no contents.
    unsafe { libc::syscall(libc::SYS_process_madvise, fd, &range, 1, MADV_COLLAPSE, 0) };
}

fn vector(span: Span) -> libc::iovec {
    libc::iovec { iov_base: span.start.0 as *mut _, iov_len: span.len() as usize }
}
