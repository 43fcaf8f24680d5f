//! The HTTP routes. `openapi.json` beside this file describes them, and the tests hold them to it.

mod events;
mod jobs;
mod probes;

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{FromRequestParts, Path, Query, State};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use axum::{Extension, Json, Router};
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;

use super::peer::Peer;
use super::refusal::Refusal;
use super::{Daemon, metrics};

const OPENAPI: &str = include_str!("openapi.json");
/// How long a client may pause in the middle of a request's body.
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

type Shared = State<Arc<Daemon>>;
type Caller = Extension<Arc<Peer>>;

fn routes() -> [(&'static str, MethodRouter<Arc<Daemon>>); 12] {
    [
        ("/v1/jobs", get(jobs::list).post(jobs::start)),
        ("/v1/jobs/{id}", get(jobs::show)),
        ("/v1/jobs/{id}/cancel", post(jobs::cancel)),
        ("/v1/jobs/{id}/stop", post(jobs::stop)),
        ("/v1/jobs/{id}/probe", get(probes::fetch_of_job)),
        ("/v1/client-jobs", post(jobs::start_in_client)),
        ("/v1/probes", get(probes::list).post(probes::upload)),
        ("/v1/probes/{id}", get(probes::fetch).delete(probes::delete)),
        ("/v1/events", get(events::follow)),
        ("/v1/openapi.json", get(([(header::CONTENT_TYPE, "application/json")], OPENAPI))),
        ("/v1/metrics", get(show_metrics)),
        ("/metrics", get(show_metrics)),
    ]
}

pub fn router(daemon: Arc<Daemon>) -> Router {
    let add = |router: Router<_>, (path, methods)| router.route(path, methods);
    let no_path = async |uri: Uri| {
        Refusal::NotFound(format!("there is no {}; see /v1/openapi.json", uri.path()))
    };
    let no_method = async |method: Method, uri: Uri| {
        Refusal::WrongMethod(format!("{} takes no {method}; see /v1/openapi.json", uri.path()))
    };
    let router = routes().into_iter().fold(Router::new(), add);
    router.fallback(no_path).method_not_allowed_fallback(no_method).with_state(daemon)
}

async fn show_metrics(State(daemon): Shared) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], metrics::render(&daemon))
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = match self {
            Self::Invalid(_) => StatusCode::BAD_REQUEST,
            Self::Forbidden(_) => StatusCode::FORBIDDEN,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::WrongMethod(_) => StatusCode::METHOD_NOT_ALLOWED,
            Self::Conflict(_) => StatusCode::CONFLICT,
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::TooMany(_) => StatusCode::TOO_MANY_REQUESTS,
            Self::NoSpace(_) => StatusCode::INSUFFICIENT_STORAGE,
            Self::Internal(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        if status.is_server_error() {
            tracing::warn!(error = ?self.to_string(), "a request failed");
        }
        let retry =
            (status == StatusCode::TOO_MANY_REQUESTS).then_some([(header::RETRY_AFTER, "1")]);
        (status, retry, Json(self)).into_response()
    }
}

/// The `{id}` in a path.
struct Id(i64);

impl<S: Send + Sync> FromRequestParts<S> for Id {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refusal> {
        let id = Path::from_request_parts(parts, state).await;
        id.map(|Path(id)| Self(id)).map_err(|_| Refusal::Invalid("an id is a whole number".into()))
    }
}

fn parameters<T: DeserializeOwned>(uri: &Uri) -> Result<T, Refusal> {
    let query = Query::try_from_uri(uri);
    query.map(|Query(value)| value).map_err(|rejection| Refusal::Invalid(rejection.body_text()))
}

/// A request's body, which must keep coming and stay within a size.
struct BoundedBody {
    body: Body,
    limit: u64,
    received: u64,
}

impl BoundedBody {
    fn new(body: Body, limit: u64) -> Self {
        Self { body, limit, received: 0 }
    }

    async fn next(&mut self) -> Result<Option<Bytes>, Refusal> {
        self.check_size()?;
        let frame = tokio::time::timeout(BODY_TIMEOUT, self.body.frame()).await;
        let Ok(Ok(frame)) = frame.map(Option::transpose) else {
            return Err(Refusal::Invalid("the request's body broke off".into()));
        };
        let bytes = frame.map(|frame| frame.into_data().unwrap_or_default());
        self.received += bytes.as_ref().map_or(0, |bytes| bytes.len() as u64);
        self.check_size().map(|()| bytes)
    }

    fn check_size(&self) -> Result<(), Refusal> {
        if self.received.saturating_add(self.body.size_hint().lower()) > self.limit {
            return Err(Refusal::TooLarge(format!("this request may hold {} bytes", self.limit)));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_document_has_every_route_and_no_other() {
        let document: serde_json::Value = serde_json::from_str(OPENAPI).unwrap();
        let mut documented: Vec<_> = document["paths"].as_object().unwrap().keys().collect();
        let mut served = routes().map(|(path, _)| path);
        documented.sort();
        served.sort_unstable();
        assert_eq!(documented, served);
    }
}
