//! `/v1/events`: the stream of events, one JSON object a line.

use std::convert::Infallible;

use axum::body::Body;
use axum::http::{Uri, header};
use axum::response::IntoResponse;
use futures_util::stream;
use serde::Deserialize;

use super::{Caller, Shared, parameters};
use crate::daemon::journal::Filter;
use crate::daemon::protocol::{EVENT_KINDS, JobId, JobState};
use crate::daemon::refusal::Refusal;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Selection {
    job: Option<JobId>,
    kind: Option<String>,
    #[serde(alias = "since")]
    after: Option<i64>,
    follow: Option<bool>,
}

pub async fn follow(daemon: Shared, peer: Caller, uri: Uri) -> Result<impl IntoResponse, Refusal> {
    let selection: Selection = parameters(&uri)?;
    let job = selection.job.map(|id| daemon.job(id, peer.viewer())).transpose()?;
    let last = daemon.journal.last_seq();
    let follows = selection.follow.unwrap_or(true);
    let after = match (selection.after, &job) {
        (Some(after), _) if !(0..=last).contains(&after) => {
            return Err(Refusal::Invalid(format!("there is no event {after}; the last is {last}")));
        }
        (after, Some(job)) => after.unwrap_or(0).max(job.first_seq - 1),
        (after, None) => after.unwrap_or(if follows { last } else { 0 }),
    };
    let has_ended = job.is_some_and(|job| job.state != JobState::Running);
    let filter =
        Filter { viewer: peer.viewer(), job: selection.job, kinds: kinds(selection.kind)? };
    let subscription =
        daemon.journal.subscribe(filter, after, (has_ended || !follows).then_some(last));
    let lines = stream::unfold((subscription, daemon.0), async |(mut subscription, daemon)| {
        let lines = subscription.next(&daemon.journal).await?;
        Some((Ok::<_, Infallible>(lines), (subscription, daemon)))
    });
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)))
}

fn kinds(list: Option<String>) -> Result<Vec<String>, Refusal> {
    let known = |kind: &str| {
        EVENT_KINDS.contains(&kind).then(|| kind.into()).ok_or_else(|| {
            Refusal::Invalid(format!(
                "{kind:?} is no kind of event; choose from {}",
                EVENT_KINDS.join(", ")
            ))
        })
    };
    list.iter().flat_map(|list| list.split(',')).map(str::trim).map(known).collect()
}
