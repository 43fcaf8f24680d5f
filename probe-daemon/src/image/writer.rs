//! Packs parked windows into a file. The head comes first but is known last, so the windows wait in a temporary file.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::sync::Mutex;

use super::block::{Block, CHECKSUM_BYTES, Packer, Sink};
use super::contents::{CodeKeys, Head, MAGIC, to_cbor};
use super::group::{GROUP_PAGES, Saved, Stored, Streams};
use super::pool::{Held, Pool};
use super::spool::BUFFER_BYTES;
use super::table::{self, Entry, Slot};
use super::{Compression, Contents, Dropped, Error, Extent, FORMAT_VERSION};
use super::{Sketch, Spool, SpoolId, limits};
use crate::arch::level::ARCHITECTURE;
use crate::model::{Manifest, PAGE_BYTES, Pages, RunFacts, WindowCode};

/// More threads would take memory, and cores that the user may have other plans for.
const MOST_THREADS: usize = 4;

pub struct Writer<'a> {
    spool: &'a Spool,
    packer: Packer,
    pool: Pool,
    body: BufWriter<File>,
    /// The length of each part in `body`.
    parts: Vec<usize>,
    windows: Vec<(Extent, WindowCode)>,
    /// For the head.
    pub(crate) run: Option<RunFacts>,
}

/// A window packed to follow those that its writer has so far.
pub struct Packed {
    extent: Extent,
    code: WindowCode,
    blocks: Vec<Block>,
    kept: Vec<(Slot, Held)>,
}

impl<'a> Writer<'a> {
    /// Starts a file that will probably hold the windows of `plan`. Only its size depends on that.
    pub fn new(
        spool: &'a Spool,
        plan: &[SpoolId],
        compression: Compression,
    ) -> Result<Self, Error> {
        let (mut pool, mut distinct, mut script_bytes) = (Pool::default(), HashSet::new(), 0);
        for &id in plan {
            let parked = spool.parked(id)?;
            pool.expect(&parked.sketch);
            distinct.extend(parked.sketch.pages.iter().map(|page| page.hash));
            script_bytes += parked.extent.script_bytes;
        }
        let total = distinct.len() as u64 * PAGE_BYTES + script_bytes;
        let body = tempfile::tempfile().map_err(Error::Scratch)?;
        Ok(Self {
            spool,
            packer: Packer::for_total(compression, total),
            pool,
            body: BufWriter::with_capacity(BUFFER_BYTES, body),
            parts: Vec::new(),
            windows: Vec::new(),
            run: None,
        })
    }

    /// Packs a window without adding it, so that the caller can see whether it fits.
    pub fn pack(&mut self, id: SpoolId) -> Result<Packed, Error> {
        let parked = self.spool.parked(id)?;
        let (script, pages) = parked.load()?;
        self.pool.stop_expecting(&parked.sketch);
        let (entries, kept) = self.entries(&parked.sketch, &pages);
        let unstored = |has_base: bool| {
            let matching = |e: &&Entry| e.layout.is_none() && e.base.is_some() == has_base;
            entries.iter().filter(matching).count() as u64 * PAGE_BYTES
        };
        let (streams, saved) = self.streams(&entries, &pages);
        let table = table::encode(&entries);
        let sections =
            [&script, &table].into_iter().chain(streams.iter().flat_map(Streams::sections));
        let blocks = pack_all(self.packer, sections)?;
        let extent = Extent {
            bytes: Block::file_bytes(&blocks),
            zero_bytes: unstored(false),
            shared_bytes: unstored(true) + saved.unchanged_bytes,
            thinned_bytes: saved.noise_bits / 8,
            ..parked.extent
        };
        Ok(Packed { extent, code: parked.code.clone(), blocks, kept })
    }

    fn entries(&self, sketch: &Sketch, pages: &Pages) -> (Vec<Entry>, Vec<(Slot, Held)>) {
        let places = self.pool.places(sketch);
        let mut sketches = sketch.pages.iter().peekable();
        let mut kept = Vec::new();
        let entries = pages.iter().map(|(&number, page)| {
            let Some(&sketch) = sketches.next_if(|sketch| sketch.number == number) else {
                return Entry { number, layout: None, base: None, keep: None };
            };
            let keep = places.get(&number).copied();
            kept.extend(keep.map(|slot| (slot, Held { sketch, page: page.clone() })));
            let (layout, base) = match self.pool.equal(&sketch, page) {
                Some(slot) => (None, Some(slot)),
                None => (Some(sketch.layout), self.pool.similar(number, page)),
            };
            Entry { number, layout, base, keep }
        });
        (entries.collect(), kept)
    }

