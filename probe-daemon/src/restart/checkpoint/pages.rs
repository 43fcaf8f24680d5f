//! Reads the pages that an image needs, a chunk at a time.

use std::io;

use nix::unistd::Pid;
use rangemap::RangeSet;

use super::Base;
use crate::image::is_zero;
use crate::model::{Address, PAGE_BYTES, PAGE_SIZE, Span};
use crate::restart::error::{Doing, Result};
use crate::restart::format::{CHUNK_BYTES, CHUNK_PAGES, Chunk, Mark, Space};
use crate::restart::state::contents::Extent;
use crate::restart::state::layout::{Backing, Layout, Mapping};
use crate::sys::pagemap::Pagemap;
use crate::sys::ptrace::RemoteMemory;

const SEARCH: &str = "search the job's page tables";

/// The memory of a process that is not running: the job's own, or a copy of it.
pub struct FrozenMemory {
    memory: RemoteMemory,
    pagemap: Pagemap,
    is_fork: bool,
}

impl FrozenMemory {
    pub fn open(pid: Pid, is_fork: bool) -> Result<Self> {
        Ok(Self {
            memory: RemoteMemory::open(pid)?,
            pagemap: Pagemap::open(pid).doing(SEARCH)?,
            is_fork,
        })
    }

    /// The pages within `span` of `mapping` that are the process's own, rather than a file's or untouched.
    fn private(&self, mapping: &Mapping, span: Span) -> Result<Vec<Span>> {
        let is_searched =
            mapping.backing.is_private() && (mapping.populated || self.pagemap.skips_holes());
        if is_searched { self.pagemap.private(span).doing(SEARCH) } else { Ok(Vec::new()) }
    }

    /// Gives a fork pages of its own in `span`, for those that it shares. Before Linux 5.19 this does nothing.
    pub fn unshare(&self, span: Span) -> io::Result<()> {
        for run in self.pagemap.private(span)? {
            // The kernel pins the whole run, and so copies it, before it finds room for only one byte.
            self.memory.read_runs(&[run], &mut [0]);
        }
        Ok(())
    }

    fn read_run(&self, start: Address, into: &mut [u8]) -> io::Result<()> {
        // The quicker way pins pages, and to pin one that another process shares, the kernel first copies it.
        let span = Span::at(start, into.len() as u64);
        if !self.is_fork && self.pagemap.exclusive(span)? == [span] {
            self.memory.read(start, into)
        } else {
            self.memory.read_same_program(start, into)
        }
    }

    /// Reads the pages from `start` that are marked as stored. One that cannot be read is a guard page.
    fn read(&self, start: Address, marks: &mut [Mark], buffer: &mut [u8]) -> Result<()> {
        let mut at = 0;
        for run in marks.chunk_by_mut(|a, b| a == b) {
            let (start, into) = (start + at as u64, &mut buffer[at..][..run.len() * PAGE_SIZE]);
            at += into.len();
            if run[0] != Mark::Stored || self.read_run(start, into).is_ok() {
                continue;
            }
            for (index, (mark, page)) in run.iter_mut().zip(into.chunks_mut(PAGE_SIZE)).enumerate()
            {
                match self.memory.read_same_program(start + index as u64 * PAGE_BYTES, page) {
                    Err(error) if error.raw_os_error() == Some(libc::EIO) => *mark = Mark::Guard,
                    read => read.doing(format_args!("read the job's memory at {start}"))?,
                }
            }
        }
        Ok(())
    }
}

/// One process's memory, with what its pages are compared with.
pub struct ProcessMemory<'a> {
    /// The process's id in the image.
    pub id: i32,
    pub own: FrozenMemory,
    pub template: Option<(FrozenMemory, &'a Layout)>,
    /// Addresses that are known to be as in the base.
    pub clean: Option<&'a RangeSet<u64>>,
}

/// A chunk that was read earlier, with its stored pages.
pub type Staged = (Chunk, Vec<u8>);

