//! Matches up the ends of a job's sockets, to tell those within the job from those that lead out of it.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::poll::PollFlags;
use nix::unistd::Pid;

use super::examine::{CLOSE, CLOSE_WAIT, ESTABLISHED, Facts};
use super::name::Name;
use super::{Message, Socket, SocketFile, State, options, queue};
use crate::restart::error::{Doing, JobError, Result};
use crate::restart::proc;
use crate::restart::remote::Agent;
use crate::restart::state::contents::FileSaver;
use crate::restart::state::open::Description;
use crate::restart::state::open::save::Within;
use crate::restart::state::open::survey::{Held, Survey};
use crate::sys::socket_diagnostics::{self, INTERFACE, UnixSocket};
use crate::sys::sockets;

const EXAMINE: &str = "examine a socket";
const LEAVING: &str = "a socket connected to a process outside the job";
const NO_UNIX_DIAG: &str = "it has Unix sockets, and only the kernel's module unix_diag can say where they lead; \
                            have root run `modprobe unix_diag`";
/// The calls that wait for one descriptor to be readable, which is their first argument.
const READS: [i64; 4] = [libc::SYS_read, libc::SYS_readv, libc::SYS_recvfrom, libc::SYS_recvmsg];

/// Every Unix socket in the network namespace of `pid`. `None` if the kernel cannot list them.
pub(super) fn unix_sockets_beside(pid: Pid) -> Result<Option<HashMap<u64, UnixSocket>>> {
    match socket_diagnostics::unix_sockets(&Agent::socket_beside(pid, INTERFACE)?) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        sockets => sockets.map(Some).doing("list Unix sockets"),
    }
}

/// Until [`finish`](Self::finish), sockets are known by their descriptions.
#[derive(Default)]
pub struct Saver {
    facts: HashMap<usize, Facts>,
    unix: HashMap<u64, UnixSocket>,
    udp_shutdowns: HashMap<u64, u8>,
    lacks_unix_diag: bool,
    by_inode: HashMap<u64, usize>,
    by_ends: HashMap<[SocketAddr; 2], usize>,
    /// The listener that each Unix socket waits for, and its place in the queue.
    waiting: HashMap<u64, (usize, usize)>,
    /// The queues that carry descriptors, which are copied before anything else.
    queues: HashMap<usize, Vec<Message>>,
    saved: BTreeMap<usize, Socket>,
}

impl Saver {
    /// Also adds to the survey the descriptors that are on their way through the job's sockets.
    pub fn examine(survey: &mut Survey, member: Pid) -> Result<Self> {
        let mut saver = Self::default();
        let mut next = 0;
        while let Some(held) = survey.held.get(next) {
            let index = next;
            next += 1;
            // One that cannot be borrowed can still be a standard stream.
            let Some(socket) = held.is_socket().then(|| held.borrow().ok()).flatten() else {
                continue;
            };
            let facts = Facts::of(&socket).doing(EXAMINE)?;
            saver.by_inode.insert(held.metadata.ino(), index);
            saver.by_ends.extend(facts.ends().map(|ends| (ends, index)));
            // Before Linux 5.6, only a look at the queue tells.
            let may_carry = facts.is_unix() && held.info.get("scm_fds") != "0";
            if may_carry && !facts.listening {
                saver.queues.insert(
                    index,
                    queue::copy(&socket, &facts, |file| survey.add_in_flight(file))?,
                );
            }
            saver.facts.insert(index, facts);
        }
        if saver.facts.values().any(Facts::is_unix) {
            let unix = unix_sockets_beside(member)?;
            (saver.lacks_unix_diag, saver.unix) = (unix.is_none(), unix.unwrap_or_default());
        }
        if saver.facts.values().any(Facts::is_udp) {
            // Few programs shut a UDP socket down, so a kernel without CONFIG_INET_UDP_DIAG is no reason to refuse.
            let shutdowns =
                socket_diagnostics::udp_shutdowns(&Agent::socket_beside(member, INTERFACE)?);
            saver.udp_shutdowns = shutdowns.unwrap_or_default();
        }
        for (inode, &listener) in &saver.by_inode {
            let clients =
                saver.unix.get(inode).into_iter().flat_map(|it| it.waiting.iter().enumerate());
            saver.waiting.extend(clients.map(|(place, &client)| (client, (listener, place))));
        }
        Ok(saver)
    }

