//! Finds the processes that have newly started a program.

use std::collections::HashSet;
use std::time::{Duration, Instant};

const SCAN_PERIOD: Duration = Duration::from_secs(2);
/// This often every process counts as new, which catches a change of program, user or cgroup.
const REVIEW_PERIOD: Duration = Duration::from_secs(60);

pub struct Arrivals {
    known: HashSet<i32>,
    next_review: Instant,
}

impl Arrivals {
    pub fn open(_ebpf: bool) -> Self {
        Self { known: HashSet::new(), next_review: Instant::now() }
    }

    pub fn source(&self) -> &'static str {
        "/proc"
    }

    pub fn period(&self) -> Duration {
        SCAN_PERIOD
    }

    /// Each new process, with a time since boot that it has run since at least.
    pub fn take(&mut self) -> Vec<(i32, Duration)> {
        if Instant::now() >= self.next_review {
            self.next_review = Instant::now() + REVIEW_PERIOD;
            self.known.clear();
        }
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let all = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        let known = std::mem::replace(&mut self.known, all);
        self.known.difference(&known).map(|&pid| (pid, Duration::ZERO)).collect()
    }
}
