//! Counts a program's threads and those of them that share its work, and finds the busiest thread of each stage.

use std::collections::{BTreeMap, HashMap};

use nix::unistd::Pid;

use crate::capture::Snapshot;
use crate::observe::{Process, run_seconds, threads_of};
use crate::sys::task_status::TaskStatus;

/// Between two looks, a busy thread runs for at least this share of what the busiest does.
const BUSY_SHARE: f64 = 0.25;
/// A number of busy threads counts if it lasted for this share of the CPU time.
const LASTING_SHARE: f64 = 0.15;
/// Threads that share a core have had even turns after this long.
const STRETCH_SECONDS: f64 = 0.2;
/// Further names share the last stage.
const MOST_STAGES: usize = 256;
/// No other stage of a stretch is likely to become its slowest.
const STAGES_KEPT: usize = 4;

#[derive(Debug, Clone, Copy, Default)]
struct Thread {
    stage: u32,
    /// Its CPU time at the last look, and when the open stretch began.
    seconds: f64,
    at_stretch_start: f64,
    /// How often it has blocked.
    switches: u64,
}

/// A stretch of the run.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Busiest {
    pub end: f64,
    /// Stages, each with the share of the stretch for which its busiest thread ran. The highest is first.
    pub stages: Vec<(u32, f64)>,
    /// How many of the threads that were alive at its end had been busy in it.
    pub threads: usize,
    /// The shares of all of those that were alive, summed.
    pub total: f64,
}

#[derive(Default)]
pub struct Threads {
    pub most: u32,
    pub stretches: Vec<Busiest>,
    /// How often the threads blocked while they were watched.
    pub switches: u64,
    /// The threads that ran between the last two looks, the busiest first, each with how often it blocked.
    pub active: Vec<(Pid, u64)>,
    /// `None` before the first look.
    known: Option<HashMap<Pid, Thread>>,
    stretch_start: f64,
    names: Vec<String>,
    /// The CPU time spent with each number of busy threads.
    seconds: BTreeMap<u32, f64>,
}

impl Threads {
    /// The stage of the processes that have this name.
    pub fn stage(&mut self, name: &str) -> u32 {
        let known = self.names.iter().position(|known| known == name);
        if known.is_none() && self.names.len() < MOST_STAGES {
            self.names.push(name.into());
        }
        known.unwrap_or(self.names.len() - 1) as u32
    }

    pub fn look(&mut self, elapsed: f64, processes: &[Process]) {
        let mut found = HashMap::new();
        for process in processes {
            let (pid, stage) = (Pid::from_raw(process.pid), self.stage(&process.name));
            for tid in threads_of(pid) {
                let before = self.known.as_ref().and_then(|known| known.get(&tid).copied());
                let seconds = run_seconds(pid, tid).unwrap_or(0.0);
                let switches = match before.filter(|before| before.seconds == seconds) {
                    Some(unchanged) => unchanged.switches,
                    None => {
                        TaskStatus::of(tid).map_or(0, |it| it.number("voluntary_ctxt_switches"))
                    }
                };
                found.insert(tid, Thread { stage, seconds, switches, at_stretch_start: 0.0 });
            }
        }
        self.note(elapsed, found);
    }

    /// Leaves out the times that a thread blocked only because a snapshot stopped it: once at either end, and twice for each call.
    pub fn note_snapshot(&mut self, snapshot: &Snapshot) {
        for (index, thread) in (0..).zip(&snapshot.process.threads) {
            let calls = snapshot.calls.iter().filter(|call| call.thread == index).count() as u64;
            let known = self.known.as_mut().and_then(|it| it.get_mut(&Pid::from_raw(thread.tid)));
            known.into_iter().for_each(|known| known.switches += 2 + 2 * calls);
        }
    }

