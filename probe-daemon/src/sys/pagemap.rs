//! Which pages of another process are in memory, from `/proc/PID/pagemap`.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use nix::errno::Errno;
use nix::unistd::Pid;

use super::fault;
use crate::model::{Address, PAGE_BYTES, Span};

// The bits of one page's entry.
const SOFT_DIRTY: u64 = 1 << 55;
const EXCLUSIVE: u64 = 1 << 56;
const FILE: u64 = 1 << 61;
const SWAPPED: u64 = 1 << 62;
const PRESENT: u64 = 1 << 63;
const ENTRIES_PER_READ: u64 = 8192;

// PAGEMAP_SCAN (Linux 6.7) and its categories. It skips empty page tables, where reading cannot.
const PAGEMAP_SCAN: u64 = 0xc060_6610;
const IS_FILE: u64 = 1 << 2;
const IS_PRESENT: u64 = 1 << 3;
const IS_SWAPPED: u64 = 1 << 4;
const IS_ZERO: u64 = 1 << 5;
const IS_HUGE: u64 = 1 << 6;
const RUNS_PER_SCAN: usize = 512;

#[repr(C)]
#[derive(Default)]
struct Scan {
    size: u64,
    flags: u64,
    start: u64,
    end: u64,
    walk_end: u64,
    runs: u64,
    runs_capacity: u64,
    max_pages: u64,
    inverted: u64,
    all_of: u64,
    any_of: u64,
    returned: u64,
}

/// Each method returns runs of pages, in address order.
#[derive(Debug)]
pub struct Pagemap {
    file: File,
    scans: bool,
}

impl Pagemap {
    pub fn open(tid: Pid) -> io::Result<Self> {
        let mut map = Self { file: File::open(format!("/proc/{tid}/pagemap"))?, scans: false };
        map.scans = !fault::without("pagemap-scan")
            && map.scan(Span::at(Address(0), PAGE_BYTES), IS_PRESENT, 0).is_ok();
        Ok(map)
    }

    /// Whether untouched address space costs nothing to search.
    pub fn skips_holes(&self) -> bool {
        self.scans
    }

    /// Pages whose contents exist only in the process: neither untouched nor a file's.
    pub fn private(&self, span: Span) -> io::Result<Vec<Span>> {
        if self.scans {
            return self.scan(span, IS_PRESENT | IS_SWAPPED, IS_FILE | IS_ZERO);
        }
        self.read(span, |entry| entry & (PRESENT | SWAPPED) != 0 && entry & FILE == 0)
    }

    /// Pages that the process has touched, whoever owns them.
    pub fn touched(&self, span: Span) -> io::Result<Vec<Span>> {
        if self.scans {
            return self.scan(span, IS_PRESENT | IS_SWAPPED, IS_ZERO);
        }
        self.read(span, |entry| entry & (PRESENT | SWAPPED) != 0)
    }

    /// Private pages in memory that no fork shares.
    pub fn exclusive(&self, span: Span) -> io::Result<Vec<Span>> {
        self.read(span, |entry| entry & (PRESENT | EXCLUSIVE | FILE) == PRESENT | EXCLUSIVE)
    }

    /// Pages that have been written since the soft-dirty bits were cleared.
    pub fn soft_dirty(&self, span: Span) -> io::Result<Vec<Span>> {
        self.read(span, |entry| entry & SOFT_DIRTY != 0)
    }

    /// Private pages that have not changed since then. A shared one might be the zero page,
    /// which replaces a discarded page without being marked.
    pub fn clean(&self, span: Span) -> io::Result<Vec<Span>> {
        self.read(span, |entry| {
            entry & (PRESENT | EXCLUSIVE | FILE | SOFT_DIRTY) == PRESENT | EXCLUSIVE
        })
    }

    /// Private huge pages. Older kernels cannot tell, and name none.
    pub fn huge(&self, span: Span) -> io::Result<Vec<Span>> {
        if self.scans { self.scan(span, IS_HUGE, IS_FILE | IS_ZERO) } else { Ok(Vec::new()) }
    }

    fn scan(&self, span: Span, any_of: u64, none_of: u64) -> io::Result<Vec<Span>> {
        let mut found = Vec::new();
        let mut runs = [[0u64; 3]; RUNS_PER_SCAN];
        let mut start = span.start.0;
        loop {
            let mut scan = Scan {
                size: size_of::<Scan>() as u64,
                start,
                end: span.end.0,
                runs: runs.as_mut_ptr() as u64,
                runs_capacity: RUNS_PER_SCAN as u64,
                inverted: none_of,
                all_of: none_of,
                any_of,
                ..Scan::default()
            };
            // SAFETY: `scan` is a `pm_scan_arg`, and points at room for as many `page_region`s as it says.
            let count = Errno::result(unsafe {
                libc::syscall(libc::SYS_ioctl, self.file.as_raw_fd(), PAGEMAP_SCAN, &raw mut scan)
            })? as usize;
            for &[start, end, _] in &runs[..count] {
                extend(&mut found, Span { start: Address(start), end: Address(end) });
            }
            start = runs[RUNS_PER_SCAN - 1][1];
            if count < RUNS_PER_SCAN || start >= span.end.0 {
                return Ok(found);
            }
        }
    }

    fn read(&self, span: Span, wanted: impl Fn(u64) -> bool) -> io::Result<Vec<Span>> {
        let mut found = Vec::new();
        let (first, end) = (span.start.page().0, span.end.page().0);
        let mut entries = vec![0u64; (end - first).min(ENTRIES_PER_READ) as usize];
        for page in (first..end).step_by(ENTRIES_PER_READ as usize) {
            let entries = &mut entries[..(end - page).min(ENTRIES_PER_READ) as usize];
            self.file.read_exact_at(bytemuck::cast_slice_mut(entries), page * 8)?;
            for (page, _) in (page..).zip(entries).filter(|(_, entry)| wanted(**entry)) {
                extend(&mut found, Span::at(Address(page * PAGE_BYTES), PAGE_BYTES));
            }
        }
        Ok(found)
    }
}

fn extend(runs: &mut Vec<Span>, run: Span) {
    match runs.last_mut() {
        Some(last) if last.end == run.start => last.end = run.end,
        _ => runs.push(run),
    }
}
