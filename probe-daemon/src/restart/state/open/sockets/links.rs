//! The connections that a process has, in a form that is the same at both ends.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use nix::unistd::Pid;
use procfs::process::Process;

use super::examine::Facts;
use super::save::unix_sockets_beside;
use crate::restart::proc;
use crate::sys::open_files::{borrow, can_borrow};
use crate::sys::socket_diagnostics::UnixSocket;

#[derive(PartialEq, Eq, Hash)]
pub enum Link {
    Unix([u64; 2]),
    Tcp([SocketAddr; 2]),
}

#[derive(Default)]
pub struct Links {
    unix: Option<HashMap<u64, UnixSocket>>,
}

fn tcp_ends(pid: Pid, fd: RawFd, inode: u64) -> Option<[SocketAddr; 2]> {
    if can_borrow() {
        return Facts::of(&borrow(pid, fd).ok()?).ok()?.ends();
    }
    let process = Process::new(pid.as_raw()).ok()?;
    let mut all = [process.tcp(), process.tcp6()].into_iter().flatten().flatten();
    let entry = all.find(|entry| entry.inode == inode && entry.remote_address.port() != 0)?;
    let canonical =
        |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
    Some([entry.local_address, entry.remote_address].map(canonical))
}

impl Links {
    /// Leaves out the standard streams.
    pub fn of(&mut self, pid: Pid) -> HashSet<Link> {
        let link = |fd| {
            let metadata = proc::descriptor(pid, fd)
                .metadata()
                .ok()
                .filter(|it| fd > 2 && it.file_type().is_socket())?;
            if let Some(mut ends) = tcp_ends(pid, fd, metadata.ino()) {
                ends.sort();
                return Some(Link::Tcp(ends));
            }
            let unix = self
                .unix
                .get_or_insert_with(|| unix_sockets_beside(pid).ok().flatten().unwrap_or_default());
            let mut ends = [metadata.ino(), unix.get(&metadata.ino())?.peer?];
            ends.sort();
            Some(Link::Unix(ends))
        };
        proc::numbers_in(&format!("/proc/{pid}/fd"))
            .unwrap_or_default()
            .into_iter()
            .filter_map(link)
            .collect()
    }
}
