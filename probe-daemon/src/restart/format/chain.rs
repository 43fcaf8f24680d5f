//! Gathers an image's pages: its own, then those that it inherits from its base, and from the base's base.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use super::frame::damaged;
use super::{Mark, Reader, Space};
use crate::model::{PAGE_SIZE, PageNumber};
use crate::restart::error::Result;

type PageSet = HashSet<(Space, PageNumber)>;

/// Hands each page of the job to `store` once, in runs of consecutive pages, on several threads.
/// Returns the paths of the images that were read.
pub fn load(
    mut image: Reader,
    store: impl Fn(Space, PageNumber, &[u8]) -> Result<()> + Sync,
) -> Result<Vec<PathBuf>> {
    let (mut paths, mut ids, mut wanted) = (Vec::new(), HashSet::new(), None);
    loop {
        if !ids.insert(image.lineage.id) {
            return Err(image.fault(damaged("it builds on itself")));
        }
        paths.extend(image.path.clone());
        let inherited = load_one(&image, wanted.as_ref(), &store)?;
        if inherited.is_empty() {
            return Ok(paths);
        }
        (image, wanted) = (base_of(&image)?, Some(inherited));
    }
}

fn base_of(image: &Reader) -> Result<Reader> {
    let (name, id) =
        image.lineage.base.as_ref().ok_or_else(|| image.fault(damaged("it names no base")))?;
    let real = image.path.as_ref().and_then(|path| path.canonicalize().ok());
    let path = real.as_deref().and_then(Path::parent).unwrap_or(Path::new("")).join(name);
    let lacking =
        |why: String| image.fault(io::Error::other(format!("it is incremental, and {why}")));
    let base = Reader::open(&path).map_err(|error| lacking(format!("needs its base: {error}")))?;
    if base.lineage.id != *id {
        return Err(lacking(format!(
            "its base {} has been replaced by another image",
            path.display()
        )));
    }
    Ok(base)
}

/// Stores the `wanted` pages, or all, and returns those of them that the image inherits.
fn load_one(
    image: &Reader,
    wanted: Option<&PageSet>,
    store: &(impl Fn(Space, PageNumber, &[u8]) -> Result<()> + Sync),
) -> Result<PageSet> {
    let (inherited, found) = (Mutex::new(PageSet::new()), AtomicUsize::new(0));
    image.chunks(|chunk, mut stored| {
        let is_wanted =
            |index| wanted.is_none_or(|set| set.contains(&(chunk.space, chunk.page(index))));
        let pages: Vec<_> = chunk
            .marks
            .iter()
            .enumerate()
            .map(|(index, &mark)| (index, mark, is_wanted(index)))
            .collect();
        for run in pages.chunk_by(|a, b| (a.1, a.2) == (b.1, b.2)) {
            let (first, mark, wanted) = run[0];
            let bytes = if mark == Mark::Stored { run.len() * PAGE_SIZE } else { 0 };
            let bytes = stored.split_off(..bytes).unwrap_or_default();
            match mark {
                Mark::Stored if wanted => store(chunk.space, chunk.page(first), bytes)?,
                Mark::Inherited if wanted => {
                    let mut inherited = inherited.lock().unwrap_or_else(PoisonError::into_inner);
                    inherited.extend(run.iter().map(|page| (chunk.space, chunk.page(page.0))));
                }
                _ => continue,
            }
            found.fetch_add(run.len(), Relaxed);
        }
        Ok(())
    })?;
    if wanted.is_some_and(|wanted| wanted.len() != found.into_inner()) {
        return Err(image.fault(damaged("it lacks pages that a later image needs")));
    }
    Ok(inherited.into_inner().unwrap_or_else(PoisonError::into_inner))
}
