//! Serves any page of a snapshot: from what was copied, from the fork, or from what backs it.

use std::io;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use super::backing::Backing;
use super::copied::{self, CopiedPages};
use super::partial::PartialCopy;
use super::warden::HeldFork;
use super::{CaptureError, Obstacle};
use crate::model::{Memory, PAGE_SIZE, Page, PageNumber, Span};
use crate::sys::buffer::Buffer;
use crate::sys::ptrace::RemoteMemory;

pub struct SnapshotMemory {
    /// What was copied during the pause, then what was copied from the fork.
    pub copied: Vec<CopiedPages>,
    pub partial: Option<PartialCopy>,
    /// In address order. The main stack's span includes its room to grow.
    pub backings: Vec<(Span, Backing)>,
    pub process: RemoteMemory,
    pub fork: Option<HeldFork>,
    /// Made ready for the fork's pages.
    pub spare: Option<Buffer>,
}

impl SnapshotMemory {
    /// Copies the fork's pages and lets it go, which ends the program's copy-on-write.
    /// Returns how long clearing up may have held up the program.
    pub fn absorb_fork(&mut self) -> Result<Duration, CaptureError> {
        let Some(fork) = self.fork.take() else { return Ok(Duration::ZERO) };
        let runs = fork.private_pages().map_err(|_| Obstacle::CopyKilled)?;
        let buffer = self.spare.take().map_or_else(|| copied::buffer_for(0), Ok)?;
        let memory = fork.memory();
        self.copied.push(CopiedPages::read(
            |runs, into| memory.read_shared_runs(runs, into),
            &runs,
            Some(buffer),
            fork.spare_cores(),
        )?);
        let whole = fork.is_alive();
        let held_up = fork.dismiss();
        if whole { Ok(held_up) } else { Err(Obstacle::CopyKilled.into()) }
    }

    fn read_uncopied(&self, page: PageNumber, into: &mut [u8; PAGE_SIZE]) -> io::Result<()> {
        let address = page.address();
        let next =
            self.backings.get(self.backings.partition_point(|(span, _)| span.end <= address));
        let unreadable = |why| io::Error::new(io::ErrorKind::NotFound, format!("{address} {why}"));
        let (span, backing) = next
            .filter(|(span, _)| span.contains(address))
            .ok_or_else(|| unreadable("is not mapped"))?;
        if let Some(fork) = self.fork.as_ref().filter(|fork| fork.holds(address)) {
            if fork.memory().read_same_program(address, into).is_ok() {
                return Ok(());
            } else if !fork.is_alive() {
                return Err(io::Error::other(Obstacle::CopyKilled));
            }
        }
        into.fill(0);
        match backing {
            Backing::Zero => Ok(()),
            // A short read is the file's last page.
            Backing::File(file, offset) => {
                file.read_at(into, offset + (address - span.start)).map(drop)
            }
            Backing::Process => self
                .process
                .read_same_program(address, into)
                .map_err(|_| unreadable("is in a deleted file that the program no longer maps")),
            Backing::Device => Err(unreadable("is a device's memory")),
        }
    }
}

impl Memory for SnapshotMemory {
    fn page(&self, page: PageNumber) -> io::Result<Page> {
        if let Some(copied) = self.copied.iter().find_map(|copied| copied.get(page)) {
            return Ok(copied);
        }
        if let Some(copied) = self.partial.as_ref().map_or(Ok(None), |copy| copy.get(page))? {
            return Ok(copied);
        }
        let mut bytes = [0; PAGE_SIZE];
        self.read_uncopied(page, &mut bytes).map(|()| Page::new(bytes))
    }
}
