//! A large buffer whose page faults can be paid for ahead of time.

use std::io;
use std::num::NonZeroUsize;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap_anonymous, munmap};

use crate::model::PAGE_SIZE;

#[derive(Debug)]
pub struct Buffer {
    start: NonNull<libc::c_void>,
    bytes: usize,
}

// SAFETY: the buffer owns its mapping, as a `Vec` owns its allocation.
unsafe impl Send for Buffer {}
// SAFETY: it changes only through `&mut`.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// Reserves `bytes`, which take no memory until they are touched.
    pub fn new(bytes: usize) -> io::Result<Self> {
        // A fork by another thread would write-protect the pages again.
        Self::advised(bytes, &[MmapAdvise::MADV_HUGEPAGE, MmapAdvise::MADV_DONTFORK])
    }

    /// The same with other `hints`, which the kernel may ignore.
    pub(crate) fn advised(bytes: usize, hints: &[MmapAdvise]) -> io::Result<Self> {
        let length = NonZeroUsize::new(bytes).unwrap_or(NonZeroUsize::MIN);
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_NORESERVE;
        // SAFETY: a new mapping at an address of the kernel's choice overlaps nothing.
        let start = unsafe { mmap_anonymous(None, length, access, flags) }?;
        for &advice in hints {
            // SAFETY: the mapping is ours, and as yet holds nothing that advice could discard.
            let _ = unsafe { madvise(start, length.get(), advice) };
        }
        Ok(Self { start, bytes: length.get() })
    }

    /// Makes the first `bytes` resident, and spoils their contents.
    pub fn touch(&mut self, bytes: usize) {
        let bytes = bytes.min(self.bytes);
        Self::touch_all(&mut self[..bytes]);
    }

    /// The same for a part of a buffer that starts with a page.
    pub(crate) fn touch_all(part: &mut [u8]) {
        for page in part.chunks_mut(PAGE_SIZE) {
            page[0] = std::hint::black_box(0);
        }
    }

    /// Lets the kernel take any page that is not written again before memory runs short.
    pub fn lend(&mut self) {
        // SAFETY: the mapping is ours and unborrowed, and a page that is taken reads as zeros.
        let _ = unsafe { madvise(self.start, self.bytes, MmapAdvise::MADV_FREE) };
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the mapping is readable, initialised, and lives as long as `self`.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr().cast(), self.bytes) }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and `&mut self` makes the access exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr().cast(), self.bytes) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no borrow of it remains.
        let _ = unsafe { munmap(self.start, self.bytes) };
    }
}
