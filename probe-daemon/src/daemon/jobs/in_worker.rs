//! A job that a worker of the daemon's does: starts it, follows it, and keeps what it made.

use std::future::pending;
use std::os::fd::OwnedFd;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::net::unix::pipe;
use tokio::time::timeout;

use super::report::Report;
use super::{Outcome, SlotGuard};
use crate::daemon::Daemon;
use crate::daemon::probe_files::PendingProbe;
use crate::daemon::protocol::{Job, JobKind, JobRequest, Runner};
use crate::daemon::refusal::Refusal;
use crate::daemon::store::Viewer;
use crate::daemon::worker::{self, Identity, Pipes, Surroundings, Worker};
use crate::events::Event;
use crate::sys::process_handle::ProcessHandle;

/// How much of a worker's stdout and stderr is kept.
const LONGEST_RESULT: u64 = 128 << 10;
const LONGEST_ERROR: u64 = 4 << 10;
const CHUNK_BYTES: usize = 64 << 10;
/// A worker's pipes end with it, unless a process that it left behind holds them.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

/// Whom a job is for.
pub struct Requester {
    pub identity: Identity,
    pub viewer: Viewer,
    /// Where the worker runs. Without them, it runs where the daemon does.
    pub surroundings: Option<Surroundings>,
    pub rule: Option<String>,
    pub quota: u64,
    /// The job is cancelled when the process of this pidfd ends.
    pub requester_pidfd: Option<OwnedFd>,
    /// The process to watch, if the requester has already opened it.
    pub target: Option<ProcessHandle>,
}

impl Daemon {
    /// Returns once the worker has the requester's rights, and they have proved enough for the job.
    pub(in crate::daemon) async fn start_worker(
        self: &Arc<Self>,
        requester: Requester,
        request: JobRequest,
    ) -> Result<Job, Refusal> {
        let Requester { identity, viewer, surroundings, rule, quota, requester_pidfd, target } =
            requester;
        let mut job = Job { rule, ..Job::new(&request, identity.uid, Runner::Daemon) };
        let slot = SlotGuard::take(self, &job)?;
        let input = match request.probe {
            Some(id) => Some(self.probe_files.read(&self.probe(id, viewer)?)?),
            None => None,
        };
        let (mut worker, pipes, admission) =
            worker::start(&request, identity, surroundings, target, input).await?;
        admission.surroundings.describe(&mut job);
        slot.begin(&mut job, request.label())?;
        for text in admission.notices {
            self.journal.publish(&job, &Event::Notice { text });
        }
        worker.release(&pipes);
        let supervisor = Supervisor { slot, worker, requester_pidfd };
        tokio::spawn(supervisor.supervise(job.clone(), pipes, quota));
        Ok(job)
    }
}

/// Everything that a worker has handed over.
#[derive(Default)]
struct WorkerOutput<'a> {
    report: Report,
    stdout: Vec<u8>,
    stderr: Vec<u8>,
    probe: Option<Result<PendingProbe<'a>, Refusal>>,
}

impl<'a> WorkerOutput<'a> {
    async fn read(&mut self, pipes: Pipes, job: &Job, daemon: &'a Daemon, quota: u64) {
        self.report.holds_result = pipes.output.is_some();
        let receive = async {
            if let Some(output) = pipes.output {
                self.probe = Some(receive_probe(output, job, daemon, quota).await);
            }
        };
        tokio::join!(
            self.report.follow(pipes.events, job, &daemon.journal),
            collect(pipes.stdout, &mut self.stdout, LONGEST_RESULT),
            collect(pipes.stderr, &mut self.stderr, LONGEST_ERROR),
            receive,
        );
    }

