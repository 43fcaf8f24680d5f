//! Talks to a daemon. It blocks and starts no thread, since its caller may go on to fork or unshare.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::{Method, Request, Response, header};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use tokio::runtime::Runtime;

use super::protocol::{Job, JobRequest, REPORT_PROTOCOL};
use super::refusal::Refusal;

/// Longer than the daemon ever takes to begin an answer.
const TIMEOUT: Duration = Duration::from_secs(45);
/// A command that only reports to the daemon does not wait long for it.
const REPORT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach a daemon at {}: {cause}; start `probe daemon`, or check --socket and PROBE_SOCKET", socket.display())]
    Unreachable { socket: PathBuf, cause: io::Error },
    #[error("{} is served by user {uid}, who is neither you nor root; choose another --socket", socket.display())]
    Stranger { socket: PathBuf, uid: u32 },
    #[error("lost the daemon: {0}")]
    Lost(String),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Io(#[from] io::Error),
}

fn lost(cause: impl ToString) -> Error {
    Error::Lost(cause.to_string())
}

pub struct Client {
    socket: PathBuf,
    runtime: Runtime,
}

impl Client {
    pub fn new(socket: &Path) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { socket: socket.into(), runtime })
    }

    pub fn socket(&self) -> &Path {
        &self.socket
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        self.json(Method::GET, path, Vec::new())
    }

    pub fn post<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        self.json(Method::POST, path, Vec::new())
    }

    pub fn delete(&self, path: &str) -> Result<(), Error> {
        self.send(Method::DELETE, path, Vec::new()).map(drop)
    }

    pub fn start(&self, request: &JobRequest) -> Result<Job, Error> {
        self.json(Method::POST, "/v1/jobs", serde_json::to_vec(request).map_err(io::Error::from)?)
    }

    /// Announces a job that this process does itself, and returns the connection for its events.
    pub fn start_in_client(&self, request: &JobRequest) -> Result<UnixStream, Error> {
        let body = serde_json::to_vec(request).map_err(io::Error::from)?;
        let head = Request::post("/v1/client-jobs")
            .header(header::CONNECTION, "upgrade")
            .header(header::UPGRADE, REPORT_PROTOCOL);
        self.runtime.block_on(async {
            let response = self.exchange(head, body, REPORT_TIMEOUT).await?;
            let upgraded = hyper::upgrade::on(response).await.map_err(lost)?;
            let parts = upgraded.downcast::<TokioIo<tokio::net::UnixStream>>();
            Ok(parts.map_err(|_| lost("it did not upgrade"))?.io.into_inner().into_std()?)
        })
    }

    /// Copies what the daemon has at `path` to `sink`.
    pub fn download(&self, path: &str, sink: &mut impl Write) -> Result<(), Error> {
        self.copy(self.send(Method::GET, path, Vec::new())?, sink)
    }

    /// The lines of `/v1/events?query`, as they come.
    pub fn events(&self, query: &str) -> Result<Lines<'_>, Error> {
        let body = self.send(Method::GET, &format!("/v1/events?{query}"), Vec::new())?;
        Ok(Lines { client: self, body, unread: Vec::new() })
    }

    fn json<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
    ) -> Result<T, Error> {
        let mut answer = Vec::new();
        self.copy(self.send(method, path, body)?, &mut answer)?;
        serde_json::from_slice(&answer).map_err(lost)
    }

    fn send(&self, method: Method, path: &str, body: Vec<u8>) -> Result<Incoming, Error> {
        let head = Request::builder().method(method).uri(path);
        self.runtime.block_on(self.exchange(head, body, TIMEOUT)).map(Response::into_body)
    }

    fn copy(&self, mut body: Incoming, sink: &mut impl Write) -> Result<(), Error> {
        while let Some(bytes) = self.next_bytes(&mut body)? {
            sink.write_all(&bytes)?;
        }
        Ok(())
    }

    fn next_bytes(&self, body: &mut Incoming) -> Result<Option<Bytes>, Error> {
        let frame = self.runtime.block_on(body.frame()).transpose();
        let frame = frame.map_err(|_| lost("it closed the connection"))?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }

    async fn exchange(
        &self,
        head: hyper::http::request::Builder,
        body: Vec<u8>,
        timeout: Duration,
    ) -> Result<Response<Incoming>, Error> {
        let request = head.header(header::HOST, "localhost").body(Full::<Bytes>::from(body));
        let stream = TokioIo::new(self.connect().await?);
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(stream).await.map_err(lost)?;
        tokio::spawn(connection.with_upgrades());
        let answer = tokio::time::timeout(timeout, sender.send_request(request.map_err(lost)?));
        let response = answer.await.map_err(|_| lost("it does not answer"))?.map_err(lost)?;
        let status = response.status();
        if status.is_success() || status.is_informational() {
            return Ok(response);
        }
        let words = response.collect().await.map_err(lost)?.to_bytes();
        Err(serde_json::from_slice(&words).map_or_else(|_| lost(status), Error::Refused))
    }

    /// A request may carry the user's environment, so it goes to no daemon of another user's.
    async fn connect(&self) -> Result<tokio::net::UnixStream, Error> {
        let socket = self.socket.clone();
        let stream = match tokio::net::UnixStream::connect(&socket).await {
            Ok(stream) => stream,
            Err(cause) => return Err(Error::Unreachable { socket, cause }),
        };
        match stream.peer_cred()?.uid() {
            uid if uid == 0 || uid == nix::unistd::geteuid().as_raw() => Ok(stream),
            uid => Err(Error::Stranger { socket, uid }),
        }
    }
}

pub struct Lines<'a> {
    client: &'a Client,
    body: Incoming,
    unread: Vec<u8>,
}

impl Iterator for Lines<'_> {
    type Item = Result<String, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.unread) {
                return Some(String::from_utf8(self.unread.drain(..=end).collect()).map_err(lost));
            }
            match self.client.next_bytes(&mut self.body).transpose()? {
                Ok(bytes) => self.unread.extend(bytes),
                Err(error) => return Some(Err(error)),
            }
        }
    }
}
