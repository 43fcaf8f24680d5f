//! Reads what a job reports, and passes it to the journal. The reporter runs as a user, and is not trusted.

use std::time::Instant;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

use super::Outcome;
use crate::daemon::journal::Journal;
use crate::daemon::protocol::{End, Job, JobKind};
use crate::daemon::throttle::TokenBucket;
use crate::events::Event;

const LONGEST_LINE: u64 = 8 << 10;
/// A job that reports faster is read more slowly.
const LINES_PER_SECOND: f64 = 500.0;
/// `record` and `profile` exit from 125 to 127 when they themselves fail.
const OWN_FAILURES: std::ops::RangeInclusive<i32> = 125..=127;

#[derive(Default)]
pub struct Report {
    /// The last `probe_written` or `prediction`.
    pub result: Option<Event>,
    pub end: End,
    /// The daemon keeps the probe, and announces it only when it is on the disk.
    pub holds_result: bool,
}

impl Report {
    /// Reads until the reporter closes its end.
    pub async fn follow(
        &mut self,
        mut lines: impl AsyncBufRead + Unpin,
        job: &Job,
        journal: &Journal,
    ) {
        let mut bucket = TokenBucket::new(LINES_PER_SECOND);
        let mut line = Vec::new();
        while let Ok(1..) = (&mut lines).take(LONGEST_LINE).read_until(b'\n', &mut line).await {
            self.take(&line, job, journal);
            line.clear();
            while let Err(wait) = bucket.spend(Instant::now()) {
                tokio::time::sleep(wait).await;
            }
            // Subscribers get their turn between the lines of a burst.
            tokio::task::yield_now().await;
        }
    }

    fn take(&mut self, line: &[u8], job: &Job, journal: &Journal) {
        if let Ok(event) = serde_json::from_slice::<Event>(line) {
            let is_result = matches!(event, Event::ProbeWritten { .. } | Event::Prediction { .. });
            if !(is_result && self.holds_result) {
                journal.publish(job, &event);
            }
            if is_result {
                self.result = Some(event);
            }
        } else if let Ok(end @ End { exit_status: Some(_), .. }) = serde_json::from_slice(line) {
            self.end = end;
        }
    }

    /// Judges a job that ended by itself. A launched program's own exit status is no failure of the job's.
    pub fn outcome(&self, job: &Job, last_words: &str) -> Outcome {
        let went_well = match self.end.exit_status {
            _ if self.end.error.is_some() => false,
            _ if job.kind == JobKind::Record => self.result.is_some(),
            Some(status) if job.launches() => !OWN_FAILURES.contains(&status),
            Some(status) => status == 0,
            None => self.result.is_some(),
        };
        if went_well {
            return Outcome::Finished;
        }
        Outcome::Failed(match (&self.end.error, self.end.exit_status) {
            (Some(error), _) => error.clone(),
            _ if !last_words.is_empty() => last_words.into(),
            (None, Some(status)) => {
                format!("its program exited with status {status}")
            }
            (None, None) => "its command was killed".into(),
        })
    }

    pub fn fill_in(&self, job: &mut Job) {
        job.exit_status = self.end.exit_status;
        job.result = self.result.as_ref().map(|event| serde_json::json!(event));
    }
}
