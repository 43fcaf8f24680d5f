//! The addresses of TCP and UDP sockets, and the network namespace that a job gets if its ports are taken.

use std::fs::File;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::RawFd;

use nix::sys::socket::{self, Backlog, SockFlag};
use nix::unistd::Pid;

use super::name::Name;
use super::{Socket, State};
use crate::restart::error::{Doing, Result};
use crate::restart::remote::{EmptyTask, Remote, call};
use crate::restart::state::Context;
use crate::restart::state::open::OpenFiles;
use crate::sys::open_files::borrow;
use crate::sys::sockets;

/// Ports from here up are given out by the kernel, and so are not ones that a stranger would know.
const FIRST_EPHEMERAL_PORT: u16 = 32768;

/// Has the connections of a job that is about to be killed end without TIME_WAIT, which would keep a restart from their ports.
pub fn abort_connections(connections: &[(Pid, RawFd)]) {
    for socket in connections.iter().filter_map(|&(pid, fd)| borrow(pid, fd).ok()) {
        let _ = sockets::set_option(
            socket,
            libc::SOL_SOCKET,
            libc::SO_LINGER,
            bytemuck::cast_slice(&[1, 0]),
        );
    }
}

pub(super) fn allow_reuse(socket: &File) -> io::Result<()> {
    sockets::set_number(socket, libc::SOL_SOCKET, libc::SO_REUSEADDR, 1)
}

/// Sockets that share a port may have given up the options that allowed it. They get their own back later.
pub(super) fn prepare_to_bind(socket: &File, saved: &Socket, is_shared: bool) -> io::Result<()> {
    if is_shared {
        sockets::set_number(socket, libc::SOL_SOCKET, libc::SO_REUSEPORT, 1)?;
    }
    if saved.is_tcp() { allow_reuse(socket) } else { Ok(()) }
}

/// A loopback address of the same form, with any port.
pub(super) fn loopback_like(address: SocketAddr) -> Name {
    let ip: IpAddr = match address.ip() {
        IpAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(ip) if ip.to_ipv4_mapped().is_some() => {
            Ipv4Addr::LOCALHOST.to_ipv6_mapped().into()
        }
        IpAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
    };
    Name::Inet(SocketAddr::new(ip, 0))
}

/// How a socket of this `domain` names `address`.
pub(super) fn reaching(address: SocketAddr, domain: i32) -> Name {
    let ip = match (address.ip().to_canonical(), domain) {
        (ip, libc::AF_INET) if ip.is_unspecified() => Ipv4Addr::LOCALHOST.into(),
        (IpAddr::V4(ip), libc::AF_INET6) if ip.is_unspecified() => {
            Ipv4Addr::LOCALHOST.to_ipv6_mapped().into()
        }
        (IpAddr::V4(ip), libc::AF_INET6) => ip.to_ipv6_mapped().into(),
        (ip, _) => ip,
    };
    Name::Inet(SocketAddr::new(ip, address.port()))
}

impl Socket {
    /// The address that it waits on for others.
    pub(super) fn service(&self) -> Option<SocketAddr> {
        let serves = matches!(
            self.state,
            State::Listening { .. } | State::Unconnected | State::Addressed(_)
        );
        self.name.as_ref()?.inet().filter(|_| serves)
    }

    /// Binds its address for a moment, in such a way that no traffic is taken from whoever has it.
    pub(super) fn probe_address(&self, address: SocketAddr) -> io::Result<()> {
        let probe = sockets::new(self.kind)?;
        let options = self
            .options
            .iter()
            .filter(|option| option.is_fixed_by_binding() || option.allows_any_address());
        options.for_each(|option| _ = option.restore(&probe));
        if self.is_tcp() {
            allow_reuse(&probe)?;
        }
        Name::Inet(address).bind(&probe)
    }
}

/// Where the job's sockets are made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Network {
    Shared,
    /// A namespace of its own, with nothing but loopback.
    Own,
}

impl Network {
    pub fn choose(open: &OpenFiles, context: &Context) -> Self {
        let services =
            || open.sockets.iter().filter_map(|socket| Some((socket, socket.service()?)));
        let is_taken = |(socket, address): &(&Socket, SocketAddr)| {
            socket
                .probe_address(*address)
                .is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse)
        };
        let is_private = |(_, address): (_, SocketAddr)| {
            let ip = address.ip().to_canonical();
            ip.is_loopback() || (ip.is_unspecified() && address.port() >= FIRST_EPHEMERAL_PORT)
        };
        match services().find(is_taken) {
            Some((_, address)) if !context.trial && services().all(is_private) => {
                context.events.notice(format!(
                    "port {} is taken here, so the job gets a network of its own, and can reach nothing outside it",
                    address.port()
                ));
                Self::Own
            }
            _ => Self::Shared,
        }
    }

    pub fn prepare(self, helper: &mut EmptyTask) -> Result<()> {
        if self == Self::Own {
            sockets::bring_up_loopback(self.socket([libc::AF_INET, libc::SOCK_DGRAM, 0], helper)?)
                .doing("turn on the job's loopback interface")?;
        }
        Ok(())
    }

    pub(super) fn socket(self, kind: [i32; 3], helper: &mut EmptyTask) -> Result<File> {
        match self {
            Self::Shared => sockets::new(kind).doing("make a socket"),
            Self::Own => {
                let fd = call!(helper, SYS_socket, kind[0], kind[1], kind[2]);
                helper.take_file(fd)
            }
        }
    }

    pub(super) fn pair(self, kind: i32, helper: &mut EmptyTask) -> Result<[File; 2]> {
        match self {
            Self::Shared => {
                let pair = kind.try_into().and_then(|kind| {
                    socket::socketpair(
                        socket::AddressFamily::Unix,
                        kind,
                        None,
                        SockFlag::SOCK_CLOEXEC,
                    )
                });
                Ok(<[_; 2]>::from(pair.doing("make a pair of sockets")?).map(File::from))
            }
            Self::Own => {
                call!(helper, SYS_socketpair, libc::AF_UNIX, kind, 0, helper.scratch());
                let [both] = helper.answer()?;
                Ok([helper.take_file(both & u64::from(u32::MAX))?, helper.take_file(both >> 32)?])
            }
        }
    }
}

pub(super) fn listen(socket: &File, backlog: u32) -> io::Result<()> {
    Ok(socket::listen(socket, Backlog::new(backlog as i32).unwrap_or(Backlog::MAXALLOWABLE))?)
}

/// Accepts `client`'s connection. A stranger's that came first is closed.
pub(super) fn accept(listener: &File, client: &File) -> io::Result<File> {
    let canonical = |name: Option<Name>| name.as_ref().and_then(Name::canonical);
    loop {
        let accepted = File::from(socket::accept4(listener, SockFlag::SOCK_CLOEXEC)?);
        if canonical(Name::of_peer(&accepted)) == canonical(Name::bound_to(client)) {
            return Ok(accepted);
        }
    }
}
