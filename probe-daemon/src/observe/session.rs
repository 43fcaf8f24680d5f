//! A sampler and a process tree on one target, polled no more often than they are worth.

use std::time::{Duration, Instant};

use nix::time::ClockId;

use super::sampling::{Hit, Sampler};
use super::usage::Tree;
use super::{Error, Target};

/// A scan of the tree is followed by a rest this many times as long, within the bounds below.
const REST_PER_SCAN: u32 = 200;
const SHORTEST_REST: Duration = Duration::from_millis(10);
const LONGEST_REST: Duration = Duration::from_millis(100);

pub struct Session {
    pub sampler: Sampler,
    pub tree: Tree,
    pub started: Instant,
    next_scan: Instant,
}

impl Session {
    /// With `instructions_per_sample`, only an instruction counter will do as the source.
    pub fn start(target: &Target, instructions_per_sample: Option<u64>) -> Result<Self, Error> {
        let sampler = Sampler::attach(target, instructions_per_sample)?;
        let tree = Tree::new(target.pid(), target.is_launched());
        let started = Instant::now();
        target.release()?;
        Ok(Self { sampler, tree, started, next_scan: started })
    }

    /// Returns new samples, oldest first. Polled `thoroughly`, it leaves none behind, and the tree is up to date.
    pub fn poll(&mut self, thoroughly: bool) -> Vec<Hit> {
        if thoroughly || Instant::now() >= self.next_scan {
            let before = own_cpu_time();
            self.tree.scan();
            let rest = own_cpu_time().saturating_sub(before) * REST_PER_SCAN;
            self.next_scan = Instant::now() + rest.clamp(SHORTEST_REST, LONGEST_REST);
        }
        self.sampler.poll(&self.tree, thoroughly)
    }
}

fn own_cpu_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map_or(Duration::ZERO, Duration::from)
}
