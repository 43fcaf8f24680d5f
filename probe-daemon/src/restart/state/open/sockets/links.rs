//! The connections that a process has, in a form that is the same at both ends.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use nix::unistd::Pid;

use super::examine::Facts;
use super::save::unix_sockets_beside;
use crate::restart::proc;
use crate::sys::open_files::borrow;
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

impl Links {
    /// Leaves out the standard streams.
    pub fn of(&mut self, pid: Pid) -> HashSet<Link> {
        let link = |fd| {
            let metadata = proc::descriptor(pid, fd)
                .metadata()
                .ok()
                .filter(|it| fd > 2 && it.file_type().is_socket())?;
            if let Some(mut ends) = Facts::of(&borrow(pid, fd).ok()?).ok()?.ends() {
                ends.sort();
                return Some(Link::Tcp(ends));
            }
            let unix =
                self.unix.get_or_insert_with(|| unix_sockets_beside(pid).unwrap_or_default());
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
