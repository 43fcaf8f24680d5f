//! Adds up the tree's time, so that processes and threads count once, also those too brief to be seen.

use std::ops::{AddAssign, Sub};

/// Seconds, summed over threads.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Times {
    pub user: f64,
    pub kernel: f64,
    pub delay: f64,
}

impl Times {
    pub fn cpu(self) -> f64 {
        self.user + self.kernel
    }
}

impl AddAssign for Times {
    fn add_assign(&mut self, other: Self) {
        self.user += other.user;
        self.kernel += other.kernel;
        self.delay += other.delay;
    }
}

impl Sub for Times {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            user: (self.user - earlier.user).max(0.0),
            kernel: (self.kernel - earlier.kernel).max(0.0),
            delay: (self.delay - earlier.delay).max(0.0),
        }
    }
}

/// What one scan of the tree found, since the scan before.
#[derive(Default)]
pub struct Findings {
    /// The time between the scans.
    pub seconds: f64,
    /// By the clocks of live processes, and the delays of live threads.
    pub own: Times,
    /// The run time of the threads whose delay was read.
    pub run_with_known_delay: f64,
    /// What parents were credited for children that they reaped: those children's whole lives.
    pub credited: Times,
    /// What had already been counted of processes that are now gone.
    pub departed: Times,
    /// For each thread whose delay is more than fits between the scans, the excess.
    pub late_delays: Vec<f64>,
}

impl Findings {
    /// The kernel adds a wait to a thread's delay only when it ends, however long ago it began.
    pub fn thread_spent(&mut self, run: f64, delay: f64) {
        self.run_with_known_delay += run;
        self.own.delay += delay;
        let excess = (run + delay - self.seconds).min(delay);
        if excess > 0.0 {
            self.late_delays.push(excess);
        }
    }
}

/// `/proc` rounds a parent's credit down to this.
const CREDIT_STEP: f64 = 0.01;
/// The delay of unseen threads is estimated from about this much recent run time of seen ones.
const DELAY_MEMORY_SECONDS: f64 = 0.1;

/// Time that was counted while a child lived, and will come again in its parent's credit.
#[derive(Default)]
struct Debt(f64);

impl Debt {
    /// Returns the part of `credited` that is new.
    fn settle(&mut self, credited: f64, departed: f64) -> f64 {
        let balance = credited - departed - self.0;
        // A child may be reaped just after its parent was read, so a debt lasts for one more scan.
        // Past that, nobody waited for the child, and no credit will come.
        self.0 = (-balance).clamp(0.0, departed + CREDIT_STEP);
        balance.max(0.0)
    }
}

#[derive(Default)]
pub struct Ledger {
    total: Times,
    user_debt: Debt,
    kernel_debt: Debt,
    /// CPU time whose delay is not yet counted. Clocks are read at slightly different moments, so it can be negative.
    run_without_delay: f64,
    recent_run: f64,
    recent_delay: f64,
}

impl Ledger {
    pub fn total(&self) -> Times {
        self.total
    }

    pub fn enter(&mut self, found: &Findings) {
        let mut new = found.own;
        new.user += self.user_debt.settle(found.credited.user, found.departed.user);
        new.kernel += self.kernel_debt.settle(found.credited.kernel, found.departed.kernel);
        new.delay += self.delay_of_the_unseen(new.cpu(), found);
        self.total += new;
    }

    /// A thread's delay vanishes with it. Take it to have met the same competition as those that were seen.
    fn delay_of_the_unseen(&mut self, cpu: f64, found: &Findings) -> f64 {
        let kept = (-found.run_with_known_delay / DELAY_MEMORY_SECONDS).exp();
        self.recent_run = self.recent_run * kept + found.run_with_known_delay;
        self.recent_delay = self.recent_delay * kept + found.own.delay;
        self.run_without_delay += cpu - found.run_with_known_delay;
        if self.run_without_delay <= 0.0 || self.recent_run <= 0.0 {
            return 0.0;
        }
        std::mem::take(&mut self.run_without_delay) * self.recent_delay / self.recent_run
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn user_after(scans: &[(f64, f64, f64)]) -> f64 {
        let user = |user| Times { user, ..Times::default() };
        let mut ledger = Ledger::default();
        for &(own, credited, departed) in scans {
            let (own, credited, departed) = (user(own), user(credited), user(departed));
            ledger.enter(&Findings { own, credited, departed, ..Findings::default() });
        }
        ledger.total().user
    }

    #[test]
    fn a_reaped_child_counts_once_even_when_its_credit_comes_a_scan_late() {
        assert_eq!(user_after(&[(2.0, 0.0, 0.0), (0.0, 2.5, 2.0)]), 2.5);
        assert_eq!(user_after(&[(2.0, 0.0, 0.0), (0.0, 0.0, 2.0), (0.0, 2.5, 0.0)]), 2.5);
    }

    #[test]
    fn a_child_that_nobody_waits_for_does_not_hide_later_ones() {
        let total =
            user_after(&[(2.0, 0.0, 0.0), (0.0, 0.0, 2.0), (0.0, 0.0, 0.0), (0.0, 1.0, 0.0)]);
        assert!((total - 3.0).abs() <= CREDIT_STEP * 1.01, "{total}");
    }

    #[test]
    fn unseen_threads_are_delayed_like_seen_ones() {
        let mut ledger = Ledger::default();
        let own = Times { user: 3.0, kernel: 0.0, delay: 0.5 };
        ledger.enter(&Findings { own, run_with_known_delay: 1.0, ..Findings::default() });
        assert_eq!(ledger.total().delay, 1.5);
    }
}
