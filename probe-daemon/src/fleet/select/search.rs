//! Searches for the set of workers whose schedule ends soonest.
//!
//! Workers are put in an order of merit and every candidate is a prefix of it.

use std::collections::HashMap;

use super::schedule::{Schedule, Worker, schedule};
use super::{Cause, Error};

/// Up to this many prefixes are all tried. Of more, a grid is tried, and then a finer one around its best.
const EXHAUSTIVE: usize = 256;
const GRID: usize = 16;
/// Two times that differ by less than this share differ by rounding alone.
const ROUNDING: f64 = 1e-9;

/// Indices into the workers. `used` is in the order in which the master first serves them.
pub struct Choice {
    pub used: Vec<usize>,
    pub discarded: Vec<(usize, Cause)>,
}

impl Choice {
    fn narrow(&mut self, kept: Vec<usize>, cause: Cause) {
        let staying: std::collections::HashSet<_> = kept.iter().collect();
        let leaving = self.used.iter().filter(|index| !staying.contains(index));
        self.discarded.extend(leaving.map(|&index| (index, cause)));
        self.used = kept;
    }
}

pub fn sooner(time: f64, other: f64) -> bool {
    time < other * (1.0 - ROUNDING)
}

pub fn choose(workers: &[Worker], tasks: u64, min_efficiency: f64) -> Result<Choice, Error> {
    let mut by_speed: Vec<_> = (0..workers.len()).collect();
    by_speed.sort_by(|&a, &b| workers[a].cycle().total_cmp(&workers[b].cycle()));
    let busy = busy_shares(workers, &by_speed);
    let mut choice = Choice { used: by_speed, discarded: Vec::new() };
    let fed = choice.used.iter().copied().filter(|&index| busy[index] > 0.0).collect();
    choice.narrow(fed, Cause::Link);

    let mut search = Search { workers, tasks, least_efficiency: 0.0 };
    let fastest = search.best_prefix(&choice.used);
    choice.narrow(fastest.used, Cause::Surplus);
    search.least_efficiency = min_efficiency / 100.0;
    if search.allows(&fastest.schedule) {
        return Ok(choice);
    }

    // Efficiency is lost to uneven ends, which slow nodes cause, or to waiting for a link, which fast ones do most.
    let mut by_busy = choice.used.clone();
    by_busy.sort_by(|&a, &b| busy[b].total_cmp(&busy[a]));
    let best = search.better(search.best_prefix(&choice.used), search.best_prefix(&by_busy));
    if !search.allows(&best.schedule) {
        let reached = 100.0 * best.schedule.efficiency();
        return Err(Error::Inefficient { wanted: min_efficiency, reached });
    }
    choice.narrow(best.used, Cause::Efficiency);
    Ok(choice)
}

/// The share of its time that each worker computes, when every link serves its fastest workers first.
fn busy_shares(workers: &[Worker], by_speed: &[usize]) -> Vec<f64> {
    let mut spare = HashMap::new();
    let mut busy = vec![0.0; workers.len()];
    for &index in by_speed {
        let worker = &workers[index];
        let spare = spare.entry(worker.link).or_insert(1.0);
        if *spare > ROUNDING {
            let fed = f64::min(*spare / worker.load(0.0), 1.0);
            busy[index] = fed * worker.compute / worker.cycle();
            *spare -= worker.load(0.0);
        }
    }
    busy
}

struct Search<'a> {
    workers: &'a [Worker],
    tasks: u64,
    least_efficiency: f64,
}

struct Candidate {
    prefix: usize,
    /// The workers of the prefix that get a task.
    used: Vec<usize>,
    schedule: Schedule,
}

impl Search<'_> {
    fn allows(&self, schedule: &Schedule) -> bool {
        schedule.efficiency() >= self.least_efficiency - ROUNDING
    }

    /// Prefers efficient enough, then sooner, then `first`.
    fn better(&self, first: Candidate, second: Candidate) -> Candidate {
        let (a, b) = (&first.schedule, &second.schedule);
        let second_wins = match (self.allows(a), self.allows(b)) {
            (true, true) => sooner(b.finish, a.finish),
            (false, false) => b.efficiency() > a.efficiency(),
            (_, allowed) => allowed,
        };
        if second_wins { second } else { first }
    }

    fn best_prefix(&self, order: &[usize]) -> Candidate {
        // A worker beyond the number of tasks gets none.
        let mut high = order.len().min(usize::try_from(self.tasks).unwrap_or(usize::MAX));
        let mut low = 1;
        let mut step = if high <= EXHAUSTIVE { 1 } else { high.div_ceil(GRID) };
        let mut best = self.try_prefix(order, 1);
        loop {
            for prefix in (low..high).step_by(step).chain([high]) {
                let next = self.try_prefix(order, prefix);
                best = if prefix < best.prefix {
                    self.better(next, best)
                } else {
                    self.better(best, next)
                };
            }
            if step == 1 {
                return best;
            }
            (low, high) = (best.prefix.saturating_sub(step).max(1), high.min(best.prefix + step));
            step = (high - low).div_ceil(GRID).max(1);
        }
    }

    fn try_prefix(&self, order: &[usize], prefix: usize) -> Candidate {
        let mut used = order[..prefix].to_vec();
        used.sort_by(|&a, &b| self.workers[a].cycle().total_cmp(&self.workers[b].cycle()));
        let workers: Vec<_> = used.iter().map(|&index| self.workers[index]).collect();
        let schedule = schedule(&workers, self.tasks);
        let mut shares = schedule.shares.iter();
        used.retain(|_| shares.next() != Some(&0));
        Candidate { prefix, used, schedule }
    }
}
