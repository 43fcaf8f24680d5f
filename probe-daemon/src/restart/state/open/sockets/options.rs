//! The options of a socket.

use std::fs::File;

use libc::*;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::examine::Facts;
use crate::sys::sockets;

/// Which of the two buffers have had their size set, and so are not sized by the kernel. It came with Linux 5.14.
pub const SO_BUF_LOCK: i32 = 72;
const LONGEST_BYTES: usize = 16;

/// These decide whether an address can be bound, or what it means.
const BEFORE_BINDING: [(i32, &[i32]); 3] = [
    (SOL_SOCKET, &[SO_REUSEADDR, SO_REUSEPORT, SO_BINDTODEVICE]),
    (IPPROTO_IP, &[IP_FREEBIND]),
    (IPPROTO_IPV6, &[IPV6_V6ONLY]),
];
const OTHERS: [(i32, &[i32]); 4] = [
    (
        SOL_SOCKET,
        &[
            SO_SNDBUF,
            SO_RCVBUF,
            SO_BUF_LOCK,
            SO_KEEPALIVE,
            SO_LINGER,
            SO_OOBINLINE,
            SO_BROADCAST,
            SO_DONTROUTE,
            SO_NO_CHECK,
            SO_PRIORITY,
            SO_MARK,
            SO_RCVLOWAT,
            SO_RCVTIMEO,
            SO_SNDTIMEO,
            SO_PASSCRED,
            SO_PASSSEC,
            SO_PEEK_OFF,
            SO_TIMESTAMP,
            SO_TIMESTAMPNS,
        ],
    ),
    (
        IPPROTO_IP,
        &[IP_TOS, IP_TTL, IP_PKTINFO, IP_RECVERR, IP_RECVTOS, IP_RECVTTL, IP_MTU_DISCOVER],
    ),
    (IPPROTO_IPV6, &[IPV6_TCLASS, IPV6_UNICAST_HOPS, IPV6_RECVPKTINFO, IPV6_RECVERR]),
    (
        IPPROTO_TCP,
        &[
            TCP_NODELAY,
            TCP_CORK,
            TCP_KEEPIDLE,
            TCP_KEEPINTVL,
            TCP_KEEPCNT,
            TCP_SYNCNT,
            TCP_LINGER2,
            TCP_DEFER_ACCEPT,
            TCP_USER_TIMEOUT,
            TCP_NOTSENT_LOWAT,
            TCP_FASTOPEN,
        ],
    ),
];
const OF_UDP: [(i32, &[i32]); 3] = [
    (IPPROTO_IP, &[IP_MULTICAST_TTL, IP_MULTICAST_LOOP]),
    (IPPROTO_IPV6, &[IPV6_MULTICAST_HOPS, IPV6_MULTICAST_LOOP]),
    (IPPROTO_UDP, &[UDP_SEGMENT, UDP_GRO]),
];

/// An option's level, name and value.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Value(i32, i32, ByteBuf);

pub(super) fn save(socket: &File, facts: &Facts) -> Vec<Value> {
    let levels = BEFORE_BINDING
        .into_iter()
        .chain(OTHERS)
        .chain(OF_UDP.into_iter().filter(|_| facts.is_udp()))
        .filter(|(level, _)| *level == SOL_SOCKET || !facts.is_unix());
    let options = levels.flat_map(|(level, names)| names.iter().map(move |&name| (level, name)));
    let value = |(level, name)| {
        Some(Value(level, name, sockets::option(socket, level, name, LONGEST_BYTES).ok()?.into()))
    };
    options.filter_map(value).collect()
}

impl Value {
    pub fn number(level: i32, name: i32, value: i32) -> Self {
        Self(level, name, value.to_ne_bytes().to_vec().into())
    }

    pub fn comes_before_binding(&self) -> bool {
        BEFORE_BINDING.iter().any(|(level, names)| *level == self.0 && names.contains(&self.1))
    }

    /// Whether it is one that only a socket which is not yet bound can take.
    pub fn is_fixed_by_binding(&self) -> bool {
        (self.0, self.1) == (IPPROTO_IPV6, IPV6_V6ONLY)
    }

    pub fn allows_any_address(&self) -> bool {
        (self.0, self.1) == (IPPROTO_IP, IP_FREEBIND)
    }

    /// Returns false if it cannot be had here.
    pub fn restore(&self, socket: &File) -> bool {
        let &Self(level, name, ref value) = self;
        if sockets::option(socket, level, name, LONGEST_BYTES).is_ok_and(|now| now == **value) {
            return true;
        }
        match (level, name, value.first_chunk()) {
            // The kernel doubles what it is given. To set one marks it as chosen, which the next option undoes.
            (SOL_SOCKET, SO_SNDBUF | SO_RCVBUF, Some(&bytes)) => {
                sockets::set_number(socket, level, name, i32::from_ne_bytes(bytes) / 2).is_ok()
            }
            _ => sockets::set_option(socket, level, name, value).is_ok(),
        }
    }
}

impl std::fmt::Display for Value {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "option {} at level {}", self.1, self.0)
    }
}
