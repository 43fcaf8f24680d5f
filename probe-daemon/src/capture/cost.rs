//! What a snapshot costs the program, and so which method to use.
//!
//! Copying stops the program for longer than forking does. But a fork write-protects every page, and the
//! fault on a page that the program then rewrites costs several times as much as copying that page.

use std::thread;
use std::time::{Duration, Instant};

use nix::unistd::Pid;
use procfs::process::Process;

use super::plan::Plan;
use super::{Method, seccomp};
use crate::model::PAGE_BYTES;
use crate::sys::task_status::TaskStatus;

// Typical of a virtual machine, where faults and wake-ups are dear.
const COPY_PER_PAGE: Duration = Duration::from_nanos(850);
const FORK_PER_PAGE: Duration = Duration::from_nanos(70);
const FAULT: Duration = Duration::from_micros(3);
/// A write to a protected page that need not be copied.
const REUSE_FAULT: Duration = Duration::from_nanos(1600);
const UNPROTECT_PER_PAGE: Duration = Duration::from_nanos(400);
/// The first touch of a page that the hypervisor has yet to supply.
const FRESH_PAGE: Duration = Duration::from_nanos(4500);
const PLANNING: Duration = Duration::from_millis(3);
const STOPPING: Duration = Duration::from_micros(900);
const PER_MAPPING: Duration = Duration::from_micros(2);
const LOGGING: Duration = Duration::from_millis(1);
/// Copying a page of a partial copy, and loading it into the sandbox that looks ahead.
const LOAD_PER_PAGE: Duration = Duration::from_micros(4);
/// Reading `smaps`.
const WALK_PER_PAGE: Duration = Duration::from_nanos(40);
/// About the most that a partial copy holds.
pub const PARTIAL_BYTES: u64 = 32 << 20;
/// How long a held fork is expected to live.
const HOLDING: Duration = Duration::from_millis(150);

/// The longest that a copy is planned to take, which leaves room for bad luck under the promised 5 ms.
const LONGEST_COPY: Duration = Duration::from_micros(3700);
/// Beyond this, copying a fork takes longer than serving a window's pages from it.
const LARGEST_COPIED_FORK: u64 = 512 << 20;
/// More threads than this gain little: memory is the bottleneck.
const MOST_CORES: usize = 8;

pub fn usable_cores() -> usize {
    thread::available_parallelism().map_or(1, |cores| cores.get().min(MOST_CORES))
}

pub fn private_bytes(status: &TaskStatus) -> u64 {
    ["RssAnon", "VmSwap", "HugetlbPages"].iter().map(|field| status.bytes(field)).sum()
}

fn pages(bytes: u64) -> u32 {
    u32::try_from(bytes / PAGE_BYTES).unwrap_or(u32::MAX)
}

fn copy_pause(private: u64, cores: usize) -> Duration {
    // Two cores are hardly faster than one.
    STOPPING + COPY_PER_PAGE * pages(private) / (cores as u32 / 2).max(1)
}

/// Copies for as long as the pause stays within its limit.
pub fn cheapest_method(private: u64, mappings: usize, cores: usize) -> Method {
    if copy_pause(private, cores) + PER_MAPPING * mappings as u32 <= LONGEST_COPY {
        Method::Copy
    } else if private <= LARGEST_COPIED_FORK {
        Method::Fork
    } else {
        Method::HeldFork
    }
}

/// How long after the pause the program's pages stay write-protected.
fn exposure(method: Method, private: u64) -> Duration {
    let holding = if method == Method::HeldFork { HOLDING } else { COPY_PER_PAGE * pages(private) };
    holding + UNPROTECT_PER_PAGE * pages(private)
}

/// Roughly what a snapshot would take.
#[derive(Debug, Clone, Copy, Default)]
pub struct Estimate {
    /// What the program loses to stops and faults.
    pub cost: Duration,
    /// The recorder's CPU time while the program runs.
    pub work: Duration,
    pub bytes: u64,
    /// It would be a [`Method::HeldFork`].
    pub held: bool,
}

