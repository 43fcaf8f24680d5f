//! Numbers events, stores them, and hands them to subscribers.
//!
//! A subscriber is only a position in the journal, so a slow one holds no memory and delays nobody.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::Serialize;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

use super::lock;
use super::protocol::{self, Job, JobId, JobState, Lifecycle, Numbered};
use super::store::{self, Entry, Store, Viewer};

/// So many of the newest events are read from memory; older ones come from the store.
const RECENT_EVENTS: usize = 512;
/// A subscriber looks at so many events before the others get a turn.
const BATCH: u32 = 128;
/// Events that come within this time of a write share the next one.
const COALESCE: Duration = Duration::from_millis(5);
/// How long subscribers get to read the last events of a daemon that is stopping.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Journal {
    store: Arc<Store>,
    kept: u32,
    recent: Mutex<VecDeque<Entry>>,
    head: watch::Sender<Head>,
}

#[derive(Clone, Copy)]
struct Head {
    seq: i64,
    closed: bool,
}

impl Journal {
    pub fn open(store: Arc<Store>, kept: u32) -> Result<Self, store::Error> {
        let head = watch::Sender::new(Head { seq: store.last_seq()?, closed: false });
        Ok(Self { store, kept, recent: Mutex::default(), head })
    }

    pub fn last_seq(&self) -> i64 {
        self.head.borrow().seq
    }

    pub fn subscribers(&self) -> usize {
        self.head.receiver_count()
    }

    /// Stores an event of `job` before anyone sees it, so that its `seq` holds across a restart.
    pub fn publish(&self, job: &Job, event: &impl Serialize) {
        let mut recent = lock(&self.recent);
        let seq = self.last_seq() + 1;
        let kind = serde_json::json!(event)["kind"].as_str().unwrap_or_default().into();
        let entry = Entry {
            seq,
            owner: job.owner,
            job: job.id,
            kind,
            line: line(seq, Some(job.id), event),
        };
        // On a full disk, subscribers that keep up still get the event; the others are told of a gap.
        if let Err(error) = self.save(&entry) {
            tracing::debug!(%error, seq, "cannot store an event");
        }
        if recent.len() >= RECENT_EVENTS {
            recent.pop_front();
        }
        recent.push_back(entry);
        self.head.send_modify(|head| head.seq = seq);
    }

    fn save(&self, entry: &Entry) -> Result<(), store::Error> {
        self.store.insert_event(entry)?;
        if entry.seq % RECENT_EVENTS as i64 == 0 {
            self.store.forget_events_until(entry.seq - i64::from(self.kept))?;
            self.store.sync_soon();
        }
        Ok(())
    }

    fn is_running(&self, id: JobId) -> bool {
        matches!(self.store.job(id, None), Ok(Some(job)) if job.state == JobState::Running)
    }

    /// Ends every subscription once it has had the last event.
    pub async fn close(&self) {
        self.head.send_modify(|head| head.closed = true);
        // A stalled subscriber is not waited for.
        let _ = timeout(CLOSE_TIMEOUT, self.head.closed()).await;
        tokio::task::yield_now().await;
    }

    /// Follows the events after `after`, up to `until` if it is given.
    pub fn subscribe(&self, filter: Filter, after: i64, until: Option<i64>) -> Subscription {
        let head = self.head.subscribe();
        Subscription {
            filter,
            position: after,
            until,
            missed_some: false,
            head,
            next_write: Instant::now(),
        }
    }
}

fn line(seq: i64, job: Option<JobId>, body: &impl Serialize) -> String {
    let event = Numbered { seq, time: protocol::now(), job, body };
    serde_json::to_string(&event).unwrap_or_default() + "\n"
}

pub struct Filter {
    pub viewer: Viewer,
    pub job: Option<JobId>,
    /// Empty for all kinds.
    pub kinds: Vec<String>,
}

impl Filter {
    fn admits(&self, entry: &Entry) -> bool {
        self.viewer.is_none_or(|uid| uid == entry.owner)
            && self.job.is_none_or(|job| job == entry.job)
            && (self.kinds.is_empty() || self.kinds.contains(&entry.kind))
    }
}

pub struct Subscription {
    filter: Filter,
    /// The last event that this subscriber has been past.
    position: i64,
    until: Option<i64>,
    missed_some: bool,
    head: watch::Receiver<Head>,
    next_write: Instant,
}

impl Subscription {
    /// Waits for more lines. A subscription to one job ends with that job.
    pub async fn next(&mut self, journal: &Journal) -> Option<String> {
        sleep_until(self.next_write).await;
        while !self.is_over() {
            let position = self.position;
            let head = *self.head.wait_for(|head| head.seq > position || head.closed).await.ok()?;
            if head.seq <= position {
                break;
            }
            let lines = self.read(journal, head.seq);
            // The job's end may have been in the gap.
            if std::mem::take(&mut self.missed_some)
                && self.filter.job.is_some_and(|id| !journal.is_running(id))
            {
                self.until.get_or_insert(head.seq);
            }
            if !lines.is_empty() {
                if self.position >= head.seq {
                    self.next_write = Instant::now() + COALESCE;
                }
                return Some(lines);
            }
            tokio::task::yield_now().await;
        }
        None
    }

    fn is_over(&self) -> bool {
        self.until.is_some_and(|until| self.position >= until)
    }

    fn read(&mut self, journal: &Journal, last_seq: i64) -> String {
        let recent = lock(&journal.recent);
        let oldest_recent = recent.front().map_or(last_seq + 1, |entry| entry.seq);
        if let Ok(skipped) = usize::try_from(self.position + 1 - oldest_recent) {
            return self.pass(recent.iter().skip(skipped).take(BATCH as usize));
        }
        let mut stored = journal.store.events_after(self.position, BATCH).unwrap_or_default();
        stored.retain(|entry| entry.seq < oldest_recent);
        if stored.is_empty() { self.skip_to(oldest_recent) } else { self.pass(stored.iter()) }
    }

    fn pass<'a>(&mut self, entries: impl Iterator<Item = &'a Entry>) -> String {
        let mut lines = String::new();
        for entry in entries {
            lines += &self.skip_to(entry.seq);
            if self.is_over() {
                break;
            }
            self.position = entry.seq;
            if self.filter.admits(entry) {
                lines += &entry.line;
            }
            let ends_job = matches!(entry.kind.as_str(), "job_finished" | "job_failed");
            if ends_job && self.filter.job == Some(entry.job) {
                self.until = Some(entry.seq);
            }
        }
        lines
    }

    /// Moves to just before `seq`, and says what lay between.
    fn skip_to(&mut self, seq: i64) -> String {
        let (from, to) = (self.position + 1, seq - 1);
        if from > to || self.is_over() {
            return String::new();
        }
        self.position = to;
        self.missed_some = true;
        line(to, None, &Lifecycle::Missed { from, to })
    }
}