/// At most a chunk of something to be saved.
pub enum Piece<'a> {
    Memory { from: &'a ProcessMemory<'a>, mapping: &'a Mapping, span: Span },
    File { index: u32, extent: Extent<'a> },
    Staged(&'a Staged),
}

/// Room for a chunk of a process, and for the same chunk of its template.
pub struct Buffers([Vec<u8>; 2]);

impl Default for Buffers {
    fn default() -> Self {
        Self([vec![0; CHUNK_BYTES], vec![0; CHUNK_BYTES]])
    }
}

fn marks_of(runs: &[Span], start: Address) -> [Mark; CHUNK_PAGES] {
    let mut marks = [Mark::Absent; CHUNK_PAGES];
    runs.iter()
        .flat_map(|run| run.pages())
        .for_each(|page| marks[(page.0 - start.page().0) as usize] = Mark::Stored);
    marks
}

impl<'a> ProcessMemory<'a> {
    /// The pages within `span` that a restart starts with, by forking the template.
    fn of_template(&self, mapping: &Mapping, span: Span) -> Result<Vec<Span>> {
        let kept = self.template.as_ref().zip(span.intersection(mapping.template_span()));
        let Some(((template, layout), span)) = kept else { return Ok(Vec::new()) };
        layout
            .mapping_at(span.start)
            .map_or(Ok(Vec::new()), |original| template.private(original, span))
    }

    pub fn pieces(&'a self, mapping: &'a Mapping) -> Result<Vec<Piece<'a>>> {
        let mut runs =
            [self.own.private(mapping, mapping.span)?, self.of_template(mapping, mapping.span)?]
                .concat();
        runs.sort();
        let (mut pieces, mut covered) = (Vec::new(), mapping.span.start);
        for run in runs {
            while covered < run.end {
                let start = covered.max(run.start);
                covered = mapping.span.end.min(start + CHUNK_BYTES as u64);
                pieces.push(Piece::Memory {
                    from: self,
                    mapping,
                    span: Span { start, end: covered },
                });
            }
        }
        Ok(pieces)
    }

    fn read(
        &self,
        mapping: &Mapping,
        span: Span,
        base: Option<&Base>,
        Buffers([own, other]): &mut Buffers,
    ) -> Result<Chunk> {
        let marks = marks_of(&self.own.private(mapping, span)?, span.start);
        let mut chunk = Chunk { space: Space::Memory(self.id), first: span.start.page(), marks };
        for index in 0..CHUNK_PAGES {
            let page = chunk.page(index);
            let is_clean = self.clean.is_some_and(|clean| clean.contains(&page.address().0));
            if chunk.marks[index] == Mark::Stored
                && is_clean
                && base.is_some_and(|base| base.has(chunk.space, page))
            {
                chunk.marks[index] = Mark::Inherited;
            }
        }
        self.own.read(span.start, &mut chunk.marks, own)?;
        let mut theirs = marks_of(&self.of_template(mapping, span)?, span.start);
        self.template
            .iter()
            .try_for_each(|(template, _)| template.read(span.start, &mut theirs, other))?;
        let pages = own.chunks(PAGE_SIZE).zip(other.chunks(PAGE_SIZE));
        for ((mark, theirs), (page, their_page)) in chunk.marks.iter_mut().zip(theirs).zip(pages) {
            let is_untouched = || matches!(mapping.backing, Backing::Anonymous) && is_zero(page);
            *mark = match (*mark, theirs) {
                (Mark::Stored, Mark::Stored) if page == their_page => Mark::Absent,
                (Mark::Stored, Mark::Stored) if is_untouched() => Mark::Discarded,
                (Mark::Stored, _) if is_untouched() => Mark::Absent,
                (Mark::Absent, Mark::Stored) => Mark::Discarded,
                (mark, _) => mark,
            };
        }
        Ok(chunk)
    }
}

impl Piece<'_> {
    /// Where it lies, if it is memory that its process may write.
    pub fn writable_span(&self) -> Option<Span> {
        match *self {
            Self::Memory { mapping, span, .. } if mapping.is_writable() => Some(span),
            _ => None,
        }
    }

    pub fn file_bytes(&self) -> u64 {
        if let Self::File { extent, .. } = self { extent.range.end - extent.range.start } else { 0 }
    }

    /// Reads the piece, and returns it with the pages that it stores.
    pub fn read<'b>(
        &'b self,
        base: Option<&Base>,
        buffers: &'b mut Buffers,
    ) -> Result<(Chunk, &'b [u8])> {
        let mut chunk = match *self {
            Self::Staged((chunk, stored)) => return Ok((chunk.clone(), stored)),
            Self::Memory { from, mapping, span } => from.read(mapping, span, base, buffers)?,
            Self::File { index, ref extent } => {
                let bytes = (extent.range.end - extent.range.start) as usize;
                let buffer = &mut buffers.0[0][..bytes.next_multiple_of(PAGE_SIZE)];
                extent.read(&mut buffer[..bytes]).doing("read a file of the job")?;
                buffer[bytes..].fill(0);
                let mut chunk =
                    Chunk::empty(Space::File(index), Address(extent.range.start).page());
                let pages = chunk.marks.iter_mut().zip(buffer.chunks(PAGE_SIZE));
                pages.filter(|(_, page)| !is_zero(page)).for_each(|(mark, _)| *mark = Mark::Stored);
                chunk
            }
        };
        let stored = sift(&mut chunk, &mut buffers.0[0], base);
        Ok((chunk, &buffers.0[0][..stored]))
    }
}

/// Reads pieces now, to be written later.
pub fn stage(pieces: &[Piece], base: Option<&Base>) -> Result<Vec<Staged>> {
    let mut buffers = None;
    let read = |piece: &Piece| {
        piece
            .read(base, buffers.get_or_insert_default())
            .map(|(chunk, stored)| (chunk, stored.into()))
    };
    pieces.iter().map(read).collect()
}

/// Drops the pages that the base has, and closes the gaps. Returns how many bytes are left.
fn sift(chunk: &mut Chunk, buffer: &mut [u8], base: Option<&Base>) -> usize {
    let mut stored = 0;
    for index in 0..CHUNK_PAGES {
        let place = index * PAGE_SIZE..(index + 1) * PAGE_SIZE;
        if chunk.marks[index] != Mark::Stored {
            continue;
        } else if base.is_some_and(|base| {
            base.has_same(chunk.space, chunk.page(index), &buffer[place.clone()])
        }) {
            chunk.marks[index] = Mark::Inherited;
        } else {
            if place.start != stored {
                buffer.copy_within(place, stored);
            }
            stored += PAGE_SIZE;
        }
    }
    stored
}
