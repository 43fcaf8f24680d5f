//! Files whose contents are in the image: deleted ones, shared memory, files that the job changes through a mapping
//! or keeps on the node's own storage, and spare copies of its programs, libraries and small inputs.
//!
//! A file is saved once, however many names, descriptors and mappings it has.

mod index;
mod restored;
mod saver;
mod scratch;

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::ops::Range;

use nix::errno::Errno;
use nix::unistd::{Whence, lseek};
use serde::{Deserialize, Serialize};

pub use self::index::{FileIndex, Located};
pub use self::restored::{Mappable, RestoredFiles, make_folders};
pub use self::saver::{Extent, FileSaver, Sources};
pub use self::scratch::Entry;
use crate::model::PAGE_BYTES;
use crate::restart::format::CHUNK_BYTES;
use crate::restart::paths::Stamp;

#[derive(Debug, Serialize, Deserialize)]
pub struct SavedFile {
    path: OsString,
    pub bytes: u64,
    mode: u32,
    kind: Kind,
    /// `None` for memory that could be read only through the job.
    #[serde(default)]
    stamp: Option<Stamp>,
    /// Its further names.
    #[serde(default)]
    links: Vec<OsString>,
    /// Every byte is in the image, so it can be made again if it is missing.
    #[serde(default)]
    whole: bool,
    /// It is on the node's own storage, so its folders may be missing too.
    #[serde(default)]
    local: bool,
    /// The job runs code from it.
    #[serde(default)]
    code: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    /// It comes back without a name, in its old folder if that exists.
    Nameless,
    Memory {
        seals: i32,
    },
    /// It has a name, and these parts of it are put back as they were.
    Mapped(Vec<Range<u64>>),
    /// It has a name, and the copy stands in for it only if it has changed or gone.
    Spare,
    /// The System V shared memory segment with this id.
    Segment(i32),
}

/// The parts of a file within `range` that are not holes, each at most a chunk.
fn extents(file: &File, range: Range<u64>) -> io::Result<Vec<Range<u64>>> {
    let (mut extents, mut at) = (Vec::new(), range.start);
    while at < range.end {
        let start = match lseek(file, at as i64, Whence::SeekData) {
            Err(Errno::ENXIO) => break,
            start => start? as u64,
        };
        at = (lseek(file, start as i64, Whence::SeekHole)? as u64).min(range.end);
        extents.extend(pieces(range.start.max(start / PAGE_BYTES * PAGE_BYTES)..at));
        at = at.max(start).next_multiple_of(PAGE_BYTES);
    }
    Ok(extents)
}

fn pieces(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    range.clone().step_by(CHUNK_BYTES).map(move |at| at..range.end.min(at + CHUNK_BYTES as u64))
}
