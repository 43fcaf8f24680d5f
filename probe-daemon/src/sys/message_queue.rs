//! POSIX message queues, by descriptor.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use nix::errno::Errno;

/// A time long past, so that no call waits.
const AT_ONCE: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 0 };

/// The most messages that a queue holds, the most bytes in one, and how many it holds now.
pub fn sizes(queue: &File) -> io::Result<[u64; 3]> {
    let mut attributes = [0u64; 8];
    // SAFETY: the array has the size of the `mq_attr` that the call stores.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_mq_getsetattr, queue.as_raw_fd(), 0usize, &mut attributes)
    })?;
    Ok([attributes[1], attributes[2], attributes[3]])
}

/// Takes the next message, of at most `longest` bytes, and returns it with its priority.
pub fn receive(queue: &File, longest: usize) -> io::Result<(Vec<u8>, u32)> {
    let (fd, mut message, mut priority) = (queue.as_raw_fd(), vec![0u8; longest], 0u32);
    // SAFETY: the call stores at most `longest` bytes, and one unsigned int.
    let bytes = Errno::result(unsafe {
        let into = message.as_mut_ptr();
        libc::syscall(libc::SYS_mq_timedreceive, fd, into, longest, &mut priority, &AT_ONCE)
    })?;
    message.truncate(bytes as usize);
    Ok((message, priority))
}

pub fn send(queue: &File, message: &[u8], priority: u32) -> io::Result<()> {
    let (fd, from) = (queue.as_raw_fd(), message.as_ptr());
    // SAFETY: the call only reads the message and the time.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_mq_timedsend, fd, from, message.len(), priority, &AT_ONCE)
    })?;
    Ok(())
}
