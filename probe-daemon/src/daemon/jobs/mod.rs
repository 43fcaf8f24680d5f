//! A job's life: its place among the running ones, its record in the store, its first and last event.

mod in_client;
mod in_worker;
mod report;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;
use tracing::{info, warn};

pub use in_worker::Applicant;

use super::protocol::{self, Job, JobId, JobState, Lifecycle, ProbeId, StoredProbe};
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

/// One of the places that the limits on jobs allow.
struct Place {
    owner: u32,
    by_rule: bool,
    pid: Option<i32>,
    /// Absent while the job is starting.
    job: Option<JobId>,
    control: Control,
}

#[derive(Default)]
pub struct Registry {
    places: Mutex<Vec<Place>>,
    /// Jobs that have ended, though the store could not yet be told.
    unsaved: Mutex<HashMap<JobId, Job>>,
}

impl Registry {
    pub fn running(&self) -> usize {
        lock(&self.places).len()
    }

    pub fn running_by_rule(&self) -> usize {
        lock(&self.places).iter().filter(|place| place.by_rule).count()
    }

    /// Whether a job of `user`'s or of root's names `pid`. Anyone can announce a job on any PID, so no other counts.
    pub fn watches(&self, pid: i32, user: u32) -> bool {
        let counts = |place: &Place| place.owner == user || place.owner == 0;
        lock(&self.places).iter().any(|place| place.pid == Some(pid) && counts(place))
    }

    pub fn control(&self, job: &Job) -> Result<Control, Refusal> {
        let places = lock(&self.places);
        let place = places.iter().find(|place| place.job == Some(job.id));
        place.map(|place| place.control.clone()).ok_or_else(|| {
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

/// Holds a job's place until it is dropped, and hears what the job is told.
struct Ticket {
    daemon: Arc<Daemon>,
    control: Control,
    signals: watch::Receiver<Signal>,
}

impl Ticket {
    fn take(daemon: &Arc<Daemon>, job: &Job) -> Result<Self, Refusal> {
        let (limits, by_rule) = (&daemon.limits, job.rule.is_some());
        let mut places = lock(&daemon.jobs.places);
        let own = places.iter().filter(|place| place.owner == job.owner && !place.by_rule).count();
        if places.len() >= limits.jobs {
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
        places.push(Place {
            owner: job.owner,
            by_rule,
            pid: job.pid,
            job: None,
            control: control.clone(),
        });
        Ok(Self { daemon: daemon.clone(), control, signals })
    }

    fn holds(&self, place: &Place) -> bool {
        place.control.0.same_channel(&self.control.0)
    }

    /// Gives `job` its id, and announces it.
    fn begin(&self, job: &mut Job) -> Result<(), Refusal> {
        let daemon = &self.daemon;
        job.first_seq = daemon.journal.last_seq() + 1;
        job.id = daemon.store.insert_job(job)?;
        if let Some(place) = lock(&daemon.jobs.places).iter_mut().find(|place| self.holds(place)) {
            place.job = Some(job.id);
        }
        let (job_kind, owner, pid, rule) = (job.kind, job.owner, job.pid, job.rule.clone());
        info!(job = job.id, kind = job_kind.name(), owner, pid, rule, "job started");
        daemon.journal.publish(job, &Lifecycle::JobStarted { job_kind, owner, pid, rule });
        Ok(())
    }

    async fn next_signal(&mut self) -> Signal {
        // The ticket holds a sender, so the channel never closes.
        let _ = self.signals.changed().await;
        *self.signals.borrow_and_update()
    }

    /// Ends `job`, frees its place, and keeps trying until the store has its end.
    async fn end(self, mut job: Job, outcome: Outcome) {
        let daemon = self.daemon.clone();
        let saved = daemon.conclude(&mut job, outcome);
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

impl Drop for Ticket {
    fn drop(&mut self) {
        lock(&self.daemon.jobs.places).retain(|place| !self.holds(place));
    }
}

impl Daemon {
    pub(super) fn job(&self, id: JobId, viewer: Viewer) -> Result<Job, Refusal> {
        let job = self.store.job(id, viewer)?.map(|job| self.freshest(job));
        job.ok_or_else(|| {
            Refusal::NotFound(format!("you have no job {id}; `probe jobs` lists yours"))
        })
    }

    pub(super) fn list_jobs(
        &self,
        viewer: Viewer,
        state: Option<JobState>,
        before: JobId,
        limit: u32,
    ) -> Result<Vec<Job>, Refusal> {
        let stored = self.store.jobs(viewer, state, before, limit)?;
        Ok(stored.into_iter().map(|job| self.freshest(job)).collect())
    }

    pub(super) fn probe(&self, id: ProbeId, viewer: Viewer) -> Result<StoredProbe, Refusal> {
        let probe = self.store.probe(id, viewer)?;
        probe.ok_or_else(|| Refusal::NotFound(format!("the daemon keeps no probe {id} of yours")))
    }

    fn freshest(&self, stored: Job) -> Job {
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
            if let Err(error) = self.conclude(&mut job, outcome) {
                warn!(job = job.id, %error, "cannot store the job's end");
                lock(&self.jobs.unsaved).insert(job.id, job);
            }
        }
        Ok(())
    }

    pub(super) async fn interrupt_all(&self) {
        let controls = || -> Vec<Control> {
            lock(&self.jobs.places).iter().map(|place| place.control.clone()).collect()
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
    fn conclude(&self, job: &mut Job, outcome: Outcome) -> Result<(), store::Error> {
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
        let place = |owner, pid| {
            let control = Control(watch::Sender::new(Signal::None));
            Place { owner, by_rule: false, pid: Some(pid), job: None, control }
        };
        let places = vec![place(1000, 1), place(0, 7)].into();
        let jobs = Registry { places, ..Registry::default() };
        assert!(jobs.watches(1, 1000) && jobs.watches(7, 1001));
        assert!(!jobs.watches(1, 1001) && !jobs.watches(8, 1000));
    }
}
