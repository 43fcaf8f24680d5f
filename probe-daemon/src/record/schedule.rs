//! Decides when to take a snapshot: at jittered times that thin out as the run grows and as snapshots get dearer,
//! and once for each new phase.

use std::collections::HashMap;

use super::overhead::{Loss, Lost};

const FIRST_SECONDS: f64 = 0.04;
const SHORTEST_GAP_SECONDS: f64 = 0.11;
/// The gap between cheap snapshots, as a share of the run so far.
const GAP_SHARE: f64 = 1.0 / 13.0;
const JITTER: f64 = 0.25;

/// Dearer ones are spaced so that the program loses this much each time that the run grows e-fold,
const LOSS_PER_GROWTH_SECONDS: f64 = 0.09;
/// but no further apart than this share of the run,
const WIDEST_GAP_SHARE: f64 = 0.25;
/// unless they would then cost more than this share of the time between them.
const HIGHEST_RATE: f64 = 0.04;
/// They also wait while the run has lost more than this in all.
const USUAL_BUDGET: f64 = 0.027;
/// Until it has lost this much, a short run gets a snapshot whenever its length has doubled.
const GRACE_SECONDS: f64 = 0.06;

/// A phase gets a snapshot of its own once it is this share of the run,
const NOTICEABLE_SHARE: f64 = 0.012;
/// if that costs no more than this share of the phase so far,
const NEW_PHASE_RATE: f64 = 0.1;
/// and the overhead stays under this, in a run of at least this length.
const NEW_PHASE_BUDGET: f64 = 0.045;
const EXPECTED_RUN_SECONDS: f64 = 3.0;
/// The same budget holds once the run is this many times as long as at the last snapshot, or they would all be of its start.
const STALE_GROWTH: f64 = 3.0;
/// The probe would be poor without one once it has taken this long and, with others that have none, this share of the run.
const VITAL_SHARE: f64 = 0.07;
const VITAL_SECONDS: f64 = 0.25;
/// Then the overhead may reach this,
const VITAL_BUDGET: f64 = 0.07;
/// and up to this while more than half of the run has no snapshot, since that would give no prediction at all.
pub const HIGHEST_BUDGET: f64 = 0.16;

/// Under a user's limit, a snapshot must fit even if it costs this much more than expected.
const RESERVE: f64 = 1.15;
/// The part of that limit that sampling and polling may take.
pub const WATCHING_SHARE: f64 = 0.3;

/// After a snapshot that came at a bad moment, the next is tried this soon, so many times in a row.
const RETRY_SECONDS: f64 = 0.015;
const RETRIES: u32 = 3;

/// How far the run has come.
#[derive(Debug, Clone, Copy, Default)]
pub struct Now {
    pub elapsed: f64,
    pub cpu_seconds: f64,
}

#[derive(Default, Clone, Copy)]
struct Phase {
    cpu_seconds: f64,
    /// What gives a phase its weight in the probe.
    user_seconds: f64,
    snapshots: u32,
}

