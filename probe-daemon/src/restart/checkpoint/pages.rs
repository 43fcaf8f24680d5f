//! Reads the pages that an image needs, a chunk at a time.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use nix::unistd::Pid;

use super::Base;
use crate::image::is_zero;
use crate::model::{Address, PAGE_BYTES, PAGE_SIZE, PageNumber, Span};
use crate::restart::error::{Doing, Result};
use crate::restart::format::{CHUNK_PAGES, Chunk, Mark, Space};
use crate::restart::state::layout::{Backing, Mapping};
use crate::sys::pagemap::Pagemap;
use crate::sys::ptrace::RemoteMemory;

pub const CHUNK_BYTES: usize = CHUNK_PAGES * PAGE_SIZE;
const SEARCH: &str = "search the job's page tables";

fn chunk_spans(span: Span) -> impl Iterator<Item = Span> {
    let starts = (span.start.0..span.end.0).step_by(CHUNK_BYTES).map(Address);
    starts.map(move |start| Span { start, end: span.end.min(start + CHUNK_BYTES as u64) })
}

/// The memory of a process that is not running: the job's own, or a copy of it.
pub struct Still {
    /// The process's id in the image.
    pub id: i32,
    memory: RemoteMemory,
    pagemap: Pagemap,
    is_fork: bool,
    /// Pages that are known to be as in the base.
    clean: Option<HashSet<PageNumber>>,
}

/// At most a chunk of something to be saved.
pub enum Piece<'a> {
    Memory {
        from: &'a Still,
        mapping: &'a Mapping,
        span: Span,
    },
    File {
        index: u32,
        from: &'a File,
        range: Range<u64>,
    },
    /// Pages that were read earlier.
    Read(&'a Chunk, &'a [u8]),
}

impl Still {
    pub fn open(id: i32, pid: Pid, clean: Option<HashSet<PageNumber>>) -> Result<Self> {
        Ok(Self {
            id,
            memory: RemoteMemory::open(pid)?,
            pagemap: Pagemap::open(pid).doing(SEARCH)?,
            is_fork: false,
            clean,
        })
    }

    /// Reads from the fork `pid` from now on.
    pub fn follow(&mut self, pid: Pid) -> Result<()> {
        *self = Self { is_fork: true, ..Self::open(self.id, pid, self.clean.take())? };
        Ok(())
    }

    /// The pages within `span` of `mapping` that the image must account for.
    fn needed(&self, mapping: &Mapping, span: Span) -> Result<Vec<Span>> {
        match mapping.backing {
            Backing::Anonymous | Backing::Referenced { .. } if mapping.populated => {
                self.pagemap.private(span).doing(SEARCH)
            }
            Backing::Embedded { .. } => Ok(vec![span]),
            _ => Ok(Vec::new()),
        }
    }

    pub fn pieces<'a>(&'a self, mapping: &'a Mapping) -> Result<Vec<Piece<'a>>> {
        let mut spans: Vec<Span> = Vec::new();
        for run in self.needed(mapping, mapping.span)? {
            let covered = spans.last().map_or(run.start, |last| last.end.max(run.start));
            let end =
                covered + run.end.0.saturating_sub(covered.0).next_multiple_of(CHUNK_BYTES as u64);
            spans.extend(chunk_spans(Span { start: covered, end: end.min(mapping.span.end) }));
        }
        Ok(spans.into_iter().map(|span| Piece::Memory { from: self, mapping, span }).collect())
    }

    /// Gives a fork pages of its own in `span`, for those that it shares. Before Linux 5.19 this does nothing.
    pub fn unshare(&self, span: Span) -> io::Result<()> {
        for run in self.pagemap.private(span)? {
            // The kernel pins the whole run, and so copies it, before it finds room for only one byte.
            self.memory.read_runs(&[run], &mut [0]);
        }
        Ok(())
    }

    fn read(
        &self,
        mapping: &Mapping,
        span: Span,
        base: Option<&Base>,
        buffer: &mut [u8],
    ) -> Result<Chunk> {
        let mut chunk = Chunk::empty(Space::Memory(self.id), span.start.page());
        for page in self.needed(mapping, span)?.into_iter().flat_map(Span::pages) {
            let clean = self.clean.as_ref().is_some_and(|clean| clean.contains(&page));
            let inherited = clean && base.is_some_and(|base| base.has(chunk.space, page));
            chunk.marks[(page.0 - chunk.first.0) as usize] =
                if inherited { Mark::Inherited } else { Mark::Stored };
        }
        let mut at = 0;
        for run in chunk.marks.chunk_by_mut(|a, b| a == b) {
            let (start, into) =
                (span.start + at as u64, &mut buffer[at..][..run.len() * PAGE_SIZE]);
            at += into.len();
            if run[0] == Mark::Stored && self.read_run(start, into).is_err() {
                self.read_singly(start, run, into, mapping.has_gaps)
                    .doing(format_args!("read the job's memory at {start}"))?;
            }
        }
        Ok(chunk)
    }

    fn read_run(&self, start: Address, into: &mut [u8]) -> io::Result<()> {
        // The quicker way pins pages, and to pin one that a fork shares, the kernel first copies it.
        if self.is_fork {
            self.memory.read_same_program(start, into)
        } else {
            self.memory.read(start, into)
        }
    }

    fn read_singly(
        &self,
        start: Address,
        marks: &mut [Mark],
        into: &mut [u8],
        has_gaps: bool,
    ) -> io::Result<()> {
        for (index, (mark, page)) in marks.iter_mut().zip(into.chunks_mut(PAGE_SIZE)).enumerate() {
            match self.memory.read(start + index as u64 * PAGE_BYTES, page) {
                Err(error) if has_gaps && error.raw_os_error() == Some(libc::EIO) => {
                    *mark = Mark::Absent
                }
                read => read?,
            }
        }
        Ok(())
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

    /// Reads the piece into `buffer`, which has room for a chunk. Returns it with the pages that it stores.
    pub fn read<'b>(
        &'b self,
        base: Option<&Base>,
        buffer: &'b mut [u8],
    ) -> Result<(Chunk, &'b [u8])> {
        let (mut chunk, starts_as_zeros) = match *self {
            Self::Read(chunk, stored) => return Ok((chunk.clone(), stored)),
            Self::Memory { from, mapping, span } => (
                from.read(mapping, span, base, buffer)?,
                matches!(mapping.backing, Backing::Anonymous),
            ),
            Self::File { index, from, ref range } => {
                let bytes = (range.end - range.start) as usize;
                from.read_exact_at(&mut buffer[..bytes], range.start)
                    .doing("read the copy of a file")?;
                buffer[bytes..bytes.next_multiple_of(PAGE_SIZE)].fill(0);
                let mut chunk = Chunk::empty(Space::File(index), Address(range.start).page());
                chunk.marks[..bytes.div_ceil(PAGE_SIZE)].fill(Mark::Stored);
                (chunk, true)
            }
        };
        let stored = sift(&mut chunk, buffer, starts_as_zeros, base);
        Ok((chunk, &buffer[..stored]))
    }
}

/// Drops the pages that need not be stored, and closes the gaps. Returns how many bytes are left.
fn sift(chunk: &mut Chunk, buffer: &mut [u8], starts_as_zeros: bool, base: Option<&Base>) -> usize {
    let mut stored = 0;
    for index in 0..CHUNK_PAGES {
        let place = index * PAGE_SIZE..(index + 1) * PAGE_SIZE;
        if chunk.marks[index] != Mark::Stored {
            continue;
        } else if starts_as_zeros && is_zero(&buffer[place.clone()]) {
            chunk.marks[index] = Mark::Absent;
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
