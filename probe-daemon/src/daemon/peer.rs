//! Who is at the other end of a connection, as the kernel tells it.

use std::os::fd::AsFd;
use std::sync::OnceLock;

use nix::errno::Errno;
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::{Pid, geteuid};

use super::confinement;
use super::refusal::Refusal;
use super::store::Viewer;
use super::worker::{Identity, Surroundings};
use crate::sys::credentials;
use crate::sys::process_handle::ProcessHandle;
use crate::sys::task_status::TaskStatus;

/// Owns what a UID 0 makes that is not the machine's root. The kernel gives no user this id.
const CONFINED_ROOT: u32 = u32::MAX;

pub struct Peer {
    pub identity: Identity,
    pid: i32,
    /// Absent when the process has gone, or is outside the daemon's PID namespace.
    process: Option<ProcessHandle>,
    owner: OnceLock<u32>,
}

impl Peer {
    pub fn of(socket: &impl AsFd) -> Result<Self, Refusal> {
        let seen = getsockopt(socket, sockopt::PeerCredentials).map_err(std::io::Error::from)?;
        let own = geteuid();
        if !own.is_root() && seen.uid() != own.as_raw() {
            return Err(Refusal::Forbidden(format!("this daemon serves only user {own}")));
        }
        let pid = Pid::from_raw(seen.pid());
        let process = match getsockopt(socket, sockopt::PeerPidfd) {
            // Before Linux 6.5, a PID is all that there is.
            Err(Errno::ENOPROTOOPT) => ProcessHandle::open(pid).ok(),
            pidfd => pidfd.ok().map(|pidfd| ProcessHandle::adopt(pid, pidfd)),
        };
        let groups = credentials::peer_groups(socket.as_fd())?;
        let identity = Identity { uid: seen.uid(), gid: seen.gid(), groups };
        Ok(Self { identity, pid: seen.pid(), process, owner: OnceLock::new() })
    }

    pub fn uid(&self) -> u32 {
        self.identity.uid
    }

    /// Whose jobs and probes the peer's are. A container's root shares none with the machine's.
    pub fn owner(&self) -> u32 {
        *self.owner.get_or_init(|| match self.uid() {
            0 if self.check_unconfined().is_err() => CONFINED_ROOT,
            uid => uid,
        })
    }

    /// Root sees everything.
    pub fn viewer(&self) -> Viewer {
        Some(self.owner()).filter(|&owner| owner != 0)
    }

    pub fn process(&self) -> Result<&ProcessHandle, Refusal> {
        self.process.as_ref().filter(|process| !process.has_ended()).ok_or_else(cannot_inspect)
    }

    /// Where the peer runs now.
    pub fn surroundings(&self) -> Result<Surroundings, Refusal> {
        let surroundings = Surroundings::of(self.pid).map_err(|_| cannot_inspect())?;
        self.process().map(|_| surroundings)
    }

    /// Refuses a peer that a worker with its user and groups would have more rights than.
    pub fn check_unconfined(&self) -> Result<(), Refusal> {
        let is_same_user = |it: &TaskStatus| it.numbers("Uid").nth(1) == Some(self.uid().into());
        let status = TaskStatus::of(Pid::from_raw(self.pid)).filter(is_same_user);
        let confinement = confinement::of(self.pid, &status.ok_or_else(cannot_inspect)?);
        self.process()?;
        confinement.map_or(Ok(()), |what| {
            Err(Refusal::Forbidden(format!(
                "the daemon starts no job for a client whose {what} it cannot copy; \
                 run the command without --socket and PROBE_SOCKET"
            )))
        })
    }
}

fn cannot_inspect() -> Refusal {
    Refusal::Forbidden("the daemon cannot inspect the process that opened this connection".into())
}
