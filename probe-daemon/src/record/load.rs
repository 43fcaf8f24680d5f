//! How busy the cores are that the program may run on.

use std::time::{Duration, Instant};

use nix::sched::{CpuSet, sched_getaffinity};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::unistd::Pid;
use procfs::{CurrentSI, KernelStats};

use crate::sys::affinity::members;

/// Over some stretch of time.
#[derive(Debug, Clone, Copy)]
pub struct Load {
    pub cores: u32,
    /// How many of them were idle, on average.
    pub idle: f64,
    /// How many the recorder kept busy.
    pub own: f64,
}

/// Measures the load since it was made.
#[derive(Clone, Copy)]
pub struct LoadMeter {
    cores: CpuSet,
    since: Instant,
    idle_seconds: f64,
    /// The recorder's CPU time at the start, and when it was last noted.
    own_seconds: [f64; 2],
}

/// With the replays that have ended.
fn own_seconds() -> f64 {
    let usages = [UsageWho::RUSAGE_SELF, UsageWho::RUSAGE_CHILDREN].into_iter().flat_map(getrusage);
    usages.map(|usage| (usage.user_time() + usage.system_time()).num_microseconds()).sum::<i64>()
        as f64
        / 1e6
}

fn idle_seconds(cores: &CpuSet) -> f64 {
    let all = KernelStats::current().map(|stats| stats.cpu_time).unwrap_or_default();
    let idle = members(cores)
        .filter_map(|core| all.get(core))
        .map(|time| time.idle_ms() + time.iowait_ms().unwrap_or(0));
    idle.sum::<u64>() as f64 / 1e3
}

impl LoadMeter {
    pub fn for_cores_of(pid: Pid) -> Self {
        let cores = sched_getaffinity(pid).unwrap_or_default();
        Self {
            cores,
            since: Instant::now(),
            idle_seconds: idle_seconds(&cores),
            own_seconds: [own_seconds(); 2],
        }
    }

    /// Call this only while the program runs: once it has ended, its time counts as a child's.
    pub fn note_own_time(&mut self) {
        self.own_seconds[1] = own_seconds();
    }

    pub fn age(&self) -> Duration {
        self.since.elapsed()
    }

    /// Reads it, and starts it afresh.
    pub fn lap(&mut self) -> Load {
        let load = self.read();
        self.idle_seconds += load.idle * self.age().as_secs_f64();
        (self.since, self.own_seconds[0]) = (Instant::now(), self.own_seconds[1]);
        load
    }

    pub fn read(&self) -> Load {
        let idle =
            (idle_seconds(&self.cores) - self.idle_seconds) / self.since.elapsed().as_secs_f64();
        let own = (self.own_seconds[1] - self.own_seconds[0]) / self.age().as_secs_f64();
        Load { cores: members(&self.cores).count().max(1) as u32, idle, own }
    }
}
