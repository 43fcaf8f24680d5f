//! `/v1/jobs` and `/v1/client-jobs`: start, list, show, stop and cancel.

use std::os::fd::AsFd;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::Request;
use axum::http::{StatusCode, Uri, header};
use axum::response::IntoResponse;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{BoundedBody, Caller, Id, Shared, parameters};
use crate::daemon::jobs::{Requester, Signal};
use crate::daemon::protocol::{
    Job, JobId, JobRequest, JobState, LabelledJob, REPORT_PROTOCOL, Runner, check_label,
};
use crate::daemon::refusal::Refusal;

const LARGEST_REQUEST: u64 = 256 << 10;
const LONGEST_PATH: usize = libc::PATH_MAX as usize;
const DEFAULT_PAGE: u32 = 100;
const LARGEST_PAGE: u32 = 1000;
/// A cancel is answered when the job has ended, or after this long.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Page {
    state: Option<JobState>,
    before: Option<JobId>,
    limit: Option<u32>,
}

pub async fn list(daemon: Shared, peer: Caller, uri: Uri) -> Result<Json<Value>, Refusal> {
    let Page { state, before, limit } = parameters(&uri)?;
    let limit = limit.unwrap_or(DEFAULT_PAGE);
    if limit > LARGEST_PAGE {
        return Err(Refusal::Invalid(format!("limit may be {LARGEST_PAGE}; page with `before`")));
    }
    let jobs = daemon.list_jobs(peer.viewer(), state, before.unwrap_or(JobId::MAX), limit)?;
    let jobs: Vec<_> =
        jobs.into_iter().map(|job| daemon.labelled(job)).collect::<Result<_, _>>()?;
    Ok(Json(json!({ "jobs": jobs })))
}

pub async fn show(daemon: Shared, peer: Caller, Id(id): Id) -> Result<Json<LabelledJob>, Refusal> {
    daemon.labelled(daemon.job(id, peer.viewer())?).map(Json)
}

/// Reads JSON whatever the content type says, since `curl -d` calls it a form.
async fn read_request(body: Body) -> Result<JobRequest, Refusal> {
    let (mut body, mut text) = (BoundedBody::new(body, LARGEST_REQUEST), Vec::new());
    while let Some(bytes) = body.next().await? {
        text.extend(bytes);
    }
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
    let malformed = |error| Refusal::Invalid(format!("the body is not a job in JSON: {error}"));
    let mut fields: Map<String, Value> = serde_json::from_slice(text).map_err(malformed)?;
    let label: Option<String> =
        serde_json::from_value(fields.remove("label").unwrap_or_default()).map_err(malformed)?;
    let mut request: JobRequest = serde_json::from_value(fields.into()).map_err(malformed)?;
    request.options.extend(label.map(|label| ("label".into(), label.into())));
    request.label().map(check_label).transpose().map_err(Refusal::Invalid)?;
    let mut paths = request.input.iter().chain(&request.output);
    if paths.any(|path| request.resolve(path).as_os_str().len() > LONGEST_PATH) {
        return Err(Refusal::Invalid(format!("a path may hold {LONGEST_PATH} bytes")));
    }
    Ok(request)
}

pub async fn start(daemon: Shared, peer: Caller, body: Body) -> Result<impl IntoResponse, Refusal> {
    let request = read_request(body).await?;
    request.check().map_err(Refusal::Invalid)?;
    peer.check_unconfined()?;
    let requester = Requester {
        identity: peer.identity.clone(),
        viewer: peer.viewer(),
        surroundings: Some(peer.surroundings()?),
        rule: None,
        quota: daemon.limits.quota_per_user,
        requester_pidfd: if request.cancel_on_exit {
            Some(peer.process()?.as_fd().try_clone_to_owned()?)
        } else {
            None
        },
        target: None,
    };
    let job = daemon.labelled(daemon.start_worker(requester, request).await?)?;
    Ok((StatusCode::CREATED, [(header::LOCATION, format!("/v1/jobs/{}", job.job.id))], Json(job)))
}

pub async fn start_in_client(
    daemon: Shared,
    peer: Caller,
    mut http: Request,
) -> Result<impl IntoResponse, Refusal> {
    if http.headers().get(header::UPGRADE).is_none_or(|name| name != REPORT_PROTOCOL) {
        return Err(Refusal::Invalid(format!("this request needs `Upgrade: {REPORT_PROTOCOL}`")));
    }
    let connection = hyper::upgrade::on(&mut http);
    let request = read_request(http.into_body()).await?;
    let mut job = Job::new(&request, peer.owner(), Runner::Client);
    if let Ok(surroundings) = peer.surroundings() {
        surroundings.describe(&mut job);
    }
    let id = daemon.follow_client(job, request.label(), connection)?;
    let headers = [
        (header::CONNECTION, "upgrade".into()),
        (header::UPGRADE, REPORT_PROTOCOL.into()),
        (header::LOCATION, format!("/v1/jobs/{id}")),
    ];
    Ok((StatusCode::SWITCHING_PROTOCOLS, headers))
}

pub async fn cancel(
    daemon: Shared,
    peer: Caller,
    Id(id): Id,
) -> Result<Json<LabelledJob>, Refusal> {
    let control = daemon.jobs.control(&daemon.job(id, peer.viewer())?)?;
    control.send(Signal::Cancel);
    let _ = tokio::time::timeout(CANCEL_TIMEOUT, control.ended()).await;
    show(daemon, peer, Id(id)).await
}

pub async fn stop(daemon: Shared, peer: Caller, Id(id): Id) -> Result<Json<LabelledJob>, Refusal> {
    let job = daemon.job(id, peer.viewer())?;
    let control = daemon.jobs.control(&job)?;
    if job.runner == Runner::Client {
        let how = "signal that command, or cancel the job";
        return Err(Refusal::Conflict(format!("job {id} runs in its own `probe` command; {how}")));
    }
    control.send(Signal::Stop);
    daemon.labelled(job).map(Json)
}
