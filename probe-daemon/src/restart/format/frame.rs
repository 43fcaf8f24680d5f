//! Frames: a kind, a length and a checksum, then that many bytes.

use std::io::{self, Read, Seek, Write};

pub const LINEAGE: u32 = 1;
pub const JOB: u32 = 2;
pub const PAGES: u32 = 3;
pub const PACKED_PAGES: u32 = 4;
pub const END: u32 = 5;
pub const SECTION_END: u32 = 6;

/// The limit on a frame, and on the job's description once unpacked.
pub const LONGEST_BYTES: usize = 256 << 20;

fn checksum(kind: u32, parts: &[&[u8]]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&kind.to_le_bytes());
    parts.iter().for_each(|part| hasher.update(part));
    hasher.finalize()
}

/// A frame that is ready to be written.
pub struct Sealed<'a> {
    head: [u32; 3],
    parts: &'a [&'a [u8]],
}

impl<'a> Sealed<'a> {
    pub fn new(kind: u32, parts: &'a [&'a [u8]]) -> Self {
        let length: usize = parts.iter().map(|part| part.len()).sum();
        Self { head: [kind, length as u32, checksum(kind, parts)], parts }
    }

    /// Returns the number of bytes written.
    pub fn write(&self, out: &mut impl Write) -> io::Result<u64> {
        out.write_all(bytemuck::cast_slice(&self.head))?;
        self.parts.iter().try_for_each(|part| out.write_all(part))?;
        Ok(size_of_val(&self.head) as u64 + u64::from(self.head[1]))
    }
}

/// A frame that has been read. Its buffer serves again for the next.
#[derive(Default)]
pub struct Frame {
    pub kind: u32,
    checksum: u32,
    payload: Vec<u8>,
}

pub fn damaged(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("it is damaged: {what}"))
}

impl Frame {
    pub fn read(&mut self, input: &mut impl Read) -> io::Result<()> {
        let mut head = [0u32; 3];
        input.read_exact(bytemuck::cast_slice_mut(&mut head))?;
        let [kind, length, checksum] = head;
        if length as usize > LONGEST_BYTES {
            return Err(damaged("a frame is too long"));
        }
        (self.kind, self.checksum) = (kind, checksum);
        self.payload.clear();
        self.payload.reserve(length as usize);
        let read = input.take(length.into()).read_to_end(&mut self.payload)?;
        if read == length as usize { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }

    /// Reads a frame's kind and the `start` of its payload, unchecked, and moves on to the next frame.
    pub fn skim(input: &mut (impl Read + Seek), start: &mut [u8]) -> io::Result<u32> {
        let mut head = [0u32; 3];
        input.read_exact(bytemuck::cast_slice_mut(&mut head))?;
        let [kind, length, _] = head;
        let wanted = start.len().min(length as usize);
        input.read_exact(&mut start[..wanted])?;
        input.seek_relative(i64::from(length) - wanted as i64).map(|()| kind)
    }

    pub fn checked_payload(&self) -> io::Result<&[u8]> {
        let sound = checksum(self.kind, &[&self.payload]) == self.checksum;
        if sound { Ok(&self.payload) } else { Err(damaged("a checksum fails")) }
    }
}
