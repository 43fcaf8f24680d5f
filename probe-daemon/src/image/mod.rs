//! The probe file: a streamable, checksummed container of a manifest and windows.
//!
//! `docs/format.md` is its specification. Windows wait in a [`Spool`], a [`Writer`] packs the chosen ones,
//! and a [`Reader`] hands them back one at a time.

mod block;
mod contents;
mod error;
mod group;
pub mod limits;
pub mod noise;
mod pool;
mod reader;
#[cfg(test)]
pub(crate) mod samples;
mod size;
mod sketch;
mod spool;
mod table;
#[cfg(test)]
mod tests;
mod writer;

pub use block::Compression;
pub use contents::{Contents, CurvePoint, Dropped, Extent, FORMAT_VERSION, quality_of};
pub use error::Error;
pub use reader::Reader;
pub use size::Size;
pub use sketch::{PageSketch, Sketch};
pub use spool::{Spool, SpoolId};
pub use writer::{Packed, Writer};
