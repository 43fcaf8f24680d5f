//! Sockets. Those whose both ends are in the job are connected afresh and refilled, which needs no privileges.

mod examine;
mod inet;
mod links;
mod name;
mod old;
mod options;
mod queue;
mod restore;
mod save;
mod unix;

use std::ffi::OsString;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

pub use self::inet::{Network, abort_connections};
pub use self::links::Links;
use self::name::Name;
pub(super) use self::old::upgrade;
pub use self::old::{OldListener, OldPair};
pub(super) use self::restore::restore;
pub(super) use self::save::Saver;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Socket {
    description: usize,
    flags: i32,
    /// Its domain, type and protocol.
    kind: [i32; 3],
    options: Vec<options::Value>,
    /// What it is bound to.
    name: Option<Name>,
    file: Option<SocketFile>,
    state: State,
    /// 1 if it receives no more, plus 2 if it sends no more.
    shutdown: u8,
    /// What it has yet to read.
    queue: Vec<Message>,
}

/// The file that a Unix socket is bound to.
#[derive(Debug, Serialize, Deserialize)]
struct SocketFile {
    /// The working directory that its name starts from, if that is relative.
    folder: OsString,
    /// `None` if the file has been removed.
    mode: Option<u32>,
}

/// Each index is that of another socket.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum State {
    #[default]
    Unconnected,
    Listening {
        backlog: u32,
    },
    Connected(usize),
    /// It has connected, and is at this `place` in the queue of those that the `listener` has yet to accept.
    Waiting {
        listener: usize,
        place: usize,
    },
    /// Its peer has been closed, or was outside the job.
    Closed,
    /// A UDP socket that is connected to this address.
    Addressed(Name),
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Message {
    bytes: ByteBuf,
    /// The descriptions that it carries.
    rights: Vec<usize>,
    /// For a datagram from a socket that has a name.
    sender: Option<Name>,
}

impl Socket {
    fn is_unix(&self) -> bool {
        self.kind[0] == libc::AF_UNIX
    }

    fn is_datagram(&self) -> bool {
        matches!(self.kind[1], libc::SOCK_DGRAM | libc::SOCK_RAW)
    }

    fn is_tcp(&self) -> bool {
        !self.is_unix() && !self.is_datagram()
    }
}