/// For a snapshot of the process now, by the method that it most likely gets. Zero if it has ended.
pub fn estimate(pid: Pid) -> Estimate {
    let Some(status) = TaskStatus::of(pid) else { return Estimate::default() };
    let (bytes, cores) = (private_bytes(&status), usable_cores());
    let may_fork = status.number("Seccomp") == 0 || seccomp::harmless_filters(pid) > 0;
    estimate_by(
        if may_fork { cheapest_method(bytes, 0, cores) } else { Method::Copy },
        bytes,
        cores,
    )
}

pub(crate) fn estimate_copy(bytes: u64) -> Estimate {
    estimate_by(Method::Copy, bytes, usable_cores())
}

pub fn estimate_by(method: Method, bytes: u64, cores: usize) -> Estimate {
    // Programs range from no faults to nothing but faults.
    let forking = STOPPING + FORK_PER_PAGE * pages(bytes) + exposure(method, bytes) / 3;
    let (cost, work_per_page) = match method {
        Method::Copy => (copy_pause(bytes, cores), FRESH_PAGE),
        Method::Fork => (forking, FRESH_PAGE + COPY_PER_PAGE + UNPROTECT_PER_PAGE),
        Method::HeldFork => (forking, UNPROTECT_PER_PAGE),
    };
    let work = PLANNING + work_per_page * pages(bytes);
    Estimate { cost: LOGGING + cost, work, bytes, held: method == Method::HeldFork }
}

pub fn walk_time(private: u64) -> Duration {
    WALK_PER_PAGE * pages(private)
}

/// For a partial copy of a process with so many private bytes, which is run ahead so long. Reading its mappings takes `walk`.
pub(crate) fn estimate_partial(private: u64, ahead: Duration, walk: Duration) -> Estimate {
    let bytes = private.min(PARTIAL_BYTES);
    // A window that touches many pages is cut short, so the two seldom add up.
    let cost = STOPPING + LOGGING + ahead.max(LOAD_PER_PAGE * pages(bytes) / 2) + ahead / 3;
    Estimate { cost, work: 2 * PLANNING + walk, bytes, held: false }
}

/// Counts the program's page faults from the moment of a fork.
#[derive(Debug)]
pub struct FaultMeter {
    pid: Pid,
    since: Instant,
    faults: u64,
    private: u64,
    busy_threads: u32,
    /// No core is spare to make the pages writable again once the fork has gone.
    left_protected: bool,
}

impl FaultMeter {
    pub fn start(plan: &Plan, busy_threads: usize, left_protected: bool) -> Self {
        let (pid, private) = (plan.pid, plan.private_bytes);
        let (since, faults) = (Instant::now(), minor_faults(pid).unwrap_or(0));
        Self {
            pid,
            since,
            faults,
            private,
            busy_threads: busy_threads.max(1) as u32,
            left_protected,
        }
    }

    /// The time lost to faults so far, and to those still to come at the same rate.
    pub fn cost(&self, method: Method) -> Duration {
        let seen = minor_faults(self.pid).map_or(0, |now| now.saturating_sub(self.faults));
        let elapsed = self.since.elapsed();
        // A copied fork has gone by now.
        let exposure =
            if method == Method::Fork { elapsed } else { exposure(method, self.private) };
        let expected = seen as f64 * exposure.div_duration_f64(elapsed).max(1.0);
        let copied = (expected as u32).min(pages(self.private));
        // Programs rewrite anything from none of the other pages to all.
        let reused = if self.left_protected { (pages(self.private) - copied) / 2 } else { 0 };
        (FAULT * copied / self.busy_threads).min(exposure.max(elapsed))
            + REUSE_FAULT * reused / self.busy_threads
    }
}

fn minor_faults(pid: Pid) -> Option<u64> {
    Some(Process::new(pid.as_raw()).and_then(|process| process.stat()).ok()?.minflt)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn larger_processes_are_forked_and_more_cores_copy_more() {
        let method = |mib: u64, cores| cheapest_method(mib << 20, 50, cores);
        assert_eq!(cheapest_method(8 << 20, 700, 1), Method::Fork);
        assert_eq!(method(8, 1), Method::Copy);
        assert_eq!([method(40, 1), method(40, 8)], [Method::Fork, Method::Copy]);
        assert_eq!(method(4096, MOST_CORES), Method::HeldFork);
    }
}
