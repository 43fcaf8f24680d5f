//! Runs of pages copied out of a process, as fast as the machine's cores allow.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use crate::model::{PAGE_SIZE, Page, PageNumber, Span};
use crate::sys::buffer::Buffer;
use crate::sys::ptrace::RemoteMemory;
use crate::sys::shortage;
use crate::sys::threads::on_threads;

/// What one thread copies at a time: small enough to share out evenly.
const BATCH_BYTES: u64 = 512 << 10;
/// Less than this is copied sooner than a thread starts.
pub const BYTES_PER_THREAD: usize = 2 << 20;
/// A smaller buffer is not worth keeping.
const REUSED_BYTES: usize = 4 << 20;

#[derive(Debug)]
pub struct CopiedPages {
    /// In address order, each with its place in `buffer`.
    runs: Vec<(Span, usize)>,
    /// Shared with the pages that have been handed out.
    filled: Arc<Filled>,
}

#[derive(Debug)]
struct Filled {
    /// `None` only while it is dropped.
    buffer: Option<Buffer>,
    bytes: usize,
}

impl AsRef<[u8]> for Filled {
    fn as_ref(&self) -> &[u8] {
        self.buffer.as_deref().unwrap_or_default()
    }
}

/// The buffer of the last large copy. Under a hypervisor, fresh memory takes ten times as long to fault in as to fill.
static SPARE: Mutex<Option<Buffer>> = Mutex::new(None);

impl Drop for Filled {
    fn drop(&mut self) {
        let Some(mut buffer) = self.buffer.take().filter(|_| self.bytes >= REUSED_BYTES) else {
            return;
        };
        buffer.lend();
        *SPARE.lock().unwrap_or_else(PoisonError::into_inner) = Some(buffer);
    }
}

/// Room for about `bytes`, made ready while the program still runs.
pub fn buffer_for(bytes: u64) -> io::Result<Buffer> {
    let bytes = bytes as usize;
    let fits = |spare: &mut Buffer| {
        bytes >= REUSED_BYTES && (bytes + bytes / 4..8 * bytes).contains(&spare.len())
    };
    let spare = SPARE.lock().unwrap_or_else(PoisonError::into_inner).take_if(fits);
    let mut buffer = spare.map_or_else(|| Buffer::new(2 * bytes + (16 << 20)), Ok)?;
    make_resident(&mut buffer, bytes)?;
    Ok(buffer)
}

/// The first `bytes` of a buffer, unless the program needs the memory first.
pub fn make_resident(buffer: &mut Buffer, bytes: usize) -> io::Result<()> {
    let bytes = bytes.min(buffer.len());
    for piece in buffer[..bytes].chunks_mut(BATCH_BYTES as usize) {
        shortage::check()?;
        Buffer::touch_all(piece);
    }
    Ok(())
}

pub fn total_bytes(runs: &[Span]) -> u64 {
    runs.iter().map(|run| run.len()).sum()
}

impl CopiedPages {
    /// Copies `runs`, which are in address order, into `buffer` if they fit.
    pub fn read(
        read_runs: impl Fn(&[Span], &mut [u8]) + Sync,
        runs: &[Span],
        buffer: Option<Buffer>,
        threads: usize,
    ) -> io::Result<Self> {
        let bytes = total_bytes(runs) as usize;
        let roomy = buffer.filter(|buffer| buffer.len() >= bytes);
        let mut buffer = roomy.map_or_else(|| Buffer::new(bytes), Ok)?;
        let mut rest = &mut buffer[..];
        let work = Mutex::new(batches(runs).into_iter().filter_map(|batch| {
            Some((rest.split_off_mut(..total_bytes(&batch) as usize)?, batch))
        }));
        let next = || work.lock().unwrap_or_else(PoisonError::into_inner).next();
        let copy = || {
            while let Some((into, batch)) = next() {
                shortage::check()?;
                read_runs(&batch, into);
            }
            Ok(())
        };
        on_threads(threads.min(bytes / BYTES_PER_THREAD), copy)
            .into_iter()
            .collect::<io::Result<()>>()?;
        let mut end = 0;
        let placed = runs.iter().map(|&run| {
            let start = end;
            end += run.len() as usize;
            (run, start)
        });
        Ok(Self { runs: placed.collect(), filled: Filled { buffer: Some(buffer), bytes }.into() })
    }

    pub fn get(&self, page: PageNumber) -> Option<Page> {
        let address = page.address();
        let (run, place) =
            self.runs.get(self.runs.partition_point(|(run, _)| run.end <= address))?;
        let offset = run.contains(address).then(|| (address - run.start) as usize)?;
        Page::within(self.filled.clone(), place + offset)
    }
}

/// Cuts long runs, and gathers short ones.
fn batches(runs: &[Span]) -> Vec<Vec<Span>> {
    let mut batches: Vec<Vec<Span>> = Vec::new();
    let mut room = 0;
    for mut run in runs.iter().copied() {
        while !run.is_empty() {
            if room == 0 {
                batches.push(Vec::new());
                room = BATCH_BYTES;
            }
            let piece = Span::at(run.start, run.len().min(room));
            batches.last_mut().into_iter().for_each(|batch| batch.push(piece));
            room -= piece.len();
            run.start = piece.end;
        }
    }
    batches
}

const _: () = assert!(BATCH_BYTES as usize / PAGE_SIZE <= RemoteMemory::MAX_RUNS);
