//! Lists the descriptors of a stopped job, and tells which of them share an open file description.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fmt::Display;
use std::fs::{File, Metadata};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileTypeExt;

use nix::unistd::Pid;

use crate::restart::error::{Doing, JobError, Result};
use crate::restart::paths::FileId;
use crate::restart::proc::{self, Fields};
use crate::restart::state::descriptors::Descriptor;
use crate::restart::state::locks::Lock;
use crate::sys::open_files::{borrow, compare_descriptions};

/// One open file description, and the first descriptor that was seen to hold it.
pub(super) struct Held {
    pub pid: Pid,
    pub fd: RawFd,
    pub path: OsString,
    pub metadata: Metadata,
    pub info: Fields,
    pub flags: i32,
    /// The first standard stream that it is, in any process.
    pub standard: Option<usize>,
}

impl Held {
    fn naming(&self, what: impl Display) -> String {
        format!("descriptor {} ({}) is {what}", self.fd, self.path.display())
    }

    pub fn refusal(&self, what: impl Display) -> JobError {
        JobError::unsupported(
            self.pid,
            format_args!("{}, which cannot be restored", self.naming(what)),
        )
    }

    /// A refusal that may not hold a moment later.
    pub fn busy(&self, what: impl Display) -> JobError {
        JobError::busy(self.pid, self.naming(what))
    }

    pub fn id(&self) -> FileId {
        FileId::of(&self.metadata)
    }

    /// What follows `anon_inode:` in its path.
    pub fn object(&self) -> Option<&str> {
        self.path.to_str()?.strip_prefix("anon_inode:")
    }

    /// Whether it only names a file, which can then be neither read nor written.
    pub fn is_path_only(&self) -> bool {
        self.flags & libc::O_PATH != 0
    }

    pub fn is_pipe(&self) -> bool {
        self.metadata.file_type().is_fifo() && !self.is_path_only()
    }

    pub fn is_socket(&self) -> bool {
        self.metadata.file_type().is_socket() && !self.is_path_only()
    }

    /// The description itself. Only a few are borrowed at a time, since the job may hold more than one process can.
    pub fn borrow(&self) -> Result<File> {
        borrow(self.pid, self.fd)
            .doing(format_args!("examine descriptor {} of PID {}", self.fd, self.pid))
    }
}

#[derive(Default)]
pub(super) struct Survey {
    pub held: Vec<Held>,
    /// The descriptions of each file, in the kernel's order. All eventfds, for one, have the same inode.
    by_file: HashMap<FileId, Vec<usize>>,
    /// Copies of the descriptors that are on their way through a socket.
    in_flight: Vec<OwnedFd>,
}

impl Survey {
    pub fn table(&mut self, pid: Pid) -> Result<Vec<Descriptor>> {
        let numbers = proc::numbers_in(&format!("/proc/{pid}/fd"))?;
        numbers.into_iter().map(|fd| self.descriptor(pid, fd)).collect()
    }

    /// Adds a descriptor that was found in a message, and returns its description.
    pub fn add_in_flight(&mut self, file: OwnedFd) -> Result<usize> {
        let fd = file.as_raw_fd();
        self.in_flight.push(file);
        Ok(self.descriptor(Pid::this(), fd)?.description)
    }

    pub fn of_file(&self, id: FileId) -> &[usize] {
        self.by_file.get(&id).map_or(&[], Vec::as_slice)
    }

    fn descriptor(&mut self, pid: Pid, fd: RawFd) -> Result<Descriptor> {
        let examine = format_args!("examine descriptor {fd} of PID {pid}");
        let metadata = proc::descriptor(pid, fd).metadata().doing(examine)?;
        let info = Fields(proc::text(pid, &format!("fdinfo/{fd}"))?);
        let flags = info.number("flags", 8) as i32;
        let (close_on_exec, flags) = (flags & libc::O_CLOEXEC != 0, flags & !libc::O_CLOEXEC);
        let locks = Lock::save(pid, fd, &info)?;
        let (alike, mut failure) = (self.by_file.entry(FileId::of(&metadata)).or_default(), Ok(()));
        let found = alike.binary_search_by(|&other| {
            let order =
                compare_descriptions((self.held[other].pid, self.held[other].fd), (pid, fd));
            order.unwrap_or_else(|error| {
                failure = Err(error);
                std::cmp::Ordering::Equal
            })
        });
        failure.doing(examine)?;
        let description = found.map_or(self.held.len(), |place| alike[place]);
        if let Err(place) = found {
            alike.insert(place, description);
            let path = proc::link(pid, &format!("fd/{fd}"))?;
            self.held.push(Held { pid, fd, path, metadata, info, flags, standard: None });
        }
        if fd <= libc::STDERR_FILENO {
            self.held[description].standard.get_or_insert(fd as usize);
        }
        Ok(Descriptor { fd, description, close_on_exec, locks })
    }
}
