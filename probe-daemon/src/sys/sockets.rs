//! Socket options as plain bytes, and descriptors passed over Unix sockets.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::sys::socket::{
    self, ControlMessage, ControlMessageOwned, MsgFlags, SockaddrLike, SockaddrStorage, UnixAddr,
};

/// The most descriptors that one message can carry.
const SCM_MAX_FD: usize = 253;

/// A socket of any domain, type and protocol.
pub fn new([domain, kind, protocol]: [i32; 3]) -> io::Result<File> {
    // SAFETY: the call takes no pointers, and returns a new descriptor.
    unsafe {
        let fd = Errno::result(libc::socket(domain, kind | libc::SOCK_CLOEXEC, protocol))?;
        Ok(File::from_raw_fd(fd))
    }
}

/// Whether a socket has a BPF filter. One that is not of the classic kind cannot even be counted.
pub fn has_filter(socket: impl AsFd) -> bool {
    let (fd, mut length) = (socket.as_fd().as_raw_fd(), 0);
    // SAFETY: with a length of 0, the kernel stores only the number of instructions, in `length`.
    let result = unsafe {
        libc::getsockopt(
            fd,
            libc::SOL_SOCKET,
            libc::SO_GET_FILTER,
            std::ptr::null_mut(),
            &mut length,
        )
    };
    length > 0 || Errno::result(result) == Err(Errno::EACCES)
}

/// The first `bytes` of an option's value, or fewer if it is shorter.
pub fn option(socket: impl AsFd, level: i32, name: i32, bytes: usize) -> io::Result<Vec<u8>> {
    // This one counts its length in instructions, not bytes.
    assert_ne!((level, name), (libc::SOL_SOCKET, libc::SO_GET_FILTER));
    let (mut value, mut length) = (vec![0u8; bytes], bytes as libc::socklen_t);
    // SAFETY: the kernel writes at most `length` bytes, which is the size of `value`.
    Errno::result(unsafe {
        let fd = socket.as_fd().as_raw_fd();
        libc::getsockopt(fd, level, name, value.as_mut_ptr().cast(), &mut length)
    })?;
    value.truncate(length as usize);
    Ok(value)
}

pub fn set_option(socket: impl AsFd, level: i32, name: i32, value: &[u8]) -> io::Result<()> {
    let (fd, length) = (socket.as_fd().as_raw_fd(), value.len() as libc::socklen_t);
    // SAFETY: the kernel only reads, and checks every address that it reads.
    Errno::result(unsafe { libc::setsockopt(fd, level, name, value.as_ptr().cast(), length) })?;
    Ok(())
}

pub fn number(socket: impl AsFd, level: i32, name: i32) -> io::Result<i32> {
    let value = option(socket, level, name, size_of::<i32>())?;
    Ok(value.first_chunk().map_or(0, |bytes| i32::from_ne_bytes(*bytes)))
}

pub fn set_number(socket: impl AsFd, level: i32, name: i32, value: i32) -> io::Result<()> {
    set_option(socket, level, name, &value.to_ne_bytes())
}

/// The bytes that a socket has sent, and that its peer has yet to take.
pub fn untaken_bytes(socket: impl AsFd) -> io::Result<usize> {
    let mut bytes: libc::c_int = 0;
    // SAFETY: the request stores one int.
    Errno::result(unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), libc::TIOCOUTQ, &mut bytes) })?;
    Ok(bytes as usize)
}

/// Sends one message with descriptors, to the peer or `to`, without waiting. Returns how many bytes went.
pub fn send(
    socket: impl AsFd,
    bytes: &[u8],
    rights: &[RawFd],
    to: Option<&UnixAddr>,
) -> io::Result<usize> {
    let rights = (!rights.is_empty()).then_some(ControlMessage::ScmRights(rights));
    let (fd, flags) = (socket.as_fd().as_raw_fd(), MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL);
    Ok(socket::sendmsg(fd, &[IoSlice::new(bytes)], rights.as_slice(), flags, to)?)
}

/// Takes the next message, without waiting, for the descriptors that it carries.
pub fn receive_rights(socket: impl AsFd) -> io::Result<Vec<OwnedFd>> {
    let taken = receive_as::<UnixAddr>(socket, &mut [], MsgFlags::empty());
    // The kernel cuts the list short when it cannot give out another number.
    let cut_short = |error: &io::Error| error.raw_os_error() == Some(libc::ENOBUFS);
    Ok(taken.map_err(|error| if cut_short(&error) { Errno::EMFILE.into() } else { error })?.rights)
}