pub struct Schedule {
    /// The user's limit on the overhead.
    budget: Option<f64>,
    pub lost: Lost,
    /// In CPU seconds, if snapshots are cheap.
    next: f64,
    /// The elapsed time in which the program wanted no core.
    idle: f64,
    /// When the last snapshot was taken, on the clock of [`length`](Self::length).
    last: f64,
    jitter: f64,
    retries: u32,
    /// The last snapshot's measured cost over its estimate.
    correction: f64,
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
            idle: 0.0,
            last: f64::NEG_INFINITY,
            jitter: 1.0,
            retries: 0,
            correction: 1.0,
            phases: HashMap::new(),
            phase: 0,
            random,
        }
    }

    pub fn note_interval(&mut self, user_seconds: f64, kernel_seconds: f64) {
        let phase = self.phases.entry(self.phase).or_default();
        phase.cpu_seconds += user_seconds + kernel_seconds;
        phase.user_seconds += user_seconds;
    }

    pub fn note_idle(&mut self, seconds: f64) {
        self.idle += seconds;
    }

    /// The time that the overhead is a share of. Without a user's limit, a program earns nothing while it sleeps.
    fn length(&self, now: Now) -> f64 {
        now.elapsed - if self.budget.is_some() { 0.0 } else { self.idle }
    }

    fn user_seconds(&self) -> f64 {
        self.phases.values().map(|phase| phase.user_seconds).sum()
    }

    /// Whether the current phase has no snapshot, though it has taken more than `share` of the run and `seconds`.
    fn lacks_snapshot(&self, share: f64, seconds: f64) -> bool {
        let phase = self.phases.get(&self.phase).copied().unwrap_or_default();
        phase.snapshots == 0
            && phase.cpu_seconds > seconds
            && phase.user_seconds > share * self.user_seconds()
    }

    /// The overhead that a snapshot is worth now, if the probe would be poor without it.
    fn vital_budget(&self) -> Option<f64> {
        let unseen = self.phases.values().filter(|phase| phase.snapshots == 0);
        let unseen = unseen.map(|phase| phase.user_seconds).sum::<f64>() / self.user_seconds();
        (self.lacks_snapshot(VITAL_SHARE / 2.0, VITAL_SECONDS) && unseen > VITAL_SHARE)
            .then_some(if unseen > 0.5 { HIGHEST_BUDGET } else { VITAL_BUDGET })
    }

    /// Whether a snapshot is wanted, if it is cheap.
    pub fn is_due(&self, now: Now) -> bool {
        now.cpu_seconds >= self.next
            || (self.retries == 0 && self.lacks_snapshot(NOTICEABLE_SHARE, 0.0))
    }

    /// Whether one that is due is worth its estimated cost.
    pub fn can_afford(&self, estimate: Loss, now: Now) -> bool {
        let counted = |loss: Loss| if self.budget.is_some() { loss.most } else { loss.likely };
        let (cost, length) = (counted(estimate) * self.correction, self.length(now));
        let lost = counted(self.lost.total()) + cost;
        let growing = (cost / LOSS_PER_GROWTH_SECONDS).min(WIDEST_GAP_SHARE) * length;
        let mut gap = growing.max(cost / self.budget.unwrap_or(HIGHEST_RATE));
        if lost <= GRACE_SECONDS {
            gap = gap.min(length / 2.0);
        }
        let spaced = length - self.last >= gap * self.jitter;
        let new_phase = self.lacks_snapshot(NOTICEABLE_SHARE, cost / NEW_PHASE_RATE);
        match self.budget {
            // A program must run for a second, so what watching leaves of that second is certain.
            Some(budget) => {
                let most = self.lost.most + RESERVE * cost.max(estimate.most);
                let certain = length + (1.0 - length).max(0.0) * (1.0 - WATCHING_SHARE);
                (spaced || new_phase) && most <= budget * certain
            }
            None => {
                let is_stale = spaced && self.last > 0.0 && length >= STALE_GROWTH * self.last;
                (spaced && lost <= GRACE_SECONDS.max(USUAL_BUDGET * length))
                    || (is_stale && lost <= NEW_PHASE_BUDGET * length)
                    || (new_phase && lost <= NEW_PHASE_BUDGET * length.max(EXPECTED_RUN_SECONDS))
                    || self
                        .vital_budget()
                        .is_some_and(|budget| lost <= budget * length.max(EXPECTED_RUN_SECONDS))
            }
        }
    }

    /// Learns how far estimates are off for this program on this machine.
    pub fn note_cost(&mut self, estimate: Loss, cost: Loss) {
        let latest = cost.likely / estimate.likely.max(f64::EPSILON);
        self.correction = self.correction.midpoint(latest.clamp(0.1, 16.0));
    }

    /// Plans the next snapshot, after one that was taken or refused for good.
    pub fn taken(&mut self, now: Now) {
        self.phases.entry(self.phase).or_default().snapshots += 1;
        (self.retries, self.last) = (0, self.length(now));
        self.jitter = 1.0 + JITTER * (2.0 * self.random.f64() - 1.0);
        self.next =
            now.cpu_seconds + SHORTEST_GAP_SECONDS.max(now.cpu_seconds * GAP_SHARE) * self.jitter;
    }

    /// Plans another try after a partial copy that held too little.
    pub fn retry_soon(&mut self, now: Now) {
        self.next = now.cpu_seconds + RETRY_SECONDS;
    }

    /// Plans another try after a bad moment. False when there have been too many, and this one counts as taken.
    pub fn retry(&mut self, now: Now) -> bool {
        self.retries += 1;
        self.next = now.cpu_seconds + RETRY_SECONDS;
        let again = self.retries <= RETRIES;
        if !again {
            self.taken(now);
        }
        again
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::overhead::Crowding;

    /// The times of the snapshots of a steady, single-threaded run, and the share of it that they cost.
    fn simulate(budget: Option<f64>, seconds: u32, cost: f64) -> (Vec<f64>, f64) {
        let (mut schedule, mut times) =
            (Schedule::new(budget, fastrand::Rng::with_seed(1)), Vec::new());
        let loss = Crowding::default().loss(cost, 0.0);
        for elapsed in (1..=seconds * 20).map(|step| f64::from(step) / 20.0) {
            let now = Now { elapsed, cpu_seconds: elapsed };
            schedule.note_interval(0.05, 0.0);
            if schedule.is_due(now) && schedule.can_afford(loss, now) {
                schedule.note_cost(loss, loss);
                schedule.lost.note_snapshot(cost, cost);
                schedule.taken(now);
                times.push(elapsed);
            }
        }
        (times, schedule.lost.total().likely / f64::from(seconds))
    }

    #[test]
    fn snapshots_thin_out_but_keep_coming() {
        let (times, _) = simulate(None, 36_000, 1e-3);
        assert!(times.len() < 170, "{}", times.len());
        assert!(times.iter().filter(|&&time| time > 18_000.0).count() >= 8);
    }

    #[test]
    fn the_overhead_falls_as_the_run_grows() {
        assert!(simulate(None, 10, 0.015).1 < 0.03);
        assert!(simulate(None, 60, 0.015).1 < 0.008);
        assert!(simulate(None, 60, 0.2).1 < 0.04);
    }

    #[test]
    fn dear_snapshots_are_few_but_reach_the_second_half_of_the_run() {
        for (seconds, cost) in [(5, 0.02), (10, 0.04), (10, 0.08)] {
            let (times, overhead) = simulate(None, seconds, cost);
            let is_late = |&time: &f64| time > f64::from(seconds) / 2.0;
            assert!(times.iter().any(is_late) && overhead <= NEW_PHASE_BUDGET, "{times:?}");
        }
    }

    #[test]
    fn a_given_budget_is_kept_even_if_nothing_is_captured() {
        let (times, overhead) = simulate(Some(0.01), 60, 0.1);
        assert!(times.len() >= 3 && overhead <= 0.01, "{times:?}");
        assert!(simulate(Some(0.01), 5, 0.1).0.is_empty());
    }

    #[test]
    fn a_costly_program_gets_a_snapshot_only_once_it_has_earned_one() {
        assert_eq!(simulate(None, 2, 0.4).0.len(), 1);
        assert!(simulate(None, 6, 1.0).0.is_empty());
        let (times, _) = simulate(None, 15, 1.0);
        assert!(
            matches!(times[..], [time] if (time * HIGHEST_BUDGET - 1.0).abs() < 0.01),
            "{times:?}"
        );
    }

    #[test]
    fn a_late_phase_gets_a_snapshot_after_early_ones_have_spent_their_budget() {
        let mut schedule = Schedule::new(None, fastrand::Rng::with_seed(1));
        let (now, loss) =
            (Now { elapsed: 4.0, cpu_seconds: 4.0 }, Crowding::default().loss(0.14, 0.0));
        schedule.note_interval(3.0, 0.0);
        schedule.lost.note_snapshot(0.0, NEW_PHASE_BUDGET * 3.0);
        schedule.taken(Now { elapsed: 3.0, cpu_seconds: 3.0 });
        assert!(!schedule.can_afford(loss, now));
        schedule.phase = 1;
        schedule.note_interval(1.0, 0.0);
        assert!(schedule.can_afford(loss, now));
    }

    #[test]
    fn a_phase_is_not_dwarfed_by_the_kernel_time_before_it() {
        let mut schedule = Schedule::new(None, fastrand::Rng::with_seed(1));
        schedule.note_interval(2.0, 20.0);
        schedule.lost.note_snapshot(0.0, NEW_PHASE_BUDGET * 22.0);
        schedule.taken(Now { elapsed: 22.0, cpu_seconds: 22.0 });
        schedule.phase = 1;
        schedule.note_interval(0.5, 0.0);
        let now = Now { elapsed: 22.5, cpu_seconds: 22.5 };
        assert!(schedule.can_afford(Crowding::default().loss(0.1, 0.0), now));
    }
}
