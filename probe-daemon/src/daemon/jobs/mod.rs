//! A job's life: its slot among the running ones, its record in the store, its first and last event.

mod in_client;
mod in_worker;
mod report;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;
use tracing::{info, warn};

pub use in_worker::Requester;

use super::protocol::{self, Job, JobId, JobState, LabelledJob, Lifecycle, ProbeId, StoredProbe};
use super::refusal::Refusal;
use super::store::{self, Viewer};
use super::{Daemon, lock};

/// How often the end of a job is tried again, when the disk had no room for it.
const SAVE_RETRY: Duration = Duration::from_secs(2);

/// What a running job is told. It never goes back to a milder one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Signal {
    None,
    /// End early, but well: a recording still writes its probe.
    Stop,
    Cancel,
    /// The daemon is stopping.
    Interrupt,
}

/// The way to reach a running job.
#[derive(Clone)]
pub struct Control(watch::Sender<Signal>);

impl Control {
    pub fn send(&self, signal: Signal) {
        self.0.send_modify(|current| *current = signal.max(*current));
    }

    pub async fn ended(&self) {
        self.0.closed().await;
    }
}

/// One of the slots that the limits on jobs allow.
struct Slot {
    owner: u32,
    by_rule: bool,
    pid: Option<i32>,
    /// Absent while the job is starting.
    job: Option<JobId>,
    control: Control,
}

#[derive(Default)]
pub struct Registry {
    slots: Mutex<Vec<Slot>>,
    /// Jobs that have ended, though the store could not yet be told.
    unsaved: Mutex<HashMap<JobId, Job>>,
}

impl Registry {
    pub fn running(&self) -> usize {
        lock(&self.slots).len()
    }

    pub fn running_by_rule(&self) -> usize {
        lock(&self.slots).iter().filter(|slot| slot.by_rule).count()
    }

    /// Whether a job of `user`'s or of root's names `pid`. Anyone can announce a job on any PID, so no other counts.
    pub fn watches(&self, pid: i32, user: u32) -> bool {
        let counts = |slot: &Slot| slot.owner == user || slot.owner == 0;
        lock(&self.slots).iter().any(|slot| slot.pid == Some(pid) && counts(slot))
    }

    pub fn control(&self, job: &Job) -> Result<Control, Refusal> {
        let slots = lock(&self.slots);
        let slot = slots.iter().find(|slot| slot.job == Some(job.id));
        slot.map(|slot| slot.control.clone()).ok_or_else(|| {
            Refusal::Conflict(format!("job {} has already ended: {}", job.id, job.state.name()))
        })
    }
}

/// How a job ended.
enum Outcome {
    Finished,
    Failed(String),
    Cancelled,
    Interrupted,
}

impl Outcome {
    /// The outcome that `signal` demands, if it demands one.
    fn of(signal: Signal) -> Option<Self> {
        match signal {
            Signal::None | Signal::Stop => None,
            Signal::Cancel => Some(Self::Cancelled),
            Signal::Interrupt => Some(Self::Interrupted),
        }
    }
}

/// Holds a job's slot until it is dropped, and hears what the job is told.
struct SlotGuard {
    daemon: Arc<Daemon>,
    control: Control,
    signals: watch::Receiver<Signal>,
}

impl SlotGuard {
    fn take(daemon: &Arc<Daemon>, job: &Job) -> Result<Self, Refusal> {
        let (limits, by_rule) = (&daemon.limits, job.rule.is_some());
        let mut slots = lock(&daemon.jobs.slots);
        let own = slots.iter().filter(|slot| slot.owner == job.owner && !slot.by_rule).count();
        if slots.len() >= limits.jobs {
            let most = limits.jobs;
            return Err(Refusal::TooMany(format!(
                "the daemon runs {most} jobs at most; try later"
            )));
        }
        if own >= limits.jobs_per_user && !by_rule {
            let most = limits.jobs_per_user;
            return Err(Refusal::TooMany(format!("you may run {most} jobs; wait, or cancel one")));
        }
        let (sender, signals) = watch::channel(Signal::None);
        let control = Control(sender);
        slots.push(Slot {
            owner: job.owner,
            by_rule,
            pid: job.pid,
            job: None,
            control: control.clone(),
        });
        Ok(Self { daemon: daemon.clone(), control, signals })
    }

    fn holds(&self, slot: &Slot) -> bool {
        slot.control.0.same_channel(&self.control.0)
    }

    /// Gives `job` its id, and announces it.
    fn begin(&self, job: &mut Job, label: Option<&str>) -> Result<(), Refusal> {
        let daemon = &self.daemon;
        job.first_seq = daemon.journal.last_seq() + 1;
        job.id = daemon.store.insert_job(job, label)?;
        if let Some(slot) = lock(&daemon.jobs.slots).iter_mut().find(|slot| self.holds(slot)) {
            slot.job = Some(job.id);
        }
        let (job_kind, owner, pid, rule) = (job.kind, job.owner, job.pid, job.rule.clone());
        info!(job = job.id, kind = job_kind.name(), owner, pid, rule, "job started");
        daemon.journal.publish(job, &Lifecycle::JobStarted { job_kind, owner, pid, rule });
        Ok(())
    }

