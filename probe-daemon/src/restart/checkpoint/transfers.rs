//! Finds the reads and writes that a stop has cut short, and has them go on.

use std::os::unix::fs::{FileTypeExt, MetadataExt};

use libc::{MSG_DONTWAIT, MSG_PEEK, MSG_WAITALL};
use nix::unistd::Pid;

use super::stop::Entrance;
use crate::arch::partial_transfer::{continuation, finished_call};
use crate::model::{Address, PAGE_BYTES};
use crate::restart::error::{Doing, Result};
use crate::restart::proc::{self, Fields};
use crate::restart::remote::{NO_FILE, PRIVATE_ANONYMOUS, READ_WRITE, Remote, call};
use crate::sys::ptrace::{RemoteMemory, Stop, Stopped};

/// zero, random and urandom, whose reads end early for a stop.
const ENDLESS_DEVICES: [u64; 3] = [0x105, 0x108, 0x109];
const MESSAGE_WORDS: usize = 7;

/// Which arguments say what to transfer.
#[derive(Clone, Copy)]
enum Shape {
    /// An address, and then a length.
    Buffer(usize),
    /// A length; the kernel keeps the position.
    Length(usize),
    /// The second and third are an array of `iovec`s.
    Vector,
    /// The second is a `msghdr`.
    Message,
}

/// What the first argument must be, for the call to wait until all is transferred.
#[derive(Clone, Copy)]
enum On {
    /// A pipe, a socket or a terminal that blocks.
    Channel,
    Socket,
    EndlessDevice,
    Anything,
}

/// An argument, the flags in it that matter, and what they must be.
type Flags = (usize, i32, i32);
const ANY: Flags = (0, 0, 0);
const WHOLE: i32 = MSG_WAITALL | MSG_DONTWAIT | MSG_PEEK;

const CALLS: [(i64, Shape, On, Flags); 11] = [
    (libc::SYS_write, Shape::Buffer(1), On::Channel, ANY),
    (libc::SYS_writev, Shape::Vector, On::Channel, ANY),
    (libc::SYS_pwritev2, Shape::Vector, On::Channel, (5, libc::RWF_NOWAIT, 0)),
    (libc::SYS_sendto, Shape::Buffer(1), On::Socket, (3, MSG_DONTWAIT, 0)),
    (libc::SYS_sendmsg, Shape::Message, On::Socket, (2, MSG_DONTWAIT, 0)),
    (libc::SYS_sendfile, Shape::Length(3), On::Socket, ANY),
    (libc::SYS_recvfrom, Shape::Buffer(1), On::Socket, (3, WHOLE, MSG_WAITALL)),
    (libc::SYS_recvmsg, Shape::Message, On::Socket, (2, WHOLE, MSG_WAITALL)),
    (libc::SYS_read, Shape::Buffer(1), On::EndlessDevice, ANY),
    (libc::SYS_readv, Shape::Vector, On::EndlessDevice, ANY),
    (libc::SYS_getrandom, Shape::Buffer(0), On::Anything, ANY),
];

impl On {
    fn holds(self, pid: Pid, fd: i32) -> bool {
        let Ok(file) = proc::descriptor(pid, fd).metadata() else {
            return matches!(self, Self::Anything);
        };
        let flags = || {
            proc::text(pid, &format!("fdinfo/{fd}"))
                .map_or(0, |info| Fields(info).number("flags", 8))
        };
        let (kind, blocks) = (file.file_type(), || flags() as i32 & libc::O_NONBLOCK == 0);
        // A datagram that is shorter than the room for it is whole.
        let is_stream = || {
            let socket = crate::sys::open_files::borrow(pid, fd);
            let kind = socket
                .and_then(|it| crate::sys::sockets::number(it, libc::SOL_SOCKET, libc::SO_TYPE));
            kind.is_ok_and(|kind| kind == libc::SOCK_STREAM)
        };
        match self {
            Self::Channel => {
                (kind.is_fifo() || kind.is_socket() || kind.is_char_device()) && blocks()
            }
            Self::Socket => kind.is_socket() && blocks() && is_stream(),
            Self::EndlessDevice => kind.is_char_device() && ENDLESS_DEVICES.contains(&file.rdev()),
            Self::Anything => true,
        }
    }
}

