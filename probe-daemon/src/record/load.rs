//! How busy the cores are that the program may run on.

use std::time::{Duration, Instant};

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use procfs::{CpuTime, CurrentSI, KernelStats};

use crate::observe::Observation;
use crate::replay;
use crate::sys::affinity::{allowed, members};
use crate::sys::cpu_clock::CpuClock;

/// The kernel counts in hundredths of a second, so fewer busy cores than this are its rounding.
const LEAST_BUSY_CORES: f64 = 0.01;

/// Over some stretch of time.
#[derive(Debug, Clone, Copy)]
pub struct Load {
    pub cores: u32,
    /// How many of them were idle, on average.
    pub idle: f64,
    /// How many the recorder kept busy.
    pub own: f64,
    /// How many had work, but were kept from running by a hypervisor.
    pub stolen: f64,
}

impl Load {
    /// Takes out the time for which the program was suspended, in which other programs are taken to have run as before.
    pub fn while_running(self, run: &Observation) -> Self {
        let share = run.suspended / (run.elapsed + run.suspended);
        let own = self.own / (1.0 - share);
        let freed = share * (own + (run.user + run.kernel) / run.elapsed);
        Self {
            idle: (self.idle - freed).max(0.0),
            own,
            stolen: self.stolen / (1.0 - share),
            ..self
        }
    }

    /// How long a thread stood still on its core for each second that it ran. No clock of the thread's shows that.
    pub fn theft(self) -> f64 {
        self.stolen / (f64::from(self.cores) - self.idle - self.stolen).max(LEAST_BUSY_CORES)
    }
}

/// Measures the load since it was made.
#[derive(Clone, Copy)]
pub struct LoadMeter {
    cores: CpuSet,
    since: Instant,
    unused: Unused,
    own_seconds: f64,
    /// Whether the recorder has no other cores to go to.
    pub shares_cores: bool,
}

/// The recorder's CPU time, with that of its replays.
pub fn own_seconds() -> f64 {
    CpuClock::Exact.read(Pid::this()).unwrap_or(0.0) + replay::sandbox_seconds()
}

/// Seconds since boot in which cores ran nothing.
#[derive(Clone, Copy)]
struct Unused {
    idle: f64,
    stolen: f64,
}

impl Unused {
    fn of(cores: &CpuSet) -> Self {
        let all = KernelStats::current().map(|stats| stats.cpu_time).unwrap_or_default();
        let seconds = |milliseconds: fn(&CpuTime) -> u64| {
            members(cores).filter_map(|core| all.get(core)).map(milliseconds).sum::<u64>() as f64
                / 1e3
        };
        Self {
            idle: seconds(|time| time.idle_ms() + time.iowait_ms().unwrap_or(0)),
            stolen: seconds(|time| time.steal_ms().unwrap_or(0)),
        }
    }
}

impl LoadMeter {
    pub fn for_cores_of(pid: Pid) -> Self {
        let cores = sched_getaffinity(pid).unwrap_or_default();
        Self {
            cores,
            since: Instant::now(),
            unused: Unused::of(&cores),
            own_seconds: own_seconds(),
            shares_cores: allowed().into_iter().all(|core| cores.is_set(core) == Ok(true)),
        }
    }

    pub fn age(&self) -> Duration {
        self.since.elapsed()
    }

    /// Reads it, and starts it afresh.
    pub fn lap(&mut self) -> Load {
        let unused = Unused::of(&self.cores);
        let load = self.until(unused);
        (self.since, self.unused, self.own_seconds) = (Instant::now(), unused, own_seconds());
        load
    }

    pub fn read(&self) -> Load {
        self.until(Unused::of(&self.cores))
    }

    fn until(&self, now: Unused) -> Load {
        let own = if self.shares_cores { own_seconds() - self.own_seconds } else { 0.0 };
        let age = self.age().as_secs_f64();
        Load {
            cores: members(&self.cores).count().max(1) as u32,
            idle: (now.idle - self.unused.idle) / age,
            own: own / age,
            stolen: (now.stolen - self.unused.stolen).max(0.0) / age,
        }
    }
}
