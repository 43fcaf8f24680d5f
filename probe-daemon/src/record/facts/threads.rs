//! Counts a program's threads, and those of them that share its work.

use std::collections::{BTreeMap, HashMap};

use nix::unistd::Pid;

use crate::observe::{run_seconds, threads_of};

/// Between two looks, a busy thread runs for at least this share of what the busiest does.
const BUSY_SHARE: f64 = 0.25;
/// A number of busy threads counts if it lasted for this share of the CPU time.
const LASTING_SHARE: f64 = 0.15;

#[derive(Default)]
pub struct Threads {
    pub most: u32,
    /// Each thread's CPU time at the last look.
    ran: HashMap<Pid, f64>,
    /// The CPU time spent with each number of busy threads.
    seconds: BTreeMap<u32, f64>,
}

impl Threads {
    pub fn look(&mut self, pids: &[Pid]) {
        let of_process = |&pid: &Pid| {
            let ran = move |thread| (thread, run_seconds(pid, thread).unwrap_or(0.0));
            threads_of(pid).into_iter().map(ran)
        };
        self.note(pids.iter().flat_map(of_process).collect());
    }

    fn note(&mut self, ran: HashMap<Pid, f64>) {
        let lately = ran.iter().filter_map(|(thread, now)| Some(now - self.ran.get(thread)?));
        let lately: Vec<_> = lately.filter(|&seconds| seconds > 0.0).collect();
        let busiest = lately.iter().copied().fold(0.0, f64::max);
        let busy = lately.iter().filter(|&&seconds| seconds >= BUSY_SHARE * busiest).count();
        *self.seconds.entry(busy as u32).or_default() += lately.iter().sum::<f64>();
        self.most = self.most.max(ran.len() as u32);
        self.ran = ran;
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
    let (mut threads, mut ran) = (Threads::default(), [0.0; 6]);
    let pool = [0.01, 1.0, 0.9, 0.8, 0.0, 0.0];
    for step in [[0.0; 6], [0.1; 6], [1.0, 0.0, 0.0, 0.0, 0.0, 0.0], pool, pool] {
        ran = std::array::from_fn(|thread| ran[thread] + step[thread]);
        threads.note((1..).map(Pid::from_raw).zip(ran).collect());
    }
    assert_eq!((threads.most, threads.busy()), (6, 3));
}