    /// Judges a job that ended by itself, and keeps its results.
    async fn finish(mut self, job: &mut Job, daemon: &Daemon) -> Outcome {
        self.report.fill_in(job);
        if job.kind == JobKind::Run {
            job.result = serde_json::from_slice(&self.stdout).ok().or(job.result.take());
        }
        let stderr = String::from_utf8_lossy(&self.stderr);
        let outcome = self.report.outcome(job, stderr.trim().trim_start_matches("probe: "));
        let Some(received) = self.probe.take() else { return outcome };
        job.result = None;
        let kept = match (received, outcome) {
            (Ok(pending), Outcome::Finished) if !pending.is_empty() => {
                pending.keep(&daemon.store).await
            }
            (Ok(_), Outcome::Finished) => return Outcome::Failed("it wrote no probe".into()),
            (Ok(_), outcome) => return outcome,
            (Err(refusal), _) => Err(refusal),
        };
        match kept {
            Ok(probe) => job.probe = Some(probe.id),
            Err(refusal) => return Outcome::Failed(refusal.to_string()),
        }
        if let (Some(Event::ProbeWritten { path, .. }), Some(id)) =
            (&mut self.report.result, job.probe)
        {
            *path = format!("/v1/probes/{id}");
        }
        self.report.fill_in(job);
        if let Some(event) = &self.report.result {
            daemon.journal.publish(job, event);
        }
        Outcome::Finished
    }
}

/// Keeps the first `limit` bytes, and reads on so that the writer never blocks.
async fn collect(pipe: Option<impl AsyncRead + Unpin>, kept: &mut Vec<u8>, limit: u64) {
    if let Some(mut pipe) = pipe {
        // A pipe that breaks has no more to say.
        let _ = (&mut pipe).take(limit).read_to_end(kept).await;
        let _ = tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await;
    }
}

async fn receive_probe<'a>(
    mut output: pipe::Receiver,
    job: &Job,
    daemon: &'a Daemon,
    quota: u64,
) -> Result<PendingProbe<'a>, Refusal> {
    output.readable().await?;
    let mut chunk = Vec::with_capacity(CHUNK_BYTES);
    let mut pending = daemon.probe_files.receive(job.owner, Some(job), quota)?;
    while output.read_buf(&mut chunk).await? > 0 {
        pending.write(&chunk).await?;
        chunk.clear();
    }
    Ok(pending)
}

struct Supervisor {
    slot: SlotGuard,
    worker: Worker,
    requester_pidfd: Option<OwnedFd>,
}

impl Supervisor {
    async fn supervise(mut self, mut job: Job, pipes: Pipes, quota: u64) {
        let daemon = self.slot.daemon.clone();
        let mut worker_output = WorkerOutput::default();
        let outcome = match self.watch(worker_output.read(pipes, &job, &daemon, quota)).await {
            None => worker_output.finish(&mut job, &daemon).await,
            // The pipes have just closed, which tells the worker to let go and end.
            Some(outcome) => {
                drop(worker_output);
                // A worker that launched a program is its parent, and stays as long as it does.
                if !job.launches() {
                    self.worker.see_out().await;
                }
                outcome
            }
        };
        drop(self.worker);
        self.slot.end(job, outcome).await;
    }

    /// Runs `reading` to the worker's end, or drops it and says why.
    async fn watch(&mut self, reading: impl Future<Output = ()>) -> Option<Outcome> {
        let (mut reading, mut is_read) = (pin!(reading), false);
        let mut abandoned = pin!(until_ended(self.requester_pidfd.take()));
        loop {
            tokio::select! {
                () = &mut reading, if !is_read => is_read = true,
                () = self.worker.ended() => break,
                () = &mut abandoned => return Some(Outcome::Cancelled),
                signal = self.slot.next_signal() => match Outcome::of(signal) {
                    None => self.worker.terminate(),
                    outcome => return outcome,
                },
            }
        }
        let drained = is_read || timeout(DRAIN_TIMEOUT, reading).await.is_ok();
        (!drained).then(|| Outcome::Failed("its worker left a process behind".into()))
    }
}

async fn until_ended(pidfd: Option<OwnedFd>) {
    // A pidfd becomes readable as a pipe does, and is never read.
    match pidfd.and_then(|pidfd| pipe::Receiver::from_owned_fd_unchecked(pidfd).ok()) {
        Some(process) => drop(process.readable().await),
        None => pending().await,
    }
}