/// The `iovec`s of a call, after its first `done` bytes.
fn parts_left(
    memory: &RemoteMemory,
    address: u64,
    count: u64,
    mut done: u64,
) -> Result<Vec<[u64; 2]>> {
    let mut parts = vec![[0u64; 2]; count.min(libc::UIO_MAXIOV as u64) as usize];
    memory
        .read(Address(address), bytemuck::cast_slice_mut(&mut parts))
        .doing("read the job's memory")?;
    for [start, length] in &mut parts {
        let passed = done.min(*length);
        (*start, *length, done) = (*start + passed, *length - passed, done - passed);
    }
    parts.retain(|&[_, length]| length > 0);
    Ok(parts)
}

/// Has the thread make its call again for what is left, whether it runs on here or is restarted.
/// The code for that takes a page or two, which stay mapped.
pub fn resume_if_cut_short(thread: &mut Stopped, entrance: &Entrance) -> Result<()> {
    let (tid, registers) = (thread.tid(), thread.registers()?);
    let Some((number, mut rest, done)) =
        finished_call(&registers).filter(|_| thread.reason() == Stop::Interrupt)
    else {
        return Ok(());
    };
    let applies = |&&(call, _, on, (at, mask, wanted)): &&(i64, Shape, On, Flags)| {
        call == number && rest[at] as i32 & mask == wanted && on.holds(entrance.pid, rest[0] as i32)
    };
    let Some(&(_, shape, ..)) = CALLS.iter().find(applies) else { return Ok(()) };
    let memory = RemoteMemory::without_descriptor(tid);
    let word =
        |index: u64| memory.read_u64(Address(rest[1] + 8 * index)).doing("read the job's memory");
    let (parts, left) = match shape {
        Shape::Buffer(at) => (Vec::new(), rest[at + 1].saturating_sub(done)),
        Shape::Length(at) => (Vec::new(), rest[at].saturating_sub(done)),
        Shape::Vector => (parts_left(&memory, rest[1], rest[2], done)?, 0),
        Shape::Message => (parts_left(&memory, word(2)?, word(3)?, done)?, 0),
    };
    if parts.is_empty() && left == 0 {
        return Ok(());
    }

    let mut inside = entrance.enter(thread)?;
    let data_bytes =
        if parts.is_empty() { 0 } else { (MESSAGE_WORDS * 8 + size_of_val(&parts[..])) as u64 };
    let code = call!(
        &mut inside,
        SYS_mmap,
        0,
        PAGE_BYTES,
        libc::PROT_READ | libc::PROT_EXEC,
        PRIVATE_ANONYMOUS,
        NO_FILE,
        0
    );
    let message = if data_bytes > 0 {
        call!(&mut inside, SYS_mmap, 0, data_bytes, READ_WRITE, PRIVATE_ANONYMOUS, NO_FILE, 0)
    } else {
        0
    };
    let (vector, count) = (message + MESSAGE_WORDS as u64 * 8, parts.len() as u64);
    match shape {
        Shape::Buffer(at) => (rest[at], rest[at + 1]) = (rest[at] + done, left),
        Shape::Length(at) => rest[at] = left,
        Shape::Vector => (rest[1], rest[2]) = (vector, count),
        // Its address and its descriptors went with the first part.
        Shape::Message => rest[1] = message,
    }
    if data_bytes > 0 {
        inside
            .poke(message, &[&[0, 0, vector, count, 0, 0, 0][..], parts.as_flattened()].concat())?;
    }
    let (instructions, registers) = continuation(&registers, &rest, Address(code));
    inside.poke(code, &instructions)?;
    inside.finish()?;
    Ok(thread.set_registers(&registers)?)
}
