//! How version 1 of the image describes sockets.

use std::net::SocketAddr;

use serde::Deserialize;
use serde_bytes::ByteBuf;

use super::name::Name;
use super::{Message, Socket, State, options};
use crate::restart::state::open::Description;

#[derive(Debug, Deserialize)]
struct OldEnd {
    unread: ByteBuf,
    done_sending: bool,
}

#[derive(Debug, Deserialize)]
pub struct OldPair {
    kind: i32,
    ends: [OldEnd; 2],
}

#[derive(Debug, Deserialize)]
pub struct OldListener {
    address: SocketAddr,
    flags: i32,
}

pub(in crate::restart) fn upgrade(
    descriptions: &mut [Description],
    pairs: &[OldPair],
) -> Vec<Socket> {
    let (mut sockets, mut first_ends) = (Vec::<Socket>::new(), vec![None; pairs.len()]);
    for (description, old) in descriptions.iter_mut().enumerate() {
        let socket = match *old {
            Description::Listener(OldListener { address, flags }) => Socket {
                flags,
                kind: [
                    if address.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 },
                    libc::SOCK_STREAM,
                    libc::IPPROTO_TCP,
                ],
                options: vec![options::Value::number(libc::SOL_SOCKET, libc::SO_REUSEADDR, 1)],
                name: Some(Name::Inet(address)),
                state: State::Listening { backlog: libc::SOMAXCONN as u32 },
                ..Socket::default()
            },
            Description::Socket { pair, end, flags } if pair < pairs.len() && end < 2 => {
                let (OldEnd { unread, done_sending }, place) =
                    (&pairs[pair].ends[end], sockets.len());
                let peer: Option<usize> = first_ends[pair].replace(place);
                peer.into_iter().for_each(|peer| sockets[peer].state = State::Connected(place));
                let unread = Some(Message { bytes: unread.clone(), ..Message::default() });
                Socket {
                    flags,
                    kind: [libc::AF_UNIX, pairs[pair].kind, 0],
                    state: peer.map_or(State::Closed, State::Connected),
                    shutdown: if *done_sending { 2 } else { 0 },
                    queue: unread.into_iter().filter(|message| !message.bytes.is_empty()).collect(),
                    ..Socket::default()
                }
            }
            _ => continue,
        };
        sockets.push(Socket { description, ..socket });
        *old = Description::Endpoint;
    }
    sockets
}
