//! Watch rules: records the processes that match one, once they have run for long enough.

mod arrivals;
mod candidate;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::sync::watch;
use tracing::{info, warn};

use super::Daemon;
use super::config::{Rule, Watch};
use super::jobs::Requester;
use super::probe_files::Account;
use super::protocol::{JobKind, JobRequest};
use super::refusal::Refusal;
use arrivals::Arrivals;
use candidate::Candidate;

/// With less of the quota left than this, a recording would cost its program time for nothing.
const SMALLEST_USEFUL_PROBE: u64 = 64 << 10;
/// A rule for a whole user or cgroup would otherwise spend its turns on shells and other idle processes.
const LEAST_WORK: Duration = Duration::from_secs(1);

/// Applies the current rules, and starts afresh whenever they change.
pub async fn follow_rules(daemon: Arc<Daemon>, mut settings: watch::Receiver<Watch>) {
    let mut recorded = HashMap::new();
    loop {
        let current = settings.borrow_and_update().clone();
        let watcher = Watcher {
            daemon: &daemon,
            settings: &current,
            recorded: &mut recorded,
            due: BTreeMap::new(),
        };
        tokio::select! {
            () = watcher.run() => {}
            changed = settings.changed() => if changed.is_err() { return },
        }
    }
}

struct Watcher<'a> {
    daemon: &'a Arc<Daemon>,
    settings: &'a Watch,
    /// The start time of each process that a rule has dealt with, so that it does so once.
    recorded: &'a mut HashMap<i32, u64>,
    /// When each process is next looked at, as time since boot.
    due: BTreeMap<i32, Duration>,
}

impl Watcher<'_> {
    async fn run(mut self) {
        let rules = &self.settings.rules;
        let Some(earliest) = rules.iter().map(|rule| rule.after).min() else {
            return std::future::pending().await;
        };
        let mut arrivals = Arrivals::open(self.settings.ebpf);
        info!(rules = rules.len(), source = arrivals.source(), "watching");
        loop {
            let now = candidate::uptime();
            for (pid, arrived) in arrivals.take() {
                self.due.insert(pid, arrived.saturating_add(earliest));
            }
            let due_now: Vec<i32> =
                self.due.extract_if(.., |_, due| *due <= now).map(|(pid, _)| pid).collect();
            for pid in due_now {
                if let Some(again) = self.consider(pid).await {
                    self.due.insert(pid, now.saturating_add(again));
                }
            }
            tokio::time::sleep(arrivals.period()).await;
        }
    }

    /// Records `pid` if it is time. Returns how soon to look at it again, if at all.
    async fn consider(&mut self, pid: i32) -> Option<Duration> {
        let candidate = Candidate::find(pid)?;
        let rule = self.settings.rules.iter().find(|rule| candidate.matches(rule))?;
        if rule.executable.is_none() && !candidate.has_worked(LEAST_WORK) {
            return Some(rule.after.max(LEAST_WORK));
        }
        let (started, age) = candidate.start_and_age()?;
        if self.recorded.get(&pid) == Some(&started) || !candidate.is_eligible(&self.daemon.jobs) {
            return None;
        }
        if age < rule.after || self.daemon.jobs.running_by_rule() >= self.settings.jobs {
            return Some(rule.after.saturating_sub(age));
        }
        let outcome = match self.record(candidate, rule).await {
            Ok(()) => "recorded",
            Err(Refusal::TooMany(_)) => return Some(Duration::ZERO),
            Err(refusal) => {
                warn!(rule = rule.name, pid, "not recording: {refusal}");
                if matches!(refusal, Refusal::NoSpace(_)) { "no_space" } else { "refused" }
            }
        };
        self.daemon.metrics.count_rule_match(outcome);
        self.recorded.retain(|pid, _| Candidate::find(*pid).is_some());
        self.recorded.insert(pid, started);
        None
    }

    async fn record(&self, candidate: Candidate, rule: &Rule) -> Result<(), Refusal> {
        let (pid, quota) = (candidate.pid(), self.settings.quota);
        if self.daemon.probe_files.room(Account::Rules, quota) < SMALLEST_USEFUL_PROBE {
            return Err(Refusal::NoSpace("watch.quota is used up; delete some probes".into()));
        }
        let options = [
            ("duration", json!(humantime::format_duration(rule.duration).to_string())),
            ("max_overhead", json!(self.settings.max_overhead)),
            ("quality", json!(rule.quality)),
            ("max_size", json!(rule.max_size)),
        ];
        let request = JobRequest {
            kind: JobKind::Record,
            pid: Some(pid),
            options: options.map(|(name, value)| (name.into(), value)).into(),
            ..JobRequest::default()
        };
        let (target, identity) = candidate.open_process(rule)?;
        let requester = Requester {
            viewer: Some(identity.uid),
            identity,
            // In the program's own cgroup, the recorder's memory could get the program killed.
            surroundings: None,
            rule: Some(rule.name.clone()),
            quota,
            requester_pidfd: None,
            target: Some(target),
        };
        self.daemon.start_worker(requester, request).await.map(drop)
    }
}
