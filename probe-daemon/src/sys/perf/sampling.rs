//! Sampling events on a set of threads and all that they start, with one ring for each core.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use nix::errno::Errno;
use nix::unistd::Pid;
use perf_event::events::{Raw, Software};
use perf_event::{Builder, Clock, Counter, SampleBranchFlag, SampleFlag, Sampler};

use super::records::{self, Record};
use super::rings::{self, FEWEST_DATA_PAGES};
use super::self_test::Feature;
use super::{CountedEvent, cores, counted};
use crate::model::PAGE_SIZE;

/// `_IO('$', 5)`: sends an event's records to another event's ring.
const PERF_EVENT_IOC_SET_OUTPUT: libc::Ioctl = 0x2405;
const AMD_RETIRED_TAKEN_BRANCHES: u64 = 0xc4;

/// What triggers a sample, and what it holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// The branch stack (Intel LBR, AMD LbrExtV2), every so many instructions.
    BranchStack,
    /// The branch stack of AMD's BRS, every so many taken branches.
    BranchSampling,
    Instructions,
    TaskClock,
}

impl Source {
    /// The best source that passes a brief check here.
    pub fn best() -> Self {
        if !counted::instructions_count_here() {
            Self::TaskClock
        } else if Feature::BranchStack.works() {
            Self::of_branches()
        } else {
            Self::best_without_branches()
        }
    }

    pub(crate) fn best_without_branches() -> Self {
        let works = counted::instructions_count_here() && Feature::InstructionSamples.works();
        if works { Self::Instructions } else { Self::TaskClock }
    }

    pub(super) fn of_branches() -> Self {
        if cores::has_amd_branch_sampling() { Self::BranchSampling } else { Self::BranchStack }
    }

    /// The best source whose period is a number of instructions, or the stand-in of `PROBE_COUNTED_EVENT`.
    pub fn counting_instructions() -> Option<Self> {
        if CountedEvent::here() == Some(CountedEvent::TaskClock) {
            return Some(Self::TaskClock);
        }
        let best = Some(Self::best()).filter(|&best| best != Self::BranchSampling);
        Some(best.unwrap_or_else(Self::best_without_branches)).filter(|&it| it != Self::TaskClock)
    }

    pub fn has_branches(self) -> bool {
        matches!(self, Self::BranchStack | Self::BranchSampling)
    }

    /// Events between samples: about one sample a millisecond, and prime, so as not to beat with a loop or the tick.
    pub fn period(self) -> u64 {
        match self {
            Self::BranchStack | Self::Instructions => 4_000_037,
            Self::BranchSampling => 400_009,
            Self::TaskClock => 1_250_003,
        }
    }

    pub(super) fn builder(self, core: usize, period: u64) -> Builder<'static> {
        let mut builder = match self {
            Self::BranchStack | Self::Instructions => cores::instructions(core),
            Self::BranchSampling => Builder::new(Raw::new(AMD_RETIRED_TAKEN_BRANCHES)),
            Self::TaskClock => Builder::new(Software::TASK_CLOCK),
        };
        builder.sample(SampleFlag::IP | SampleFlag::TID | SampleFlag::TIME).sample_period(period);
        builder.sample_id_all(true).clockid(Clock::MONOTONIC);
        if self.has_branches() {
            builder.sample(SampleFlag::BRANCH_STACK);
            builder.branch_sample_type(SampleBranchFlag::USER | SampleBranchFlag::ANY);
        }
        builder
    }
}

impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(match self {
            Self::BranchStack | Self::BranchSampling => "branch stack",
            Self::Instructions => "instructions",
            Self::TaskClock => "task clock",
        })
    }
}

/// The kernel gives no ring to an event that is inherited and follows every core, so there is an event for each core.
pub struct Events {
    cores: Vec<(Builder<'static>, Sampler)>,
    counters: Vec<Counter>,
}

impl Events {
    /// Opens the rings, as large as the limit of locked memory allows. No thread is sampled yet.
    pub fn open(source: Source, period: u64) -> io::Result<Self> {
        let online = cores::online();
        let mut data_pages = rings::data_pages(source, online.len());
        while data_pages >= FEWEST_DATA_PAGES {
            let mut cores = Vec::new();
            for &core in &online {
                let mut builder = source.builder(core, period);
                // The ring's owner is an event that is never enabled.
                let owner = builder.one_cpu(core).build()?;
                let Ok(ring) = owner.sampled(data_pages * PAGE_SIZE) else { break };
                builder.inherit(true).mmap(true).mmap2(true).comm(true).task(true);
                cores.push((builder, ring));
            }
            if cores.len() == online.len() {
                return Ok(Self { cores, counters: Vec::new() });
            }
            data_pages /= 2;
        }
        Err(io::Error::other("its rings exceed the limit of locked memory; raise `ulimit -l`"))
    }

    pub fn cores(&self) -> usize {
        self.cores.len()
    }

    /// Samples `thread` from now, or from its next `exec`. A sample reaches the ring only if `filter`, an eBPF program, lets it.
    pub fn follow(
        &mut self,
        thread: Pid,
        from_exec: bool,
        filter: Option<BorrowedFd>,
    ) -> io::Result<()> {
        for (builder, ring) in &mut self.cores {
            builder.observe_pid(thread.as_raw()).enabled(!from_exec).enable_on_exec(from_exec);
            let mut counter = builder.build()?;
            if !from_exec {
                check_own_right(thread)?;
            }
            // SAFETY: the argument is a descriptor, not a pointer.
            Errno::result(unsafe {
                libc::ioctl(counter.as_raw_fd(), PERF_EVENT_IOC_SET_OUTPUT, ring.as_raw_fd())
            })?;
            if let Some(program) = filter {
                counter.set_bpf(program.as_raw_fd())?;
            }
            self.counters.push(counter);
        }
        Ok(())
    }

    /// Appends what the rings hold, one ring after another.
    pub fn drain(&mut self, records: &mut Vec<Record>) {
        for (_, ring) in &mut self.cores {
            drain(ring, records);
        }
    }
}

/// CAP_PERFMON, which the daemon lends its workers, opens an event on anyone's thread. This makes the test that it skips.
///
/// It comes after the opening, so that no set-uid exec or reused PID falls between the two: the kernel ends events at such an exec.
fn check_own_right(thread: Pid) -> io::Result<()> {
    match std::fs::read_link(format!("/proc/{thread}/cwd")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Errno::ESRCH.into()),
        result => result.map(drop),
    }
}

pub(super) fn drain(ring: &mut Sampler, records: &mut Vec<Record>) {
    while let Some(record) = ring.next_record() {
        records::parse(record.ty(), record.misc(), &record.to_contiguous(), records);
    }
}