    /// `None` if it leads out of the job.
    fn unix_state(&self, held: &Held, facts: &Facts) -> Result<Option<State>> {
        let inode = held.metadata.ino();
        if self.lacks_unix_diag {
            // A standard stream that is the job's only Unix socket can only lead outside.
            let is_alone = self.facts.values().filter(|it| it.is_unix()).count() == 1;
            return match held.standard.is_some() && is_alone {
                true => Ok(None),
                false => Err(JobError::unsupported(held.pid, NO_UNIX_DIAG)),
            };
        }
        let known = self
            .unix
            .get(&inode)
            .ok_or_else(|| held.refusal("a socket of another network namespace"))?;
        Ok(match (known.peer, self.waiting.get(&inode)) {
            _ if facts.listening => Some(State::Listening { backlog: known.backlog }),
            (None, _) => Some(State::Unconnected),
            (Some(0), Some(_)) if facts.untaken > 0 => {
                return Err(held.busy("a connection that has yet to be accepted"));
            }
            (Some(0), Some(&(listener, place))) => Some(State::Waiting { listener, place }),
            (Some(0), None)
                if facts.kind[1] == libc::SOCK_DGRAM || facts.is(PollFlags::POLLHUP) =>
            {
                Some(State::Closed)
            }
            (Some(peer), _) => self.by_inode.get(&peer).map(|&peer| State::Connected(peer)),
        })
    }

    fn tcp_state(&self, held: &Held, facts: &Facts) -> Result<Option<State>> {
        let Some(tcp) = &facts.tcp else { return Ok(None) };
        let Some([own, peer]) = facts.ends() else {
            return Ok(match tcp.state {
                _ if facts.listening => Some(State::Listening { backlog: tcp.backlog }),
                CLOSE if tcp.has_sent || tcp.has_received => Some(State::Closed),
                CLOSE => Some(State::Unconnected),
                _ => None,
            });
        };
        if let Some(&other) = self.by_ends.get(&[peer, own]) {
            return Ok(Some(State::Connected(other)));
        }
        let awaits = |(_, it): &(&usize, &Facts)| {
            let address = it
                .name
                .as_ref()
                .and_then(Name::canonical)
                .filter(|address| address.port() == peer.port());
            it.listening
                && it.tcp.as_ref().is_some_and(|tcp| tcp.waiting > 0)
                && address.is_some_and(|address| {
                    address == peer || address.ip().is_unspecified() && facts.is_local()
                })
        };
        Ok(match self.facts.iter().find(awaits) {
            Some(_) if tcp.has_sent || tcp.state != ESTABLISHED => {
                return Err(held.busy("a connection that has yet to be accepted"));
            }
            Some((&listener, _)) => Some(State::Waiting { listener, place: 0 }),
            None => (tcp.state == CLOSE_WAIT && facts.untaken == 0 && held.standard.is_none())
                .then_some(State::Closed),
        })
    }

    pub fn save(&mut self, index: usize, survey: &Survey, files: &mut FileSaver) -> Result<Within> {
        let held = &survey.held[index];
        let Some(facts) = self.facts.get(&index) else { return Ok(Err(LEAVING)) };
        let state = match facts.kind {
            [libc::AF_UNIX, ..] => self.unix_state(held, facts)?,
            [libc::AF_NETLINK, ..] if facts.is(PollFlags::POLLIN) => {
                return Err(held.busy("a socket with a reply from the kernel in it"));
            }
            [libc::AF_NETLINK, ..] => Some(State::Unconnected),
            _ if facts.tcp.is_some() => self.tcp_state(held, facts)?,
            _ if facts.is_udp() => match &facts.peer {
                Some(peer) => facts.is_local().then(|| State::Addressed(peer.clone())),
                None => Some(State::Unconnected),
            },
            _ => return Err(held.refusal("a socket of an unusual family or protocol")),
        };
        let Some(state) = state else { return Ok(Err(LEAVING)) };
        if let (&State::Connected(peer), Some(_)) = (&state, &facts.tcp)
            && !queue::deliver(&survey.held[peer].borrow()?, &held.borrow()?).doing(EXAMINE)?
        {
            return Err(held.busy("a connection with more on its way than it can take in"));
        }
        let mut socket = self.socket(index, held, state)?;
        socket.file = self.socket_file(held, &socket, files);
        self.saved.insert(index, socket);
        Ok(Ok(Description::Endpoint))
    }

    fn socket(&mut self, index: usize, held: &Held, state: State) -> Result<Socket> {
        let (file, facts) = (held.borrow()?, &self.facts[&index]);
        if sockets::has_filter(&file) {
            return Err(held.refusal("a socket with a BPF filter"));
        }
        let queue = match self.queues.remove(&index) {
            Some(queue) => queue,
            None if facts.listening || facts.kind[0] == libc::AF_NETLINK => Vec::new(),
            None => queue::copy(&file, facts, |_| {
                Err(held.busy("a socket with descriptors on their way"))
            })?,
        };
        let inode = held.metadata.ino();
        let shutdown = match (&state, self.unix.get(&inode)) {
            (_, Some(unix)) => unix.shutdown,
            (State::Connected(_) | State::Closed, _) => facts.tcp_shutdown(),
            _ => self.udp_shutdowns.get(&inode).copied().unwrap_or(0),
        };
        Ok(Socket {
            description: index,
            flags: held.flags,
            kind: facts.kind,
            options: options::save(&file, facts),
            name: facts.name.clone(),
            file: None,
            state,
            shutdown,
            queue,
        })
    }

