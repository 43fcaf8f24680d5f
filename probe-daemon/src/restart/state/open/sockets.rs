//! The sockets that can come back: Unix sockets whose two ends are in the job, and TCP listeners.

use std::fs::File;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use nix::sys::socket::{
    self, AddressFamily, MsgFlags, Shutdown, SockFlag, SockProtocol, SockType, SockaddrStorage,
    getsockopt, setsockopt, sockopt,
};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::pipes::is_hung_up;
use super::survey::Held;
use super::with_flags;
use crate::restart::error::{Doing, Result};
use crate::sys::open_files::unread_bytes;

const SOCK_DIAG_BY_FAMILY: u32 = 20;
const UDIAG_SHOW_PEER: u32 = 4;
const UNIX_DIAG_PEER: u32 = 2;
const UNIX_DIAG_SHUTDOWN: u32 = 6;
const SEND_SHUTDOWN: u32 = 2;

/// One four-byte attribute of a Unix socket, from the kernel's socket diagnostics.
fn unix_attribute(held: &Held, attribute: u32) -> Option<u32> {
    const HEADER_WORDS: usize = 8;
    let (family, kind) = (AddressFamily::Netlink, SockType::Datagram);
    let kernel =
        socket::socket(family, kind, SockFlag::SOCK_CLOEXEC, SockProtocol::NetlinkSockDiag).ok()?;
    let (inode, any) = (held.metadata.ino() as u32, u32::MAX);
    let header = [40, SOCK_DIAG_BY_FAMILY | (libc::NLM_F_REQUEST as u32) << 16, 0, 0];
    let request =
        [&header[..], &[libc::AF_UNIX as u32, any, inode, UDIAG_SHOW_PEER, any, any]].concat();
    nix::unistd::write(&kernel, bytemuck::cast_slice(&request)).ok()?;
    let mut reply = [0u32; 64];
    let bytes = nix::unistd::read(&kernel, bytemuck::cast_slice_mut(&mut reply)).ok()?;
    if reply[1] & 0xffff != SOCK_DIAG_BY_FAMILY {
        return None;
    }
    let (attributes, _) = reply.get(HEADER_WORDS..bytes / 4)?.as_chunks();
    attributes.iter().find(|[head, _]| head >> 16 == attribute).map(|&[_, value]| value)
}

/// The inode at the other end of a connected Unix socket.
pub(super) fn unix_peer(held: &Held) -> Option<u64> {
    unix_attribute(held, UNIX_DIAG_PEER).map(u64::from)
}

/// A peer has no inode once it is closed, but also before it is accepted.
pub(super) fn has_lost_its_peer(held: &Held, peer_inode: u64) -> bool {
    peer_inode == 0 && is_hung_up(&held.file)
}

pub(super) fn describe(held: &Held) -> &'static str {
    match socket::getpeername::<SockaddrStorage>(held.file.as_raw_fd()) {
        Ok(_) => "a connected socket",
        Err(_) => "a socket",
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct End {
    unread: ByteBuf,
    done_sending: bool,
}

impl End {
    fn save(held: &Held, kind: SockType) -> Result<Self> {
        let mut unread = vec![0; unread_bytes(&held.file).doing("examine a socket")?];
        if !unread.is_empty() {
            let flags = MsgFlags::MSG_PEEK | MsgFlags::MSG_DONTWAIT;
            let plain = kind == SockType::Stream && held.info.number("scm_fds", 10) == 0;
            if !plain || socket::recv(held.file.as_raw_fd(), &mut unread, flags) != Ok(unread.len())
            {
                return Err(held.refusal("a socket with messages in flight"));
            }
        }
        let shutdown = unix_attribute(held, UNIX_DIAG_SHUTDOWN).unwrap_or(0);
        Ok(Self { unread: unread.into(), done_sending: shutdown & SEND_SHUTDOWN != 0 })
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Pair {
    kind: i32,
    ends: [End; 2],
}

impl Pair {
    pub fn save(one: &Held, other: Option<&Held>) -> Result<Self> {
        let kind = getsockopt(&one.file, sockopt::SockType).doing("examine a socket")?;
        let other = other.map(|other| End::save(other, kind)).transpose()?.unwrap_or_default();
        Ok(Self { kind: kind as i32, ends: [End::save(one, kind)?, other] })
    }

    pub fn restore(&self) -> Result<[Option<OwnedFd>; 2]> {
        let restore = || -> io::Result<_> {
            let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
            let sockets =
                socket::socketpair(AddressFamily::Unix, self.kind.try_into()?, None, flags)?;
            let sockets = <[OwnedFd; 2]>::from(sockets).map(File::from);
            for (end, mut peer) in self.ends.iter().zip(sockets.iter().rev()) {
                if getsockopt(peer, sockopt::SndBuf)? < 2 * end.unread.len() {
                    setsockopt(peer, sockopt::SndBuf, &end.unread.len())?;
                }
                io::Write::write_all(&mut peer, &end.unread)?;
            }
            for (_, own) in self.ends.iter().zip(&sockets).filter(|(end, _)| end.done_sending) {
                socket::shutdown(own.as_raw_fd(), Shutdown::Write)?;
            }
            Ok(sockets.map(|socket| Some(socket.into())))
        };
        restore().doing("make a pair of sockets")
    }
}

/// A TCP socket that listens. Connections that it had not yet accepted are lost.
#[derive(Debug, Serialize, Deserialize)]
pub struct Listener {
    address: SocketAddr,
    flags: i32,
}

impl Listener {
    pub(super) fn save(held: &Held) -> Option<Self> {
        getsockopt(&held.file, sockopt::AcceptConn).ok().filter(|&listening| listening)?;
        let address =
            TcpListener::from(OwnedFd::from(held.file.try_clone().ok()?)).local_addr().ok()?;
        Some(Self { address, flags: held.flags })
    }

    pub(super) fn restore(&self) -> Result<File> {
        let listener = TcpListener::bind(self.address);
        with_flags(listener.doing(format_args!("listen on {} again", self.address))?, self.flags)
    }
}
