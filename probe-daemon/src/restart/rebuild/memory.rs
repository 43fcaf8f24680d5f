//! Puts an image's pages into the blanks and the restored files.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use nix::unistd::Pid;

use super::blank::open_memory;
use crate::model::{Address, PAGE_SIZE, PageNumber, Span};
use crate::restart::error::{Doing, JobError, Result};
use crate::restart::format::Space;
use crate::restart::state::saved_files::{RestoredFiles, SavedFile};
use crate::sys::ptrace::RemoteMemory;

pub struct AddressSpace {
    memory: RemoteMemory,
    /// Slower, but it writes to pages that the process may not.
    forced: File,
    /// The mappings that show a file, in address order.
    of_files: Vec<Span>,
}

impl AddressSpace {
    pub fn open(pid: Pid, of_files: Vec<Span>) -> Result<Self> {
        Ok(Self { memory: RemoteMemory::open(pid)?, forced: open_memory(pid)?, of_files })
    }

    fn store(&self, start: Address, bytes: &[u8]) -> io::Result<()> {
        let next = self.of_files.get(self.of_files.partition_point(|span| span.end <= start));
        if next.is_none_or(|span| span.start >= start + bytes.len() as u64) {
            return self.write(start, bytes);
        }
        // Pages that the file has right stay shared with the page cache.
        let shown = self.memory.read_vec(start, bytes.len())?;
        let pages = bytes.chunks(PAGE_SIZE).zip(shown.chunks(PAGE_SIZE)).enumerate();
        pages.filter(|(_, (saved, shown))| saved != shown).try_for_each(|(index, (saved, _))| {
            self.write(start + (index * PAGE_SIZE) as u64, saved)
        })
    }

    fn write(&self, start: Address, bytes: &[u8]) -> io::Result<()> {
        self.memory.write(start, bytes).or_else(|_| self.forced.write_all_at(bytes, start.0))
    }
}

pub struct Destinations<'a> {
    pub spaces: HashMap<i32, AddressSpace>,
    pub files: &'a [SavedFile],
    pub restored: &'a RestoredFiles,
}

impl Destinations<'_> {
    pub fn store(&self, space: Space, first: PageNumber, bytes: &[u8]) -> Result<()> {
        let start = first.address();
        match space {
            Space::Memory(pid) => {
                let missing = || JobError::Unfit(format!("the image lacks process {pid}"));
                let space = self.spaces.get(&pid).ok_or_else(missing)?;
                space.store(start, bytes).doing(format_args!("fill the job's memory at {start}"))
            }
            Space::File(index) => {
                let file = self.restored.get(index as usize)?;
                let left = self.files[index as usize].bytes.saturating_sub(start.0);
                file.write_all_at(&bytes[..bytes.len().min(left as usize)], start.0)
                    .doing("restore a file of the job")
            }
        }
    }
}
