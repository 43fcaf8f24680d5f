//! Makes a job's sockets, connects them to each other, and puts back what was queued in them.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use nix::sys::socket::{self, MsgFlags, Shutdown};

use super::inet::{self, Network};
use super::name::Name;
use super::unix::{self, Route};
use super::{Message, Socket, State, queue};
use crate::restart::error::{Doing, JobError, Result};
use crate::restart::state::Context;
use crate::restart::state::descriptors::Installer;
use crate::restart::state::open::with_flags;
use crate::sys::sockets;

const CONNECT: &str = "connect the job's sockets";
const REFILL: &str =
    "put back what was in a socket (see the sysctls net.core.wmem_max and net.ipv4.tcp_rmem)";
const REFILL_TIMEOUT: Duration = Duration::from_secs(5);

struct Restorer<'a, 'b> {
    sockets: &'a [Socket],
    network: Network,
    installer: &'a mut Installer<'b>,
    context: &'a Context<'a>,
    /// The way to each socket that has been bound.
    routes: HashMap<usize, Route>,
    /// The first socket of each name that others can send to or connect to.
    named: HashMap<&'a Name, usize>,
    /// How many sockets wait on each port, by their type.
    services: HashMap<(i32, u16), usize>,
    /// The peers that were closed, which stay until they have sent what they had.
    closed: HashMap<usize, File>,
}

pub(in crate::restart) fn restore(
    sockets: &[Socket],
    network: Network,
    installer: &mut Installer,
    context: &Context,
) -> Result<()> {
    let is_reachable =
        |socket: &Socket| socket.is_datagram() || matches!(socket.state, State::Listening { .. });
    let reachable = sockets.iter().enumerate().filter(|(_, socket)| is_reachable(socket)).rev();
    let named =
        reachable.filter_map(|(index, socket)| Some((socket.name.as_ref()?, index))).collect();
    let (routes, closed) = Default::default();
    let mut services = HashMap::new();
    for (socket, address) in sockets.iter().filter_map(|it| Some((it, it.service()?))) {
        *services.entry((socket.kind[1], address.port())).or_default() += 1;
    }
    let mut restorer =
        Restorer { sockets, network, installer, context, routes, named, services, closed };
    let mut order: Vec<usize> = (0..sockets.len()).collect();
    order.sort_by_key(|&index| restorer.rank(index));
    order.iter().try_for_each(|&index| restorer.make(index))?;
    // A datagram socket that is connected takes nothing from others, so each is filled first.
    order.iter().try_for_each(|&index| restorer.refill(index))?;
    restorer.closed.clear();
    order.iter().try_for_each(|&index| restorer.finish(index))
}

impl Restorer<'_, '_> {
    fn get(&self, index: usize) -> Result<&Socket> {
        self.sockets.get(index).ok_or_else(|| JobError::lacking("a socket"))
    }

    /// The socket's peer, if the two are made together.
    fn twin(&self, index: usize) -> Option<usize> {
        let State::Connected(peer) = self.sockets[index].state else { return None };
        matches!(self.sockets.get(peer)?.state, State::Connected(back) if back == index && peer != index).then_some(peer)
    }

    /// TCP connections take their ports before listeners do. A removed socket file is made before one that replaced it.
    /// Unix connections come after their listeners, and those that are to stay waiting last.
    fn rank(&self, index: usize) -> (u8, usize) {
        let socket = &self.sockets[index];
        match socket.state {
            State::Waiting { place, .. } => (4, place),
            State::Connected(_) | State::Closed if socket.is_tcp() => (0, 0),
            State::Connected(_) | State::Closed if !socket.is_datagram() => (3, 0),
            _ if socket.file.as_ref().is_some_and(|file| file.mode.is_none()) => (1, 0),
            _ => (2, 0),
        }
    }

    fn new_socket(&mut self, saved: &Socket) -> Result<File> {
        let socket = self.network.socket(saved.kind, self.installer.tasks.helper()?)?;
        saved
            .options
            .iter()
            .filter(|option| option.comes_before_binding())
            .for_each(|option| _ = option.restore(&socket));
        Ok(socket)
    }

    fn fetch(&self, index: usize) -> Result<File> {
        self.installer.fetch(self.get(index)?.description)
    }

    fn install(&mut self, index: usize, socket: File) -> Result<()> {
        self.installer.install(self.sockets[index].description, socket)
    }

    fn route(&self, index: usize) -> Result<&Name> {
        self.routes
            .get(&index)
            .map(|route| &route.name)
            .ok_or_else(|| JobError::lacking("a socket's address"))
    }

