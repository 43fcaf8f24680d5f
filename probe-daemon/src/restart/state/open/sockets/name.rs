//! The address of a socket.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::sys::socket::{self, NetlinkAddr, SockaddrLike, SockaddrStorage, UnixAddr};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Name {
    Inet(SocketAddr),
    Path(ByteBuf),
    Abstract(ByteBuf),
    /// The groups that a netlink socket listens to.
    Netlink(u32),
}

impl Name {
    /// `None` for the address of a socket that is not bound.
    pub fn of(address: &SockaddrStorage) -> Option<Self> {
        if let Some(unix) = address.as_unix_addr() {
            let path =
                unix.path().map(|path| Self::Path(path.as_os_str().as_bytes().to_vec().into()));
            return path
                .or_else(|| unix.as_abstract().map(|name| Self::Abstract(name.to_vec().into())));
        } else if let Some(netlink) = address.as_netlink_addr() {
            return (netlink.pid() != 0).then(|| Self::Netlink(netlink.groups()));
        }
        let inet: Option<SocketAddr> = address.as_sockaddr_in().map(|&it| it.into());
        inet.or_else(|| address.as_sockaddr_in6().map(|&it| it.into()))
            .filter(|it| it.port() != 0)
            .map(Self::Inet)
    }

    pub fn bound_to(socket: &File) -> Option<Self> {
        Self::of(&socket::getsockname(socket.as_raw_fd()).ok()?)
    }

    pub fn of_peer(socket: &File) -> Option<Self> {
        Self::of(&socket::getpeername(socket.as_raw_fd()).ok()?)
    }

    pub fn path(&self) -> Option<&Path> {
        let Self::Path(bytes) = self else { return None };
        Some(Path::new(OsStr::from_bytes(bytes)))
    }

    pub fn inet(&self) -> Option<SocketAddr> {
        if let &Self::Inet(address) = self { Some(address) } else { None }
    }

    /// The address as IPv4, if it is one of those in IPv6's form.
    pub fn canonical(&self) -> Option<SocketAddr> {
        self.inet().map(|address| SocketAddr::new(address.ip().to_canonical(), address.port()))
    }

    pub fn unix(&self) -> io::Result<UnixAddr> {
        Ok(match self {
            Self::Abstract(name) => UnixAddr::new_abstract(name)?,
            _ => UnixAddr::new(self.path().unwrap_or("".as_ref()))?,
        })
    }

    pub fn address(&self) -> io::Result<Box<dyn SockaddrLike>> {
        Ok(match *self {
            Self::Inet(address) => Box::new(SockaddrStorage::from(address)),
            Self::Netlink(groups) => Box::new(NetlinkAddr::new(0, groups)),
            _ => Box::new(self.unix()?),
        })
    }

    pub fn bind(&self, socket: &File) -> io::Result<()> {
        Ok(socket::bind(socket.as_raw_fd(), &*self.address()?)?)
    }

    pub fn connect(&self, socket: &File) -> io::Result<()> {
        Ok(socket::connect(socket.as_raw_fd(), &*self.address()?)?)
    }
}

impl From<&Path> for Name {
    fn from(path: &Path) -> Self {
        Self::Path(path.as_os_str().as_bytes().to_vec().into())
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Inet(address) => address.fmt(f),
            Self::Path(bytes) => String::from_utf8_lossy(bytes).fmt(f),
            Self::Abstract(bytes) => write!(f, "@{}", String::from_utf8_lossy(bytes)),
            Self::Netlink(_) => f.write_str("the kernel"),
        }
    }
}
