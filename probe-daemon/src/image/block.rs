//! Blocks: the compressed, checksummed pieces that a file's sections are cut into.

use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};

use super::error::{Error, ensure};

/// Every block of a section but its last unpacks to exactly this much.
const BLOCK_BYTES: usize = 4 << 20;
const HEAD_BYTES: usize = 5;
pub const CHECKSUM_BYTES: usize = 4;

const STORED: u8 = 0;
const ZEROS: u8 = 1;
const ZSTD: u8 = 2;
const GZIP: u8 = 3;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Compression {
    /// Smaller and faster
    #[default]
    Zstd,
    /// For readers that have only zlib
    Gzip,
}

/// A compressor, and how hard it tries.
#[derive(Debug, Clone, Copy)]
pub struct Packer {
    pub compression: Compression,
    level: u8,
}

/// Up to so many bytes, these levels of zstd and gzip take about a second.
const LEVELS: [(u64, u8, u8); 4] =
    [(6 << 20, 15, 9), (32 << 20, 9, 6), (64 << 20, 6, 4), (160 << 20, 3, 2)];

impl Packer {
    /// The hardest-working packer that gets through `bytes` while the user is still willing to wait.
    pub fn for_total(compression: Compression, bytes: u64) -> Self {
        let (_, zstd, gzip) = LEVELS.into_iter().find(|row| bytes <= row.0).unwrap_or((0, 1, 2));
        Self { compression, level: if compression == Compression::Zstd { zstd } else { gzip } }
    }

    pub fn pack(self, section: &[u8]) -> io::Result<Vec<Block>> {
        section.chunks(BLOCK_BYTES).map(|bytes| self.pack_block(bytes)).collect()
    }

    fn pack_block(self, bytes: &[u8]) -> io::Result<Block> {
        if is_zero(bytes) {
            return Ok(Block { method: ZEROS, payload: Vec::new() });
        }
        let (method, payload) = match self.compression {
            Compression::Zstd => (ZSTD, zstd::bulk::compress(bytes, self.level.into())?),
            Compression::Gzip => {
                let level = flate2::Compression::new(self.level.into());
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), level);
                encoder.write_all(bytes)?;
                (GZIP, encoder.finish()?)
            }
        };
        Ok(if payload.len() < bytes.len() {
            Block { method, payload }
        } else {
            Block { method: STORED, payload: bytes.into() }
        })
    }
}

pub fn is_zero(bytes: &[u8]) -> bool {
    static ZERO: [u8; 4096] = [0; 4096];
    bytes.chunks(ZERO.len()).all(|chunk| *chunk == ZERO[..chunk.len()])
}

pub struct Block {
    method: u8,
    payload: Vec<u8>,
}

impl Block {
    /// What `blocks` take in the file.
    pub fn file_bytes(blocks: &[Self]) -> u64 {
        blocks.iter().map(|b| (HEAD_BYTES + b.payload.len() + 2 * CHECKSUM_BYTES) as u64).sum()
    }

    /// The two parts, each of which is followed by a checksum.
    /// The head has its own, so that a damaged length is not mistaken for an early end.
    pub fn into_parts(self) -> [Vec<u8>; 2] {
        let length = self.payload.len() as u32;
        [[&[self.method][..], &length.to_le_bytes()].concat(), self.payload]
    }
}

/// Writes a file's parts. Each checksum covers all parts so far, so that none can be moved or left out.
pub struct Sink<W> {
    out: W,
    checksum: crc32fast::Hasher,
}

impl<W: Write> Sink<W> {
    pub fn new(out: W) -> Self {
        Self { out, checksum: crc32fast::Hasher::new() }
    }

    pub fn write_part(&mut self, part: &[u8]) -> io::Result<()> {
        self.checksum.update(part);
        self.out.write_all(part)?;
        self.out.write_all(&self.checksum.clone().finalize().to_le_bytes())
    }
}

/// Reads a file's parts. Input that ends early gives [`Error::Truncated`].
pub struct Source<R> {
    input: R,
    checksum: crc32fast::Hasher,
    position: u64,
    payload: Vec<u8>,
    zstd: zstd::bulk::Decompressor<'static>,
}

/// Only the decoder of a gzipped probe reports invalid data.
pub fn input_error(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => Error::Truncated,
        io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData => Error::corrupt(error),
        _ => Error::Io(error),
    }
}

impl<R: Read> Source<R> {
    /// Continues a file of which `start` has been read.
    pub fn after(start: &[u8], input: R) -> io::Result<Self> {
        let mut checksum = crc32fast::Hasher::new();
        checksum.update(start);
        let zstd = zstd::bulk::Decompressor::new()?;
        Ok(Self { input, checksum, position: start.len() as u64, payload: Vec::new(), zstd })
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn read_part(&mut self, part: &mut [u8]) -> Result<(), Error> {
        let mut stated = [0; CHECKSUM_BYTES];
        self.input.read_exact(part).map_err(input_error)?;
        self.input.read_exact(&mut stated).map_err(input_error)?;
        self.checksum.update(part);
        self.position += (part.len() + CHECKSUM_BYTES) as u64;
        if self.checksum.clone().finalize() != u32::from_le_bytes(stated) {
            return Err(Error::Corrupt(format!("a checksum fails before byte {}", self.position)));
        }
        Ok(())
    }

    /// Reads a section of `length` bytes into `section`, which grows only as sound blocks arrive.
    pub fn read_section(&mut self, length: usize, section: &mut Vec<u8>) -> Result<(), Error> {
        section.truncate(length);
        for start in (0..length).step_by(BLOCK_BYTES) {
            let end = length.min(start + BLOCK_BYTES);
            section.resize(section.len().max(end), 0);
            self.read_block(&mut section[start..end])?;
        }
        Ok(())
    }

    fn read_block(&mut self, into: &mut [u8]) -> Result<(), Error> {
        let mut head = [0; HEAD_BYTES];
        self.read_part(&mut head)?;
        let [method, length @ ..] = head;
        let length = u32::from_le_bytes(length) as usize;
        ensure(length <= into.len(), "a block holds more than it declares")?;
        if method == STORED && length == into.len() {
            return self.read_part(into);
        }
        let mut payload = std::mem::take(&mut self.payload);
        payload.resize(length, 0);
        self.read_part(&mut payload)?;
        let exact = match method {
            ZEROS => {
                into.fill(0);
                payload.is_empty()
            }
            ZSTD => self.zstd.decompress_to_buffer(&payload, into).is_ok_and(|n| n == into.len()),
            GZIP => {
                let mut decoder = flate2::bufread::GzDecoder::new(&payload[..]);
                decoder.read_exact(into).is_ok() && matches!(decoder.read(&mut [0]), Ok(0))
            }
            _ => false,
        };
        self.payload = payload;
        ensure(exact, "a block unpacks to more or less than it declares")
    }

    /// Checks that nothing follows. This also makes the decoder of a gzipped probe check its trailer.
    pub fn expect_end(&mut self) -> Result<(), Error> {
        match self.input.read_exact(&mut [0]).map_err(input_error) {
            Ok(()) => Err(Error::corrupt("bytes follow its last window")),
            Err(Error::Truncated) => Ok(()),
            Err(error) => Err(error),
        }
    }
}
