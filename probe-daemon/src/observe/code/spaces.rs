//! Which file lies at which address, in each process, even one that has ended by the time its samples are read.

use std::collections::HashMap;
use std::sync::Arc;

use nix::unistd::Pid;

use crate::model::{Address, Place};
use crate::observe::usage::{is_snapshot, threads_of};
use crate::sys::cpu_clock::CpuClock;
use crate::sys::maps::MapsLine;
use crate::sys::perf::Mapping;

/// Nanoseconds between looks for processes that have gone.
const SWEEP_PERIOD: u64 = 1_000_000_000;
/// Nanoseconds for which a reading of `/proc/PID/maps` is trusted, on the tier that is not told of changes.
const UNTOLD_LIFETIME: u64 = 200_000_000;

#[derive(Default)]
struct Space {
    /// Newest last; a newer mapping hides an older one.
    mappings: Vec<Arc<Mapping>>,
    /// When `/proc` was last read.
    read_at: Option<u64>,
    is_snapshot: Option<bool>,
    gone: bool,
}

impl Space {
    fn find(&self, address: Address) -> Option<&Arc<Mapping>> {
        self.mappings.iter().rev().find(|mapping| mapping.span.contains(address))
    }
}

#[derive(Default)]
pub struct Spaces {
    spaces: HashMap<Pid, Space>,
    /// True if the kernel reports each mapping and `exec`.
    told: bool,
    swept_at: u64,
}

impl Spaces {
    pub fn new(told: bool) -> Self {
        Self { told, ..Self::default() }
    }

    pub fn forked(&mut self, parent: Pid, child: Pid) {
        let mappings =
            self.spaces.get(&parent).map(|space| space.mappings.clone()).unwrap_or_default();
        self.spaces.insert(child, Space { mappings, ..Space::default() });
    }

    pub fn executed(&mut self, process: Pid) {
        self.spaces.insert(process, Space { is_snapshot: Some(false), ..Space::default() });
    }

    pub fn mapped(&mut self, process: Pid, mapping: Mapping) {
        let mappings = &mut self.spaces.entry(process).or_default().mappings;
        mappings.retain(|old| old.span.intersection(mapping.span) != Some(old.span));
        mappings.push(Arc::new(named(mapping)));
    }

    /// After reports were lost, `/proc` is the only truth.
    pub fn forget(&mut self) {
        self.spaces.clear();
    }

    /// Whether the process is one of our frozen copies, which inherit the program's events.
    pub fn is_snapshot(&mut self, process: Pid) -> bool {
        let space = self.spaces.entry(process).or_default();
        *space.is_snapshot.get_or_insert_with(|| is_snapshot(process))
    }

    /// `now` is the same for all the samples of one poll, which so read `/proc` at most once.
    pub fn find(&mut self, process: Pid, address: Address, now: u64) -> Option<Arc<Mapping>> {
        let space = self.spaces.entry(process).or_default();
        let stale = !self.told && space.read_at.is_some_and(|then| now - then > UNTOLD_LIFETIME);
        if (stale || space.find(address).is_none()) && space.read_at != Some(now) {
            space.read_at = Some(now);
            let mappings = read_mappings(process);
            if !mappings.is_empty() {
                space.mappings = mappings;
            }
        }
        space.find(address).cloned()
    }

    /// Drops the processes that were already gone at the last sweep, whose samples have all been read.
    pub fn sweep(&mut self, now: u64) {
        if now - self.swept_at > SWEEP_PERIOD {
            self.swept_at = now;
            self.spaces.retain(|&process, space| {
                !std::mem::replace(&mut space.gone, CpuClock::Exact.read(process).is_none())
            });
        }
    }
}

/// perf and `/proc` have different names for memory without a file.
fn named(mut mapping: Mapping) -> Mapping {
    if mapping.inode == 0 && mapping.path.as_os_str() != "[vdso]" {
        mapping.path = Place::ANONYMOUS.into();
    }
    mapping
}

fn read_mappings(process: Pid) -> Vec<Arc<Mapping>> {
    let read = |path: String| std::fs::read(path).ok().filter(|text| !text.is_empty());
    // Once the first thread has ended, only the others show the memory.
    let through_a_thread = || {
        let mut threads = threads_of(process).into_iter();
        threads.find_map(|thread| read(format!("/proc/{thread}/maps")))
    };
    let text = read(format!("/proc/{process}/maps")).or_else(through_a_thread).unwrap_or_default();
    text.split(|&byte| byte == b'\n').filter_map(parse_executable).map(Arc::new).collect()
}

fn parse_executable(line: &[u8]) -> Option<Mapping> {
    let MapsLine { span, access, offset, inode, path, .. } = MapsLine::parse(line)?;
    access.contains('x').then(|| named(Mapping { span, offset, inode, path: path.into() }))
}
