//! Pipes and FIFOs, with the bytes that are in them.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::OsString;
use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::Mode;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::save::Within;
use super::survey::{Held, Survey};
use super::{Description, files, is_writable, with_flags};
use crate::files::path_of;
use crate::restart::error::{Doing, Result};
use crate::restart::paths::{FileId, check_access, is_deleted};
use crate::restart::state::Context;
use crate::restart::state::contents::{FileSaver, make_folders};
use crate::restart::state::descriptors::Installer;
use crate::sys::open_files::{tee, unread_bytes};

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Pipe {
    /// A FIFO's path.
    name: Option<OsString>,
    capacity: i32,
    bytes: ByteBuf,
    /// A FIFO's permissions, with which it is made again if it is missing.
    #[serde(default)]
    mode: Option<u32>,
    /// A FIFO that is open for reading, and has had no writer since.
    #[serde(default)]
    awaits_writer: bool,
}

fn new_pipe() -> io::Result<[File; 2]> {
    let (read, write) = nix::unistd::pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)?;
    Ok([read.into(), write.into()])
}

/// Those of the `wanted` events that a file is ready for, and any hang-up or error.
pub(super) fn readiness(file: &File, wanted: PollFlags) -> PollFlags {
    let mut watched = [PollFd::new(file.as_fd(), wanted)];
    poll(&mut watched, PollTimeout::ZERO)
        .ok()
        .and(watched[0].revents())
        .unwrap_or(PollFlags::empty())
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

/// Whether a pipe is empty, and a read would not wait.
fn lacks_writer(pipe: &File) -> bool {
    new_pipe().and_then(|[_read, write]| tee(pipe, &write, 1)).is_ok_and(|bytes| bytes == 0)
}

/// `known` says what has become of each pipe so far.
pub(super) fn save(
    held: &Held,
    survey: &Survey,
    known: &mut HashMap<FileId, Option<usize>>,
    pipes: &mut Vec<Pipe>,
    saver: &mut FileSaver,
) -> Result<Within> {
    if let Entry::Vacant(unknown) = known.entry(held.id()) {
        let ends = survey.of_file(held.id()).iter().map(|&index| &survey.held[index]);
        let pipe = Pipe::save(&ends.filter(|end| end.is_pipe()).collect::<Vec<_>>())?;
        if let Some(name) = pipe.as_ref().and_then(|pipe| pipe.name.as_ref()) {
            saver.note_place(name.as_ref());
        }
        unknown.insert(pipe.is_some().then_some(pipes.len()));
        pipes.extend(pipe);
    }
    let description = known[&held.id()].map(|pipe| Description::Pipe { pipe, flags: held.flags });
    Ok(description.ok_or("a pipe to a process outside the job"))
}

impl Pipe {
    /// Saves the pipe of which the job holds `ends`, unless its other end is outside the job.
    fn save(ends: &[&Held]) -> Result<Option<Self>> {
        let reader = ends.iter().find(|end| end.flags & libc::O_ACCMODE != libc::O_WRONLY);
        let both = reader.is_some() && ends.iter().any(|end| is_writable(end.flags));
        let end = reader.unwrap_or(&ends[0]);
        let file = end.borrow()?;
        let is_hung_up = !readiness(&file, PollFlags::empty()).is_empty();
        let awaits_writer = !both && !is_hung_up && reader.is_some() && lacks_writer(&file);
        if !both && !is_hung_up && !awaits_writer {
            return Ok(None);
        }
        let capacity = fcntl(&file, FcntlArg::F_GETPIPE_SZ).doing("examine a pipe")?;
        let bytes = reader.map(|_| peek(&file, capacity)).transpose();
        let bytes = bytes.doing("copy the bytes in a pipe")?.unwrap_or_default();
        if !bytes.is_empty() && ends.iter().any(|end| end.flags & libc::O_DIRECT != 0) {
            return Err(end.refusal("a pipe that holds packets"));
        }
        let is_named = |end: &&&Held| Path::new(&end.path).is_absolute() && !is_deleted(&end.path);
        let name = ends.iter().find(is_named).map(|end| end.path.clone());
        Ok(Some(Self {
            name,
            capacity,
            bytes: bytes.into(),
            mode: Some(end.metadata.mode() & 0o777),
            awaits_writer,
        }))
    }

    /// The FIFO, opened so that it can be filled, if it is to be one.
    fn open_fifo(&self, path: &Path, context: &Context) -> io::Result<Option<File>> {
        let access = if self.awaits_writer { libc::O_RDONLY } else { libc::O_RDWR };
        match (path.exists(), self.mode) {
            (true, _) if context.trial => return check_access(path, access).map(|()| None),
            (true, _) => {}
            (false, Some(mode)) if !context.trial => {
                make_folders(path)?;
                nix::unistd::mkfifo(path, Mode::empty())?;
                std::fs::set_permissions(path, Permissions::from_mode(mode | 0o600))?;
            }
            (false, _) => return Ok(None),
        }
        files::open(path, access | libc::O_NONBLOCK).map(Some)
    }

    /// `ends` are its descriptions, each with its flags.
    pub fn restore(
        &self,
        ends: &[(usize, i32)],
        installer: &mut Installer,
        context: &Context,
    ) -> Result<()> {
        let path = self.name.as_ref().map(|name| context.place(name));
        let fifo = path.map(|path| {
            self.open_fifo(&path, context).doing(format_args!("open {}", path.display()))
        });
        // The read end and the write end, until a description takes them.
        let (pipe, mut unused) = match fifo.transpose()?.flatten() {
            Some(fifo) => (fifo, [None, None]),
            None => {
                let [read, write] = new_pipe().doing("make a pipe")?;
                (write.try_clone().doing("make a pipe")?, [Some(read), Some(write)])
            }
        };
        // If the size is refused, it matters only should the bytes not fit.
        let _ = fcntl(&pipe, FcntlArg::F_SETPIPE_SZ(self.capacity));
        if unread_bytes(&pipe).doing("examine a pipe")? == 0 {
            (&pipe).write_all(&self.bytes).doing("put the bytes back in a pipe")?;
        }
        for &(description, flags) in ends {
            let access = flags & libc::O_ACCMODE;
            let end = unused.get_mut(access as usize).and_then(Option::take);
            let end =
                end.map_or_else(|| files::open(&path_of(&pipe), access | libc::O_NONBLOCK), Ok);
            installer.install(description, with_flags(end.doing("open a pipe")?, flags)?)?;
        }
        Ok(())
    }
}
