//! What the kernel's `sock_diag` interface says of sockets.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};

use netlink_packet_core::{
    Emitable, NLM_F_DUMP, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload, Nla as _,
};
use netlink_packet_sock_diag::unix::nlas::Nla;
use netlink_packet_sock_diag::unix::{ShowFlags, StateFlags, UnixRequest, UnixResponse};
use netlink_packet_sock_diag::{SockDiagMessage, inet};

use super::fault;

/// The arguments of the `socket` call that opens the interface.
pub const INTERFACE: [i32; 3] = [libc::AF_NETLINK, libc::SOCK_DGRAM, libc::NETLINK_SOCK_DIAG];

#[derive(Debug, Clone, Default)]
pub struct UnixSocket {
    /// The peer's inode. It is 0 once the peer is closed, and before it is accepted.
    pub peer: Option<u64>,
    /// For a listener, the inodes of the sockets that wait to be accepted, oldest first.
    pub waiting: Vec<u64>,
    pub backlog: u32,
    /// 1 if it receives no more, plus 2 if it sends no more.
    pub shutdown: u8,
    /// The low half of the inode of the file that it is bound to.
    pub file_inode: Option<u32>,
}

impl From<&UnixResponse> for UnixSocket {
    fn from(response: &UnixResponse) -> Self {
        let file_inode = response.nlas.iter().find(|nla| matches!(nla, Nla::Vfs(_))).map(|nla| {
            let mut inode_and_device = [0u32; 2];
            nla.emit_value(bytemuck::cast_slice_mut(&mut inode_and_device));
            inode_and_device[0]
        });
        let waiting = response.pending_connections().unwrap_or_default();
        Self {
            peer: response.peer().map(u64::from),
            waiting: waiting.iter().copied().map(u64::from).collect(),
            backlog: response.max_number_of_pending_connection().unwrap_or(0),
            shutdown: response.shutdown_state().unwrap_or(0),
            file_inode,
        }
    }
}

fn dump(mut interface: &File, request: SockDiagMessage) -> io::Result<Vec<SockDiagMessage>> {
    let mut request = NetlinkMessage::from(request);
    request.header.flags = NLM_F_REQUEST | NLM_F_DUMP;
    request.finalize();
    let mut bytes = vec![0; request.buffer_len()];
    request.emit(&mut bytes);
    interface.write_all(&bytes)?;

    let (mut answers, mut buffer) = (Vec::new(), vec![0; 64 << 10]);
    loop {
        let length = interface.read(&mut buffer)?;
        let mut rest = &buffer[..length];
        while !rest.is_empty() {
            let message = NetlinkMessage::deserialize(rest).map_err(io::Error::other)?;
            rest = rest.get(message.header.length.next_multiple_of(4) as usize..).unwrap_or(&[]);
            match message.payload {
                NetlinkPayload::InnerMessage(answer) => answers.push(answer),
                NetlinkPayload::Error(error) => return Err(error.to_io()),
                // Without the module, the list is empty and ends in ENOENT.
                NetlinkPayload::Done(done) if done.code < 0 => {
                    return Err(io::Error::from_raw_os_error(-done.code));
                }
                _ => return Ok(answers),
            }
        }
    }
}

/// Every Unix socket in the network namespace of `interface`, by inode. To ask for one takes the kernel as long.
pub fn unix_sockets(interface: &File) -> io::Result<HashMap<u64, UnixSocket>> {
    if fault::without("unix-diag") {
        return Err(io::ErrorKind::NotFound.into());
    }
    let request = SockDiagMessage::UnixRequest(UnixRequest {
        state_flags: StateFlags::from_bits_retain(u32::MAX),
        inode: 0,
        show_flags: ShowFlags::PEER | ShowFlags::ICONS | ShowFlags::RQLEN | ShowFlags::VFS,
        cookie: [0xff; 8],
    });
    let socket = |answer| match answer {
        SockDiagMessage::UnixResponse(it) => Some((it.header.inode.into(), UnixSocket::from(&*it))),
        _ => None,
    };
    Ok(dump(interface, request)?.into_iter().filter_map(socket).collect())
}

/// How each UDP socket has been shut down, by inode, as in [`UnixSocket::shutdown`].
pub fn udp_shutdowns(interface: &File) -> io::Result<HashMap<u64, u8>> {
    let mut shutdowns = HashMap::new();
    for (family, socket_id) in
        [(libc::AF_INET, inet::SocketId::new_v4()), (libc::AF_INET6, inet::SocketId::new_v6())]
    {
        let request = SockDiagMessage::InetRequest(inet::InetRequest {
            family: family as u8,
            protocol: libc::IPPROTO_UDP as u8,
            extensions: inet::ExtensionFlags::empty(),
            states: inet::StateFlags::all(),
            socket_id,
        });
        for answer in dump(interface, request)? {
            let SockDiagMessage::InetResponse(socket) = answer else { continue };
            shutdowns.extend(socket.nlas.iter().find_map(|nla| match *nla {
                inet::nlas::Nla::Shutdown(how) => Some((socket.header.inode.into(), how)),
                _ => None,
            }));
        }
    }
    Ok(shutdowns)
}