    fn socket_file(
        &self,
        held: &Held,
        socket: &Socket,
        files: &mut FileSaver,
    ) -> Option<SocketFile> {
        let path = socket.name.as_ref()?.path()?;
        let folder =
            proc::link(held.pid, "cwd").ok().filter(|_| path.is_relative()).unwrap_or_default();
        let (path, inode) =
            (Path::new(&folder).join(path), self.unix.get(&held.metadata.ino())?.file_inode);
        let file = files.index.metadata(&path).filter(|file| Some(file.ino() as u32) == inode);
        files.note_place(&path);
        Some(SocketFile { folder, mode: file.map(|file| file.mode() & 0o777) })
    }

    /// Saves, as closed, a connection that leaves the job and is no standard stream. Unless `close` is given,
    /// that is done only for an idle one to a service on this machine.
    pub fn leaving(
        &mut self,
        index: usize,
        held: &Held,
        job: &[Pid],
        close: bool,
        warnings: &mut Vec<String>,
    ) -> Result<Description> {
        let Some(facts) = self.facts.get(&index) else {
            return held.borrow().and(Err(held.refusal(LEAVING)));
        };
        let is_client = facts.peer.is_some() && !self.is_accepted(facts);
        let is_idle = facts.unread == 0
            && facts.untaken == 0
            && !job.iter().any(|&pid| is_reading(pid, held));
        if !(close || facts.is_local() && is_client && is_idle) {
            let what = format_args!("{LEAVING} (--close-connections would save it as closed)");
            return Err(held.refusal(what));
        }
        let peer = facts.peer.as_ref().map_or("another process".into(), Name::to_string);
        warnings.push(format!(
            "descriptor {} of PID {} is connected to {peer}, and will be closed after a restart",
            held.fd, held.pid
        ));
        let socket = Socket { name: None, shutdown: 0, ..self.socket(index, held, State::Closed)? };
        self.saved.insert(index, socket);
        Ok(Description::Endpoint)
    }

    fn is_accepted(&self, facts: &Facts) -> bool {
        let port = |facts: &Facts| Some(facts.name.as_ref()?.inet()?.port());
        self.facts.values().any(|it| it.listening && port(it).is_some() && port(it) == port(facts))
    }

    /// Returns the sockets, and a descriptor of each that is an end of a TCP connection within the job.
    pub fn finish(
        self,
        survey: &Survey,
        warnings: &mut Vec<String>,
    ) -> (Vec<Socket>, Vec<(Pid, RawFd)>) {
        let places: HashMap<usize, usize> = self.saved.keys().copied().zip(0..).collect();
        let (mut sockets, mut connections, mut expected) =
            (Vec::new(), Vec::new(), HashMap::<usize, usize>::new());
        for (index, mut socket) in self.saved {
            if socket.is_tcp()
                && matches!(
                    socket.state,
                    State::Connected(_) | State::Waiting { .. } | State::Closed
                )
            {
                connections.push((survey.held[index].pid, survey.held[index].fd));
            }
            if let State::Waiting { listener, .. } = socket.state {
                *expected.entry(listener).or_default() += 1;
            }
            if let State::Connected(other) | State::Waiting { listener: other, .. } =
                &mut socket.state
            {
                match places.get(other) {
                    Some(&place) => *other = place,
                    // A datagram socket that is itself connected to the outside.
                    None => socket.state = State::Closed,
                }
            }
            sockets.push(socket);
        }
        for (index, facts) in self.facts.iter().filter(|(_, facts)| facts.listening) {
            let held = &survey.held[*index];
            let of_unix = self.unix.get(&held.metadata.ino()).map(|it| it.waiting.len());
            let waiting = of_unix.or(facts.tcp.as_ref().map(|tcp| tcp.waiting as usize));
            if waiting > Some(expected.get(index).copied().unwrap_or(0)) {
                warnings.push(format!("a restart will lack the connections that descriptor {} of PID {} has yet to accept", held.fd, held.pid));
            }
        }
        (sockets, connections)
    }
}

/// Whether a thread of `pid` was waiting to read the socket.
fn is_reading(pid: Pid, socket: &Held) -> bool {
    let reads = |tid: Pid| {
        let call = proc::text(tid, "syscall").ok()?;
        let mut words = call.split_whitespace();
        words.next()?.parse().ok().filter(|number| READS.contains(number))?;
        let fd = RawFd::from_str_radix(words.next()?.get(2..)?, 16).ok()?;
        Some(proc::descriptor(pid, fd).metadata().ok()?.ino() == socket.metadata.ino())
    };
    crate::sys::ptrace::threads_of(pid)
        .unwrap_or_default()
        .into_iter()
        .any(|tid| reads(tid) == Some(true))
}
