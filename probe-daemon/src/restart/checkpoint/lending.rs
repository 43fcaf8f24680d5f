//! Gets at a stopped process's open files where `pidfd_getfd` is missing, as it is before Linux 5.6.
//!
//! A short-lived child of the process sends them over a socket, so the process's own descriptors never change.

use std::fs::File;
use std::os::fd::{AsRawFd, RawFd};

use nix::sys::socket::{SockaddrLike, UnixAddr, bind, getsockname};
use nix::unistd::Pid;

use super::stop::Entrance;
use crate::capture::enters_new_namespace;
use crate::restart::error::{Doing, JobError, Result};
use crate::restart::proc;
use crate::restart::remote::{Agent, Remote, call};
use crate::restart::state::thread::leave_restartable_sequence;
use crate::sys::open_files::{Loan, can_borrow};
use crate::sys::ptrace::{RemoteMemory, Stopped};
use crate::sys::sockets;

const KIND: [i32; 3] = [libc::AF_UNIX, libc::SOCK_DGRAM, 0];
/// So many fit in the scratch memory, after a `msghdr`, an address and a `cmsghdr`.
const AT_ONCE: usize = 200;
const ADDRESS_AT: u64 = 64;
const CONTROL_AT: u64 = 128;
const CONTROL_HEADER_BYTES: u64 = 16;
const ACTION: &str = "examine the job's descriptors";

/// A socket that `pid` can send to, and its `sockaddr_un`.
fn inbox(pid: Pid) -> Result<(File, Vec<u8>)> {
    let socket = Agent::socket_beside(pid, KIND)?;
    // The kernel chooses an abstract name.
    bind(socket.as_raw_fd(), &UnixAddr::new_unnamed()).doing(ACTION)?;
    let address: UnixAddr = getsockname(socket.as_raw_fd()).doing(ACTION)?;
    let name = address.as_abstract().unwrap_or_default();
    let bytes = [&(libc::AF_UNIX as u16).to_ne_bytes()[..], &[0], name].concat();
    debug_assert_eq!(bytes.len(), address.len() as usize);
    Ok((socket, bytes))
}

/// Makes the process's descriptors available to `borrow`, unless the kernel does. Drop the loan before it runs on.
pub fn lend(thread: &mut Stopped, entrance: &Entrance) -> Result<Loan> {
    let (pid, mut loan) = (entrance.pid, Loan::new(entrance.pid));
    if can_borrow() {
        return Ok(loan);
    } else if enters_new_namespace(pid) {
        return Err(JobError::busy(pid, "its next child starts a new namespace"));
    }
    let mut numbers: Vec<RawFd> = proc::numbers_in(&format!("/proc/{pid}/fd"))?;
    // A ring cannot be sent.
    numbers.retain(|fd| {
        proc::link(pid, &format!("fd/{fd}")).is_ok_and(|it| it != "anon_inode:[io_uring]")
    });
    let (inbox, address) = inbox(pid)?;
    leave_restartable_sequence(thread, &RemoteMemory::without_descriptor(pid))?;
    let mut inside = entrance.enter(thread)?;
    inside.with_child(|child| -> Result<()> {
        let (at, socket) = (child.scratch().0, call!(child, SYS_socket, KIND[0], KIND[1], KIND[2]));
        child.poke(at + ADDRESS_AT, &address)?;
        for numbers in numbers.chunks(AT_ONCE) {
            let length = CONTROL_HEADER_BYTES + size_of_val(numbers) as u64;
            child.poke(
                at,
                &[at + ADDRESS_AT, address.len() as u64, 0, 0, at + CONTROL_AT, length, 0],
            )?;
            let header = [length as i32, 0, libc::SOL_SOCKET, libc::SCM_RIGHTS];
            child.poke(at + CONTROL_AT, &[&header, numbers].concat())?;
            call!(child, SYS_sendmsg, socket, at, libc::MSG_DONTWAIT);
            let files = sockets::receive_rights(&inbox).doing(ACTION)?;
            numbers.iter().zip(files).for_each(|(&fd, file)| loan.add(fd, file));
        }
        Ok(())
    })??;
    inside.finish()?;
    Ok(loan)
}
