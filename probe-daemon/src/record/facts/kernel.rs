//! Counts the kernel's work for a program, and its traffic to storage, from `/proc`.
//!
//! A process's counters take in those of each child that it reaps, so their sum over the living ones misses little.

use std::fs;

use nix::unistd::Pid;
use procfs::process::Process;

use super::waits::WaitMeter;
use crate::capture;
use crate::model::{ByKernelWork, HUGE_PAGE_BYTES, KernelWork, Traffic};
use crate::sys::task_status::TaskStatus;

/// A new process touches at least so many pages.
const FAULTS_PER_PROCESS: u64 = 20;
/// Whether the program has huge pages is asked again once the machine has made this many times more of them.
const ASKING_GROWTH: u64 = 4;
const FIRST_ASKING: u64 = 16;
/// The most threads and processes that the recorder starts for a snapshot.
const TASKS_PER_SNAPSHOT: u64 = 12;

/// Summed over the program's processes.
#[derive(Debug, Clone, Copy, Default)]
struct Counters {
    faults: u64,
    faults_of_children: u64,
    calls: u64,
    write_calls: u64,
    bytes: u64,
    read_bytes: u64,
    written_bytes: u64,
}

impl Counters {
    fn of(pid: Pid) -> Option<Self> {
        let process = Process::new(pid.as_raw()).ok()?;
        let (stat, io) = (process.stat().ok()?, process.io().ok());
        let of_io = |count: fn(&procfs::process::Io) -> u64| io.as_ref().map_or(0, count);
        Some(Self {
            faults: stat.minflt + stat.cminflt,
            faults_of_children: stat.cminflt,
            calls: of_io(|io| io.syscr + io.syscw),
            write_calls: of_io(|io| io.syscw),
            bytes: of_io(|io| io.rchar + io.wchar),
            read_bytes: of_io(|io| io.read_bytes),
            written_bytes: of_io(|io| io.write_bytes),
        })
    }

    fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        Self {
            faults: with(self.faults, other.faults),
            faults_of_children: with(self.faults_of_children, other.faults_of_children),
            calls: with(self.calls, other.calls),
            write_calls: with(self.write_calls, other.write_calls),
            bytes: with(self.bytes, other.bytes),
            read_bytes: with(self.read_bytes, other.read_bytes),
            written_bytes: with(self.written_bytes, other.written_bytes),
        }
    }
}

/// Huge pages and processes, which the kernel counts only for the whole machine.
fn machine_counters() -> [u64; 2] {
    [("/proc/vmstat", "thp_fault_alloc "), ("/proc/stat", "processes ")].map(|(file, name)| {
        let text = fs::read_to_string(file).unwrap_or_default();
        text.lines().find_map(|line| line.strip_prefix(name)?.parse().ok()).unwrap_or(0)
    })
}

pub struct KernelMeter {
    /// At the start of the watch, and the highest since.
    first: Option<Counters>,
    highest: Counters,
    /// The machine's counters at the start, and what the recorder has added to them.
    not_the_programs: [u64; 2],
    machine: [u64; 2],
    /// Whether the program asked for its huge pages, once it is known to have some.
    advised: Option<bool>,
    next_asking: u64,
}

impl KernelMeter {
    /// A `launched` program starts from nothing.
    pub fn new(launched: bool) -> Self {
        Self {
            first: launched.then(Counters::default),
            highest: Counters::default(),
            not_the_programs: machine_counters(),
            machine: [0; 2],
            advised: None,
            next_asking: FIRST_ASKING,
        }
    }

    pub fn look(&mut self, pids: &[Pid]) {
        let each = pids.iter().filter_map(|&pid| Counters::of(pid));
        let sum = each.fold(Counters::default(), |sum, it| sum.combine(it, u64::saturating_add));
        self.first.get_or_insert(sum);
        self.highest = self.highest.combine(sum, u64::max);
        let now = machine_counters();
        self.machine = [0, 1].map(|it| now[it].saturating_sub(self.not_the_programs[it]));
    }

    /// This walks the page tables of the program's `largest` process, so it is done a few times at most.
    pub fn ask_about_huge_pages(&mut self, largest: Pid) {
        if self.advised.is_none() && self.machine[0] >= self.next_asking {
            self.next_asking = self.machine[0] * ASKING_GROWTH;
            self.advised = capture::huge_pages_are_advised(largest);
        }
    }

    /// Does the recorder's own `work`, whose huge pages and forks are not counted.
    pub fn leaving_out<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let own_bytes = || TaskStatus::of(Pid::this()).map_or(0, |status| status.bytes("RssAnon"));
        let (before, held) = (machine_counters(), own_bytes());
        let (result, after) = (work(), machine_counters());
        // The program runs for most of that time, and makes its own.
        let most = [own_bytes().saturating_sub(held).div_ceil(HUGE_PAGE_BYTES), TASKS_PER_SNAPSHOT];
        for counter in 0..2 {
            let made = after[counter].saturating_sub(before[counter]);
            self.not_the_programs[counter] += made.min(most[counter]);
        }
        result
    }

    fn watched(&self) -> Counters {
        self.highest.combine(self.first.unwrap_or_default(), u64::saturating_sub)
    }

    pub fn counts(&self, switches: u64) -> ByKernelWork {
        let (counters, [huge_pages, processes]) = (self.watched(), self.machine);
        // Other programs add to the machine's counters, and the program's own faults bound its share.
        let huge_pages = self.advised.map_or(0, |_| huge_pages.min(counters.faults));
        let huge = match self.advised {
            Some(true) => KernelWork::AdvisedHugePage,
            _ => KernelWork::HugePage,
        };
        let counts = [
            (KernelWork::PageFault, counters.faults - huge_pages),
            (huge, huge_pages),
            (KernelWork::SystemCall, counters.calls),
            (KernelWork::Byte, counters.bytes),
            (KernelWork::ContextSwitch, switches),
            (KernelWork::Process, processes.min(counters.faults_of_children / FAULTS_PER_PROCESS)),
        ];
        let some =
            counts.into_iter().filter(|&(kind, count)| count > 0 || kind == KernelWork::SystemCall);
        some.map(|(kind, count)| (kind, count as f64)).collect()
    }

    /// There are no more syncs than writes, unless the program writes through a mapping.
    pub fn traffic(&self, waits: &WaitMeter) -> Traffic {
        let Counters { read_bytes, written_bytes, write_calls, .. } = self.watched();
        Traffic {
            read_bytes,
            written_bytes,
            syncs: waits.syncs(written_bytes).min(write_calls.max(1)),
        }
    }
}
