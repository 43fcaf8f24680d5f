//! Accepts connections, and applies the limits that hold for every request.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::response::{IntoResponse, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Semaphore;
use tracing::{debug, warn};

use super::peer::Peer;
use super::refusal::Refusal;
use super::{Daemon, api};

/// How long a connection may take to send a request's head, and so how long it may idle.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
/// Bounds a request's head, and what is buffered for a subscriber that does not read.
const BUFFER_BYTES: usize = 32 << 10;
/// So many refused connections at a time are told why, if they ask soon. More are just closed.
const REFUSED_CONNECTIONS: usize = 32;
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(2);
/// Running out of descriptors makes `accept` fail at once, again and again.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub async fn accept(daemon: Arc<Daemon>, listener: UnixListener) {
    let router = api::router(daemon.clone());
    let refusals = Arc::new(Semaphore::new(REFUSED_CONNECTIONS));
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                tokio::spawn(serve_connection(
                    daemon.clone(),
                    router.clone(),
                    refusals.clone(),
                    stream,
                ));
            }
            Err(error) => {
                warn!(%error, "cannot accept a connection");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

async fn serve_connection(
    daemon: Arc<Daemon>,
    router: Router,
    refusals: Arc<Semaphore>,
    stream: UnixStream,
) {
    let admitted =
        Peer::of(&stream).and_then(|peer| Ok((daemon.throttle.connect(peer.uid())?, peer)));
    let (_connection_guard, peer) = match admitted {
        Ok((connection_guard, peer)) => (Some(connection_guard), Ok(Arc::new(peer))),
        Err(refusal) => (None, Err(refusal)),
    };
    let is_admitted = peer.is_ok();
    let service =
        service_fn(move |request| answer(daemon.clone(), router.clone(), peer.clone(), request));
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(BUFFER_BYTES)
        .keep_alive(is_admitted)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades();
    if is_admitted {
        if let Err(error) = connection.await {
            debug!(%error, "a connection ended badly");
        }
    } else if let Ok(_turn) = refusals.try_acquire() {
        let _ = tokio::time::timeout(REFUSAL_TIMEOUT, connection).await;
    }
}

async fn answer(
    daemon: Arc<Daemon>,
    router: Router,
    peer: Result<Arc<Peer>, Refusal>,
    mut request: hyper::Request<Incoming>,
) -> Result<Response, Infallible> {
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let uid = peer.as_ref().ok().map(|peer| peer.uid());
    let response = match peer.and_then(|peer| daemon.throttle.request(peer.uid()).map(|()| peer)) {
        Ok(peer) => {
            request.extensions_mut().insert(peer);
            TowerToHyperService::new(router).call(request).await?
        }
        Err(refusal) => refusal.into_response(),
    };
    let status = response.status().as_u16();
    daemon.metrics.count_request(status);
    debug!(uid, %method, %uri, status, "request");
    Ok(response)
}
