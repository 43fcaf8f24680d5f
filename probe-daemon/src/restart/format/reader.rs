//! Reads an image, checking each frame before it is used.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use serde::de::DeserializeOwned;

use super::frame::{self, Frame, damaged};
use super::{Chunk, Lineage, MAGIC, VERSION, workers};
use crate::restart::error::{JobError, Result};

/// An image whose header has been read.
pub struct Reader {
    /// `None` for a stream.
    pub path: Option<PathBuf>,
    pub lineage: Lineage,
    job: Frame,
    input: Mutex<Input>,
}

struct Input {
    file: File,
    chunks: u64,
    /// The last frame has been read, or a thread has failed.
    over: bool,
}

fn bad_image(path: Option<&Path>, error: io::Error) -> JobError {
    let why = match error.kind() {
        io::ErrorKind::UnexpectedEof => "it is damaged: it ends early".into(),
        io::ErrorKind::NotFound => "there is no such file".into(),
        _ => error.to_string(),
    };
    let image = path.map_or("the image".into(), |path| path.display().to_string());
    if error.raw_os_error().is_some() || error.kind() == io::ErrorKind::Unsupported {
        JobError::Unreadable { image, why }
    } else {
        JobError::BadImage { image, why }
    }
}

fn decode<T: DeserializeOwned>(frame: &Frame, kind: u32) -> io::Result<T> {
    let unpacked =
        zstd::Decoder::with_buffer(frame.checked_payload()?)?.take(frame::LONGEST_BYTES as u64);
    let value =
        ciborium::from_reader(io::BufReader::new(unpacked)).ok().filter(|_| frame.kind == kind);
    value.ok_or_else(|| damaged("its header makes no sense"))
}

fn read_header(file: &mut File) -> io::Result<(Lineage, Frame)> {
    let mut start = Vec::new();
    file.take(MAGIC.len() as u64 + 4).read_to_end(&mut start)?;
    let Some(version) = start.strip_prefix(&MAGIC) else {
        return Err(io::Error::other(
            "it is not a checkpoint of Probe's; `probe checkpoint` makes one",
        ));
    };
    let version = u32::from_le_bytes(*version.first_chunk().ok_or(io::ErrorKind::UnexpectedEof)?);
    if version != VERSION {
        let why = format!(
            "it has format version {version}, and this Probe reads version {VERSION}; use the Probe that wrote it"
        );
        return Err(io::Error::new(io::ErrorKind::Unsupported, why));
    }
    let mut frame = Frame::default();
    frame.read(file)?;
    let lineage = decode(&frame, frame::LINEAGE)?;
    frame.read(file)?;
    frame.checked_payload()?;
    Ok((lineage, frame))
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        Self::new(
            File::open(path).map_err(|error| bad_image(Some(path), error))?,
            Some(path.into()),
        )
    }

    pub fn from_stream(file: File) -> Result<Self> {
        Self::new(file, None)
    }

    fn new(mut file: File, path: Option<PathBuf>) -> Result<Self> {
        let (lineage, job) =
            read_header(&mut file).map_err(|error| bad_image(path.as_deref(), error))?;
        Ok(Self { path, lineage, job, input: Mutex::new(Input { file, chunks: 0, over: false }) })
    }

    pub(super) fn fault(&self, error: io::Error) -> JobError {
        bad_image(self.path.as_deref(), error)
    }

    pub(in crate::restart) fn job<T: DeserializeOwned>(&self) -> Result<T> {
        decode(&self.job, frame::JOB).map_err(|error| self.fault(error))
    }

    /// Hands every chunk, with its stored pages, to `take`, on several threads at once.
    pub(super) fn chunks(&self, take: impl Fn(&Chunk, &[u8]) -> Result<()> + Sync) -> Result<()> {
        let work = || self.work(&take).inspect_err(|_| self.input().over = true);
        crate::sys::threads::on_threads(workers(), work).into_iter().collect()
    }

    fn input(&self) -> std::sync::MutexGuard<'_, Input> {
        self.input.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn work(&self, take: impl Fn(&Chunk, &[u8]) -> Result<()>) -> Result<()> {
        let (mut frame, mut unpacked) = (Frame::default(), Vec::new());
        while self.next_frame(&mut frame).map_err(|error| self.fault(error))? {
            let (chunk, stored) =
                unpack(&frame, &mut unpacked).map_err(|error| self.fault(error))?;
            take(&chunk, stored)?;
        }
        Ok(())
    }

    /// Returns false after the last frame of pages.
    fn next_frame(&self, frame: &mut Frame) -> io::Result<bool> {
        let mut input = self.input();
        if input.over {
            return Ok(false);
        }
        frame.read(&mut input.file)?;
        if frame.kind != frame::END {
            input.chunks += 1;
            return Ok(true);
        }
        input.over = true;
        let complete = frame.checked_payload()? == input.chunks.to_le_bytes();
        if complete { Ok(false) } else { Err(damaged("frames are missing")) }
    }
}

fn unpack<'a>(frame: &'a Frame, unpacked: &'a mut Vec<u8>) -> io::Result<(Chunk, &'a [u8])> {
    let senseless = || damaged("a frame of pages makes no sense");
    let (chunk, bytes) = Chunk::decode(frame.checked_payload()?).ok_or_else(senseless)?;
    let stored = match frame.kind {
        frame::PAGES => bytes,
        frame::PACKED_PAGES => {
            unpacked.reserve(chunk.stored_bytes().saturating_sub(unpacked.len()));
            let mut decompressor = zstd::bulk::Decompressor::new()?;
            decompressor.decompress_to_buffer(bytes, unpacked).map_err(|_| senseless())?;
            unpacked
        }
        _ => return Err(senseless()),
    };
    if stored.len() == chunk.stored_bytes() { Ok((chunk, stored)) } else { Err(senseless()) }
}
