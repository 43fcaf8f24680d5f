//! Reads a probe front to back, holding one window and the pool.

use std::io::{self, BufReader, Chain, Cursor, Read};

use flate2::read::MultiGzDecoder;

use super::block::{Source, input_error};
use super::contents::{CodeKeys, MAGIC, from_cbor};
use super::error::{Error, ensure};
use super::group::{GROUP_PAGES, Stored, Streams};
use super::table::{self, ENTRY_BYTES, Entry, POOL_SLOTS, Slot};
use super::{Contents, CurvePoint, Extent, FORMAT_VERSION, limits, quality_of};
use crate::model::{
    Manifest, Page, Pages, Region, RunFacts, Window, WindowCode, WindowMetadata, zero_page,
};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub struct Reader<R> {
    source: Source<Input<R>>,
    version: u32,
    contents: Contents,
    code: Vec<WindowCode>,
    run: Option<RunFacts>,
    head_bytes: u64,
    pool: Vec<Option<Page>>,
    streams: Streams,
    arrived: usize,
    ended: bool,
}

/// A probe's own bytes, whether or not it has been gzipped.
enum Input<R> {
    Plain(BufReader<Chain<Cursor<Vec<u8>>, R>>),
    Gzipped(Box<MultiGzDecoder<Chain<Cursor<Vec<u8>>, R>>>),
}

impl<R: Read> Input<R> {
    fn new(mut input: R) -> Result<Self, Error> {
        let start = read_up_to(&mut input, GZIP_MAGIC.len())?;
        let gzipped = start == GZIP_MAGIC;
        let whole = Cursor::new(start).chain(input);
        Ok(if gzipped {
            Self::Gzipped(Box::new(MultiGzDecoder::new(whole)))
        } else {
            Self::Plain(BufReader::new(whole))
        })
    }
}

impl<R: Read> Read for Input<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(input) => input.read(into),
            Self::Gzipped(input) => input.read(into),
        }
    }
}

fn read_up_to(input: &mut impl Read, length: usize) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    input.take(length as u64).read_to_end(&mut bytes).map_err(input_error)?;
    Ok(bytes)
}

/// Reads the magic and the version, which every later format keeps where they are.
fn identify<R: Read>(mut input: Input<R>) -> Result<(Source<Input<R>>, u32), Error> {
    let start = read_up_to(&mut input, MAGIC.len() + size_of::<u32>())?;
    let (magic, version) = start.split_at(MAGIC.len().min(start.len()));
    if start.is_empty() {
        return Err(Error::Empty);
    }
    if !MAGIC.starts_with(magic) {
        ensure(!magic.starts_with(&MAGIC[..4]), "it has been altered, as by a copy in text mode")?;
        return Err(Error::Foreign);
    }
    match u32::from_le_bytes(version.try_into().map_err(|_| Error::Truncated)?) {
        0 => Err(Error::corrupt("its format version is 0")),
        version @ ..=FORMAT_VERSION => Ok((Source::after(&start, input)?, version)),
        version => Err(Error::Newer(version)),
    }
}

fn in_order(regions: &[Region]) -> bool {
    let edges = || regions.iter().flat_map(|region| [region.span.start, region.span.end]);
    edges().is_sorted() && edges().all(|edge| edge.offset_in_page() == 0)
}

impl<R: Read> Reader<R> {
    /// Reads as far as the end of the manifest, and checks all that the file declares against the [`limits`].
    pub fn open(input: R) -> Result<Self, Error> {
        let (mut source, version) = identify(Input::new(input)?)?;
        let mut length = [0; 4];
        source.read_part(&mut length)?;
        let length = u32::from_le_bytes(length);
        limits::MANIFEST_BYTES.check(length.into())?;
        let mut cbor = Vec::new();
        source.read_section(length as usize, &mut cbor)?;
        CodeKeys::check_architecture(&cbor)?;
        let contents: Contents = from_cbor(&cbor, "its manifest")?;
        contents.check()?;
        let mut keys: CodeKeys = from_cbor(&cbor, "its manifest")?;
        let run = keys.run.take();
        ensure(
            run.as_ref().is_none_or(|run| run.is_sound(&contents.manifest)),
            "what it says of its run's input, functions, timings or progress is impossible",
        )?;
        Ok(Self {
            code: keys.into_code(contents.extents.len())?,
            run,
            head_bytes: source.position(),
            source,
            version,
            contents,
            pool: vec![None; POOL_SLOTS],
            streams: Streams::default(),
            arrived: 0,
            ended: false,
        })
    }