/// What a look at a queued message gives, beside its bytes.
pub struct Peeked {
    pub bytes: usize,
    pub sender: Option<SockaddrStorage>,
    /// Copies of the descriptors that it carries.
    pub rights: Vec<OwnedFd>,
}

/// Copies the message at the socket's peek offset into `into`, and leaves it queued.
pub fn peek(socket: impl AsFd, into: &mut [u8]) -> io::Result<Peeked> {
    // nix gives a general address no length if it turns out to be a Unix one.
    match number(&socket, libc::SOL_SOCKET, libc::SO_DOMAIN)? {
        libc::AF_UNIX => receive_as::<UnixAddr>(socket, into, MsgFlags::MSG_PEEK),
        _ => receive_as::<SockaddrStorage>(socket, into, MsgFlags::MSG_PEEK),
    }
}

fn receive_as<Sender: SockaddrLike>(
    socket: impl AsFd,
    into: &mut [u8],
    flags: MsgFlags,
) -> io::Result<Peeked> {
    let mut control = nix::cmsg_space!([RawFd; SCM_MAX_FD], [u8; 1024]);
    let flags = flags | MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_CMSG_CLOEXEC;
    let (fd, mut parts) = (socket.as_fd().as_raw_fd(), [IoSliceMut::new(into)]);
    let message = socket::recvmsg::<Sender>(fd, &mut parts, Some(&mut control), flags)?;
    let rights = message.cmsgs()?.flat_map(|control| match control {
        ControlMessageOwned::ScmRights(rights) => rights,
        _ => Vec::new(),
    });
    // SAFETY: the kernel has just made these descriptors, so nothing else owns them.
    let rights = rights.map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }).collect();
    // SAFETY: the pointer and the length are those of one valid address.
    let general =
        |sender: &Sender| unsafe { SockaddrStorage::from_raw(sender.as_ptr(), Some(sender.len())) };
    Ok(Peeked { bytes: message.bytes, sender: message.address.as_ref().and_then(general), rights })
}

/// How many of the next `bytes` of a Unix stream, from its peek offset, were sent before the last of them was.
///
/// A read does not show where one write ended. But the kernel copies each whole or not at all,
/// so a buffer whose last byte cannot be written gets every one but the last.
pub fn bytes_before_last_write(socket: impl AsFd, bytes: usize) -> usize {
    let mut buffer = vec![0u8; bytes.saturating_sub(1)];
    let mut parts = [(buffer.as_mut_ptr(), buffer.len()), (std::ptr::null_mut(), 1)]
        .map(|(start, iov_len)| libc::iovec { iov_base: start.cast(), iov_len });
    // SAFETY: all zeroes is a valid `msghdr`. The kernel writes within `buffer`, and checks the null address.
    let read = unsafe {
        let mut message: libc::msghdr = std::mem::zeroed();
        (message.msg_iov, message.msg_iovlen) = (parts.as_mut_ptr(), parts.len());
        libc::recvmsg(socket.as_fd().as_raw_fd(), &mut message, libc::MSG_PEEK | libc::MSG_DONTWAIT)
    };
    read.max(0) as usize
}

/// Turns on the loopback interface of the network namespace that `socket` belongs to.
pub fn bring_up_loopback(socket: impl AsFd) -> io::Result<()> {
    // SAFETY: all zeroes is a valid `ifreq`, which is what the request reads.
    Errno::result(unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as libc::c_char));
        request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
        libc::ioctl(socket.as_fd().as_raw_fd(), libc::SIOCSIFFLAGS, &request)
    })?;
    Ok(())
}

/// Whether either end has shut down what this one receives. nix has no name for the event.
pub(crate) fn is_done_receiving(socket: &File) -> bool {
    let mut watched = libc::pollfd { fd: socket.as_raw_fd(), events: libc::POLLRDHUP, revents: 0 };
    // SAFETY: `watched` is the one `pollfd` that the count promises.
    unsafe { libc::poll(&raw mut watched, 1, 0) > 0 && watched.revents & libc::POLLRDHUP != 0 }
}
