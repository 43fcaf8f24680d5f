//! One conversation with `node.sh`, over the standard streams of `ssh HOST sh` or of a local shell.

use std::ffi::OsString;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::Options;
use super::command::piped;
use super::payload::Runner;
use super::protocol::{self, Explanation, Fault};

/// A longer line is read in pieces. A prediction is far shorter.
const MAX_LINE_BYTES: u64 = 1 << 20;
/// Unpacking or copying a file may take this many times the timeout, while the host shows that it is alive.
const LONG_REQUEST_TIMEOUTS: u32 = 10;
/// How long a program that has closed its output gets to finish writing to stderr.
const STDERR_TIMEOUT: Duration = Duration::from_secs(1);

/// Where a node keeps what it is sent.
#[derive(Debug, Clone, Default)]
pub struct Cache {
    /// The same on nodes that share a file system.
    pub token: String,
    pub path: String,
}

pub struct Session {
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    /// What has come on stderr, and the task that reads it.
    errors: watch::Receiver<Explanation>,
    error_reader: JoinHandle<()>,
    timeout: Duration,
    pub cache: Cache,
    /// Whether any bytes of a file have arrived through it.
    pub made_progress: bool,
}

impl Session {
    /// Starts `command`, which must lead to a shell, and enters the cache.
    pub async fn open(command: &[OsString], options: &Options) -> Result<Self, Fault> {
        let unstartable = |cause: &dyn ToString| {
            Fault::Failed(format!("cannot run {}: {}", command[0].display(), cause.to_string()))
        };
        let mut child = piped(command).spawn().map_err(|error| unstartable(&error))?;
        let (Some(input), Some(output), Some(errors)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(unstartable(&"it has no pipes"));
        };
        let (said, heard) = watch::channel(Explanation::default());
        let mut session = Self {
            child,
            input,
            output: BufReader::new(output),
            errors: heard,
            error_reader: tokio::spawn(read_errors(errors, said)),
            timeout: options.timeout,
            cache: Cache::default(),
            made_progress: false,
        };
        session.ask(&format!("{}serve", protocol::script())).await?;
        let greeting = session.ask(&protocol::hello(options.cache_dir.as_deref())).await?;
        let (token, path) = greeting.split_once(' ').unwrap_or(("", &greeting));
        session.cache = Cache { token: token.into(), path: path.into() };
        Ok(session)
    }

    pub async fn ask(&mut self, request: &str) -> Result<String, Fault> {
        self.exchange(request, &[], 2 * self.timeout).await
    }

    /// Makes a request that may take as long as `limit`.
    pub async fn ask_slowly(&mut self, request: &str, limit: Duration) -> Result<String, Fault> {
        self.exchange(&format!("slowly {request}"), &[], limit).await
    }

    /// Makes a request that unpacks or copies a file.
    pub async fn run_long(&mut self, request: &str) -> Result<(), Fault> {
        self.ask_slowly(request, self.timeout * LONG_REQUEST_TIMEOUTS).await.map(drop)
    }

    pub async fn can_run(&mut self, runner: &Runner) -> Result<bool, Fault> {
        match self.run_long(&runner.ready_request()).await {
            Err(Fault::Failed(_)) => Ok(false),
            answer => answer.map(|()| true),
        }
    }

    /// Unpacks the runner that has arrived, unless a node that shares the cache has done so.
    pub async fn unpack(&mut self, runner: &Runner) -> Result<(), Fault> {
        if self.can_run(runner).await? {
            Ok(())
        } else {
            self.run_long(&runner.unpack_request()).await
        }
    }

    /// Makes a request that `bytes` follow.
    pub async fn send(&mut self, request: &str, bytes: &[u8]) -> Result<(), Fault> {
        self.exchange(request, bytes, 2 * self.timeout).await.map(drop)
    }

    async fn exchange(
        &mut self,
        request: &str,
        bytes: &[u8],
        limit: Duration,
    ) -> Result<String, Fault> {
        let message = [request.as_bytes(), b"\n", bytes].concat();
        // If the write fails, what the other end said before it left tells why.
        if timeout(self.timeout, self.input.write_all(&message)).await.is_err() {
            return Err(self.silent());
        }
        timeout(limit, self.reply()).await.unwrap_or_else(|_| {
            Err(Fault::Failed(format!("hung: still at work after {}", whole_seconds(limit))))
        })
    }

    async fn reply(&mut self) -> Result<String, Fault> {
        let mut explanation = Explanation::default();
        while let Some(line) =
            timeout(self.timeout, line(&mut self.output)).await.map_err(|_| self.silent())?
        {
            if let Some(reply) = explanation.read(&line) {
                return reply;
            }
        }
        // A jump host's ssh shares the stream, and may hold it open for longer.
        let _ = timeout(STDERR_TIMEOUT, self.errors.wait_for(|_| false)).await;
        Err(Fault::Lost(self.errors.borrow().or(&explanation.or("the connection closed"))))
    }

    fn silent(&self) -> Fault {
        Fault::Lost(format!("no answer for {}", whole_seconds(self.timeout)))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.error_reader.abort();
        // The child is never waited for before this, so its id is still its own.
        if let Some(id) = self.child.id() {
            let _ = killpg(Pid::from_raw(id.cast_signed()), Signal::SIGKILL);
        }
    }
}

fn whole_seconds(duration: Duration) -> humantime::FormattedDuration {
    humantime::format_duration(Duration::from_secs(duration.as_secs().max(1)))
}

async fn line(from: &mut (impl AsyncBufRead + Unpin)) -> Option<String> {
    let mut bytes = Vec::new();
    let length = from.take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes).await.ok()?;
    (length > 0).then(|| String::from_utf8_lossy(&bytes).into_owned())
}

async fn read_errors(errors: ChildStderr, said: watch::Sender<Explanation>) {
    let mut errors = BufReader::new(errors);
    while let Some(line) = line(&mut errors).await {
        said.send_modify(|explanation| explanation.add(&line));
    }
}
