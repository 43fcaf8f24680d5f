//! The probe file: a streamable, checksummed container of a manifest and windows.
//!
//! `docs/format.md` is its specification. Windows wait in a [`Spool`], a [`Writer`] packs the chosen ones,
//! and a [`Reader`] hands them back one at a time.

mod block;
mod contents;
pub mod core_file;
mod error;
mod group;
mod inspection;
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

pub use block::{Compression, is_zero};
pub use contents::{Contents, CurvePoint, Dropped, Extent, FORMAT_VERSION, quality_of};
pub use error::Error;
pub use inspection::{FileFacts, Inspection, PhaseFacts, Sizes, WindowFacts};
pub use reader::Reader;
pub use size::Size;
pub use sketch::{PageSketch, Sketch};
pub use spool::{Spool, SpoolId};
pub use writer::{Packed, Writer};

use crate::model::{Page, PageNumber, Pages, Span};

/// Those of `pages` that hold a byte of `span`.
fn pages_in(pages: &Pages, span: Span) -> impl Iterator<Item = (PageNumber, &Page)> {
    let from_start = pages.range(span.start.page()..).map(|(&number, page)| (number, page));
    from_start.take_while(move |(number, _)| number.span().intersection(span).is_some())
}
