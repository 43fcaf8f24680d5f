//! What the kernel says of one socket, before it is known where its other end is.

use std::fs::File;
use std::io;
use std::net::SocketAddr;

use nix::poll::PollFlags;

use super::name::Name;
use crate::restart::state::open::pipes::readiness;
use crate::sys::open_files::unread_bytes;
use crate::sys::sockets;

// TCP's states, as `tcp_info` numbers them.
pub const ESTABLISHED: u8 = 1;
pub const CLOSE: u8 = 7;
pub const CLOSE_WAIT: u8 = 8;
/// FIN_WAIT1, FIN_WAIT2, CLOSE, LAST_ACK and CLOSING.
const DONE_SENDING: [u8; 5] = [4, 5, CLOSE, 9, 11];

#[derive(Default)]
pub(super) struct Facts {
    pub kind: [i32; 3],
    pub listening: bool,
    is_done_receiving: bool,
    pub name: Option<Name>,
    pub peer: Option<Name>,
    pub readiness: Option<PollFlags>,
    /// Bytes that it has yet to read, and that its peer has yet to take.
    pub unread: usize,
    pub untaken: usize,
    pub tcp: Option<Tcp>,
}

pub(super) struct Tcp {
    pub state: u8,
    /// For a listener: the connections that it has yet to accept, and the most that may wait.
    pub waiting: u32,
    pub backlog: u32,
    pub has_sent: bool,
    pub has_received: bool,
}

impl Tcp {
    fn of(socket: &File) -> Option<Self> {
        let info = sockets::option(socket, libc::IPPROTO_TCP, libc::TCP_INFO, 136).ok()?;
        let word = |at: usize| info.get(at..)?.first_chunk().map(|word| u32::from_ne_bytes(*word));
        let long = |at: usize| info.get(at..)?.first_chunk().map(|word| u64::from_ne_bytes(*word));
        // The handshake counts as one byte.
        Some(Self {
            state: *info.first()?,
            waiting: word(24)?,
            backlog: word(28)?,
            has_sent: long(120)? > 1,
            has_received: long(128)? > 0,
        })
    }
}

impl Facts {
    pub fn of(socket: &File) -> io::Result<Self> {
        let number = |name| sockets::number(socket, libc::SOL_SOCKET, name);
        let kind = [number(libc::SO_DOMAIN)?, number(libc::SO_TYPE)?, number(libc::SO_PROTOCOL)?];
        let (listening, peer) = (number(libc::SO_ACCEPTCONN)? != 0, Name::of_peer(socket));
        // Go listens with Multipath TCP. What it accepts from an ordinary client is ordinary TCP.
        let is_tcp = kind[2] == libc::IPPROTO_TCP || kind[2] == libc::IPPROTO_MPTCP && listening;
        Ok(Self {
            kind,
            listening,
            name: Name::bound_to(socket),
            peer,
            readiness: Some(readiness(socket, PollFlags::POLLIN)),
            is_done_receiving: sockets::is_done_receiving(socket),
            unread: unread_bytes(socket).unwrap_or(0),
            untaken: sockets::untaken_bytes(socket).unwrap_or(0),
            tcp: (matches!(kind[0], libc::AF_INET | libc::AF_INET6) && is_tcp)
                .then(|| Tcp::of(socket))
                .flatten(),
        })
    }

    pub fn is_unix(&self) -> bool {
        self.kind[0] == libc::AF_UNIX
    }

    pub fn is_udp(&self) -> bool {
        matches!(
            self.kind,
            [
                libc::AF_INET | libc::AF_INET6,
                libc::SOCK_DGRAM,
                libc::IPPROTO_UDP | libc::IPPROTO_UDPLITE
            ]
        )
    }

    pub fn is(&self, event: PollFlags) -> bool {
        self.readiness.is_some_and(|events| events.contains(event))
    }

    /// 1 if a TCP connection receives no more, plus 2 if it sends no more.
    pub fn tcp_shutdown(&self) -> u8 {
        let is_done_sending =
            self.tcp.as_ref().is_some_and(|tcp| DONE_SENDING.contains(&tcp.state));
        u8::from(self.is_done_receiving) | u8::from(is_done_sending) << 1
    }

    /// A TCP connection's own address and its peer's.
    pub fn ends(&self) -> Option<[SocketAddr; 2]> {
        self.tcp.as_ref()?;
        Some([self.name.as_ref()?.canonical()?, self.peer.as_ref()?.canonical()?])
    }

    /// Whether its peer is on this machine.
    pub fn is_local(&self) -> bool {
        let [own, peer] =
            [&self.name, &self.peer].map(|name| Some(name.as_ref()?.canonical()?.ip()));
        self.is_unix() || peer.is_some_and(|peer| peer.is_loopback() || Some(peer) == own)
    }
}
