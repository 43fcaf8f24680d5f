//! Chunks: up to a mebibyte of consecutive pages, of which only some are stored.

use crate::model::{PAGE_SIZE, PageNumber};

pub const CHUNK_PAGES: usize = 256;
pub const CHUNK_BYTES: usize = CHUNK_PAGES * PAGE_SIZE;
pub(super) const PLACE_BYTES: usize = 16;
const HEAD_BYTES: usize = PLACE_BYTES + CHUNK_PAGES;

/// What pages belong to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Space {
    /// The private memory of the process with this id.
    Memory(i32),
    /// The saved file with this index.
    File(u32),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mark {
    /// It is as a new mapping or file has it, or as the process's template has.
    Absent = 0,
    Stored = 1,
    /// It is the same as in the base image.
    Inherited = 2,
    /// The process's template has a page here, and the process has none.
    Discarded = 3,
    /// Any access to it faults.
    Guard = 4,
}

const MARKS: [Mark; 5] =
    [Mark::Absent, Mark::Stored, Mark::Inherited, Mark::Discarded, Mark::Guard];

impl Space {
    /// Reads the start of a frame of pages.
    pub(super) fn decode(place: &[u8]) -> Option<Self> {
        let word = |at: usize| place.get(at..)?.first_chunk().map(|word| u32::from_le_bytes(*word));
        match word(0)? {
            0 => Some(Self::Memory(word(4)? as i32)),
            1 => Some(Self::File(word(4)?)),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Chunk {
    pub space: Space,
    pub first: PageNumber,
    pub marks: [Mark; CHUNK_PAGES],
}

impl Chunk {
    pub fn empty(space: Space, first: PageNumber) -> Self {
        Self { space, first, marks: [Mark::Absent; CHUNK_PAGES] }
    }

    pub fn page(&self, index: usize) -> PageNumber {
        PageNumber(self.first.0 + index as u64)
    }

    pub fn count(&self, mark: Mark) -> usize {
        self.marks.iter().filter(|&&other| other == mark).count()
    }

    pub(super) fn stored_bytes(&self) -> usize {
        self.count(Mark::Stored) * PAGE_SIZE
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let (tag, id) = match self.space {
            Space::Memory(pid) => (0u32, pid as u32),
            Space::File(index) => (1, index),
        };
        let marks = self.marks.map(|mark| mark as u8);
        [&tag.to_le_bytes()[..], &id.to_le_bytes(), &self.first.0.to_le_bytes(), &marks].concat()
    }

    /// Splits a frame's payload into the chunk and its pages' bytes.
    pub(super) fn decode(payload: &[u8]) -> Option<(Self, &[u8])> {
        let (head, bytes) = payload.split_at_checked(HEAD_BYTES)?;
        let space = Space::decode(head)?;
        let first = u64::from_le_bytes(*head[8..].first_chunk()?);
        first.checked_add(CHUNK_PAGES as u64)?.checked_mul(PAGE_SIZE as u64)?;
        let mut marks = [Mark::Absent; CHUNK_PAGES];
        for (mark, &byte) in marks.iter_mut().zip(&head[PLACE_BYTES..]) {
            *mark = *MARKS.get(usize::from(byte))?;
        }
        Some((Self { space, first: PageNumber(first), marks }, bytes))
    }
}
