//! Cuts a stream of text into chunks of whole lines, which threads can parse apart.

use std::io::Read;

use memchr::{memchr, memchr2, memrchr2};

use super::Error;

/// Small enough to stay in the cache between reading and parsing.
const CHUNK_BYTES: u64 = 256 << 10;
pub const LONGEST_LINE_MEBIBYTES: usize = 256;

pub struct Chunks<R> {
    input: R,
    /// The start of a line whose end has not been read.
    carried: Vec<u8>,
}

impl<R: Read> Chunks<R> {
    pub fn new(input: R) -> Self {
        Self { input, carried: Vec::new() }
    }

    /// Replaces the contents of `chunk` with the next lines. It is left empty at the end of the input.
    pub fn next_into(&mut self, chunk: &mut Vec<u8>) -> Result<(), Error> {
        chunk.clear();
        chunk.append(&mut self.carried);
        loop {
            let old = chunk.len();
            if self.input.by_ref().take(CHUNK_BYTES).read_to_end(chunk)? == 0 {
                return Ok(());
            } else if memchr(0, &chunk[old..]).is_some() {
                return Err(Error::NotText);
            }
            // A carriage return at the very end may be the first half of a line's end.
            let settled = chunk[old..].strip_suffix(b"\r").unwrap_or(&chunk[old..]);
            if let Some(end) = memrchr2(b'\n', b'\r', settled) {
                self.carried.extend(chunk.drain(old + end + 1..));
                return Ok(());
            } else if chunk.len() > LONGEST_LINE_MEBIBYTES << 20 {
                return Err(Error::LongLine);
            }
        }
    }
}

/// The lines of `text`, whether they end in LF, CRLF or CR.
pub fn lines(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let end = memchr2(b'\n', b'\r', text).or((!text.is_empty()).then_some(text.len()))?;
        let (line, rest) = text.split_at(end);
        text = rest.strip_prefix(b"\r\n").or(rest.get(1..)).unwrap_or_default();
        Some(line)
    })
}