    async fn next_signal(&mut self) -> Signal {
        // The guard holds a sender, so the channel never closes.
        let _ = self.signals.changed().await;
        *self.signals.borrow_and_update()
    }

    /// Ends `job`, frees its slot, and keeps trying until the store has its end.
    async fn end(self, mut job: Job, outcome: Outcome) {
        let daemon = self.daemon.clone();
        let saved = daemon.record_end(&mut job, outcome);
        drop(self);
        if let Err(error) = saved {
            warn!(job = job.id, %error, "cannot store the job's end yet");
            lock(&daemon.jobs.unsaved).insert(job.id, job.clone());
            while daemon.store.update_job(&job).is_err() {
                tokio::time::sleep(SAVE_RETRY).await;
            }
            lock(&daemon.jobs.unsaved).remove(&job.id);
        }
        // Too many old jobs do no harm until the next one ends.
        let _ = daemon.store.forget_old_jobs(job.owner, daemon.limits.kept_jobs_per_user.get());
        daemon.store.sync_soon();
    }
}

impl Drop for SlotGuard {
    fn drop(&mut self) {
        lock(&self.daemon.jobs.slots).retain(|slot| !self.holds(slot));
    }
}

impl Daemon {
    pub(super) fn job(&self, id: JobId, viewer: Viewer) -> Result<Job, Refusal> {
        let job = self.store.job(id, viewer)?.map(|job| self.with_unsaved_end(job));
        job.ok_or_else(|| {
            Refusal::NotFound(format!("you have no job {id}; `probe jobs` lists yours"))
        })
    }

    pub(super) fn labelled(&self, job: Job) -> Result<LabelledJob, Refusal> {
        Ok(LabelledJob { label: self.store.label(job.id)?, job })
    }

    pub(super) fn list_jobs(
        &self,
        viewer: Viewer,
        state: Option<JobState>,
        before: JobId,
        limit: u32,
    ) -> Result<Vec<Job>, Refusal> {
        let stored = self.store.jobs(viewer, state, before, limit)?;
        Ok(stored.into_iter().map(|job| self.with_unsaved_end(job)).collect())
    }

    pub(super) fn probe(&self, id: ProbeId, viewer: Viewer) -> Result<StoredProbe, Refusal> {
        let probe = self.store.probe(id, viewer)?;
        probe.ok_or_else(|| Refusal::NotFound(format!("the daemon keeps no probe {id} of yours")))
    }

    fn with_unsaved_end(&self, stored: Job) -> Job {
        lock(&self.jobs.unsaved).get(&stored.id).cloned().unwrap_or(stored)
    }

    /// Ends the jobs that a killed daemon left running.
    pub(super) fn mark_interrupted(&self) -> Result<(), store::Error> {
        let kept = self.store.probes(None)?;
        for mut job in self.store.jobs(None, Some(JobState::Running), JobId::MAX, u32::MAX)? {
            // A probe is listed only when it is whole, so its job had done its work.
            job.probe = kept.iter().find(|probe| probe.job == Some(job.id)).map(|probe| probe.id);
            let outcome =
                if job.probe.is_some() { Outcome::Finished } else { Outcome::Interrupted };
            if let Err(error) = self.record_end(&mut job, outcome) {
                warn!(job = job.id, %error, "cannot store the job's end");
                lock(&self.jobs.unsaved).insert(job.id, job);
            }
        }
        Ok(())
    }

    pub(super) async fn interrupt_all(&self) {
        let controls = || -> Vec<Control> {
            lock(&self.jobs.slots).iter().map(|slot| slot.control.clone()).collect()
        };
        while self.jobs.running() > 0 {
            let controls = controls();
            controls.iter().for_each(|control| control.send(Signal::Interrupt));
            for control in controls {
                control.ended().await;
            }
        }
    }

    /// The store comes first: a job that anyone has heard end stays ended.
    fn record_end(&self, job: &mut Job, outcome: Outcome) -> Result<(), store::Error> {
        (job.state, job.error) = match outcome {
            Outcome::Finished => (JobState::Finished, None),
            Outcome::Failed(error) => (JobState::Failed, Some(error)),
            Outcome::Cancelled => (JobState::Cancelled, Some("the job was cancelled".into())),
            Outcome::Interrupted => {
                (JobState::Interrupted, Some("the daemon stopped during the job".into()))
            }
        };
        job.ended = Some(protocol::now());
        let saved = self.store.update_job(job);
        let event = match job.error.clone() {
            Some(error) => Lifecycle::JobFailed { state: job.state, error },
            None => Lifecycle::JobFinished { exit_status: job.exit_status },
        };
        self.journal.publish(job, &event);
        self.metrics.count_ended(job);
        info!(job = job.id, state = job.state.name(), error = job.error, "job ended");
        saved
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_job_keeps_rules_from_only_their_own_processes() {
        let slot = |owner, pid| {
            let control = Control(watch::Sender::new(Signal::None));
            Slot { owner, by_rule: false, pid: Some(pid), job: None, control }
        };
        let slots = vec![slot(1000, 1), slot(0, 7)].into();
        let jobs = Registry { slots, ..Registry::default() };
        assert!(jobs.watches(1, 1000) && jobs.watches(7, 1001));
        assert!(!jobs.watches(1, 1001) && !jobs.watches(8, 1000));
    }
}
