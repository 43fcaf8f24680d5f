//! Copies what a socket has yet to read, and leaves it there.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use super::Message;
use super::examine::Facts;
use super::name::Name;
use super::options::SO_BUF_LOCK;
use crate::restart::error::{Doing, Result};
use crate::sys::open_files::unread_bytes;
use crate::sys::sockets::{self, Peeked};

/// More than any datagram.
const BUFFER_BYTES: usize = 8 << 20;
/// Longer than TCP holds back what is corked.
const DELIVERY_TIMEOUT: Duration = Duration::from_millis(300);
const RECEIVE_BUFFER_LOCK: i32 = 2;

/// An option of `SOL_SOCKET` that is put back as it was when this is dropped.
struct Borrowed<'a> {
    socket: &'a File,
    name: i32,
    was: i32,
}

impl<'a> Borrowed<'a> {
    fn of(socket: &'a File, name: i32) -> io::Result<Self> {
        Ok(Self { socket, name, was: sockets::number(socket, libc::SOL_SOCKET, name)? })
    }

    fn set(&self, value: i32) -> io::Result<()> {
        sockets::set_number(self.socket, libc::SOL_SOCKET, self.name, value)
    }
}

impl Drop for Borrowed<'_> {
    fn drop(&mut self) {
        let _ = self.set(self.was);
    }
}

/// Has TCP make room for `bytes` in a receive buffer, as it does for a reader that will not wake for fewer.
pub(super) fn make_room(receiver: &File, bytes: usize) -> io::Result<()> {
    let lock = Borrowed::of(receiver, SO_BUF_LOCK).ok();
    lock.iter().try_for_each(|lock| lock.set(lock.was & !RECEIVE_BUFFER_LOCK))?;
    Borrowed::of(receiver, libc::SO_RCVLOWAT)?.set(bytes.saturating_mul(2).min(1 << 30) as i32)
}

/// Has a TCP receiver acknowledge what it has, and announce its room.
pub(super) fn prompt(receiver: &File) {
    let _ = sockets::set_number(receiver, libc::IPPROTO_TCP, libc::TCP_QUICKACK, 1);
}

/// Moves what a TCP `sender` still holds, where it cannot be read, to its `receiver`. Returns whether all has arrived.
pub(super) fn deliver(sender: &File, receiver: &File) -> io::Result<bool> {
    let (untaken, started) = (sockets::untaken_bytes(sender)?, Instant::now());
    prompt(receiver);
    if sockets::untaken_bytes(sender)? > 0 {
        make_room(receiver, unread_bytes(receiver)? + untaken)?;
    }
    while sockets::untaken_bytes(sender)? > 0 {
        if started.elapsed() > DELIVERY_TIMEOUT {
            return Ok(false);
        }
        // Only a read has the kernel see whether the window can open, and a peek counts as one.
        let _ = sockets::peek(receiver, &mut [0]);
        prompt(receiver);
        std::thread::sleep(Duration::from_micros(200));
    }
    Ok(true)
}

/// `None` if there is nothing more.
fn peek(socket: &File, into: &mut [u8]) -> io::Result<Option<Peeked>> {
    match sockets::peek(socket, into) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
        peeked => peeked.map(Some),
    }
}

/// `describe` gives the description of a descriptor that a message carries.
pub(super) fn copy(
    socket: &File,
    facts: &Facts,
    mut describe: impl FnMut(std::os::fd::OwnedFd) -> Result<usize>,
) -> Result<Vec<Message>> {
    const ACTION: &str = "copy what is in a socket";
    let (is_stream, is_datagram) =
        (facts.kind[1] == libc::SOCK_STREAM, facts.kind[1] == libc::SOCK_DGRAM);
    let total = unread_bytes(socket).doing(ACTION)?;
    // A look at a socket that has failed would take the error from the job.
    if total == 0 && (is_stream || !facts.is(nix::poll::PollFlags::POLLIN))
        || is_datagram && facts.is(nix::poll::PollFlags::POLLERR)
    {
        return Ok(Vec::new());
    }
    let mut buffer = vec![0; if is_stream { total } else { BUFFER_BYTES }];
    let offset = Borrowed::of(socket, libc::SO_PEEK_OFF).ok();
    // Most streams show all at once, and then the job's socket need not be changed even for a moment.
    if is_stream && offset.as_ref().is_none_or(|offset| offset.was < 0) {
        let whole = peek(socket, &mut buffer).doing(ACTION)?;
        if whole.is_some_and(|it| it.bytes == total && it.rights.is_empty()) {
            return Ok(vec![Message { bytes: buffer.into(), ..Message::default() }]);
        }
    }
    let offset = offset.ok_or(nix::Error::EOPNOTSUPP).doing(ACTION)?;
    let (mut messages, mut at) = (Vec::new(), 0);
    while !is_stream || at < total {
        offset.set(at as i32).doing(ACTION)?;
        let Some(Peeked { bytes, sender, rights }) = peek(socket, &mut buffer).doing(ACTION)?
        else {
            break;
        };
        if bytes == 0 && !is_datagram && at >= total {
            break;
        }
        // A read of a stream runs on into the first message that carries descriptors.
        let mut plain = 0;
        if is_stream && !rights.is_empty() {
            offset.set(at as i32).doing(ACTION)?;
            plain = sockets::bytes_before_last_write(socket, bytes);
        }
        messages.extend(
            (plain > 0)
                .then(|| Message { bytes: buffer[..plain].to_vec().into(), ..Message::default() }),
        );
        messages.push(Message {
            bytes: buffer[plain..bytes].to_vec().into(),
            rights: rights.into_iter().map(&mut describe).collect::<Result<_>>()?,
            sender: sender.as_ref().and_then(Name::of).filter(|_| is_datagram),
        });
        at += bytes;
    }
    Ok(messages)
}
