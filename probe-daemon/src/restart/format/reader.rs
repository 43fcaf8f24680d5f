//! Reads an image, checking each frame before it is used.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use serde::de::DeserializeOwned;

use super::chunk::PLACE_BYTES;
use super::frame::{self, Frame, damaged};
use super::{Chunk, Lineage, MAGIC, Space, VERSION, workers};
use crate::restart::error::{JobError, Result};

/// An image whose header has been read.
pub struct Reader {
    /// `None` for a stream.
    pub path: Option<PathBuf>,
    pub lineage: Lineage,
    version: u32,
    job: Frame,
    input: Mutex<Input>,
}

struct Input {
    file: File,
    /// How many have been read since the header.
    frames: u64,
    /// The end of a section has been read, or a thread has failed.
    paused: bool,
    ended: bool,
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

fn read_header(file: &mut File) -> io::Result<(u32, Lineage, Frame)> {
    let mut start = Vec::new();
    file.take(MAGIC.len() as u64 + 4).read_to_end(&mut start)?;
    let Some(version) = start.strip_prefix(&MAGIC) else {
        return Err(io::Error::other(
            "it is not a checkpoint of Probe's; `probe checkpoint` makes one",
        ));
    };
    let version = u32::from_le_bytes(*version.first_chunk().ok_or(io::ErrorKind::UnexpectedEof)?);
    if !(1..=VERSION).contains(&version) {
        let why = format!(
            "it has format version {version}, and this Probe reads versions up to {VERSION}; use the Probe that wrote it, or a later one"
        );
        return Err(io::Error::new(io::ErrorKind::Unsupported, why));
    }
    let mut frame = Frame::default();
    frame.read(file)?;
    let lineage = decode(&frame, frame::LINEAGE)?;
    frame.read(file)?;
    frame.checked_payload()?;
    Ok((version, lineage, frame))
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
        let (version, lineage, job) =
            read_header(&mut file).map_err(|error| bad_image(path.as_deref(), error))?;
        let input = Mutex::new(Input { file, frames: 0, paused: false, ended: false });
        Ok(Self { path, lineage, version, job, input })
    }

    pub(super) fn fault(&self, error: io::Error) -> JobError {
        bad_image(self.path.as_deref(), error)
    }

    pub(in crate::restart) fn job<T: DeserializeOwned>(&self) -> Result<T> {
        decode(&self.job, frame::JOB).map_err(|error| self.fault(error))
    }

    /// In version 1, all the pages are one section.
    pub(in crate::restart) fn has_sections(&self) -> bool {
        self.version > 1
    }

    pub(super) fn has_ended(&self) -> bool {
        self.input().ended
    }

    /// Hands each chunk of the next section, with its stored pages, to `take`, on several threads at once.
    pub(super) fn section(&self, take: impl Fn(&Chunk, &[u8]) -> Result<()> + Sync) -> Result<()> {
        if self.has_ended() {
            return Err(self.fault(damaged("sections are missing")));
        }
        self.each(next_in_section, take)
    }

    /// Likewise, the chunks at `offsets`.
    pub(super) fn chunks_at(
        &self,
        offsets: Vec<u64>,
        take: impl Fn(&Chunk, &[u8]) -> Result<()> + Sync,
    ) -> Result<()> {
        let offsets = Mutex::new(offsets.into_iter());
        let next = |input: &mut Input, frame: &mut Frame| {
            let offset = offsets.lock().unwrap_or_else(PoisonError::into_inner).next();
            let Some(offset) = offset else { return Ok(false) };
            input.file.seek(SeekFrom::Start(offset))?;
            frame.read(&mut input.file).map(|()| true)
        };
        self.each(next, take)
    }

    /// Where in the file the chunks of each space are.
    pub(super) fn index(&self) -> Result<HashMap<Space, Vec<u64>>> {
        let index = |file: &mut File| {
            let mut index: HashMap<Space, Vec<u64>> = HashMap::new();
            loop {
                let (offset, mut place) = (file.stream_position()?, [0; PLACE_BYTES]);
                match (Frame::skim(file, &mut place)?, Space::decode(&place)) {
                    (frame::END, _) => return Ok(index),
                    (frame::SECTION_END, _) => {}
                    (_, Some(space)) => index.entry(space).or_default().push(offset),
                    (_, None) => return Err(senseless()),
                }
            }
        };
        index(&mut self.input().file).map_err(|error| self.fault(error))
    }

    fn input(&self) -> std::sync::MutexGuard<'_, Input> {
        self.input.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `next` reads a frame of pages, or says that there is none left.
    fn each(
        &self,
        next: impl Fn(&mut Input, &mut Frame) -> io::Result<bool> + Sync,
        take: impl Fn(&Chunk, &[u8]) -> Result<()> + Sync,
    ) -> Result<()> {
        let read = |frame: &mut Frame| -> Result<bool> {
            let mut input = self.input();
            let more =
                !input.paused && next(&mut input, frame).map_err(|error| self.fault(error))?;
            input.paused = !more;
            Ok(more)
        };
        let work = || -> Result<()> {
            let (mut frame, mut unpacked) = (Frame::default(), Vec::new());
            while read(&mut frame)? {
                let (chunk, stored) =
                    unpack(&frame, &mut unpacked).map_err(|error| self.fault(error))?;
                take(&chunk, stored)?;
            }
            Ok(())
        };
        self.input().paused = false;
        let work = || work().inspect_err(|_| self.input().paused = true);
        crate::sys::threads::on_threads(workers(), work).into_iter().collect()
    }
}

fn next_in_section(input: &mut Input, frame: &mut Frame) -> io::Result<bool> {
    frame.read(&mut input.file)?;
    if frame.kind == frame::END {
        input.ended = true;
        let complete = frame.checked_payload()? == input.frames.to_le_bytes();
        return if complete { Ok(false) } else { Err(damaged("frames are missing")) };
    }
    input.frames += 1;
    if frame.kind == frame::SECTION_END { frame.checked_payload().map(|_| false) } else { Ok(true) }
}

fn senseless() -> io::Error {
    damaged("a frame of pages makes no sense")
}

fn unpack<'a>(frame: &'a Frame, unpacked: &'a mut Vec<u8>) -> io::Result<(Chunk, &'a [u8])> {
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
