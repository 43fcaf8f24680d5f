//! How busy the cores are that the program may run on.

use std::time::{Duration, Instant};

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

use crate::replay;
use crate::sys::affinity::{allowed, members};
use crate::sys::core_times::CoreTimes;
use crate::sys::cpu_clock::CpuClock;

/// The step in which the kernel reports what cores have done.
const TICK_SECONDS: f64 = 0.01;
const LEAST_TICKS: f64 = 30.0;
const RARE_READINGS: Duration = Duration::from_millis(500);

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
        let now = self.afresh();
        std::mem::replace(self, now).until(&now)
    }

    pub fn read(&self) -> Load {
        self.until(&self.afresh())
    }

    fn afresh(&self) -> Self {
        let spent = CoreTimes::of(&self.cores);
        Self { since: Instant::now(), spent, own_seconds: own_seconds(), ..*self }
    }

    /// Forgets the time between the starts of two later meters.
    fn leave_out(&mut self, from: &Self, to: &Self) {
        self.since += to.since - from.since;
        self.own_seconds += to.own_seconds - from.own_seconds;
        self.spent.idle += to.spent.idle - from.spent.idle;
        self.spent.running += to.spent.running - from.spent.running;
        self.spent.stolen += to.spent.stolen - from.spent.stolen;
    }

    /// Up to the start of a `later` meter.
    fn until(&self, later: &Self) -> Load {
        let own = if self.shares_cores { later.own_seconds - self.own_seconds } else { 0.0 };
        let (age, now) = ((later.since - self.since).as_secs_f64().max(f64::EPSILON), later.spent);
        Load {
            cores: members(&self.cores).count().max(1) as u32,
            idle: (now.idle - self.spent.idle).max(0.0) / age,
            own: own / age,
            steal_time: (now.stolen - self.spent.stolen).max(0.0)
                / (now.running - self.spent.running).max(TICK_SECONDS),
        }
    }
}

/// Measures the load while the program is not suspended. A scheduler suspends a job in order to run another.
pub struct RunningLoad {
    whole: LoadMeter,
    /// Since the last reading, at which the program had used so much CPU time.
    latest: (LoadMeter, f64),
    /// The program's CPU time in what has been left out.
    left_out: f64,
    suspended: Duration,
    resumed: Option<Instant>,
}

impl RunningLoad {
    pub fn new(meter: LoadMeter) -> Self {
        Self {
            whole: meter,
            latest: (meter, 0.0),
            left_out: 0.0,
            suspended: Duration::ZERO,
            resumed: None,
        }
    }

    /// The program has been `suspended` for so long in all. If that has grown, all since the last reading is left out.
    pub fn look(&mut self, suspended: Duration, cpu_seconds: impl FnOnce() -> f64) {
        let has_resumed = suspended > std::mem::replace(&mut self.suspended, suspended);
        self.resumed = has_resumed.then(Instant::now).or(self.resumed);
        // Readings are dear on many cores, so they are frequent only soon after a suspension.
        let (before, cpu_before) = self.latest;
        if self.resumed.is_some_and(|it| it.elapsed() < RARE_READINGS)
            || before.age() >= RARE_READINGS
        {
            self.latest = (before.afresh(), cpu_seconds());
        }
        if has_resumed {
            self.whole.leave_out(&before, &self.latest.0);
            self.left_out += self.latest.1 - cpu_before;
        }
    }

    /// Over a run in which the program used `cpu_seconds` in `elapsed` ones.
    pub fn read(&self, cpu_seconds: f64, elapsed: f64) -> Load {
        let (load, age) = (self.whole.read(), self.whole.age().as_secs_f64());
        match self.resumed {
            None => load,
            Some(_) => {
                load.for_whole_run(age, (cpu_seconds - self.left_out) / age, cpu_seconds / elapsed)
            }
        }
    }
}

impl Load {
    /// It was measured for some `seconds`, in which the program kept so many cores `busy`, and not the `usual` number.
    /// Other programs are taken to have run alike for the rest, and to be absent if there was no time to see them.
    fn for_whole_run(self, seconds: f64, busy: f64, usual: f64) -> Self {
        if seconds < LEAST_TICKS * TICK_SECONDS {
            let idle = (f64::from(self.cores) - usual).max(0.0);
            return Self { idle, own: 0.0, steal_time: 0.0, ..self };
        }
        Self { idle: (self.idle + busy - usual).max(0.0), ..self }
    }
}

#[test]
fn a_parallel_start_that_alone_was_measured_is_not_taken_for_other_programs() {
    let full = Load { cores: 2, idle: 0.0, own: 0.0, steal_time: 0.0 };
    let idle = |seconds, busy| full.for_whole_run(seconds, busy, 1.25).idle;
    assert_eq!([idle(1.0, 2.0), idle(1.0, 1.5), idle(0.01, 0.0)], [0.75, 0.25, 0.75]);
}

#[test]
fn what_ran_during_a_suspension_is_left_out() {
    let mut meter = LoadMeter::for_cores_of(Pid::this());
    let after = |seconds: u64, idle: f64| LoadMeter {
        since: meter.since + Duration::from_secs(seconds),
        spent: CoreTimes { idle: meter.spent.idle + idle, ..meter.spent },
        ..meter
    };
    // One core is idle for two seconds, none for the next four, and one for the last two.
    let [suspended, resumed, end] = [after(2, 2.0), after(6, 2.0), after(8, 4.0)];
    assert!((meter.until(&end).idle - 0.5).abs() < 1e-6);
    meter.leave_out(&suspended, &resumed);
    assert!((meter.until(&end).idle - 1.0).abs() < 1e-6);
}

#[test]
fn steal_time_is_shared_among_all_that_ran() {
    let meter = LoadMeter::for_cores_of(Pid::this());
    let CoreTimes { idle, running, stolen } = meter.spent;
    let spent = CoreTimes { idle, running: running + 8.0, stolen: stolen + 2.0 };
    assert!((meter.until(&LoadMeter { spent, ..meter }).steal_time - 0.25).abs() < 1e-6);
    assert_eq!(meter.until(&meter).steal_time, 0.0);
}