    fn bind(&mut self, index: usize, socket: &File) -> Result<()> {
        let saved = &self.sockets[index];
        let Some(name) = &saved.name else { return Ok(()) };
        let bind = || match name.inet() {
            _ if saved.is_unix() => unix::bind(socket, name, saved.file.as_ref(), self.context),
            // The job's original may have the address. Any other failure would be the restart's too.
            Some(address) if self.context.trial => {
                saved.probe_address(address).or_else(|error| {
                    if error.kind() == io::ErrorKind::AddrInUse { Ok(()) } else { Err(error) }
                })?;
                inet::loopback_like(address).bind(socket)?;
                Ok(Route::by(Name::bound_to(socket).unwrap_or(name.clone())))
            }
            address => {
                if let Some(address) = address {
                    let sharers = self.services.get(&(saved.kind[1], address.port()));
                    inet::prepare_to_bind(socket, saved, sharers > Some(&1))?;
                }
                name.bind(socket).map(|()| Route::by(name.clone()))
            }
        };
        let route = bind().doing(format_args!("listen on {name} again"))?;
        self.routes.insert(index, route);
        Ok(())
    }

    /// Binds an end of a TCP connection to its old address, or to another if that is taken or was another machine's.
    fn bind_end(&self, saved: &Socket, socket: &File) -> io::Result<()> {
        let any =
            if saved.kind[0] == libc::AF_INET { "0.0.0.0:0".parse() } else { "[::]:0".parse() };
        let address =
            saved.name.as_ref().and_then(Name::inet).map_or(any.map_err(io::Error::other), Ok)?;
        inet::allow_reuse(socket)?;
        let is_wanted = !self.context.trial
            && matches!(saved.state, State::Connected(_) | State::Waiting { .. });
        if is_wanted && Name::Inet(address).bind(socket).is_ok() {
            return Ok(());
        } else if is_wanted {
            self.context.events.notice(format!(
                "{address} cannot be had here, so a connection within the job has another address"
            ));
        }
        inet::loopback_like(address).bind(socket)
    }

    fn tcp_pair(&mut self, server: &Socket, client: &Socket) -> Result<[File; 2]> {
        let (listener, socket) = (self.new_socket(server)?, self.new_socket(client)?);
        let connect = || {
            self.bind_end(server, &listener)?;
            inet::listen(&listener, 1)?;
            self.bind_end(client, &socket)?;
            let address = Name::bound_to(&listener)
                .as_ref()
                .and_then(Name::inet)
                .ok_or(io::ErrorKind::NotConnected)?;
            inet::reaching(address, client.kind[0]).connect(&socket)?;
            inet::accept(&listener, &socket)
        };
        Ok([connect().doing(CONNECT)?, socket])
    }

    /// The listener that a Unix connection was accepted from.
    fn listener_of(&self, socket: &Socket) -> Option<usize> {
        self.named.get(socket.name.as_ref()?).copied().filter(|_| !socket.is_datagram())
    }

    fn make_pair(&mut self, one: usize, other: Option<usize>) -> Result<()> {
        let sockets = self.sockets;
        let (first, second) = (&sockets[one], &sockets[other.unwrap_or(one)]);
        let listener = self.listener_of(first).filter(|_| first.is_unix());
        let [own, peer] = match listener {
            _ if first.is_tcp() => self.tcp_pair(first, second)?,
            Some(listener) => {
                let client = self.new_socket(second)?;
                other.map_or(Ok(()), |other| self.bind_client(other, &client))?;
                self.route(listener)?.connect(&client).doing(CONNECT)?;
                [inet::accept(&self.fetch(listener)?, &client).doing(CONNECT)?, client]
            }
            None => {
                let pair = self.network.pair(first.kind[1], self.installer.tasks.helper()?)?;
                for (index, end) in [Some(one), other].into_iter().zip(&pair) {
                    index.map_or(Ok(()), |index| self.bind_client(index, end))?;
                }
                pair
            }
        };
        self.install(one, own)?;
        match other {
            Some(other) => self.install(other, peer),
            None => Ok(_ = self.closed.insert(one, peer)),
        }
    }

    /// Several connections may have had the name of a listener that is gone. They do without it.
    fn bind_client(&mut self, index: usize, socket: &File) -> Result<()> {
        self.bind(index, socket)
            .or_else(|error| if self.sockets[index].is_datagram() { Err(error) } else { Ok(()) })
    }

    fn make(&mut self, index: usize) -> Result<()> {
        let saved = &self.sockets[index];
        match (&saved.state, self.twin(index)) {
            (_, Some(twin)) => {
                // The end that was accepted makes both.
                let key = |index: usize| (self.listener_of(&self.sockets[index]).is_none(), index);
                return if key(index) < key(twin) {
                    self.make_pair(index, Some(twin))
                } else {
                    Ok(())
                };
            }
            (State::Closed, _) if saved.is_unix() || saved.is_tcp() => {
                return self.make_pair(index, None);
            }
            _ => {}
        }
        let socket = self.new_socket(saved)?;
        match saved.state {
            State::Waiting { listener, .. } if saved.is_tcp() => {
                let address =
                    self.route(listener)?.inet().ok_or_else(|| JobError::lacking("a listener"))?;
                self.bind_end(saved, &socket)
                    .and_then(|()| inet::reaching(address, saved.kind[0]).connect(&socket))
                    .doing(CONNECT)?;
            }
            _ => self.bind(index, &socket)?,
        }
        match saved.state {
            State::Listening { backlog } => inet::listen(&socket, backlog).doing("listen again")?,
            State::Waiting { listener, .. } if saved.is_unix() => {
                self.route(listener)?.connect(&socket).doing(CONNECT)?
            }
            _ => {}
        }
        self.install(index, socket)
    }

