//! What every engine needs to know of a survey, and how its time is shared out.

use std::time::{Duration, Instant};

use super::Options;
use super::payload::{ProbeFile, Runner};
use crate::events::Subscriber;
use crate::model::{Copies, Scenario};

const STOP_CHECK_PERIOD: Duration = Duration::from_millis(100);
/// Replays get at most this share of a deadline.
const REPLAY_SHARE: f64 = 0.25;
/// A replay needs time beyond its budget, to load its windows: this share of a deadline, and at least this much.
const LOADING_SHARE: f64 = 0.2;
const LEAST_LOADING: Duration = Duration::from_secs(2);
/// A replay has hung once it has taken this many times its budget and the timeout together.
const HUNG_FACTOR: u32 = 4;

pub struct Plan<'a> {
    pub probes: &'a [ProbeFile],
    pub runner: Runner,
    pub options: &'a Options,
    pub scenario: &'a Scenario,
    pub events: &'a dyn Subscriber,
    /// For one probe on one node.
    pub budget: Duration,
    end: Option<Instant>,
}

impl<'a> Plan<'a> {
    pub fn new(
        probes: &'a [ProbeFile],
        options: &'a Options,
        scenario: &'a Scenario,
        events: &'a dyn Subscriber,
    ) -> std::io::Result<Self> {
        let end = options.deadline.and_then(|deadline| Instant::now().checked_add(deadline));
        let share =
            |deadline: Duration| deadline.mul_f64(REPLAY_SHARE / probes.len().max(1) as f64);
        let budget = options.deadline.map_or(options.budget, |d| share(d).min(options.budget));
        Ok(Self {
            probes,
            runner: Runner::of_this_program()?,
            options,
            scenario,
            events,
            budget,
            end,
        })
    }

    /// When to stop sending the next of a node's `remaining` probes, so that all can be replayed in time.
    pub fn cutoff(&self, remaining: usize) -> Option<Instant> {
        let now = Instant::now();
        let share = self.end?.saturating_duration_since(now).div_f64(remaining as f64);
        let loading = share.mul_f64(LOADING_SHARE).max(LEAST_LOADING);
        Some(now + share.saturating_sub(self.budget + loading))
    }

    /// The cores to ask a scheduler for, to run one of the probes.
    pub fn cores_for(&self, probe: usize) -> u32 {
        let copies =
            if let Some(Copies::Count(copies)) = self.scenario.copies { copies } else { 1 };
        self.scenario.cores.unwrap_or(self.probes[probe].threads().saturating_mul(copies))
    }

    pub fn replay_limit(&self) -> Duration {
        (self.budget + self.options.timeout) * HUNG_FACTOR
    }

    /// Why the survey must end now, if it must.
    pub fn stopped(&self) -> Option<&'static str> {
        if self.events.cancelled() {
            return Some("interrupted");
        }
        self.end.filter(|&end| Instant::now() >= end).map(|_| "the deadline passed")
    }

    /// Does `work`, but drops it if the survey must end first.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let stop = async {
            while self.stopped().is_none() {
                tokio::time::sleep(STOP_CHECK_PERIOD).await;
            }
        };
        tokio::select! {
            biased;
            result = work => Some(result),
            () = stop => None,
        }
    }
}
