//! Writes an image.

use std::io::{self, Write};
use std::sync::{Mutex, PoisonError};

use serde::Serialize;

use super::frame::{self, Sealed};
use super::{Chunk, Lineage, MAGIC, VERSION};

/// zstd's fastest ordinary level: while an image is being written, the job pays for each page that it changes.
const LEVEL: i32 = 1;

struct Output<W> {
    out: W,
    bytes: u64,
    frames: u64,
}

/// Any number of threads may add chunks at once.
pub struct Writer<W> {
    output: Mutex<Output<W>>,
    compress: bool,
}

fn encode(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes).map_err(io::Error::other)?;
    if bytes.len() > frame::LONGEST_BYTES {
        return Err(io::Error::other("the job's description is too large for an image"));
    }
    zstd::bulk::compress(&bytes, LEVEL)
}

/// Writes all that comes before the pages, and returns its length.
pub fn write_header(
    out: &mut impl Write,
    lineage: &Lineage,
    job: &impl Serialize,
) -> io::Result<u64> {
    let start = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
    out.write_all(&start)?;
    Ok(start.len() as u64
        + Sealed::new(frame::LINEAGE, &[&encode(lineage)?]).write(out)?
        + Sealed::new(frame::JOB, &[&encode(job)?]).write(out)?)
}

impl<W: Write> Writer<W> {
    pub fn start(
        mut out: W,
        lineage: &Lineage,
        job: &impl Serialize,
        compress: bool,
    ) -> io::Result<Self> {
        let bytes = write_header(&mut out, lineage, job)?;
        Ok(Self { output: Mutex::new(Output { out, bytes, frames: 0 }), compress })
    }

    fn write(&self, kind: u32, parts: &[&[u8]]) -> io::Result<()> {
        let sealed = Sealed::new(kind, parts);
        let mut output = self.output.lock().unwrap_or_else(PoisonError::into_inner);
        output.bytes += sealed.write(&mut output.out)?;
        output.frames += 1;
        Ok(())
    }

    pub fn end_section(&self) -> io::Result<()> {
        self.write(frame::SECTION_END, &[])
    }

    /// `stored` holds the pages that `chunk` marks as stored, one after another.
    pub fn add(&self, chunk: &Chunk, stored: &[u8]) -> io::Result<()> {
        let packed = self.compress.then(|| zstd::bulk::compress(stored, LEVEL)).transpose()?;
        let (kind, bytes) = match &packed {
            Some(packed) if packed.len() < stored.len() => (frame::PACKED_PAGES, &packed[..]),
            _ => (frame::PAGES, stored),
        };
        self.write(kind, &[&chunk.encode(), bytes])
    }

    /// Returns the size of the image.
    pub fn finish(self) -> io::Result<u64> {
        let Output { mut out, bytes, frames } =
            self.output.into_inner().unwrap_or_else(PoisonError::into_inner);
        let end = Sealed::new(frame::END, &[&frames.to_le_bytes()]).write(&mut out)?;
        out.flush().map(|()| bytes + end)
    }
}