    fn note(&mut self, elapsed: f64, mut found: HashMap<Pid, Thread>) {
        let mut lately = Vec::new();
        for (&tid, thread) in &mut found {
            // What the threads did before the first look is no part of the watch.
            let before = match &self.known {
                Some(known) => known.get(&tid).copied().unwrap_or_default(),
                None => Thread { at_stretch_start: thread.seconds, ..*thread },
            };
            thread.at_stretch_start = before.at_stretch_start;
            let switches = thread.switches.saturating_sub(before.switches);
            lately.push((thread.seconds - before.seconds, tid, switches));
        }
        lately.retain(|&(seconds, ..)| seconds > 0.0);
        lately.sort_by(|a, b| b.0.total_cmp(&a.0));
        let busy = lately.iter().filter(|each| each.0 >= BUSY_SHARE * lately[0].0).count();
        *self.seconds.entry(busy as u32).or_default() += lately.iter().map(|it| it.0).sum::<f64>();
        self.switches += lately.iter().map(|it| it.2).sum::<u64>();
        self.active = lately.into_iter().map(|(_, tid, switches)| (tid, switches)).collect();
        self.most = self.most.max(found.len() as u32);
        if self.known.is_none() {
            self.stretch_start = elapsed;
        } else if elapsed - self.stretch_start >= STRETCH_SECONDS {
            self.close_stretch(elapsed, &mut found);
        }
        self.known = Some(found);
    }

    fn close_stretch(&mut self, end: f64, threads: &mut HashMap<Pid, Thread>) {
        let length = end - std::mem::replace(&mut self.stretch_start, end);
        let (mut by_stage, mut shares) = (BTreeMap::<u32, f64>::new(), Vec::new());
        for thread in threads.values_mut() {
            let start = std::mem::replace(&mut thread.at_stretch_start, thread.seconds);
            let (most, share) =
                (by_stage.entry(thread.stage).or_default(), (thread.seconds - start) / length);
            *most = most.max(share);
            shares.push(share);
        }
        let mut stages = Vec::from_iter(by_stage.into_iter().filter(|&(_, share)| share > 0.0));
        stages.sort_by(|a, b| b.1.total_cmp(&a.1));
        stages.truncate(STAGES_KEPT);
        let least = stages.first().map_or(f64::INFINITY, |busiest| BUSY_SHARE * busiest.1);
        let total = shares.iter().sum();
        let threads = shares.into_iter().filter(|&share| share >= least).count();
        self.stretches.push(Busiest { end, stages, threads, total });
    }

    /// The most that were busy together for a good part of the run.
    pub fn busy(&self) -> u32 {
        let mut needed = LASTING_SHARE * self.seconds.values().sum::<f64>();
        let lasting = self.seconds.iter().rev().find(|&(_, seconds)| {
            needed -= seconds;
            needed <= 0.0
        });
        lasting.map_or(1, |(&busy, _)| busy.max(1))
    }
}

#[test]
fn idle_threads_and_a_brief_burst_are_not_busy() {
    let (mut threads, mut ran) = (Threads::default(), [5.0; 6]);
    let pool = [0.0, 1.0, 0.75, 0.5, 0.0, 0.0];
    let steps = [[0.0; 6], [0.125; 6], [1.0, 0.0, 0.0, 0.0, 0.0, 0.0], pool, pool];
    for (second, step) in (0..).zip(steps) {
        ran = std::array::from_fn(|thread| ran[thread] + step[thread]);
        let thread = |(tid, seconds): (i32, f64)| {
            (Pid::from_raw(tid), Thread { stage: u32::from(tid > 3), seconds, ..Thread::default() })
        };
        threads.note(f64::from(second), (1..).zip(ran).map(thread).collect());
    }
    assert_eq!((threads.most, threads.busy()), (6, 3));
    assert_eq!(
        threads.stretches[3],
        Busiest { end: 4.0, stages: vec![(0, 1.0), (1, 0.5)], threads: 3, total: 2.25 }
    );
}
