//! When a step must stop, to be checkpointed before its Slurm job runs out of time.
//!
//! Slurm's warning signal is of no use here: it goes to the workflow manager's own processes, and ends them.

use std::time::{Duration, Instant, SystemTime};

use crate::restart::batch::slurm;
use crate::restart::batch::store::Store;

const USUAL_MARGIN: Duration = Duration::from_secs(5 * 60);
/// A limit can be changed, so Slurm is asked again, after a fifth of the time that is left but within these bounds.
const ASKING_PERIODS: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(10 * 60));
/// A question that got no answer, and a checkpoint that failed, are tried again after this long.
const RETRY_PERIOD: Duration = Duration::from_secs(30);

pub(super) struct TimeLimit {
    job: slurm::Job,
    margin: Option<Duration>,
    started: SystemTime,
    due: Option<SystemTime>,
    next_question: Instant,
}

/// How long a step may run, given the time that its job had left when it started.
fn allowance(left: Duration, margin: Option<Duration>) -> Duration {
    // Even under a margin that is too wide, each attempt must get some work done.
    left.saturating_sub(margin.unwrap_or(USUAL_MARGIN.min(left / 4))).max(left / 10)
}

impl TimeLimit {
    pub fn new(job: slurm::Job, margin: Option<Duration>) -> Self {
        Self { job, margin, started: SystemTime::now(), due: None, next_question: Instant::now() }
    }

    /// After it has said yes, it does not do so again for a while.
    pub fn is_near(&mut self, store: &Store) -> bool {
        if Instant::now() < self.next_question {
            return false;
        }
        let answer = store.logged(self.job.end_time());
        if let Ok(end) = answer {
            let left = end.map(|end| end.duration_since(self.started).unwrap_or_default());
            self.due = left.map(|left| self.started + allowance(left, self.margin));
        }
        let (shortest, longest) = ASKING_PERIODS;
        let wait = self.due.map(|due| due.duration_since(SystemTime::now()));
        let period = match wait {
            Some(Ok(wait)) => (wait / 5).clamp(shortest, longest).min(wait),
            None if answer.is_ok() => longest,
            _ => RETRY_PERIOD,
        };
        self.next_question = Instant::now() + period;
        matches!(wait, Some(Err(_)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_margin_leaves_a_short_job_time_to_work() {
        let seconds = Duration::from_secs;
        let allowed = |left, margin: Option<u64>| allowance(seconds(left), margin.map(seconds));
        let cases = [allowed(3600, None), allowed(120, None), allowed(120, Some(20))];
        assert_eq!(cases, [3300, 90, 100].map(seconds));
        assert_eq!(allowed(120, Some(600)), seconds(12));
    }
}
