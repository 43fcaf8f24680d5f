//! Parks windows on disk until it is known which of them the file holds.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nix::sys::statfs::{TMPFS_MAGIC, statfs};

use super::contents::{from_cbor, to_cbor};
use super::{Error, Extent, Sketch};
use crate::model::{PAGE_SIZE, Page, PageNumber, Pages, Window, WindowCode, zero_page};

pub(super) const BUFFER_BYTES: usize = 256 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct SpoolId(u64);

/// Each window has an unnamed temporary file, so nothing is left behind however the process ends.
#[derive(Default)]
pub struct Spool {
    windows: Mutex<HashMap<SpoolId, Arc<Parked>>>,
    next_id: AtomicU64,
}

pub(super) struct Parked {
    /// The script, then the pages of the sketch.
    file: Mutex<File>,
    numbers: Vec<PageNumber>,
    pub sketch: Arc<Sketch>,
    /// With only what the window declares filled in.
    pub extent: Extent,
    pub code: WindowCode,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Spool {
    /// Fails at once where no temporary file can be made.
    pub fn new() -> Result<Self, Error> {
        tempfile::tempfile().map_err(Error::Scratch)?;
        Ok(Self::default())
    }

    /// Whether parked windows take memory that the kernel cannot reclaim.
    pub(crate) fn is_in_memory() -> bool {
        statfs(&std::env::temp_dir()).is_ok_and(|found| found.filesystem_type() == TMPFS_MAGIC)
    }

    /// Stores a window, and sizes it up. One that is past a limit of the file is refused.
    pub fn put(&self, window: &Window) -> Result<SpoolId, Error> {
        self.put_with(window, WindowCode::default())
    }

    /// The same, with what the head is to say of its code.
    pub(crate) fn put_with(&self, window: &Window, code: WindowCode) -> Result<SpoolId, Error> {
        let script = to_cbor(&window.script)?;
        let extent = Extent {
            script_bytes: script.len() as u64,
            pages: window.pages.len() as u64,
            mappings: window.script.process.regions.len() as u64,
            threads: window.script.process.threads.len() as u64,
            ..Extent::default()
        };
        extent.check()?;
        let sketch = Sketch::of(&script, &window.pages)?;
        let file = save(&script, &sketch, &window.pages).map_err(Error::Scratch)?.into();
        let numbers = window.pages.keys().copied().collect();
        let id = SpoolId(self.next_id.fetch_add(1, Ordering::Relaxed));
        let parked = Parked { file, numbers, sketch: sketch.into(), extent, code };
        lock(&self.windows).insert(id, parked.into());
        Ok(id)
    }

    pub fn get(&self, id: SpoolId) -> Result<Window, Error> {
        let (script, pages) = self.parked(id)?.load()?;
        Ok(Window { script: from_cbor(&script, "a parked window")?, pages })
    }

    pub fn sketch(&self, id: SpoolId) -> Result<Arc<Sketch>, Error> {
        Ok(self.parked(id)?.sketch.clone())
    }

    /// Frees a window's disk space.
    pub fn remove(&self, id: SpoolId) {
        lock(&self.windows).remove(&id);
    }

    pub(super) fn parked(&self, id: SpoolId) -> Result<Arc<Parked>, Error> {
        let removed = || io::Error::new(io::ErrorKind::NotFound, "the window has been removed");
        Ok(lock(&self.windows).get(&id).cloned().ok_or_else(removed)?)
    }
}

fn save(script: &[u8], sketch: &Sketch, pages: &Pages) -> io::Result<File> {
    let mut out = BufWriter::with_capacity(BUFFER_BYTES, tempfile::tempfile()?);
    out.write_all(script)?;
    sketch.pages.iter().try_for_each(|page| out.write_all(&pages[&page.number][..]))?;
    Ok(out.into_inner()?)
}

impl Parked {
    /// The script as CBOR, and the pages.
    pub fn load(&self) -> Result<(Vec<u8>, Pages), Error> {
        self.read(&mut lock(&self.file)).map_err(Error::Scratch)
    }

    fn read(&self, file: &mut File) -> io::Result<(Vec<u8>, Pages)> {
        file.rewind()?;
        let mut input = BufReader::with_capacity(BUFFER_BYTES, file);
        let mut script = vec![0; self.extent.script_bytes as usize];
        input.read_exact(&mut script)?;
        let mut saved = self.sketch.pages.iter().peekable();
        let mut bytes = [0; PAGE_SIZE];
        let pages = self.numbers.iter().map(|&number| {
            if saved.next_if(|page| page.number == number).is_none() {
                return Ok((number, zero_page()));
            }
            input.read_exact(&mut bytes).map(|()| (number, Page::new(bytes)))
        });
        Ok((script, pages.collect::<io::Result<_>>()?))
    }
}
