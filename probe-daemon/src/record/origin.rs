//! Works out how long the run would have taken at the origin with nobody else there, the recorder included.

use std::collections::BTreeMap;

use super::load::Load;
use super::overhead::Lost;
use crate::model::{Concurrency, Interval, TimeSplit};

/// CPU time advances in ticks, so parallelism is judged over stretches at least this long.
const STRETCH_SECONDS: f64 = 0.2;
/// Up to this many threads wanting a core count as one.
const SERIAL: f64 = 1.06;
/// Degrees of parallelism are told apart in steps of this.
pub const LEVEL_STEP: f64 = 0.25;
/// The share of the run that must have gone to other programs before the user is told.
const NOTEWORTHY: f64 = 0.1;

#[derive(Debug)]
pub struct Times {
    pub seconds: f64,
    pub split: TimeSplit,
    pub concurrency: Vec<Concurrency>,
    pub stretches: Vec<BusyStretch>,
    /// As the clock showed it.
    elapsed: f64,
    /// The part of that in which the program waited for cores that others held.
    crowded_out: f64,
}

/// A stretch of the run, which ended at the elapsed time `end`.
#[derive(Debug, Clone, Copy)]
pub struct BusyStretch {
    pub end: f64,
    pub elapsed: f64,
    /// The time for which it kept a core busy, without other programs.
    pub seconds: f64,
    /// How many threads ran in that time, and how many were ready to.
    pub running: f64,
    pub wanted: f64,
}

#[derive(Default, Clone, Copy)]
struct Stretch {
    elapsed: f64,
    cpu: f64,
    delay: f64,
}

fn stretches(intervals: &[Interval]) -> Vec<Stretch> {
    let mut stretches = vec![Stretch::default()];
    for interval in intervals {
        let open = stretches.pop_if(|last| last.elapsed < STRETCH_SECONDS).unwrap_or_default();
        stretches.push(Stretch {
            elapsed: open.elapsed + interval.elapsed,
            cpu: open.cpu + interval.user + interval.kernel,
            delay: open.delay + interval.delay,
        });
    }
    stretches.retain(|stretch| stretch.elapsed > 0.0);
    stretches
}

