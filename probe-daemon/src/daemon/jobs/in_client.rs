//! A job that the client's own process does, reporting over its connection.

use std::sync::Arc;
use std::time::Duration;

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::time::timeout;

use super::report::Report;
use super::{Outcome, SlotGuard};
use crate::daemon::Daemon;
use crate::daemon::protocol::{CANCEL_LINE, Job, JobId};
use crate::daemon::refusal::Refusal;

/// How long the client gets to take a few bytes.
const TIMEOUT: Duration = Duration::from_secs(2);

impl Daemon {
    pub(in crate::daemon) fn follow_client(
        self: &Arc<Self>,
        mut job: Job,
        label: Option<&str>,
        connection: OnUpgrade,
    ) -> Result<JobId, Refusal> {
        let mut slot = SlotGuard::take(self, &job)?;
        slot.begin(&mut job, label)?;
        let id = job.id;
        tokio::spawn(async move {
            let mut report = Report::default();
            let outcome = follow(&mut slot, &job, connection, &mut report).await;
            report.fill_in(&mut job);
            slot.end(job, outcome).await;
        });
        Ok(id)
    }
}

async fn follow(
    slot: &mut SlotGuard,
    job: &Job,
    connection: OnUpgrade,
    report: &mut Report,
) -> Outcome {
    let Ok(Ok(connection)) = timeout(TIMEOUT, connection).await else {
        return Outcome::Failed("its client went away".into());
    };
    let mut connection = BufReader::new(TokioIo::new(connection));
    let daemon = slot.daemon.clone();
    let demanded = tokio::select! {
        () = report.follow(&mut connection, job, &daemon.journal) => None,
        signal = slot.next_signal() => Outcome::of(signal),
    };
    if matches!(demanded, Some(Outcome::Cancelled)) {
        // A client that no longer listens has ended anyway.
        let _ = timeout(TIMEOUT, connection.write_all(CANCEL_LINE)).await;
    }
    demanded.unwrap_or_else(|| report.outcome(job, ""))
}
