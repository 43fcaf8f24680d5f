//! A partial copy: only those pages of the large mappings that are asked for while the program is stopped.
//!
//! It costs what a window touches, whatever the process holds, and leaves no page write-protected.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use super::copied::{self, BYTES_PER_THREAD, CopiedPages};
use super::maps::Mapping;
use super::memory::SnapshotMemory;
use crate::model::{PAGE_SIZE, Page, PageNumber, Process, RegionKind, Span};
use crate::sys::pagemap::Pagemap;
use crate::sys::ptrace::RemoteMemory;

/// The smallest mappings are copied whole, up to this many bytes: cutting reads their tables, where a window does not.
pub const WHOLE_BYTES: u64 = 1 << 20;
/// A wider mapping takes long to search, however little it holds.
const WIDEST_WHOLE_BYTES: u64 = 256 << 20;

/// One end of the channels over which the tracing thread lends out the stopped program's memory, and gets it back.
pub struct Loan {
    pub send: Sender<(Process, SnapshotMemory)>,
    pub receive: Receiver<(Process, SnapshotMemory)>,
}

impl Loan {
    pub fn ends() -> [Self; 2] {
        let ((lend, borrow), (give_back, take_back)) = (mpsc::channel(), mpsc::channel());
        [Self { send: lend, receive: take_back }, Self { send: give_back, receive: borrow }]
    }
}

pub struct PartialCopy {
    /// The mappings that are copied only in part, in address order.
    spans: Vec<Span>,
    /// `None` once the program runs again.
    stopped: Option<(RemoteMemory, Pagemap)>,
    /// A page that the process had not written is `None`.
    pages: RefCell<HashMap<PageNumber, Option<Page>>>,
    cores: usize,
}

fn is_private(mapping: &Mapping) -> bool {
    let is_kernels = matches!(mapping.region.kind, RegionKind::Vdso | RegionKind::Vvar);
    !(mapping.region.shared || mapping.details.device || is_kernels)
}

pub fn may_be_copied_whole(mapping: &Mapping) -> bool {
    let is_small =
        mapping.details.private <= WHOLE_BYTES && mapping.span().len() <= WIDEST_WHOLE_BYTES;
    is_private(mapping) && is_small && !mapping.details.is_new
}

impl PartialCopy {
    pub fn new(
        process: RemoteMemory,
        pagemap: Pagemap,
        mappings: &[Mapping],
        cores: usize,
    ) -> Self {
        let mut private = Vec::from_iter(mappings.iter().filter(|it| is_private(it)));
        private.sort_by_key(|mapping| mapping.details.private);
        let mut total = 0;
        private.retain(|mapping| {
            total += mapping.details.private;
            total > WHOLE_BYTES || !may_be_copied_whole(mapping)
        });
        let mut spans = Vec::from_iter(private.iter().map(|mapping| mapping.span()));
        spans.sort_unstable();
        Self { spans, stopped: Some((process, pagemap)), pages: RefCell::default(), cores }
    }

    /// The part of `span` that lies in the same one of its mappings as the start.
    pub fn within(&self, span: Span) -> Option<Span> {
        let next = self.spans.get(self.spans.partition_point(|own| own.end <= span.start))?;
        next.intersection(span).filter(|_| next.contains(span.start))
    }

    /// Copies these pages, if the program is still stopped.
    pub fn fetch(&self, span: Span) {
        let (Some((process, pagemap)), Some(span)) = (&self.stopped, self.within(span)) else {
            return;
        };
        let Ok(exclusive) = pagemap.exclusive(span) else { return };
        let is_exclusive = exclusive == [span];
        let Ok(runs) = (if is_exclusive { Ok(exclusive) } else { pagemap.private(span) }) else {
            return;
        };
        // The quicker way would give the program its own copy of each page that it shares with a fork.
        let read = |runs: &[Span], into: &mut [u8]| {
            if is_exclusive {
                process.read_runs(runs, into)
            } else {
                process.read_shared_runs(runs, into)
            }
        };
        let Ok(copied) = copy(read, &runs, self.cores) else { return };
        let mut pages = self.pages.borrow_mut();
        pages.extend(span.pages().map(|page| (page, None)));
        pages.extend(runs.iter().flat_map(|run| run.pages()).zip(copied));
    }

    pub fn close(&mut self) {
        self.stopped = None;
    }

    /// `None` if the page is to be had elsewhere.
    pub fn get(&self, page: PageNumber) -> io::Result<Option<Page>> {
        if self.within(page.span()).is_none() {
            return Ok(None);
        }
        if !self.pages.borrow().contains_key(&page) {
            self.fetch(page.span());
        }
        let missing = || {
            io::Error::new(io::ErrorKind::NotFound, format!("{} was not copied", page.address()))
        };
        self.pages.borrow().get(&page).cloned().ok_or_else(missing)
    }
}

/// The pages of `runs`. Many are copied on all `cores`, which the stopped program has left idle.
fn copy(
    read: impl Fn(&[Span], &mut [u8]) + Sync,
    runs: &[Span],
    cores: usize,
) -> io::Result<Vec<Option<Page>>> {
    let bytes = copied::total_bytes(runs) as usize;
    if bytes >= 2 * BYTES_PER_THREAD {
        let copied = CopiedPages::read(read, runs, None, cores)?;
        return Ok(runs.iter().flat_map(|run| run.pages()).map(|page| copied.get(page)).collect());
    }
    let mut buffer = vec![0; bytes];
    read(runs, &mut buffer);
    let buffer = Arc::new(buffer);
    Ok((0..bytes).step_by(PAGE_SIZE).map(|offset| Page::within(buffer.clone(), offset)).collect())
}
