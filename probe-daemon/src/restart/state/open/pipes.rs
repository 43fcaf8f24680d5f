//! Pipes and FIFOs, with the bytes that are in them.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::survey::Held;
use super::{files, is_writable, with_flags};
use crate::restart::error::{Doing, Result};
use crate::restart::paths::{Relocation, is_deleted, relocated};
use crate::sys::open_files::{tee, unread_bytes};

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Pipe {
    /// A FIFO's path.
    name: Option<OsString>,
    capacity: i32,
    bytes: ByteBuf,
}

fn new_pipe() -> io::Result<[File; 2]> {
    let (read, write) = nix::unistd::pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)?;
    Ok([read.into(), write.into()])
}

/// Whether every holder of the other end has closed it.
pub(super) fn is_hung_up(file: &File) -> bool {
    let mut watched = [PollFd::new(file.as_fd(), PollFlags::empty())];
    poll(&mut watched, PollTimeout::ZERO) == Ok(1)
}

/// Reads what is in a pipe, and leaves it there.
fn peek(pipe: &File, capacity: i32) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; unread_bytes(pipe)?];
    if !bytes.is_empty() {
        let [mut read, write] = new_pipe()?;
        fcntl(&write, FcntlArg::F_SETPIPE_SZ(capacity))?;
        tee(pipe, &write, bytes.len())?;
        read.read_exact(&mut bytes)?;
    }
    Ok(bytes)
}

impl Pipe {
    /// Saves the pipe of which the job holds `ends`, unless its other end is outside the job.
    pub fn save(ends: &[&Held]) -> Result<Option<Self>> {
        let reader = ends.iter().find(|end| end.flags & libc::O_ACCMODE != libc::O_WRONLY);
        let both = reader.is_some() && ends.iter().any(|end| is_writable(end.flags));
        let Some(any) = ends.first().filter(|end| both || is_hung_up(&end.file)) else {
            return Ok(None);
        };
        let capacity = fcntl(&any.file, FcntlArg::F_GETPIPE_SZ).doing("examine a pipe")?;
        let bytes = reader.map(|reader| peek(&reader.file, capacity)).transpose();
        let bytes = bytes.doing("copy the bytes in a pipe")?.unwrap_or_default();
        if !bytes.is_empty() && ends.iter().any(|end| end.flags & libc::O_DIRECT != 0) {
            return Err(any.refusal("a pipe that holds packets"));
        }
        let named = any.path.as_encoded_bytes().starts_with(b"/") && !is_deleted(&any.path);
        Ok(Some(Self { name: named.then(|| any.path.clone()), capacity, bytes: bytes.into() }))
    }

    pub fn restore(&self, relocations: &[Relocation]) -> Result<RestoredPipe> {
        let fifo = self.name.as_ref().map(|name| relocated(name, relocations));
        let (both, unused) = match fifo.filter(|path| path.exists()) {
            Some(path) => {
                let mut options = File::options();
                let fifo =
                    options.read(true).write(true).custom_flags(libc::O_NONBLOCK).open(&path);
                (fifo.doing(format_args!("open {}", path.display()))?, [None, None])
            }
            None => {
                let [read, write] = new_pipe().doing("make a pipe")?;
                (write.try_clone().doing("make a pipe")?, [Some(read), Some(write)])
            }
        };
        // If the size is refused, it matters only should the bytes not fit.
        let _ = fcntl(&both, FcntlArg::F_SETPIPE_SZ(self.capacity));
        if unread_bytes(&both).doing("examine a pipe")? == 0 {
            (&both).write_all(&self.bytes).doing("put the bytes back in a pipe")?;
        }
        Ok(RestoredPipe { pipe: both, unused })
    }
}

pub(super) struct RestoredPipe {
    pipe: File,
    /// The read end and the write end, until a description takes them.
    unused: [Option<File>; 2],
}

impl RestoredPipe {
    pub fn end(&mut self, flags: i32) -> Result<File> {
        let unused = self.unused.get_mut((flags & libc::O_ACCMODE) as usize).and_then(Option::take);
        let open =
            || files::open(&files::path_of(&self.pipe), flags & libc::O_ACCMODE | libc::O_NONBLOCK);
        with_flags(unused.map_or_else(open, Ok).doing("open a pipe")?, flags)
    }
}
