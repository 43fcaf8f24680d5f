//! Starts the process that does a job.
//!
//! The daemon executes its own binary as the [`gate`], and sends it an `Order`. The gate takes on
//! the client's surroundings and identity, answers whether the job may go ahead, and on the daemon's
//! word becomes an ordinary `probe` command. No step that a user could stall runs in the daemon.

pub mod gate;
mod surroundings;

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, Uid, fchown};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::process::{Child, ChildStderr, ChildStdout};
use tokio::time::timeout;

pub use surroundings::Surroundings;

use super::protocol::JobRequest;
use super::refusal::Refusal;
use crate::sys::descriptor;
use crate::sys::process_handle::ProcessHandle;

/// The hidden command that is the gate.
pub const GATE_COMMAND: &str = "start-worker";
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
const GATE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a worker gets to let go of its program. Killing it then is safe, only less tidy.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Identity {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

/// What the daemon tells the gate.
#[derive(Serialize, Deserialize)]
struct Order {
    identity: Identity,
    surroundings: Option<Surroundings>,
    /// The process to watch, and a pidfd of it.
    target: Option<(i32, RawFd)>,
    output_fd: Option<RawFd>,
    arguments: Vec<String>,
    environment: BTreeMap<String, String>,
    directory: Option<PathBuf>,
    /// For a job that launches a program, where its stdout and stderr go.
    log: Option<PathBuf>,
    may_use_ebpf: bool,
}

/// The gate's answer, when the job may go ahead.
#[derive(Serialize, Deserialize)]
pub struct Admission {
    /// Where the worker has ended up.
    pub surroundings: Surroundings,
    pub notices: Vec<String>,
}

pub struct Worker {
    process: Child,
    released: bool,
}

/// What a worker writes to. Dropping them tells it to let go of its program and end.
pub struct Pipes {
    pub events: BufReader<UnixStream>,
    pub stdout: Option<ChildStdout>,
    pub stderr: Option<ChildStderr>,
    /// The probe, when the daemon keeps it.
    pub output: Option<pipe::Receiver>,
}

/// Starts a worker as far as its gate, where it waits for [`Worker::release`].
pub async fn start(
    request: &JobRequest,
    identity: Identity,
    surroundings: Option<Surroundings>,
    target: Option<ProcessHandle>,
    input: Option<File>,
) -> Result<(Worker, Pipes, Admission), Refusal> {
    let target = target.map(Ok).or_else(|| request.pid.map(open_process)).transpose()?;
    let (output, output_end) =
        request.is_kept().then(|| output_pipe(&identity)).transpose()?.unzip();
    let output_fd = output_end.as_ref().map(OwnedFd::as_raw_fd);
    let output_path = output_fd.map(|fd| format!("/proc/self/fd/{fd}").into());
    let log = request.log.as_deref().map_or("/dev/null".into(), |log| request.resolve(log));
    let order = Order {
        identity,
        surroundings,
        target: request.pid.zip(target.as_ref().map(|target| target.as_fd().as_raw_fd())),
        output_fd,
        arguments: request.arguments(output_path).map_err(Refusal::Invalid)?,
        environment: request.environment.clone().unwrap_or_else(own_environment),
        directory: request.directory.clone(),
        log: request.launches().then_some(log),
        may_use_ebpf: request.may_use_ebpf(),
    };
    let (mut process, events) = spawn_gate(&order, input)?;
    drop(output_end);
    let (stdout, stderr) = (process.stdout.take(), process.stderr.take());
    let worker = Worker { process, released: false };
    let mut pipes = Pipes { events: BufReader::new(events), stdout, stderr, output };
    match timeout(GATE_TIMEOUT, send_order(&mut pipes.events, &order)).await {
        Ok(Ok(answer)) => answer.map(|admission| (worker, pipes, admission)),
        Ok(Err(error)) => Err(Refusal::Internal(format!("the worker did not start: {error}"))),
        Err(_) => Err(Refusal::Internal("the worker did not start in time".into())),
    }
}

fn open_process(pid: i32) -> Result<ProcessHandle, Refusal> {
    ProcessHandle::open(Pid::from_raw(pid)).map_err(|error| match error.raw_os_error() {
        Some(libc::ESRCH | libc::EINVAL | libc::ENOENT) => Refusal::no_such_process(pid),
        _ => error.into(),
    })
}

/// A pipe leaves the user no place to write in the state directory. It is theirs, so that they can open it by name.
fn output_pipe(identity: &Identity) -> io::Result<(pipe::Receiver, OwnedFd)> {
    let (reader, writer) = io::pipe()?;
    fchown(&writer, Some(Uid::from_raw(identity.uid)), None)?;
    Ok((pipe::Receiver::from_owned_fd(reader.into())?, writer.into()))
}

/// The operator's settings for Probe, and nothing else of the daemon's environment.
fn own_environment() -> BTreeMap<String, String> {
    std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
        .filter(|(name, _)| {
            name == "TMPDIR" || name.starts_with("PROBE_") && name != "PROBE_SOCKET"
        })
        .chain([("PATH".into(), DEFAULT_PATH.into())])
        .collect()
}

/// This very binary, even if it has been replaced or its folder is closed to the user.
fn own_binary(events_fd: RawFd) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("probe").env_clear().arg(format!("--events-fd={events_fd}"));
    descriptor::pass(&mut command, events_fd);
    command
}

fn spawn_gate(order: &Order, input: Option<File>) -> io::Result<(Child, UnixStream)> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    let mut command = own_binary(theirs.as_raw_fd());
    command.arg(GATE_COMMAND).current_dir("/");
    command.stdin(input.map_or_else(Stdio::null, Stdio::from));
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    for fd in order.output_fd.into_iter().chain(order.target.map(|(_, pidfd)| pidfd)) {
        descriptor::pass(&mut command, fd);
    }
    Ok((tokio::process::Command::from(command).spawn()?, UnixStream::from_std(ours)?))
}

async fn send_order(
    channel: &mut BufReader<UnixStream>,
    order: &Order,
) -> io::Result<Result<Admission, Refusal>> {
    channel.write_all((serde_json::to_string(order)? + "\n").as_bytes()).await?;
    let mut answer = String::new();
    channel.read_line(&mut answer).await?;
    Ok(serde_json::from_str(&answer)?)
}

impl Worker {
    /// Lets the worker through its gate.
    pub fn release(&mut self, pipes: &Pipes) {
        self.released = pipes.events.get_ref().try_write(b"\n").is_ok();
    }

    pub fn terminate(&self) {
        // The id is there only until the process is reaped, so it cannot be another's.
        if let Some(pid) = self.process.id() {
            let _ = kill(Pid::from_raw(pid.cast_signed()), Signal::SIGTERM);
        }
    }

    pub async fn ended(&mut self) {
        let _ = self.process.wait().await;
    }

    /// Waits for a worker whose pipes have closed, and kills it if it lingers.
    pub async fn see_out(&mut self) {
        if timeout(EXIT_TIMEOUT, self.ended()).await.is_err() {
            let _ = self.process.start_kill();
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if !self.released {
            let _ = self.process.start_kill();
        }
    }
}
