//! The life of a survey's jobs: submitted, watched until they reply, and removed.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::{JobFiles, JobState, Needs, Node, Request};
use crate::fleet::survey::plan::Plan;
use crate::fleet::survey::protocol::{self, Explanation, Fault, quote};
use crate::fleet::survey::results::Results;
use crate::fleet::survey::{Error, command};

/// Replies are looked for often. The scheduler, which everyone shares, is asked more and more rarely.
const REPLY_PERIOD: Duration = Duration::from_millis(500);
const QUEUE_PERIODS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(15));
/// The replies that come before those of the replays: `platform` and `ready`.
const CHECKS: usize = 2;

struct Job {
    node: usize,
    id: String,
    probes: Vec<usize>,
    replies: PathBuf,
    /// When the scheduler was first seen to have forgotten it.
    ended: Option<Instant>,
}

pub struct Jobs<'a> {
    batch: &'a Request,
    plan: &'a Plan<'a>,
    results: &'a Results<'a>,
    folder: TempDir,
    /// Those that have not given all their replies.
    open: Vec<Job>,
}

impl<'a> Jobs<'a> {
    pub fn new(
        batch: &'a Request,
        cache: &str,
        plan: &'a Plan<'a>,
        results: &'a Results<'a>,
    ) -> Result<Self, Error> {
        let folder = TempDir::with_prefix_in("jobs-", cache)
            .map_err(|error| Error::Engine(format!("cannot write in {cache}: {error}")))?;
        Ok(Self { batch, plan, results, folder, open: Vec::new() })
    }

    pub async fn submit(&mut self, index: usize, node: &Node) {
        let probes = self.results.pending(index);
        let needs = Needs {
            threads: probes.iter().map(|&probe| self.plan.cores_for(probe)).max().unwrap_or(1),
            time: self.plan.replay_limit().mul_f64(probes.len() as f64),
        };
        let replies = self.folder.path().join(index.to_string());
        // NFS remembers for up to a minute that a name is missing, but looks afresh at a file that is opened.
        // If this fails, the job makes the file.
        let _ = std::fs::File::create(&replies);
        let script = self.script(&replies.to_string_lossy(), &probes);
        let blobs = probes.iter().map(|&probe| self.plan.probes[probe].blob.name.clone());
        let mut inputs: Vec<_> = blobs.chain([self.plan.runner.folder()]).collect();
        inputs.sort();
        inputs.dedup();
        let files = JobFiles { cache: self.cache(), inputs, replies: replies.clone() };
        match self.batch.submit(node, &needs, (&script, &files), self.plan.options.timeout).await {
            Ok(id) => {
                self.results.stage(index, "queued");
                self.open.push(Job { node: index, id, probes, replies, ended: None });
            }
            Err(why) => self.results.fail_rest(index, &format!("its job was refused: {why}")),
        }
    }

    fn script(&self, replies: &str, probes: &[usize]) -> String {
        let runner = &self.plan.runner;
        let replays = probes.iter().map(|&probe| {
            let probe = &self.plan.probes[probe];
            protocol::replay(self.plan, probe, probe.blob.bytes.len())
        });
        let checks: [_; CHECKS] = ["platform".into(), runner.ready_request()];
        let requests: String =
            checks.into_iter().chain(replays).map(|line| format!("request {line}\n")).collect();
        let mut script = format!("#!/bin/sh\n{}", protocol::script());
        if self.batch.shares_cache() {
            let cache = self.cache().to_string_lossy();
            script += &format!("cd {} || exit\nexec >{} 2>&1\n", quote(&cache), quote(replies));
        }
        script + &requests
    }

    fn cache(&self) -> &Path {
        self.folder.path().parent().unwrap_or(self.folder.path())
    }

    /// Returns once every job's node has its outcome.
    pub async fn wait(&mut self) {
        let (mut period, longest) = QUEUE_PERIODS;
        let mut asked = Instant::now();
        while self.open.iter().any(|job| !self.results.pending(job.node).is_empty()) {
            tokio::time::sleep(REPLY_PERIOD).await;
            if asked.elapsed() >= period {
                // A scheduler that is busy or restarting has not lost the jobs.
                if let Ok(states) = self.batch.states(self.plan.options.timeout).await {
                    self.note(&states);
                }
                (asked, period) = (Instant::now(), longest.min(period.mul_f64(1.5)));
            }
            let mut open = std::mem::take(&mut self.open);
            open.retain(|job| !self.collect(job));
            self.open = open;
        }
    }

    fn note(&mut self, states: &HashMap<String, JobState>) {
        for job in &mut self.open {
            let state = states.get(&job.id);
            job.ended = state.is_none().then(|| job.ended.unwrap_or_else(Instant::now));
            match state {
                Some(JobState::Queued(why)) => {
                    self.results.stage(job.node, &format!("queued ({why})"));
                }
                Some(JobState::Running) => self.results.stage(job.node, "replaying"),
                Some(JobState::Broken(why)) => self.results.fail_rest(job.node, why),
                None => {}
            }
        }
    }

    /// Takes the job's replies, if no more can come, and says whether it did.
    fn collect(&self, job: &Job) -> bool {
        let bytes = std::fs::read(&job.replies).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let mut explanation = Explanation::default();
        let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let replies: Vec<_> = lines.filter_map(|line| explanation.read(line)).collect();
        // A network file system shows a file some time after it is written.
        let overdue = job.ended.is_some_and(|ended| ended.elapsed() > self.plan.options.timeout);
        if replies.len() < CHECKS + job.probes.len() && !overdue {
            return false;
        }
        if let Err(fault) = self.record(job, replies) {
            self.results.fail_rest(job.node, &fault.to_string());
        }
        true
    }

    fn record(&self, job: &Job, replies: Vec<Result<String, Fault>>) -> Result<(), Fault> {
        let mut replies = replies.into_iter();
        let platform = replies.next().ok_or_else(|| {
            let advice = self.batch.shares_cache().then(|| {
                let cache = self.cache().display();
                format!("; if the node cannot see {cache}, name a shared folder with --cache-dir")
            });
            Fault::Failed(format!(
                "job {} ended without a word{}",
                job.id,
                advice.unwrap_or_default()
            ))
        })?;
        protocol::check_platform(&platform?)?;
        let cut_short = || Fault::Failed(format!("job {} was ended before it finished", job.id));
        replies.next().ok_or_else(cut_short)??;
        for &probe in &job.probes {
            match replies.next().ok_or_else(cut_short)?.and_then(|r| protocol::prediction(&r)) {
                Ok(prediction) => self.results.record(job.node, probe, prediction, false),
                Err(fault) => self.results.fail(job.node, probe, &fault.to_string()),
            }
        }
        Ok(())
    }

    /// Removes the jobs that are still queued or running.
    pub async fn remove(self) {
        let ids: Vec<_> = self.open.iter().map(|job| job.id.as_str()).collect();
        if ids.is_empty() {
            return;
        }
        let (removal, limit) = (self.batch.removal(&ids), self.plan.options.timeout);
        let Err(why) = command::output(&removal, "", limit).await else { return };
        // Removing a job that has just ended is an error too, and a harmless one.
        let left = |states: HashMap<_, _>| ids.iter().any(|&id| states.contains_key(id));
        if self.batch.states(limit).await.map_or(true, left) {
            let notice =
                format!("jobs may be left ({why}); remove them with: {}", removal.join(" "));
            self.plan.events.notice(notice);
        }
    }
}
