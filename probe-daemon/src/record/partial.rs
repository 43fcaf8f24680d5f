//! Takes a snapshot as a partial copy, and remembers in which phases that works.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use nix::unistd::Pid;

use crate::capture::{self, CaptureError, Estimate, MapsCache, Planned, Snapshot};
use crate::replay::cut::{self, Clocks, Lookahead, Material};
use crate::sys::cpu_clock::thread_seconds;

/// A phase gets whole snapshots once its partial ones have failed this many more times than they have worked.
const TOLERATED_FAILURES: i32 = 2;

/// What the window of a partial copy must be cut with, to need no other pages.
#[derive(Clone, Copy)]
pub struct Partial {
    pub clocks: Clocks,
    pub turn: usize,
}

pub struct Copied {
    pub snapshot: Snapshot,
    /// `None` if the snapshot holds too little for a window.
    pub partial: Option<Partial>,
    /// This thread's CPU time in looking ahead.
    pub work_in_pause: f64,
}

pub struct PartialCopier {
    options: cut::Options,
    /// `PROBE_SNAPSHOT=partial`, for tests.
    pub is_forced: bool,
    /// For each phase, its failures less its successes.
    failures: HashMap<usize, i32>,
    /// Whether the usual time was last too short for looking ahead: in each phase, and in any, which stands in for a new phase.
    slow: HashMap<usize, bool>,
    lately_slow: bool,
    maps: MapsCache,
}

impl PartialCopier {
    pub fn new(options: cut::Options) -> Self {
        let is_forced = std::env::var_os("PROBE_SNAPSHOT").is_some_and(|name| name == "partial");
        Self {
            options,
            is_forced,
            failures: HashMap::new(),
            slow: HashMap::new(),
            lately_slow: false,
            maps: MapsCache::default(),
        }
    }

    /// It does not where the program reads input all the time, or touches memory at random faster than it can be copied.
    pub fn works_in(&self, phase: usize) -> bool {
        self.failures.get(&phase).is_none_or(|&failures| failures < TOLERATED_FAILURES)
    }

    pub fn needs_overtime(&self, phase: usize) -> bool {
        self.slow.get(&phase).copied().unwrap_or(self.lately_slow)
    }

    /// Without overtime, and with it.
    pub fn estimates(&self, pid: Pid, private_bytes: u64) -> [Estimate; 2] {
        let walk = self.maps.work(pid, private_bytes);
        let usual = capture::estimate_partial(private_bytes, self.length(), walk);
        [usual, Estimate { cost: usual.cost + Lookahead::OVERTIME, ..usual }]
    }

    fn length(&self) -> Duration {
        Lookahead::length(&self.options)
    }

    pub fn take(
        &mut self,
        pid: Pid,
        options: &capture::Options,
        phase: usize,
        turn: usize,
        with_overtime: bool,
    ) -> Result<Copied, CaptureError> {
        let plan = Planned::partial(pid, options, &mut self.maps)?;
        let mut lookahead = Lookahead::prepare(&self.options).map_err(io::Error::other)?;
        let (mut partial, mut needs_overtime, mut work_in_pause) = (None, false, 0.0);
        let snapshot = plan.take_with(|process, memory, fetch| {
            let (clocks, before) = (Clocks::of(pid), thread_seconds());
            let material =
                Material { process, calls: &[], memory, resident_bytes: 0, clocks, turn };
            let overtime = Lookahead::OVERTIME * with_overtime.into();
            let reach = lookahead.run(&material, fetch, overtime).unwrap_or_default();
            partial = reach.is_useful.then_some(Partial { clocks, turn });
            needs_overtime = reach.needs_overtime;
            work_in_pause = thread_seconds() - before;
        })?;
        let is_slow = needs_overtime || partial.is_none();
        self.slow.insert(phase, is_slow);
        self.lately_slow = is_slow;
        if snapshot.process.threads.iter().any(|it| it.running)
            && (with_overtime || !needs_overtime)
        {
            *self.failures.entry(phase).or_default() += if partial.is_some() { -1 } else { 1 };
        }
        Ok(Copied { snapshot, partial, work_in_pause })
    }
}