    /// The socket to send a message from, and whether it has to be told where to.
    fn sender(&mut self, index: usize, message: &Message) -> Result<(File, bool)> {
        let saved = &self.sockets[index];
        let of_port = |name: &Name| {
            let port = name.inet()?.port();
            self.sockets.iter().position(|it| {
                it.is_datagram()
                    && it.name.as_ref().and_then(Name::inet).is_some_and(|it| it.port() == port)
            })
        };
        let named = message
            .sender
            .as_ref()
            .and_then(|name| self.named.get(name).copied().or_else(|| of_port(name)));
        Ok(match (self.twin(index), self.closed.get(&index), named) {
            (Some(twin), ..) => (self.fetch(twin)?, false),
            (_, Some(peer), _) => (peer.try_clone().doing(REFILL)?, false),
            (.., Some(sender)) => (self.fetch(sender)?, true),
            _ => {
                let stranger = self.network.socket(saved.kind, self.installer.tasks.helper()?)?;
                // A reply may then find its way, if the sender's address is free here.
                message
                    .sender
                    .iter()
                    .filter(|name| name.inet().is_some() && !self.context.trial)
                    .for_each(|name| _ = name.bind(&stranger));
                (stranger, true)
            }
        })
    }

    fn refill(&mut self, index: usize) -> Result<()> {
        let saved = &self.sockets[index];
        let total: usize = saved.queue.iter().map(|message| message.bytes.len() + 1024).sum();
        for message in &saved.queue {
            let ((sender, is_addressed), receiver) =
                (self.sender(index, message)?, self.fetch(index)?);
            let rights = message
                .rights
                .iter()
                .map(|&it| self.installer.fetch(it))
                .collect::<Result<Vec<_>>>()?;
            let to = is_addressed.then(|| self.route(index)).transpose()?;
            let send = || match to.and_then(Name::inet) {
                _ if saved.is_tcp() => send_stream(&sender, &receiver, &message.bytes),
                Some(address) => {
                    sockets::set_number(
                        &receiver,
                        libc::SOL_SOCKET,
                        libc::SO_RCVBUF,
                        total.max(1 << 20) as i32,
                    )?;
                    let to = inet::reaching(
                        address,
                        sockets::number(&sender, libc::SOL_SOCKET, libc::SO_DOMAIN)?,
                    );
                    Ok(_ = socket::sendto(
                        sender.as_raw_fd(),
                        &message.bytes,
                        &*to.address()?,
                        MsgFlags::MSG_DONTWAIT,
                    )?)
                }
                None => {
                    sockets::set_number(&sender, libc::SOL_SOCKET, libc::SO_SNDBUF, i32::MAX)?;
                    let (rights, to): (Vec<_>, _) = (
                        rights.iter().map(File::as_raw_fd).collect(),
                        to.map(Name::unix).transpose()?,
                    );
                    let sent = sockets::send(&sender, &message.bytes, &rights, to.as_ref())?;
                    if sent == message.bytes.len() {
                        Ok(())
                    } else {
                        Err(io::ErrorKind::WouldBlock.into())
                    }
                }
            };
            send().doing(REFILL)?;
        }
        Ok(())
    }

    fn finish(&mut self, index: usize) -> Result<()> {
        let (saved, socket) = (&self.sockets[index], self.fetch(index)?);
        match &saved.state {
            &State::Connected(peer) if self.twin(index).is_none() => {
                self.route(peer)?.connect(&socket).doing(CONNECT)?
            }
            State::Addressed(name) if !self.context.trial => {
                name.connect(&socket).doing(format_args!("connect to {name} again"))?
            }
            _ => {}
        }
        if let Some(&how) = [Shutdown::Read, Shutdown::Write, Shutdown::Both]
            .get(usize::from(saved.shutdown).wrapping_sub(1))
        {
            // It fails only where the peer has gone, which says as much.
            let _ = socket::shutdown(socket.as_raw_fd(), how);
        }
        for option in saved
            .options
            .iter()
            .filter(|option| !option.is_fixed_by_binding() && !option.restore(&socket))
        {
            self.context
                .events
                .notice(format!("a socket of the job cannot have its {option} here"));
        }
        with_flags(socket, saved.flags).map(drop)
    }
}

/// Sends without waiting for a reader.
fn send_stream(sender: &File, receiver: &File, mut bytes: &[u8]) -> io::Result<()> {
    let started = Instant::now();
    queue::make_room(receiver, bytes.len())?;
    while !bytes.is_empty() {
        match sockets::send(sender, bytes, &[], None) {
            Err(error)
                if error.kind() == io::ErrorKind::WouldBlock
                    && started.elapsed() < REFILL_TIMEOUT =>
            {
                queue::deliver(sender, receiver)?;
            }
            sent => bytes = &bytes[sent?..],
        }
    }
    queue::deliver(sender, receiver).map(drop)
}
