//! `/v1/probes`: the probes that the daemon keeps. It moves their bytes and never decodes them.

use axum::Json;
use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

use super::{BoundedBody, Caller, Id, Shared};
use crate::daemon::refusal::Refusal;

const CHUNK_BYTES: usize = 64 << 10;

pub async fn list(daemon: Shared, peer: Caller) -> Result<Json<Value>, Refusal> {
    Ok(Json(json!({ "probes": daemon.store.probes(peer.viewer())? })))
}

pub async fn upload(daemon: Shared, peer: Caller, body: Body) -> Result<Response, Refusal> {
    let mut body = BoundedBody::new(body, daemon.limits.upload_size);
    let mut pending =
        daemon.probe_files.receive(peer.owner(), None, daemon.limits.quota_per_user)?;
    while let Some(bytes) = body.next().await? {
        pending.write(&bytes).await?;
    }
    if pending.is_empty() {
        return Err(Refusal::Invalid("the body is empty; send the probe's bytes".into()));
    }
    let probe = pending.keep(&daemon.store).await?;
    daemon.store.sync_soon();
    let location = [(header::LOCATION, format!("/v1/probes/{}", probe.id))];
    Ok((StatusCode::CREATED, location, Json(probe)).into_response())
}

pub async fn fetch(daemon: Shared, peer: Caller, Id(id): Id) -> Result<Response, Refusal> {
    let probe = daemon.probe(id, peer.viewer())?;
    let file = tokio::fs::File::from(daemon.probe_files.read(&probe)?);
    let chunks = stream::try_unfold(file, async |mut file| {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        file.read_buf(&mut chunk).await.map(|read| (read > 0).then_some((chunk, file)))
    });
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".into()),
        (header::CONTENT_LENGTH, probe.bytes.to_string()),
    ];
    Ok((headers, Body::from_stream(chunks)).into_response())
}

pub async fn fetch_of_job(daemon: Shared, peer: Caller, Id(id): Id) -> Result<Response, Refusal> {
    let job = daemon.job(id, peer.viewer())?;
    fetch(daemon, peer, Id(job.kept_probe().map_err(Refusal::NotFound)?)).await
}

pub async fn delete(daemon: Shared, peer: Caller, Id(id): Id) -> Result<StatusCode, Refusal> {
    daemon.probe_files.remove(&daemon.probe(id, peer.viewer())?, &daemon.store)?;
    Ok(StatusCode::NO_CONTENT)
}
