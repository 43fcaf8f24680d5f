//! The checkpoint image: a header that describes the job, then its pages in checksummed frames.
//!
//! `docs/checkpoint-format.md` is its specification. Within a section, frames of pages stand alone and come in
//! any order, so that several threads can pack or unpack them at once, and an image can pass through a pipe.

mod chain;
mod chunk;
mod frame;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

pub use chain::{Loader, Run, kept_name};
pub use chunk::{CHUNK_BYTES, CHUNK_PAGES, Chunk, Mark, Space};
pub use reader::Reader;
pub use writer::{Writer, write_header};

const MAGIC: [u8; 8] = *b"PROBECKP";
/// The version that is written. Every earlier one is read too.
const VERSION: u32 = 2;
/// More threads than this only wait for the disk.
const MOST_WORKERS: usize = 4;

/// What ties an incremental image to the one that it builds on.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage {
    pub id: u64,
    /// The base's path, from this image's folder, and its id.
    pub base: Option<(OsString, u64)>,
}

pub fn workers() -> usize {
    std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MOST_WORKERS))
}
