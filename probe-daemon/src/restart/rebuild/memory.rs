//! Puts an image's pages into the tasks and the restored files.

use std::collections::HashMap;
use std::io;
use std::sync::{Mutex, PoisonError};

use crate::model::{Address, PAGE_BYTES, PAGE_SIZE, PageNumber, Span};
use crate::restart::error::{Doing, JobError, Result};
use crate::restart::format::{Run, Space};
use crate::restart::remote::{EmptyTask, call};
use crate::restart::state::contents::RestoredFiles;
use crate::restart::state::layout::Layout;
use crate::sys::ptrace::RemoteMemory;

pub struct AddressSpace<'a> {
    layout: &'a Layout,
    memory: RemoteMemory,
    /// The mappings that show a file and have all their pages in the image, in address order.
    of_files: Vec<Span>,
    /// Only the tracing thread can act on these.
    discarded: Mutex<Vec<Span>>,
    guards: Mutex<Vec<Span>>,
}

impl<'a> AddressSpace<'a> {
    pub fn new(task: &EmptyTask, layout: &'a Layout, of_files: Vec<Span>) -> Self {
        let (discarded, guards) = Default::default();
        Self {
            layout,
            memory: RemoteMemory::without_descriptor(task.tid()),
            of_files,
            discarded,
            guards,
        }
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
        self.memory.write(start, bytes).or_else(|_| self.memory.overwrite(start, bytes))
    }

    /// Drops the pages that only the process's template has.
    pub fn discard(&self, task: &mut EmptyTask) -> Result<()> {
        for span in
            std::mem::take(&mut *self.discarded.lock().unwrap_or_else(PoisonError::into_inner))
        {
            call!(task, SYS_madvise, span.start.0, span.len(), libc::MADV_DONTNEED);
        }
        Ok(())
    }

    pub fn guards(self) -> Vec<Span> {
        self.guards.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Destinations<'a> {
    pub spaces: HashMap<i32, AddressSpace<'a>>,
    pub files: RestoredFiles<'a>,
    /// Pages are only checked to have a place, so that a trial takes no memory.
    pub trial: bool,
}

impl Destinations<'_> {
    pub fn store(&self, space: Space, first: PageNumber, run: Run) -> Result<()> {
        let start = first.address();
        let pid = match (space, run) {
            (Space::Memory(pid), _) => pid,
            (Space::File(index), Run::Stored(bytes)) => {
                return self.files.store(index as usize, start.0, bytes);
            }
            (Space::File(_), _) => return Ok(()),
        };
        let space = self.spaces.get(&pid).filter(|space| space.layout.mapping_at(start).is_some());
        let space = space.ok_or_else(|| JobError::lacking("memory"))?;
        let note = |list: &Mutex<Vec<Span>>, pages: u64| {
            list.lock()
                .unwrap_or_else(PoisonError::into_inner)
                .push(Span::at(start, pages * PAGE_BYTES));
        };
        match run {
            Run::Stored(_) if self.trial => {}
            Run::Stored(bytes) => {
                space.store(start, bytes).doing(format_args!("fill the job's memory at {start}"))?
            }
            Run::Discarded(pages) => note(&space.discarded, pages),
            Run::Guard(pages) => note(&space.guards, pages),
        }
        Ok(())
    }
}
