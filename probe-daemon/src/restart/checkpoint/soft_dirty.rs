//! Learns from the kernel's soft-dirty bits which pages have not changed, so that they need not be read.
//!
//! The bits are of use only if they were last cleared for the very image that is being built on. So each
//! clearing writes the image's id into padding in the vDSO's header. That also dirties its page, which any
//! clearing by another program would undo.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use nix::unistd::Pid;
use rangemap::RangeSet;

use crate::model::Address;
use crate::restart::error::{Doing, Result};
use crate::restart::state::layout::Layout;
use crate::restart::state::vdso::PADDING;
use crate::sys::fault;
use crate::sys::pagemap::Pagemap;

const CLEAR_SOFT_DIRTY: &str = "4";
/// A larger mapping is a mostly empty reservation, which would take too long to search during the pause.
const LARGEST_SEARCHED_BYTES: u64 = 256 << 30;

fn is_dirty(pid: Pid, address: Address) -> bool {
    let dirty = Pagemap::open(pid).and_then(|map| map.soft_dirty(address.page().span()));
    dirty.is_ok_and(|runs| !runs.is_empty())
}

fn is_supported() -> bool {
    let written = std::hint::black_box(0);
    !fault::without("soft-dirty") && is_dirty(Pid::this(), Address(&raw const written as u64))
}

fn mark_place(layout: &Layout) -> Option<Address> {
    layout.vdso.as_ref().map(|vdso| vdso.start + PADDING.start as u64)
}

fn mark(id: u64) -> Vec<u8> {
    id.to_le_bytes()[..PADDING.len()].into()
}

fn open_memory(pid: Pid) -> std::io::Result<File> {
    File::options().read(true).write(true).open(format!("/proc/{pid}/mem"))
}

/// The addresses in a stopped process that are as they were in image `base`, if the kernel knows.
pub fn clean_pages(pid: Pid, layout: &Layout, base: u64) -> Result<Option<RangeSet<u64>>> {
    let is_marked = |place: &Address| {
        let mut found = [0; PADDING.end - PADDING.start];
        let read = open_memory(pid).and_then(|memory| memory.read_exact_at(&mut found, place.0));
        read.is_ok() && found[..] == mark(base) && is_dirty(pid, *place)
    };
    if mark_place(layout).filter(is_marked).is_none() {
        return Ok(None);
    }
    let search = || -> std::io::Result<_> {
        let (pagemap, mut clean) = (Pagemap::open(pid)?, RangeSet::new());
        for mapping in
            layout.mappings.iter().filter(|mapping| mapping.span.len() <= LARGEST_SEARCHED_BYTES)
        {
            clean
                .extend(pagemap.clean(mapping.span)?.into_iter().map(|run| run.start.0..run.end.0));
        }
        Ok(Some(clean))
    };
    search().doing("read the soft-dirty bits")
}

/// Starts noting which pages of a stopped process change after image `id`.
pub fn track_from(pid: Pid, layout: &Layout, id: u64) -> Result<()> {
    if let Some(place) = mark_place(layout).filter(|_| is_supported()) {
        fs::write(format!("/proc/{pid}/clear_refs"), CLEAR_SOFT_DIRTY)
            .doing("clear the soft-dirty bits")?;
        // Without the mark, the next checkpoint compares hashes.
        let _ = open_memory(pid).and_then(|memory| memory.write_all_at(&mark(id), place.0));
    }
    Ok(())
}
