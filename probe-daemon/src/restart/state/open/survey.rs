//! Finds out what each descriptor of a stopped job is.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fmt::Display;
use std::fs::{File, Metadata};
use std::io::IsTerminal;
use std::os::fd::RawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use nix::unistd::Pid;

use super::channels::Channels;
use super::{Description, OpenFiles, events, files, is_writable};
use crate::restart::error::{Doing, JobError, Result};
use crate::restart::proc::{self, Fields, Stat};
use crate::restart::state::descriptors::Descriptor;
use crate::restart::state::locks::Lock;
use crate::restart::state::saved_files::FileSaver;
use crate::sys::open_files::{borrow, same_description};

/// While a shell redirects a standard stream, it keeps the original from this number up.
const SHELL_SAVES_FROM: RawFd = 10;

/// One open file description, and the first descriptor that was seen to hold it.
pub(super) struct Held {
    pub pid: Pid,
    pub fd: RawFd,
    pub file: File,
    pub path: OsString,
    pub metadata: Metadata,
    pub info: Fields,
    pub flags: i32,
    close_on_exec: bool,
    /// The standard streams that it is, in any process.
    standard: Vec<usize>,
}

impl Held {
    pub fn refusal(&self, what: impl Display) -> JobError {
        let (fd, path) = (self.fd, self.path.display());
        let why = format_args!("descriptor {fd} ({path}) is {what}, which cannot be restored");
        JobError::unsupported(self.pid, why)
    }

    /// Launchers leak descriptors of their own. One is known by a number above those that scripts use,
    /// and by the holder's parent, or this process, having it under the same number.
    fn is_stray(&self) -> bool {
        let parent = Stat::of(self.pid).map_or(0, |stat| stat.get(Stat::PARENT) as i32);
        let own = (self.pid, self.fd);
        let shared_with = |other| same_description(own, (other, self.fd)).unwrap_or(false);
        self.fd >= SHELL_SAVES_FROM
            && [Pid::from_raw(parent), Pid::this()].into_iter().any(shared_with)
    }

    pub fn inode(&self) -> (u64, u64) {
        (self.metadata.dev(), self.metadata.ino())
    }
}

#[derive(Default)]
struct Survey {
    held: Vec<Held>,
    by_inode: HashMap<(u64, u64), Vec<usize>>,
}

impl Survey {
    fn descriptor(&mut self, pid: Pid, fd: RawFd) -> Result<Descriptor> {
        let examine = format_args!("examine descriptor {fd} of PID {pid}");
        let file = borrow(pid, fd).doing(examine)?;
        let metadata = file.metadata().doing(examine)?;
        let info = Fields(proc::text(pid, &format!("fdinfo/{fd}"))?);
        let flags = info.number("flags", 8) as i32;
        let (close_on_exec, flags) = (flags & libc::O_CLOEXEC != 0, flags & !libc::O_CLOEXEC);
        let locks = Lock::save(pid, fd, &info)?;
        let alike = self.by_inode.entry((metadata.dev(), metadata.ino())).or_default();
        let mut known = None;
        for &index in &*alike {
            let other = &self.held[index];
            if same_description((pid, fd), (other.pid, other.fd)).doing(examine)? {
                known = Some(index);
                break;
            }
        }
        let description = known.unwrap_or(self.held.len());
        if known.is_none() {
            alike.push(description);
            let (path, standard) = (proc::link(pid, &format!("fd/{fd}"))?, Vec::new());
            self.held.push(Held {
                pid,
                fd,
                file,
                path,
                metadata,
                info,
                flags,
                close_on_exec,
                standard,
            });
        }
        if fd <= libc::STDERR_FILENO {
            self.held[description].standard.push(fd as usize);
        }
        Ok(Descriptor { fd, description, close_on_exec, first: known.is_none(), locks })
    }

    /// Which standard stream something that leads out of the job is, if it is one.
    fn stream(&self, held: &Held) -> Option<usize> {
        let output = is_writable(held.flags);
        let twins = self.by_inode[&held.inode()].iter().map(|&index| &self.held[index]);
        let mut twins = twins.filter(|twin| is_writable(twin.flags) == output);
        let set_aside = held.close_on_exec && held.fd >= SHELL_SAVES_FROM;
        let set_aside = set_aside && held.metadata.file_type().is_fifo();
        (held.standard.first().copied())
            .or_else(|| twins.find_map(|twin| twin.standard.first().copied()))
            .or((set_aside || held.file.is_terminal()).then_some(usize::from(output)))
    }
}

/// Saves the open files of the stopped processes `pids`, and returns each process's table beside them.
pub fn save(pids: &[Pid], saver: &mut FileSaver) -> Result<(OpenFiles, Vec<Vec<Descriptor>>)> {
    let mut survey = Survey::default();
    let mut tables = Vec::new();
    for &pid in pids {
        let numbers = proc::numbers_in(&format!("/proc/{pid}/fd"))?;
        tables.push(
            numbers.into_iter().map(|fd| survey.descriptor(pid, fd)).collect::<Result<Vec<_>>>()?,
        );
    }
    for held in survey.held.iter().filter(|held| is_writable(held.flags)) {
        saver.note_written(&held.path);
    }
    let mut channels = Channels::among(&survey.held);
    let mut descriptions = Vec::new();
    for held in &survey.held {
        let kind = held.metadata.file_type();
        let inside = if held.path.as_encoded_bytes().starts_with(b"anon_inode:") {
            Ok(events::save(held)?)
        } else if kind.is_fifo() || kind.is_socket() {
            channels.save(held)?
        } else if held.file.is_terminal() && held.path != "/dev/ptmx" {
            Err("a terminal")
        } else {
            Ok(files::save(held, pids, saver)?)
        };
        descriptions.push(inside.or_else(|what| {
            let stray = || held.is_stray().then_some(Description::Stray(held.fd));
            survey
                .stream(held)
                .map(Description::Stream)
                .or_else(stray)
                .ok_or_else(|| held.refusal(what))
        })?);
    }
    part_streams(&mut descriptions, &mut tables);
    let (pipes, socket_pairs) = channels.finish();
    Ok((OpenFiles { descriptions, pipes, socket_pairs }, tables))
}

/// On a terminal, all three streams are one description. The restart's may be three, so each gets its own.
fn part_streams(descriptions: &mut Vec<Description>, tables: &mut [Vec<Descriptor>]) {
    let original = |fd: RawFd| Some(tables.first()?.iter().find(|d| d.fd == fd)?.description);
    for (number, original) in [0, 1, 2].map(original).into_iter().enumerate() {
        let Some(original) = original else { continue };
        if matches!(descriptions[original], Description::Stream(other) if other != number) {
            let descriptors = tables.iter_mut().flatten();
            descriptors
                .filter(|d| d.fd as usize == number && d.description == original)
                .for_each(|descriptor| descriptor.description = descriptions.len());
            descriptions.push(Description::Stream(number));
        }
    }
}
