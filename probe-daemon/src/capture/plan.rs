//! Everything that can be learnt, checked and allocated before the program is stopped.

use std::io;
use std::sync::Mutex;

use nix::unistd::Pid;

use super::backing::MappedFiles;
use super::copied;
use super::cost::{PARTIAL_BYTES, cheapest_method, private_bytes, usable_cores};
use super::fork::Forker;
use super::maps::{self, Mapping};
use super::maps_cache::MapsCache;
use super::partial::{self, Loan};
use super::warden::{MEMORY_MARGIN, is_forked};
use super::{CaptureError, Method, Obstacle, v8};
use crate::sys::affinity::{Affinity, running_on};
use crate::sys::buffer::Buffer;
use crate::sys::headroom::Headroom;
use crate::sys::pagemap::Pagemap;
use crate::sys::ptrace::{PtraceError, threads_of};
use crate::sys::task_status::TaskStatus;
use crate::sys::unprotect;

/// The most shared memory that a pause copies. The rest is read later, and may have changed by then.
pub const SHARED_BYTES: u64 = 16 << 20;
/// Without PAGEMAP_SCAN, searching address space takes about a millisecond for each GiB.
const QUICKLY_SEARCHED: u64 = 4 << 30;
pub const SEARCHABLE: u64 = 128 << 30;
/// The room that a held fork starts with. Its warden kills it if that runs out.
const HELD_FORK_ROOM: u64 = 256 << 20;
const COPIED_TO_KEEP_HUGE_PAGES: u64 = 1 << 30;

pub struct Plan {
    pub pid: Pid,
    /// A live thread, through which `/proc` shows the memory even if the main thread has ended.
    pub tid: Pid,
    pub method: Method,
    pub forker: Option<Forker>,
    pub mappings: Vec<Mapping>,
    pub files: MappedFiles,
    pub headroom: Headroom,
    pub cores: usize,
    /// Of a partial copy, only what is copied whole.
    pub private_bytes: u64,
    pub resident_bytes: u64,
    /// The program sees other thread ids than this process does.
    pub in_pid_namespace: bool,
    /// For what is copied during the pause, and for what is copied from the fork.
    pub buffers: [Option<Buffer>; 2],
    /// With one, the copy is partial. The lock only keeps a plan `Sync`, as it was released.
    pub loan: Option<Mutex<Loan>>,
}

impl Plan {
    pub fn new(pid: Pid, wanted: Option<Method>) -> Result<Self, CaptureError> {
        let mut plan = Self::to_copy(pid, |tid, _| maps::detailed(tid))?;
        plan.choose_method(wanted)?;
        Ok(plan)
    }

    pub fn partial(pid: Pid, cache: &mut MapsCache) -> Result<Self, CaptureError> {
        let mut plan = Self::to_copy(pid, |tid, private_bytes| cache.detailed(tid, private_bytes))?;
        // The sandbox that looks ahead holds each page too.
        plan.private_bytes = 2 * plan.private_bytes.min(PARTIAL_BYTES);
        plan.check_memory(Method::Copy)?;
        plan.private_bytes = plan.private_bytes.min(partial::WHOLE_BYTES);
        Ok(plan)
    }

    fn to_copy(
        pid: Pid,
        read_mappings: impl FnOnce(Pid, u64) -> io::Result<Vec<Mapping>>,
    ) -> Result<Self, CaptureError> {
        let (tid, status) = living_thread(pid).ok_or(CaptureError::Gone)?;
        let private_bytes = private_bytes(&status);
        let mappings = read_mappings(tid, private_bytes).map_err(|_| PtraceError::refusal(tid))?;
        Ok(Self {
            pid,
            tid,
            method: Method::Copy,
            forker: None,
            mappings,
            files: MappedFiles::default(),
            headroom: Headroom::of(tid),
            cores: usable_cores(),
            private_bytes,
            resident_bytes: status.bytes("VmRSS") + status.bytes("HugetlbPages"),
            in_pid_namespace: status.numbers("NSpid").count() > 1,
            buffers: [None, None],
            loan: None,
        })
    }

    /// Opens the mapped files and makes the buffers ready, which can take longer than all the rest.
    pub fn prepare(&mut self) -> Result<(), CaptureError> {
        let _elsewhere = Affinity::away_from(&running_on(self.pid));
        for mapping in &self.mappings {
            self.files.backing(self.tid, mapping);
        }
        self.allocate()
    }

