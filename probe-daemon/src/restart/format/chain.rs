//! Gathers an image's pages: its own, then those that it inherits from its base, and from the base's base.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use rangemap::RangeSet;

use super::frame::damaged;
use super::{Chunk, Mark, Reader, Space};
use crate::model::{PAGE_SIZE, PageNumber};
use crate::restart::error::Result;

type PageSet = HashMap<Space, RangeSet<u64>>;

/// Consecutive pages: their bytes, or how many they are.
#[derive(Debug, Clone, Copy)]
pub enum Run<'a> {
    Stored(&'a [u8]),
    Discarded(u64),
    Guard(u64),
}

/// Hands out each page of a job once, a section at a time.
pub struct Loader {
    image: Reader,
    /// The bases that have been needed so far, nearest first, each with the offsets of its chunks.
    bases: Vec<(Reader, HashMap<Space, Vec<u64>>)>,
}

/// The name that the image `id` is kept under when an image that builds on it takes its `path`.
pub fn kept_name(path: &Path, id: u64) -> PathBuf {
    path.with_added_extension(format!("{id:016x}"))
}

impl Loader {
    pub fn new(image: Reader) -> Self {
        Self { image, bases: Vec::new() }
    }

    pub fn section(
        &mut self,
        store: impl Fn(Space, PageNumber, Run) -> Result<()> + Sync,
    ) -> Result<()> {
        let own = Pass::of(None);
        self.image.section(|chunk, stored| own.take(chunk, stored, &store))?;
        let mut wanted = own.inherited();
        for depth in 0.. {
            if wanted.is_empty() {
                break;
            }
            let ((base, index), pass) = (self.base(depth)?, Pass::of(Some(&wanted)));
            let offsets = wanted.keys().filter_map(|space| index.get(space)).flatten();
            base.chunks_at(offsets.copied().collect(), |chunk, stored| {
                pass.take(chunk, stored, &store)
            })?;
            let pages = wanted.values().flat_map(RangeSet::iter).map(|run| run.end - run.start);
            if pass.found.load(Relaxed) != pages.sum::<u64>() {
                return Err(base.fault(damaged("it lacks pages that a later image needs")));
            }
            wanted = pass.inherited();
        }
        Ok(())
    }

    /// Loads every section that is left. Returns the paths of the images that were read.
    pub fn rest(
        mut self,
        store: impl Fn(Space, PageNumber, Run) -> Result<()> + Sync,
    ) -> Result<Vec<PathBuf>> {
        while !self.image.has_ended() {
            self.section(&store)?;
        }
        Ok(self.chain().filter_map(|image| image.path.clone()).collect())
    }

    fn chain(&self) -> impl Iterator<Item = &Reader> {
        [&self.image].into_iter().chain(self.bases.iter().map(|(base, _)| base))
    }

    fn base(&mut self, depth: usize) -> Result<&(Reader, HashMap<Space, Vec<u64>>)> {
        if depth == self.bases.len() {
            let base = base_of(self.bases.last().map_or(&self.image, |(last, _)| last))?;
            if self.chain().any(|image| image.lineage.id == base.lineage.id) {
                return Err(base.fault(damaged("it builds on itself")));
            }
            let index = base.index()?;
            self.bases.push((base, index));
        }
        Ok(&self.bases[depth])
    }
}

fn base_of(image: &Reader) -> Result<Reader> {
    let (name, id) =
        image.lineage.base.as_ref().ok_or_else(|| image.fault(damaged("it names no base")))?;
    let real = image.path.as_ref().and_then(|path| path.canonicalize().ok());
    let path = real.as_deref().and_then(Path::parent).unwrap_or(Path::new("")).join(name);
    let lacking =
        |why: String| image.fault(io::Error::other(format!("it is incremental, and {why}")));
    let is_base = |base: &Reader| base.lineage.id == *id;
    let base = Reader::open(&path).map_err(|error| lacking(format!("needs its base: {error}")))?;
    Some(base)
        .filter(is_base)
        .or_else(|| Reader::open(&kept_name(&path, *id)).ok().filter(is_base))
        .ok_or_else(|| {
            lacking(format!("its base {} has been replaced by another image", path.display()))
        })
}

/// One pass over some chunks of one image, for the `wanted` pages or for all.
struct Pass<'a> {
    wanted: Option<&'a PageSet>,
    found: AtomicU64,
    inherited: Mutex<PageSet>,
}

impl<'a> Pass<'a> {
    fn of(wanted: Option<&'a PageSet>) -> Self {
        Self { wanted, found: AtomicU64::new(0), inherited: Mutex::default() }
    }

    /// The pages that are left to the image's base.
    fn inherited(self) -> PageSet {
        self.inherited.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    fn take(
        &self,
        chunk: &Chunk,
        mut stored: &[u8],
        store: impl Fn(Space, PageNumber, Run) -> Result<()>,
    ) -> Result<()> {
        let wanted = self.wanted.map(|wanted| wanted.get(&chunk.space));
        let is_wanted = |page| wanted.is_none_or(|set| set.is_some_and(|set| set.contains(&page)));
        let pages: Vec<_> = (chunk.first.0..)
            .zip(chunk.marks)
            .map(|(page, mark)| (page, mark, is_wanted(page)))
            .collect();
        for run in pages.chunk_by(|a, b| (a.1, a.2) == (b.1, b.2)) {
            let ((first, mark, wanted), count) = (run[0], run.len() as u64);
            let bytes = if mark == Mark::Stored { run.len() * PAGE_SIZE } else { 0 };
            let bytes = stored.split_off(..bytes).unwrap_or_default();
            let store = |run| store(chunk.space, PageNumber(first), run);
            match mark {
                Mark::Stored if wanted => store(Run::Stored(bytes))?,
                Mark::Inherited if wanted => {
                    let mut inherited =
                        self.inherited.lock().unwrap_or_else(PoisonError::into_inner);
                    inherited.entry(chunk.space).or_default().insert(first..first + count);
                }
                Mark::Discarded if self.wanted.is_none() => store(Run::Discarded(count))?,
                Mark::Guard if self.wanted.is_none() => store(Run::Guard(count))?,
                _ => continue,
            }
            self.found.fetch_add(count, Relaxed);
        }
        Ok(())
    }
}
