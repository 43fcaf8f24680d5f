//! Keeps the memory of one process as it was at the pause, until it has been written.

use std::cell::RefCell;

use nix::unistd::Pid;
use rangemap::RangeSet;

use super::Base;
use super::pages::{self, FrozenMemory, Piece, ProcessMemory, Staged};
use super::prescan::Prescan;
use crate::capture::{Forker, Hazard};
use crate::model::Span;
use crate::restart::error::{JobError, Result};
use crate::restart::proc;
use crate::restart::state::layout::Layout;
use crate::restart::state::maps;
use crate::sys::ptrace::{FrozenCopy, StoppedProcess};

pub struct Snapshot {
    pub pid: Pid,
    /// The process's id in the image.
    id: i32,
    /// The id of a fork of it. Without one, the process itself stays stopped.
    fork: Option<Pid>,
    copy: RefCell<Option<FrozenCopy>>,
    /// The pages that a fork lacks, read before the process runs on.
    early: Vec<Staged>,
    clean: Option<RangeSet<u64>>,
}

pub fn fork(
    pid: Pid,
    stopped: &mut StoppedProcess,
    prescan: &mut Prescan,
) -> std::result::Result<FrozenCopy, Hazard> {
    match prescan.forker(pid)?.fork(stopped) {
        // It has run another program since the prescan.
        Err(Hazard::NoGadgets) => Forker::prepare(pid)?.fork(stopped),
        copy => copy,
    }
}

impl Snapshot {
    /// `clean` has the addresses that are known to be as in the base.
    pub fn new(pid: Pid, id: i32, clean: Option<RangeSet<u64>>) -> Self {
        Self { pid, id, fork: None, copy: RefCell::new(None), early: Vec::new(), clean }
    }

    pub fn frozen(&self) -> Result<FrozenMemory> {
        FrozenMemory::open(self.fork.unwrap_or(self.pid), self.fork.is_some())
    }

    pub fn memory<'a>(
        &'a self,
        template: Option<(&Self, &'a Layout)>,
    ) -> Result<ProcessMemory<'a>> {
        let template =
            template.map(|(snapshot, layout)| snapshot.frozen().map(|memory| (memory, layout)));
        Ok(ProcessMemory {
            id: self.id,
            own: self.frozen()?,
            template: template.transpose()?,
            clean: self.clean.as_ref(),
        })
    }

    /// Takes the pages from `copy` from now on. The process must still be stopped.
    pub fn hand_over(
        &mut self,
        copy: FrozenCopy,
        layout: &Layout,
        base: Option<&Base>,
    ) -> Result<()> {
        let lost: Vec<_> = layout
            .mappings
            .iter()
            .filter(|it| it.is_lost_in_fork() && it.backing.is_private())
            .collect();
        if !lost.is_empty() {
            let memory = self.memory(None)?;
            let pieces = lost
                .into_iter()
                .map(|mapping| memory.pieces(mapping))
                .collect::<Result<Vec<_>>>()?;
            self.early = pages::stage(&pieces.into_iter().flatten().collect::<Vec<_>>(), base)?;
        }
        (self.fork, self.copy) = (Some(copy.pid()), Some(copy).into());
        Ok(())
    }

    /// Finishes the handing over, once the process runs again.
    pub fn settle(&mut self, layout: &mut Layout) -> Result<()> {
        let Some(copy) = self.copy.get_mut() else { return Ok(()) };
        copy.settle()?;
        copy.wipe_frames()?;
        let areas = maps::detailed(copy.pid())?;
        for mapping in
            layout.mappings.iter_mut().filter(|it| !it.is_lost_in_fork() && it.backing.is_private())
        {
            let next = areas.get(areas.partition_point(|area| area.span.end <= mapping.span.start));
            let area =
                next.filter(|area| area.span.contains(mapping.span.start) && !area.has("wf"));
            let changed = || JobError::busy(self.pid, "it hid memory from forks just then");
            mapping.populated = area.ok_or_else(changed)?.populated;
        }
        Ok(())
    }

    pub fn pieces<'a>(
        &'a self,
        memory: &'a ProcessMemory,
        layout: &'a Layout,
    ) -> Result<Vec<Piece<'a>>> {
        let mut pieces: Vec<_> = self.early.iter().map(Piece::Staged).collect();
        for mapping in
            layout.mappings.iter().filter(|it| self.fork.is_none() || !it.is_lost_in_fork())
        {
            pieces.extend(memory.pieces(mapping)?);
        }
        Ok(pieces)
    }

    /// Lets go of pages that are in the image, so that the process can write to them without their being copied.
    pub fn release(&self, span: Span) -> Result<()> {
        Ok(self.copy.borrow_mut().as_mut().map_or(Ok(()), |copy| copy.discard(span))?)
    }

    /// Kills the fork.
    pub fn abandon(&self) {
        self.copy.take();
    }

    /// Fails if the memory's owner has been killed, since some of what was read might then be blank.
    pub fn confirm(&self) -> Result<()> {
        let stopped = proc::stat(self.fork.unwrap_or(self.pid)).is_ok_and(|stat| stat.state == 't');
        let why = "it, or Probe's copy of it, was killed, perhaps for lack of memory";
        if stopped { Ok(()) } else { Err(JobError::unsupported(self.pid, why)) }
    }
}