    pub fn format_version(&self) -> u32 {
        self.version
    }

    pub fn manifest(&self) -> &Manifest {
        &self.contents.manifest
    }

    pub fn contents(&self) -> &Contents {
        &self.contents
    }

    /// For each of the manifest's windows.
    pub(crate) fn code(&self) -> &[WindowCode] {
        &self.code
    }

    /// `None` for a probe from before these were recorded.
    pub(crate) fn run_facts(&self) -> Option<&RunFacts> {
        self.run.as_ref()
    }

    /// The bytes before the first window.
    pub fn head_bytes(&self) -> u64 {
        self.head_bytes
    }

    /// A point for each window, in file order. The last one is the whole file, before any outer gzip.
    pub fn curve(&self) -> Vec<CurvePoint> {
        let manifest = self.manifest();
        let mut bytes = self.head_bytes;
        let point = |(extent, windows): (&Extent, usize)| {
            bytes += extent.bytes;
            CurvePoint {
                quality: quality_of(manifest, &manifest.windows[..windows]),
                bytes,
                windows,
            }
        };
        self.contents.extents.iter().zip(1..).map(point).collect()
    }

    /// The next window and its index in the manifest, or `None` at the end, whether that is early or not.
    pub fn next_window(&mut self) -> Result<Option<(usize, Window)>, Error> {
        if std::mem::replace(&mut self.ended, true) {
            return Ok(None);
        }
        let index = self.arrived;
        let Some(&extent) = self.contents.extents.get(index) else {
            return self.source.expect_end().map(|()| None);
        };
        match self.read_window(extent) {
            Ok(window) => {
                (self.arrived, self.ended) = (index + 1, false);
                Ok(Some((index, window)))
            }
            Err(Error::Truncated) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Whether reading has ended before the last window that the manifest lists.
    pub fn is_partial(&self) -> bool {
        self.ended && self.arrived < self.contents.extents.len()
    }

    fn read_window(&mut self, extent: Extent) -> Result<Window, Error> {
        let start = self.source.position();
        let script = self.read_script(extent)?;
        let mut table = Vec::new();
        self.source.read_section(extent.pages as usize * ENTRY_BYTES, &mut table)?;
        let entries = table::decode(&table)?;
        let pages = self.read_pages(&entries)?;
        let bytes = self.source.position() - start;
        ensure(bytes == extent.bytes, "a window is not the size that it declares")?;
        for (entry, page) in entries.iter().zip(pages.values()) {
            if let Some(slot) = entry.keep {
                self.pool[slot.index()] = Some(page.clone());
            }
        }
        Ok(Window { script, pages })
    }

    fn read_script(&mut self, extent: Extent) -> Result<WindowMetadata, Error> {
        let mut cbor = Vec::new();
        self.source.read_section(extent.script_bytes as usize, &mut cbor)?;
        let script: WindowMetadata = from_cbor(&cbor, "a window's script")?;
        ensure(
            script.process.regions.len() as u64 == extent.mappings
                && script.process.threads.len() as u64 == extent.threads,
            "a window has other mappings or threads than it declares",
        )?;
        ensure(
            in_order(&script.process.regions),
            "a window's mappings overlap or are not whole pages",
        )?;
        Ok(script)
    }

    fn read_pages(&mut self, entries: &[Entry]) -> Result<Pages, Error> {
        let pooled = |slot: Slot| {
            let empty = || Error::corrupt("a page comes from an empty slot of the pool");
            self.pool[slot.index()].as_ref().ok_or_else(empty)
        };
        let (mut pages, mut stored) = (Vec::new(), Vec::new());
        for &Entry { number, layout, base, .. } in entries {
            let base = base.map(pooled).transpose()?;
            match layout {
                Some(layout) => stored.push(Stored { number, layout, base }),
                None => pages.push((number, base.cloned().unwrap_or_else(zero_page))),
            }
        }
        for group in stored.chunks(GROUP_PAGES) {
            self.streams.read(group, &mut self.source)?;
            pages.extend(self.streams.pages(group));
        }
        Ok(pages.into_iter().collect())
    }
}
