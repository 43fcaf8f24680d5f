//! A sampler and a process tree on one target, polled no more often than they are worth.

use std::ops::Range;
use std::time::{Duration, Instant};

use nix::time::ClockId;

use super::sampling::{Sampler, Subject, Tier, Trigger};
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
    pub fn start(target: &Target, tiers: &[Tier], trigger: Trigger) -> Result<Self, Error> {
        let sampler =
            Sampler::attach(Subject { pid: target.pid(), held: target.is_held() }, tiers, trigger)?;
        let tree = Tree::new(target.pid(), target.is_launched());
        let started = Instant::now();
        target.release()?;
        Ok(Self { sampler, tree, started, next_scan: started })
    }

    /// Brings the tree up to date, if that is `urgent` or it has rested.
    ///
    /// Returns earlier stretches of delay that have come to light, in seconds from the start.
    pub fn scan(&mut self, urgent: bool) -> Vec<Range<f64>> {
        if !urgent && Instant::now() < self.next_scan {
            return Vec::new();
        }
        let before = own_cpu_time();
        let late = self.tree.scan();
        let rest = own_cpu_time().saturating_sub(before) * REST_PER_SCAN;
        self.next_scan = Instant::now() + rest.clamp(SHORTEST_REST, LONGEST_REST);
        let seconds = |moment: Instant| (moment - self.started).as_secs_f64();
        late.into_iter().map(|stretch| seconds(stretch.start)..seconds(stretch.end)).collect()
    }
}

fn own_cpu_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map_or(Duration::ZERO, Duration::from)
}
