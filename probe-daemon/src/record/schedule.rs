//! Decides when to take a snapshot: at jittered CPU times that thin out as the run grows, once for each new phase,
//! and never beyond the overhead budget.

use std::collections::HashMap;

const FIRST_SECONDS: f64 = 0.04;
const SHORTEST_GAP_SECONDS: f64 = 0.11;
/// The gap between snapshots is this share of the CPU time so far.
const GAP_SHARE: f64 = 1.0 / 13.0;
const JITTER: f64 = 0.25;
/// The overhead aimed at when the user sets none.
const USUAL_BUDGET: f64 = 0.025;
/// A phase without a snapshot may go this far.
const NEW_PHASE_BUDGET: f64 = 0.04;
/// And any distance, once it has taken this share of the run and this long: without it there is no prediction.
const VITAL_SHARE: f64 = 0.2;
const VITAL_SECONDS: f64 = 0.25;
/// What one sample costs the program in a virtual machine; less on bare metal.
const SAMPLE_SECONDS: f64 = 4e-6;
/// After a snapshot that came at a bad moment, the next is tried this soon, so many times in a row.
const RETRY_SECONDS: f64 = 0.015;
const RETRIES: u32 = 3;

/// The time that the program has lost to the recorder, in seconds.
#[derive(Debug, Clone, Copy, Default)]
pub struct Lost {
    pub pauses: f64,
    pub faults: f64,
    pub sampling: f64,
    pub longest_pause: f64,
}

impl Lost {
    pub fn total(&self) -> f64 {
        self.pauses + self.faults + self.sampling
    }
}

#[derive(Default, Clone, Copy)]
struct Phase {
    cpu_seconds: f64,
    snapshots: u32,
}

pub struct Schedule {
    budget: Option<f64>,
    pub lost: Lost,
    /// In CPU seconds.
    next: f64,
    retries: u32,
    phases: HashMap<usize, Phase>,
    /// The tracker's number for what the program is doing now.
    pub phase: usize,
    random: fastrand::Rng,
}

impl Schedule {
    pub fn new(budget: Option<f64>, random: fastrand::Rng) -> Self {
        Self {
            budget,
            lost: Lost::default(),
            next: FIRST_SECONDS,
            retries: 0,
            phases: HashMap::new(),
            phase: 0,
            random,
        }
    }

    pub fn note_interval(&mut self, cpu_seconds: f64, samples: u64) {
        self.phases.entry(self.phase).or_default().cpu_seconds += cpu_seconds;
        self.lost.sampling += samples as f64 * SAMPLE_SECONDS;
    }

    fn current(&self) -> Phase {
        self.phases.get(&self.phase).copied().unwrap_or_default()
    }

    /// Whether a snapshot is wanted after this much CPU time.
    pub fn is_due(&self, cpu_seconds: f64) -> bool {
        let phase = self.current();
        // A phase is worth a snapshot of its own once it is a noticeable part of the run.
        cpu_seconds >= self.next
            || (phase.snapshots == 0
                && phase.cpu_seconds > cpu_seconds * GAP_SHARE / 8.0
                && self.retries == 0)
    }

    /// Whether the budget has room for a snapshot that costs the program `cost`.
    pub fn can_afford(&self, cost: f64, elapsed: f64, cpu_seconds: f64) -> bool {
        let (share, phase) = ((self.lost.total() + cost) / elapsed.max(1.0), self.current());
        let vital = phase.cpu_seconds > VITAL_SECONDS.max(VITAL_SHARE * cpu_seconds);
        match self.budget {
            Some(budget) => share <= budget,
            None if phase.snapshots == 0 => share <= NEW_PHASE_BUDGET || vital,
            None => share <= USUAL_BUDGET,
        }
    }

    pub fn note_cost(&mut self, pause: f64, cost: f64) {
        self.lost.pauses += pause;
        self.lost.faults += (cost - pause).max(0.0);
        self.lost.longest_pause = self.lost.longest_pause.max(pause);
    }

    /// Plans the next snapshot, after one that was taken or refused for good.
    pub fn taken(&mut self, cpu_seconds: f64) {
        self.phases.entry(self.phase).or_default().snapshots += 1;
        self.retries = 0;
        let jitter = 1.0 + JITTER * (2.0 * self.random.f64() - 1.0);
        self.next = cpu_seconds + SHORTEST_GAP_SECONDS.max(cpu_seconds * GAP_SHARE) * jitter;
    }

    /// Plans another try after a bad moment. False when there have been too many, and this one counts as taken.
    pub fn retry(&mut self, cpu_seconds: f64) -> bool {
        self.retries += 1;
        self.next = cpu_seconds + RETRY_SECONDS;
        let again = self.retries <= RETRIES;
        if !again {
            self.taken(cpu_seconds);
        }
        again
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The times of the snapshots of a steady, single-threaded run.
    fn simulate(schedule: &mut Schedule, seconds: u32, cost: f64) -> Vec<f64> {
        let mut times = Vec::new();
        for now in (1..=seconds * 20).map(|step| f64::from(step) / 20.0) {
            schedule.note_interval(0.05, 50);
            if schedule.is_due(now) && schedule.can_afford(cost, now, now) {
                schedule.note_cost(cost, cost);
                schedule.taken(now);
                times.push(now);
            }
        }
        times
    }

    fn with_budget(budget: Option<f64>) -> Schedule {
        Schedule::new(budget, fastrand::Rng::with_seed(1))
    }

    #[test]
    fn snapshots_thin_out_but_keep_coming() {
        let times = simulate(&mut with_budget(None), 36_000, 1e-3);
        assert!(times.len() < 170, "{}", times.len());
        assert!(times.iter().filter(|&&time| time > 18_000.0).count() >= 8);
    }

    #[test]
    fn a_given_budget_is_kept_even_if_nothing_is_captured() {
        let mut schedule = with_budget(Some(0.01));
        assert_eq!(simulate(&mut schedule, 60, 0.1).len(), 3);
        assert!(schedule.lost.total() <= 0.6);
        assert!(simulate(&mut with_budget(Some(0.01)), 5, 0.1).is_empty());
    }

    #[test]
    fn without_a_budget_a_costly_program_still_gets_a_snapshot() {
        assert_eq!(simulate(&mut with_budget(None), 5, 1.0).len(), 1);
    }
}
