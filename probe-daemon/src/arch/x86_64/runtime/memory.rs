//! Maps, fills and examines the replayed code's memory.
//!
//! Every function here trusts its address: a wrong one ends this process, and nothing else.

use core::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};

use crate::kernel::{call, must, nr};
use crate::link::Link;
use crate::{hash, protocol};

const PAGE: usize = 4096;
const ANY_ACCESS: u64 = 7;
/// MAP_PRIVATE, MAP_FIXED, MAP_ANONYMOUS and MAP_NORESERVE.
pub const MAP_FLAGS: u64 = 0x2 | 0x10 | 0x20 | 0x4000;
pub const MADV_HUGEPAGE: u64 = 14;
pub const MADV_NOHUGEPAGE: u64 = 15;
pub const UFFDIO_REGISTER: u64 = 0xc020_aa00;
pub const UFFDIO_COPY: u64 = 0xc028_aa03;
const UFFDIO_REGISTER_MODE_MISSING: u64 = 1;

#[repr(align(4096))]
struct Page([u8; PAGE]);

fn receive_page(link: &mut Link) -> &'static Page {
    static mut STAGING: Page = Page([0; PAGE]);
    let page = &raw mut STAGING;
    // SAFETY: there is one thread, and each caller is done with the page before the next request.
    let page = unsafe { &mut *page };
    link.receive(&mut page.0);
    page
}

pub unsafe fn bytes<'a>(address: u64, length: u64) -> &'a mut [u8] {
    // SAFETY: the request names mapped memory of the replayed code, which is stopped.
    unsafe { core::slice::from_raw_parts_mut(address as *mut u8, length as usize) }
}

pub unsafe fn map(address: u64, length: u64, kind: u64, userfaultfd: Option<u64>) {
    // SAFETY: the range is outside the runtime's own; `range` has the layout of a uffdio_register.
    unsafe {
        must(nr::MMAP, [address, length, ANY_ACCESS, MAP_FLAGS, u64::MAX, 0]);
        // This fails on a kernel without huge pages, where there is nothing to choose.
        call(
            nr::MADVISE,
            [
                address,
                length,
                if kind == protocol::MAP_HUGE { MADV_HUGEPAGE } else { MADV_NOHUGEPAGE },
            ],
        );
        if let (protocol::MAP_WATCHED, Some(fd)) = (kind, userfaultfd) {
            let mut range = [address, length, UFFDIO_REGISTER_MODE_MISSING, 0];
            must(nr::IOCTL, [fd, UFFDIO_REGISTER, range.as_mut_ptr() as u64]);
        }
    }
}

pub unsafe fn protect(address: u64, length: u64, accessible: bool) {
    // SAFETY: the range is outside the runtime's own.
    unsafe { must(nr::MPROTECT, [address, length, if accessible { ANY_ACCESS } else { 0 }]) };
}

pub unsafe fn supply(link: &mut Link, address: u64, userfaultfd: Option<u64>) {
    // SAFETY: the page is outside the runtime's own; `copy` has the layout of a uffdio_copy.
    unsafe {
        if let Some(fd) = userfaultfd {
            let mut copy = [address, receive_page(link).0.as_ptr() as u64, PAGE as u64, 0, 0];
            must(nr::IOCTL, [fd, UFFDIO_COPY, copy.as_mut_ptr() as u64]);
        } else {
            must(nr::MMAP, [address, PAGE as u64, ANY_ACCESS, MAP_FLAGS, u64::MAX, 0]);
            link.receive(bytes(address, PAGE as u64));
        }
    }
}

/// A non-temporal store evicts its line from every cache.
pub unsafe fn write_cold(link: &mut Link, address: u64) {
    let from = receive_page(link).0.as_ptr().cast::<__m128i>();
    // SAFETY: both pages are mapped and aligned.
    unsafe {
        for index in 0..PAGE / size_of::<__m128i>() {
            _mm_stream_si128((address as *mut __m128i).add(index), *from.add(index));
        }
        _mm_sfence();
    }
}

pub unsafe fn hash_page(address: u64) -> u64 {
    // SAFETY: the page is mapped.
    hash::page(unsafe { &*(address as *const [u8; PAGE]) })
}

pub fn count_resident(address: u64, length: u64) -> u64 {
    let mut flags = [0u8; PAGE];
    let batch = PAGE * flags.len();
    let count = |start: u64| {
        let bytes = (address + length - start).min(batch as u64);
        // SAFETY: `flags` has a byte for each page of a batch.
        unsafe { must(nr::MINCORE, [start, bytes, flags.as_mut_ptr() as u64]) };
        flags[..bytes as usize / PAGE].iter().map(|flag| u64::from(flag & 1)).sum::<u64>()
    };
    (address..address + length).step_by(batch).map(count).sum()
}
