//! Simulation points from a `.bb` file, as SimPoint 3.2 finds and writes them.
//!
//! [`Vectors::read`] parses and projects the file on several threads, [`Analysis`] clusters it, and a
//! [`Selection`] holds the points with their weights. The caller opens the files and writes them.

mod analysis;
mod chunks;
mod line;
mod names;
mod outline;
mod selection;
mod twins;
mod vectors;

pub use analysis::{Analysis, Settings};
pub use names::Names;
pub use selection::{Point, Selection};
pub use vectors::{Reading, Vectors};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Read(#[from] std::io::Error),
    #[error("it is not plain or gzipped text; unpack it, or save it as UTF-8")]
    NotText,
    #[error("it has a line of over {} MiB, which is the limit", chunks::LONGEST_LINE_MEBIBYTES)]
    LongLine,
    #[error("line {line} is malformed at {text:?}; a vector is one line, as in T:12:3400 :15:96")]
    Malformed { line: usize, text: String },
    #[error(
        "it holds no basic-block vector (a line such as T:12:3400 :15:96); \
         a run shorter than one interval leaves none, so try shorter intervals"
    )]
    NoVectors,
    #[error(
        "line {line} names no block; give the map that `probe profile` or exp-bbv's --pc-out-file wrote"
    )]
    MalformedMap { line: usize },
}
