//! How busy the cores are that the program may run on.

use std::time::{Duration, Instant};

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use procfs::{CurrentSI, KernelStats};

use crate::observe::Observation;
use crate::replay;
use crate::sys::affinity::{allowed, members};
use crate::sys::cpu_clock::CpuClock;

/// Over some stretch of time.
#[derive(Debug, Clone, Copy)]
pub struct Load {
    pub cores: u32,
    /// How many of them were idle, on average.
    pub idle: f64,
    /// How many the recorder kept busy.
    pub own: f64,
}

impl Load {
    /// Takes out the time for which the program was suspended, in which other programs are taken to have run as before.
    pub fn while_running(self, run: &Observation) -> Self {
        let share = run.suspended / (run.elapsed + run.suspended);
        let own = self.own / (1.0 - share);
        let freed = share * (own + (run.user + run.kernel) / run.elapsed);
        Self { idle: (self.idle - freed).max(0.0), own, ..self }
    }
}

/// Measures the load since it was made.
#[derive(Clone, Copy)]
pub struct LoadMeter {
    cores: CpuSet,
    since: Instant,
    idle_seconds: f64,
    own_seconds: f64,
    /// Whether the recorder has no other cores to go to.
    pub shares_cores: bool,
}

/// The recorder's CPU time, with that of its replays.
pub fn own_seconds() -> f64 {
    CpuClock::Exact.read(Pid::this()).unwrap_or(0.0) + replay::sandbox_seconds()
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
            own_seconds: own_seconds(),
            shares_cores: allowed().into_iter().all(|core| cores.is_set(core) == Ok(true)),
        }
    }

    pub fn age(&self) -> Duration {
        self.since.elapsed()
    }

    /// Reads it, and starts it afresh.
    pub fn lap(&mut self) -> Load {
        let load = self.read();
        self.idle_seconds += load.idle * self.age().as_secs_f64();
        (self.since, self.own_seconds) = (Instant::now(), own_seconds());
        load
    }

    pub fn read(&self) -> Load {
        let idle =
            (idle_seconds(&self.cores) - self.idle_seconds) / self.since.elapsed().as_secs_f64();
        let own = if self.shares_cores { own_seconds() - self.own_seconds } else { 0.0 };
        let own = own / self.age().as_secs_f64();
        Load { cores: members(&self.cores).count().max(1) as u32, idle, own }
    }
}
