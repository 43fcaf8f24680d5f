//! How busy the cores are that the program may run on.

use std::time::{Duration, Instant};

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

use crate::observe::Observation;
use crate::replay;
use crate::sys::affinity::{allowed, members};
use crate::sys::core_times::CoreTimes;
use crate::sys::cpu_clock::CpuClock;

/// The step in which the kernel reports what cores have done.
const TICK_SECONDS: f64 = 0.01;

/// Over some stretch of time.
#[derive(Debug, Clone, Copy)]
pub struct Load {
    pub cores: u32,
    /// How many of them were idle, on average.
    pub idle: f64,
    /// How many the recorder kept busy.
    pub own: f64,
    /// How long a hypervisor held a core up for each second that it ran. No clock of a thread's shows that.
    pub steal_time: f64,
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
    spent: CoreTimes,
    own_seconds: f64,
    /// Whether the recorder has no other cores to go to.
    pub shares_cores: bool,
}

/// The recorder's CPU time, with that of its replays.
pub fn own_seconds() -> f64 {
    CpuClock::Exact.read(Pid::this()).unwrap_or(0.0) + replay::sandbox_seconds()
}

impl LoadMeter {
    pub fn for_cores_of(pid: Pid) -> Self {
        let cores = sched_getaffinity(pid).unwrap_or_default();
        Self {
            cores,
            since: Instant::now(),
            spent: CoreTimes::of(&cores),
            own_seconds: own_seconds(),
            shares_cores: allowed().into_iter().all(|core| cores.is_set(core) == Ok(true)),
        }
    }

    pub fn age(&self) -> Duration {
        self.since.elapsed()
    }

    /// Reads it, and starts it afresh.
    pub fn lap(&mut self) -> Load {
        let spent = CoreTimes::of(&self.cores);
        let load = self.until(spent);
        (self.since, self.spent, self.own_seconds) = (Instant::now(), spent, own_seconds());
        load
    }

    pub fn read(&self) -> Load {
        self.until(CoreTimes::of(&self.cores))
    }

    fn until(&self, now: CoreTimes) -> Load {
        let own = if self.shares_cores { own_seconds() - self.own_seconds } else { 0.0 };
        let age = self.age().as_secs_f64();
        Load {
            cores: members(&self.cores).count().max(1) as u32,
            idle: (now.idle - self.spent.idle).max(0.0) / age,
            own: own / age,
            steal_time: (now.stolen - self.spent.stolen).max(0.0)
                / (now.running - self.spent.running).max(TICK_SECONDS),
        }
    }
}

#[test]
fn steal_time_is_shared_among_all_that_ran() {
    let meter = LoadMeter::for_cores_of(Pid::this());
    let CoreTimes { idle, running, stolen } = meter.spent;
    let later = CoreTimes { idle, running: running + 8.0, stolen: stolen + 2.0 };
    assert!((meter.until(later).steal_time - 0.25).abs() < 1e-6);
    assert_eq!(meter.until(meter.spent).steal_time, 0.0);
}