    fn streams(&self, entries: &[Entry], pages: &Pages) -> (Vec<Streams>, Saved) {
        let stored = entries.iter().zip(pages.values()).filter_map(|(entry, page)| {
            let base = entry.base.map(|slot| self.pool.page(slot));
            Some((Stored { number: entry.number, layout: entry.layout?, base }, page))
        });
        let mut saved = Saved::default();
        let streams = (stored.collect::<Vec<_>>().chunks(GROUP_PAGES))
            .map(|group| {
                let mut streams = Streams::default();
                group.iter().for_each(|&(stored, page)| streams.push(stored, page, &mut saved));
                streams
            })
            .collect();
        (streams, saved)
    }

    /// Adds the window that was packed last.
    pub fn push(&mut self, packed: Packed) -> Result<(), Error> {
        for part in packed.blocks.into_iter().flat_map(Block::into_parts) {
            self.body.write_all(&part).map_err(Error::Scratch)?;
            self.parts.push(part.len());
        }
        packed.kept.into_iter().for_each(|(slot, held)| self.pool.hold(slot, held));
        self.windows.push((packed.extent, packed.code));
        Ok(())
    }

    /// The exact size of the file, were it finished with `next` as its last window.
    pub fn bytes_with(
        &self,
        next: &Packed,
        manifest: Manifest,
        dropped: Dropped,
    ) -> Result<u64, Error> {
        let windows = [&self.windows[..], &[(next.extent, next.code.clone())]].concat();
        Ok(self.head(manifest, windows, dropped)?.1)
    }

    /// Of the windows that were added.
    pub(crate) fn code(&self) -> Vec<WindowCode> {
        self.windows.iter().map(|(_, code)| code.clone()).collect()
    }

    /// The parts of the head, and the size of the whole file.
    fn head(
        &self,
        manifest: Manifest,
        windows: Vec<(Extent, WindowCode)>,
        dropped: Dropped,
    ) -> Result<(Vec<Vec<u8>>, u64), Error> {
        let (extents, code) = windows.into_iter().unzip();
        let contents =
            Contents { manifest, extents, dropped, compression: self.packer.compression };
        contents.check()?;
        let parts = head_parts(
            &contents,
            &CodeKeys { architecture: Some(ARCHITECTURE.into()), code, run: self.run.clone() },
        )?;
        let head_bytes = parts.iter().map(|part| (part.len() + CHECKSUM_BYTES) as u64);
        let bytes = head_bytes.chain(contents.extents.iter().map(|extent| extent.bytes)).sum();
        Ok((parts, bytes))
    }

    /// Writes the file and returns its size. The manifest lists the windows that were added, in their order.
    pub fn finish(
        self,
        manifest: Manifest,
        dropped: Dropped,
        out: impl Write,
    ) -> Result<u64, Error> {
        let (head, bytes) = self.head(manifest, self.windows.clone(), dropped)?;
        let mut body = self.body.into_inner().map_err(|error| Error::Scratch(error.into()))?;
        body.rewind().map_err(Error::Scratch)?;
        let mut body = BufReader::new(body);
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, out);
        let mut sink = Sink::new(&mut out);
        head.iter().try_for_each(|part| sink.write_part(part))?;
        let mut part = Vec::new();
        for length in self.parts {
            part.resize(length, 0);
            body.read_exact(&mut part).map_err(Error::Scratch)?;
            sink.write_part(&part)?;
        }
        out.flush()?;
        Ok(bytes)
    }
}

pub(super) fn head_parts(contents: &Contents, code: &CodeKeys) -> Result<Vec<Vec<u8>>, Error> {
    let cbor = to_cbor(&Head { contents, code })?;
    limits::MANIFEST_BYTES.check(cbor.len() as u64)?;
    let length = cbor.len() as u32;
    let preamble = [&MAGIC[..], &FORMAT_VERSION.to_le_bytes(), &length.to_le_bytes()].concat();
    // A size bound has the head packed once for each window.
    let packer = Packer::for_total(contents.compression, u64::from(length) * limits::WINDOWS.most);
    let blocks = packer.pack(&cbor)?.into_iter().flat_map(Block::into_parts);
    Ok([preamble].into_iter().chain(blocks).collect())
}

/// Packs sections on several cores, and keeps their order.
fn pack_all<'a>(
    packer: Packer,
    sections: impl Iterator<Item = &'a Vec<u8>>,
) -> io::Result<Vec<Block>> {
    let mut jobs: Vec<_> = sections.map(|section| (section, Ok(Vec::new()))).collect();
    let queue = Mutex::new(jobs.iter_mut());
    let work = || {
        while let Some((section, blocks)) = queue.lock().ok().and_then(|mut queue| queue.next()) {
            *blocks = packer.pack(section);
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    std::thread::scope(|scope| {
        for _ in 1..threads {
            // Where no thread can be had, this one does all the work.
            let _ = std::thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
    let packed: io::Result<Vec<_>> = jobs.into_iter().map(|(_, blocks)| blocks).collect();
    Ok(packed?.into_iter().flatten().collect())
}