pub fn account(intervals: &[Interval], load: Load, lost: Lost) -> Times {
    let total = |part: fn(&Interval) -> f64| intervals.iter().map(part).sum::<f64>();
    let (elapsed, user, kernel) = (total(|i| i.elapsed), total(|i| i.user), total(|i| i.kernel));
    // Threads that wait for a core would have had these too, had other programs not taken them. The recorder
    // mostly uses cores that the program leaves, and `lost` has the rest.
    let cores = f64::from(load.cores);
    let foreign =
        (cores - load.idle - load.own - (user + kernel) / elapsed).clamp(0.0, 0.95 * cores);

    tracing::debug!(?load, foreign, "the origin's load");

    let (mut waiting, mut stolen, mut levels) = (0.0, 0.0, BTreeMap::<u64, (f64, f64)>::new());
    let (mut busy_stretches, mut between_bursts) = (Vec::<BusyStretch>::new(), 0.0);
    for Stretch { elapsed, cpu, delay } in stretches(intervals) {
        let wanted = (cpu + delay) / elapsed;
        let mut threads = 1.0;
        if wanted <= SERIAL {
            waiting += elapsed - cpu - delay;
            stolen += cpu * load.steal_time;
        } else {
            let wanted = wanted + cpu * load.steal_time / elapsed;
            // Other programs come and go, and `foreign` is only their average.
            let room = (cpu / elapsed * cores / (cores - foreign)).min(cores.max(cpu / elapsed));
            threads = wanted.min(room).max(1.0);
            // Many threads in bursts can still leave every core idle for a time.
            between_bursts += (elapsed * (cores - foreign) / cores - cpu).max(0.0);
        }
        let end = busy_stretches.last().map_or(0.0, |last| last.end) + elapsed;
        let wanted = if wanted <= SERIAL { 1.0 } else { wanted };
        let (seconds, running) = (cpu / threads, threads);
        busy_stretches.push(BusyStretch { end, elapsed, seconds, running, wanted });
        let (cpu_seconds, seconds) =
            levels.entry((threads / LEVEL_STEP).round() as u64).or_default();
        *cpu_seconds += cpu;
        *seconds += cpu / threads;
    }
    // A stretch in which other programs took more than their average looks the same, but leaves no core idle.
    let between_bursts = f64::min(between_bursts, elapsed * (load.idle + load.own) / cores);
    // A single core was not idle while the recorder had it.
    let recorder = if load.cores == 1 { load.own * elapsed - lost.pauses } else { 0.0 };
    let displaced = recorder.clamp(0.0, between_bursts);
    waiting += between_bursts - displaced;
    // What a hypervisor took looked like waiting, unless this kernel counts it as CPU time.
    waiting -= stolen.min(waiting.max(0.0));
    let busy = levels.values().map(|(_, seconds)| seconds).sum::<f64>();
    let crowded_out = elapsed - busy - waiting - displaced;

    // The recorder's pauses looked like waiting, its page faults like kernel time, and its samples like user time.
    // On a busy machine the program also stood still whenever the recorder, tracing it, waited for a core.
    let stood_still = lost.pauses
        + (lost.faults - kernel).max(0.0)
        + lost.traced * (crowded_out / elapsed).max(0.0);
    let split = TimeSplit {
        user: (user - lost.sampling).max(user / 2.0),
        kernel: (kernel - lost.faults).max(0.0),
        waiting: (waiting - stood_still).max(0.0),
    };
    let kept = (split.user + split.kernel) / (user + kernel);
    // While the recorder shared its cores, the program's threads either went without, or spun.
    // And among many busy threads, a pause looked like less parallelism.
    let hidden_pauses = (lost.pauses - waiting.max(0.0)).max(0.0);
    let uncrowded = (1.0 - (lost.crowding + hidden_pauses) / busy).max(0.5);
    let level = |&(cpu, seconds): &(f64, f64)| {
        // A lone thread's wait for its core has been left out already.
        let uncrowded = if cpu / seconds > SERIAL { uncrowded } else { 1.0 };
        let threads = (cpu / seconds / uncrowded).min(cores).max(cpu / seconds).max(1.0);
        Concurrency { threads, cpu_seconds: threads * seconds * uncrowded * kept }
    };
    for stretch in busy_stretches.iter_mut().filter(|stretch| stretch.running > SERIAL) {
        let cpu = stretch.seconds * stretch.running;
        stretch.running = level(&(cpu, stretch.seconds)).threads;
        stretch.seconds = cpu / stretch.running;
    }
    let concurrency: Vec<_> = levels.values().filter(|(cpu, _)| *cpu > 0.0).map(level).collect();
    let busy: f64 = concurrency.iter().map(|level| level.cpu_seconds / level.threads).sum();
    Times {
        seconds: busy + split.waiting,
        split,
        concurrency,
        stretches: busy_stretches,
        elapsed,
        crowded_out,
    }
}