    fn choose_method(&mut self, wanted: Option<Method>) -> Result<(), CaptureError> {
        let pagemap = Pagemap::open(self.tid).map_err(|_| PtraceError::refusal(self.tid))?;
        let sparse = !pagemap.skips_holes() && searched_bytes(&self.mappings) > QUICKLY_SEARCHED;
        let free = self.headroom.free();
        let method = match wanted.unwrap_or_else(|| self.gentlest_method()) {
            _ if sparse => Method::HeldFork,
            method if wanted.is_none() && self.memory_needed(method) > free => Method::HeldFork,
            method => method,
        };
        if method != Method::Copy {
            self.forker = Forker::among(self.tid, &self.mappings, &self.headroom)
                .inspect_err(|hazard| tracing::debug!(pid = %self.pid, "not forking: {hazard}"))
                .ok();
        }
        self.method = if self.forker.is_some() { method } else { Method::Copy };
        Ok(self.check_memory(self.method)?)
    }

    /// Writes after a fork split huge pages, which slows the program for good unless the warden may join them.
    fn gentlest_method(&self) -> Method {
        let huge: u64 = self.mappings.iter().map(|mapping| mapping.details.huge).sum();
        // What a fork loses is copied during the pause anyway.
        if 2 * self.lost_by_fork() > self.private_bytes {
            return Method::Copy;
        }
        if 2 * huge > self.private_bytes
            && self.private_bytes <= COPIED_TO_KEEP_HUGE_PAGES
            && !unprotect::may_collapse()
        {
            return Method::Copy;
        }
        cheapest_method(self.private_bytes, self.mappings.len(), self.cores)
    }

    fn lost_by_fork(&self) -> u64 {
        let heap = v8::heap(&self.mappings);
        let lost = self.mappings.iter().filter(|m| m.details.lost_by_fork && !v8::holds(&heap, m));
        lost.map(|mapping| mapping.details.private).sum()
    }

    pub fn check_memory(&self, method: Method) -> Result<(), Obstacle> {
        let (needed, free) = (self.memory_needed(method), self.headroom.free());
        if needed > free { Err(Obstacle::MemoryLow { needed, free }) } else { Ok(()) }
    }

    fn memory_needed(&self, method: Method) -> u64 {
        let private = self.private_bytes;
        let taken = match method {
            Method::Copy => private,
            Method::Fork => 2 * private,
            Method::HeldFork => private.min(HELD_FORK_ROOM),
        };
        taken + self.shared_bytes() + MEMORY_MARGIN
    }

    fn shared_bytes(&self) -> u64 {
        let shared = self.mappings.iter().filter(|m| m.region.writable && !is_forked(m));
        shared.map(|mapping| mapping.details.resident).sum::<u64>().min(SHARED_BYTES)
    }

    fn allocate(&mut self) -> Result<(), CaptureError> {
        let private = self.private_bytes + self.private_bytes / 32;
        let in_pause = self.shared_bytes()
            + if self.method == Method::Copy { private } else { self.lost_by_fork() };
        self.buffers = [
            (in_pause > 0).then(|| copied::buffer_for(in_pause)).transpose()?,
            (self.method == Method::Fork).then(|| copied::buffer_for(private)).transpose()?,
        ];
        // That takes long enough for the program to grow, and fresh memory would lengthen the pause.
        if let (Method::Copy, None, Some(buffer)) = (self.method, &self.loan, &mut self.buffers[0])
        {
            let now = TaskStatus::of(self.tid).map_or(0, |status| private_bytes(&status));
            let grown = now.saturating_sub(self.private_bytes);
            if grown > 0 && 2 * grown + MEMORY_MARGIN < self.headroom.free() {
                copied::make_resident(buffer, (in_pause + 2 * grown) as usize)?;
            }
        }
        Ok(())
    }
}

/// A thread that has not begun to exit.
pub fn living_thread(pid: Pid) -> Option<(Pid, TaskStatus)> {
    let with_memory = |tid| Some((tid, TaskStatus::of(tid).filter(TaskStatus::has_memory)?));
    threads_of(pid).ok()?.into_iter().find_map(with_memory)
}

/// Whether a mapping may hold pages that must be copied. A reserved range that holds none is passed over.
pub fn is_searched(mapping: &Mapping) -> bool {
    let (region, details) = (&mapping.region, &mapping.details);
    let reserved =
        !region.writable && details.private == 0 && region.span.len() > QUICKLY_SEARCHED / 64;
    !details.device && !reserved
}

pub fn searched_bytes(mappings: &[Mapping]) -> u64 {
    mappings.iter().filter(|mapping| is_searched(mapping)).map(|m| m.span().len()).sum()
}
