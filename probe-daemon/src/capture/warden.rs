//! Watches over a fork while it is needed, kills it, and clears up after it.

use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::maps::Mapping;
use super::plan::{Plan, SEARCHABLE};
use super::{CaptureError, Obstacle};
use crate::model::{Address, RegionKind, Span};
use crate::sys::cpu_clock::thread_seconds;
use crate::sys::headroom::Headroom;
use crate::sys::pagemap::Pagemap;
use crate::sys::process_handle::ProcessHandle;
use crate::sys::ptrace::RemoteMemory;
use crate::sys::unprotect::{self, BATCH_BYTES};

const ROUND: Duration = Duration::from_millis(10);
/// More than copy-on-write takes in one round.
pub const MEMORY_MARGIN: u64 = 32 << 20;
const EXIT_LIMIT: Duration = Duration::from_secs(10);

/// A fork's memory, for any thread. The fork is killed when this is dropped.
pub struct HeldFork {
    fork: Fork,
    pagemap: Pagemap,
    /// The mappings of which the fork has its own copy, in address order.
    spans: Vec<Span>,
    spare_cores: usize,
    release: Sender<()>,
    warden: JoinHandle<Duration>,
}

struct Fork {
    pid: Pid,
    memory: RemoteMemory,
    /// An address that can be read for as long as the fork lives.
    landmark: Address,
}

impl Fork {
    fn open(pid: Pid, landmark: Address) -> Result<Self, Obstacle> {
        let memory = RemoteMemory::open(pid).map_err(|_| Obstacle::CopyKilled)?;
        Ok(Self { pid, memory, landmark })
    }

    fn is_alive(&self) -> bool {
        self.memory.read_same_program(self.landmark, &mut [0]).is_ok()
    }
}

impl HeldFork {
    pub fn new(
        pid: Pid,
        plan: &Plan,
        mappings: &[Mapping],
        spare_cores: usize,
    ) -> Result<Self, CaptureError> {
        let forked = || mappings.iter().filter(|mapping| is_forked(mapping));
        let stack = mappings.iter().find(|mapping| mapping.region.kind == RegionKind::Stack);
        let landmark = Address(stack.ok_or(Obstacle::Busy)?.span().end.0 - 1);
        let pagemap = Pagemap::open(pid).map_err(|_| Obstacle::CopyKilled)?;
        let writable = forked().filter(|mapping| mapping.region.writable);
        let warden = Warden {
            fork: Fork::open(pid, landmark)?,
            fork_pages: Pagemap::open(pid).map_err(|_| Obstacle::CopyKilled)?,
            program: plan.pid,
            program_pages: Pagemap::open(plan.tid)?,
            headroom: plan.headroom.clone(),
            huge: writable.clone().filter(|m| m.details.huge > 0).map(Mapping::span).collect(),
            // On a core that the program wants, its own faults are cheaper: it rewrites only some pages.
            protected: writable.filter(|_| spare_cores > 0).map(Mapping::span).collect(),
        };
        let (release, released) = mpsc::channel();
        let warden =
            thread::Builder::new().name("warden".into()).spawn(move || warden.run(&released))?;
        let spans = forked().map(Mapping::span).collect();
        Ok(Self { fork: Fork::open(pid, landmark)?, pagemap, spans, spare_cores, release, warden })
    }

    /// Kills the fork, and waits until the warden has cleared up. Returns how long that may have held up the program.
    pub fn dismiss(self) -> Duration {
        drop(self.release);
        self.warden.join().unwrap_or_default()
    }

    pub fn memory(&self) -> &RemoteMemory {
        &self.fork.memory
    }

    pub fn is_alive(&self) -> bool {
        self.fork.is_alive()
    }

    pub fn spare_cores(&self) -> usize {
        self.spare_cores
    }

    pub fn holds(&self, address: Address) -> bool {
        let next = self.spans.get(self.spans.partition_point(|span| span.end <= address));
        next.is_some_and(|span| span.contains(address))
    }

    pub fn private_pages(&self) -> io::Result<Vec<Span>> {
        let runs: io::Result<Vec<_>> =
            self.spans.iter().map(|&s| self.pagemap.private(s)).collect();
        Ok(runs?.concat())
    }
}

/// Whether a fork keeps this mapping's contents as they were.
pub fn is_forked(mapping: &Mapping) -> bool {
    !(mapping.region.shared || mapping.details.lost_by_fork || mapping.details.device)
}

struct Warden {
    fork: Fork,
    fork_pages: Pagemap,
    program: Pid,
    program_pages: Pagemap,
    headroom: Headroom,
    /// The program's mappings that have huge pages, and those that the fork has write-protected.
    huge: Vec<Span>,
    protected: Vec<Span>,
}

impl Warden {
    fn run(self, released: &Receiver<()>) -> Duration {
        // The fork still shows which pages were huge before the program's writes split them.
        let huge: Vec<_> =
            self.huge.iter().flat_map(|&s| self.fork_pages.huge(s)).flatten().collect();
        while released.recv_timeout(ROUND) == Err(RecvTimeoutError::Timeout)
            && self.headroom.free() > MEMORY_MARGIN
        {}
        let Ok(fork) = ProcessHandle::open(self.fork.pid) else { return Duration::ZERO };
        if !self.fork.is_alive()
            || kill(self.fork.pid, Signal::SIGKILL).is_err()
            || !fork.has_ended_within(Some(EXIT_LIMIT))
        {
            return Duration::ZERO;
        }
        // Both only spare the program time, and fail when it has ended.
        let _ = self.unprotect();
        self.collapse(&huge).unwrap_or_default()
    }

    fn unprotect(&self) -> io::Result<()> {
        if !self.program_pages.skips_holes() && self.protected.iter().any(|s| s.len() > SEARCHABLE)
        {
            return Ok(());
        }
        for &span in &self.protected {
            for batch in self.program_pages.private(span)?.into_iter().flat_map(batches) {
                unprotect::unprotect(self.program, &self.program_pages, batch)?;
            }
        }
        Ok(())
    }

    /// Returns the time for which some page was out of the program's reach.
    fn collapse(&self, huge: &[Span]) -> io::Result<Duration> {
        let (program, mut blocked) = (ProcessHandle::open(self.program)?, Duration::ZERO);
        for page in huge.iter().filter(|_| unprotect::may_collapse()).copied().flat_map(batches) {
            if self.program_pages.huge(page)?.is_empty()
                && self.program_pages.exclusive(page)? == [page]
            {
                let started = thread_seconds();
                unprotect::collapse(&program, page);
                blocked += Duration::from_secs_f64(thread_seconds() - started);
            }
        }
        Ok(blocked)
    }
}

fn batches(run: Span) -> impl Iterator<Item = Span> {
    let starts = (run.start.0..run.end.0).step_by(BATCH_BYTES as usize);
    starts.filter_map(move |start| Span::at(Address(start), BATCH_BYTES).intersection(run))
}