impl Times {
    pub fn note(&self) -> Option<String> {
        (self.crowded_out > NOTEWORTHY * self.elapsed).then(|| {
            format!(
                "the origin was busy: the run took {:.1} s there, and the {:.1} s that it waited for a core are left out",
                self.elapsed, self.crowded_out
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ten seconds of run, in which each second holds this much CPU time and delay.
    fn steady(cpu: f64, delay: f64, load: Load, lost: Lost) -> Times {
        let interval = Interval {
            elapsed: 0.05,
            user: 0.05 * cpu,
            delay: 0.05 * delay,
            ..Interval::default()
        };
        account(&vec![interval; 200], load, lost)
    }

    fn rounded(times: &Times) -> [f64; 3] {
        [times.seconds, times.split.waiting, times.concurrency[0].threads]
            .map(|value| (value * 100.0).round() / 100.0)
    }

    const fn two_cores(idle: f64) -> Load {
        Load { cores: 2, idle, own: 0.0, steal_time: 0.0 }
    }

    #[test]
    fn sleep_is_waiting_and_the_recorders_pauses_are_not() {
        let lost = Lost { pauses: 0.5, ..Lost::default() };
        assert_eq!(rounded(&steady(0.5, 0.0, two_cores(1.5), lost)), [9.5, 4.5, 1.0]);
    }

    #[test]
    fn time_lost_to_other_programs_is_left_out() {
        let serial = steady(0.5, 0.5, two_cores(0.0), Lost::default());
        assert_eq!(rounded(&serial), [5.0, 0.0, 1.0]);
        assert!(serial.note().is_some());
        assert_eq!(rounded(&steady(1.0, 1.0, two_cores(0.0), Lost::default())), [5.0, 0.0, 2.0]);
    }

    #[test]
    fn a_neighbour_that_comes_and_goes_gives_the_program_no_more_cores_than_there_are() {
        let second =
            |user| Interval { elapsed: 1.0, user, delay: 2.0 - user, ..Interval::default() };
        let load = Load { cores: 1, idle: 0.0, own: 0.0, steal_time: 0.0 };
        let times = account(&[second(1.0), second(0.5)], load, Lost::default());
        assert_eq!(rounded(&times), [1.5, 0.0, 1.0]);
    }

    #[test]
    fn time_that_a_hypervisor_took_is_left_out_and_sleep_beside_it_is_kept() {
        let robbed = |cpu, idle, steal_time| {
            steady(cpu, 0.0, Load { steal_time, ..two_cores(idle) }, Lost::default())
        };
        assert_eq!(rounded(&robbed(0.8, 1.0, 0.25)), [8.0, 0.0, 1.0]);
        assert!(robbed(0.8, 1.0, 0.25).note().is_some());
        assert_eq!(rounded(&robbed(0.4, 1.5, 0.25)), [9.0, 5.0, 1.0]);
        assert_eq!(rounded(&robbed(1.6, 0.0, 0.25)), [8.0, 0.0, 2.0]);
        // Some kernels count it as the thread's CPU time.
        assert_eq!(rounded(&robbed(1.0, 1.0, 0.25)), [10.0, 0.0, 1.0]);
        assert_eq!(rounded(&robbed(2.0, 0.0, 0.25)), [10.0, 0.0, 2.0]);
    }

    #[test]
    fn the_recorders_work_on_a_spare_core_makes_no_busy_origin() {
        let times = steady(1.2, 0.3, Load { own: 0.4, ..two_cores(0.4) }, Lost::default());
        assert_eq!(rounded(&times), [10.0, 0.0, 1.2]);
        assert!(times.note().is_none());
    }

    #[test]
    fn the_recorders_work_on_the_programs_cores_is_left_out() {
        let lost = Lost { crowding: 1.0, ..Lost::default() };
        let times = steady(1.9, 0.1, Load { own: 0.1, ..two_cores(0.0) }, lost);
        assert_eq!(rounded(&times), [9.0, 0.0, 2.0]);
        let serial =
            steady(0.9, 0.1, Load { cores: 1, idle: 0.0, own: 0.1, steal_time: 0.0 }, lost);
        assert_eq!(rounded(&serial), [9.0, 0.0, 1.0]);
    }

    #[test]
    fn threads_that_queue_behind_the_recorder_are_not_asleep() {
        let load = Load { cores: 1, idle: 0.0, own: 0.15, steal_time: 0.0 };
        let times = steady(0.85, 1.15, load, Lost { crowding: 1.0, ..Lost::default() });
        assert_eq!(rounded(&times), [8.5, 0.0, 1.0]);
        assert!(times.note().is_none());
    }

    #[test]
    fn pauses_of_a_program_that_fills_the_cores_are_left_out() {
        let lost = Lost { pauses: 1.0, ..Lost::default() };
        let times = steady(1.8, 0.0, Load { own: 0.1, ..two_cores(0.1) }, lost);
        assert_eq!(rounded(&times), [9.0, 0.0, 2.0]);
    }

    #[test]
    fn sleep_between_bursts_of_many_threads_is_waiting() {
        let bursts = steady(0.6, 1.8, two_cores(1.4), Lost::default());
        assert_eq!(rounded(&bursts), [10.0, 4.0, 1.0]);
        assert!(bursts.note().is_none());
    }

    #[test]
    fn time_lost_to_its_own_threads_is_kept() {
        let crowded = steady(1.8, 3.0, two_cores(0.2), Lost::default());
        assert_eq!(rounded(&crowded), [10.0, 0.0, 1.8]);
        assert!(crowded.note().is_none());
    }
}
