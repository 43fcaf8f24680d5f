//! Keeps the memory of one process as it was at the pause, until it has been written.

use std::cell::RefCell;
use std::collections::HashSet;

use nix::unistd::Pid;

use super::Base;
use super::pages::{CHUNK_BYTES, Piece, Still};
use super::rehearsal::Rehearsal;
use crate::capture::{Forker, Hazard};
use crate::model::{PageNumber, Span};
use crate::restart::error::{JobError, Result};
use crate::restart::format::Chunk;
use crate::restart::proc::Stat;
use crate::restart::state::layout::Layout;
use crate::restart::state::maps;
use crate::sys::ptrace::{FrozenCopy, StoppedProcess};

pub struct Snapshot {
    pub pid: Pid,
    pub still: Still,
    /// Without one, the process itself stays stopped.
    copy: Option<RefCell<FrozenCopy>>,
    /// The pages that a copy lacks, read before the process runs on.
    early: Vec<(Chunk, Vec<u8>)>,
}

pub fn fork(
    pid: Pid,
    stopped: &mut StoppedProcess,
    rehearsal: &mut Rehearsal,
) -> std::result::Result<FrozenCopy, Hazard> {
    match rehearsal.forker(pid)?.fork(stopped) {
        // It has run another program since the rehearsal.
        Err(Hazard::NoGadgets) => Forker::prepare(pid)?.fork(stopped),
        copy => copy,
    }
}

impl Snapshot {
    /// `id` is the process's id in the image.
    pub fn new(pid: Pid, id: i32, clean: Option<HashSet<PageNumber>>) -> Result<Self> {
        Ok(Self { pid, still: Still::open(id, pid, clean)?, copy: None, early: Vec::new() })
    }

    /// Takes the pages from `copy` from now on. The process must still be stopped.
    pub fn hand_over(
        &mut self,
        copy: FrozenCopy,
        layout: &Layout,
        base: Option<&Base>,
    ) -> Result<()> {
        let mut buffer = Vec::new();
        for mapping in layout.mappings.iter().filter(|mapping| mapping.is_lost_in_fork()) {
            buffer.resize(CHUNK_BYTES, 0);
            for piece in self.still.pieces(mapping)? {
                let (chunk, stored) = piece.read(base, &mut buffer)?;
                self.early.push((chunk, stored.into()));
            }
        }
        self.copy = Some(copy.into());
        Ok(())
    }

    /// Finishes the handing over, once the process runs again.
    pub fn settle(&mut self, layout: &mut Layout) -> Result<()> {
        let Some(copy) = self.copy.as_mut().map(RefCell::get_mut) else { return Ok(()) };
        copy.settle()?;
        copy.wipe_frames()?;
        self.still.follow(copy.pid())?;
        let areas = maps::detailed(copy.pid())?;
        for mapping in layout.mappings.iter_mut().filter(|mapping| !mapping.is_lost_in_fork()) {
            let next = areas.get(areas.partition_point(|area| area.span.end <= mapping.span.start));
            let area =
                next.filter(|area| area.span.contains(mapping.span.start) && !area.has("wf"));
            let changed =
                || JobError::unsupported(self.pid, "it hid memory from forks just then; try again");
            mapping.populated = area.ok_or_else(changed)?.populated;
        }
        Ok(())
    }

    pub fn pieces<'a>(&'a self, layout: &'a Layout) -> Result<Vec<Piece<'a>>> {
        let mut pieces: Vec<_> =
            self.early.iter().map(|(chunk, stored)| Piece::Read(chunk, stored)).collect();
        for mapping in &layout.mappings {
            if self.copy.is_none() || !mapping.is_lost_in_fork() {
                pieces.extend(self.still.pieces(mapping)?);
            }
        }
        Ok(pieces)
    }

    /// Lets go of pages that are in the image, so that the process can write to them without their being copied.
    pub fn release(&self, span: Span) -> Result<()> {
        if let Some(copy) = &self.copy {
            copy.borrow_mut().discard(span)?;
        }
        Ok(())
    }

    /// Fails if the memory's owner has been killed, since some of what was read might then be blank.
    pub fn confirm(&self) -> Result<()> {
        let owner = self.copy.as_ref().map_or(self.pid, |copy| copy.borrow().pid());
        let stopped = Stat::of(owner).is_ok_and(|stat| stat.is_traced_and_stopped());
        let why = "it, or Probe's copy of it, was killed, perhaps for lack of memory";
        if stopped { Ok(()) } else { Err(JobError::unsupported(self.pid, why)) }
    }
}
