//! Decides where a command does its work: here, here while reporting to a daemon, or in a worker of the daemon's.
//!
//! Only a live process, which gains the eBPF tier, and a detached job go to a worker. Everything
//! else stays, and so keeps its terminal, descriptors, signals and parent just as without a daemon.

pub mod remote;

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::parser::ValueSource;
use clap::{ArgMatches, CommandFactory};
use nix::unistd::geteuid;

use crate::cli::{Cli, Status, output};
use crate::daemon::SYSTEM_SOCKET;
use crate::daemon::client::Client;
use crate::daemon::protocol::{JobKind, JobRequest};
use crate::daemon::worker::GATE_COMMAND;
use remote::Remote;

const USAGE_STATUS: u8 = 2;
/// Below these, a path means one thing to this process and another to a worker.
const PRIVATE_PATHS: [&str; 7] =
    ["-", "/dev/fd", "/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/tty", "/proc/self"];

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The daemon's socket; with it, a command becomes one of the daemon's jobs
    #[arg(
        long,
        global = true,
        env = "PROBE_SOCKET",
        hide_env_values = true,
        value_name = "PATH",
        help_heading = "Daemon"
    )]
    socket: Option<OsString>,
    /// Leave the job to the daemon, print its id and return
    #[arg(long, global = true, help_heading = "Daemon")]
    detach: bool,
    /// Write events to this descriptor, one JSON object a line, and stop when it closes
    #[arg(long, global = true, hide = true, value_name = "FD")]
    pub events_fd: Option<i32>,
    /// Keep this descriptor, which the output's path names, from a launched program
    #[arg(long, global = true, hide = true, value_name = "FD")]
    output_fd: Option<i32>,
}

pub enum Route {
    Here,
    /// Here, with the events also going to the daemon over this connection.
    Reporting(OwnedFd),
    InWorker(Box<Remote>),
    /// This process is the worker.
    AsWorker {
        events_fd: i32,
        output_fd: Option<i32>,
    },
}

impl Args {
    /// An empty `PROBE_SOCKET` counts as none.
    pub fn socket(&self) -> Option<&Path> {
        self.socket.as_deref().filter(|path| !path.is_empty()).map(Path::new)
    }

    /// Whether the command is one of a daemon's jobs, if it is of a kind that can be.
    pub fn makes_a_job(&self) -> bool {
        self.socket().is_some() || self.events_fd.is_some()
    }

    /// A client of the daemon that was named, or else of this user's own, or else of the system's.
    pub fn client(&self) -> std::io::Result<Client> {
        let own = own_socket().filter(|path| path.exists());
        Client::new(self.socket().or(own.as_deref()).unwrap_or(Path::new(SYSTEM_SOCKET)))
    }

    pub fn route(&self, matches: &ArgMatches) -> anyhow::Result<Route> {
        let (name, arguments) = matches.subcommand().context("no command was given")?;
        if let Some(events_fd) = self.events_fd.filter(|_| name != GATE_COMMAND) {
            return Ok(Route::AsWorker { events_fd, output_fd: self.output_fd });
        }
        let kind = JobKind::ALL.into_iter().find(|kind| kind.name() == name);
        let Some(kind) = kind.filter(|_| self.detach || self.socket().is_some()) else {
            let kinds = JobKind::ALL.map(JobKind::name).join(", ");
            return if self.detach {
                Err(usage(format!("--detach works only with {kinds}")))
            } else {
                Ok(Route::Here)
            };
        };
        let (request, obstacle) = translate(kind, arguments)?;
        let client = self.client()?;
        match obstacle {
            Some(obstacle) if self.detach => Err(usage(format!("cannot detach: {obstacle}"))),
            None if self.detach || kind.observes() && request.pid.is_some() => {
                Ok(Route::InWorker(Remote { client, request, detach: self.detach }.into()))
            }
            _ => report(
                &client,
                &request,
                matches.value_source("socket") == Some(ValueSource::CommandLine),
            ),
        }
    }
}

/// Where a daemon that is not root's listens.
pub fn own_socket() -> Option<PathBuf> {
    let folder = std::env::var_os("XDG_RUNTIME_DIR").filter(|_| !geteuid().is_root())?;
    Some(Path::new(&folder).join("probe.sock")).filter(|path| path.is_absolute())
}

fn usage(what: String) -> anyhow::Error {
    Status { code: USAGE_STATUS, what }.into()
}

/// A program must run whatever else fails, and `PROBE_SOCKET` may have been exported to a node with no daemon.
fn report(client: &Client, request: &JobRequest, insist: bool) -> anyhow::Result<Route> {
    match client.start_in_client(request) {
        Ok(connection) => Ok(Route::Reporting(connection.into())),
        Err(error) if insist && !request.launches() => Err(error.into()),
        Err(error) => {
            output::say(format_args!("going on without the daemon: {error}"));
            Ok(Route::Here)
        }
    }
}

/// The request that means what `arguments` do, and why a worker could not carry it out, if it could not.
fn translate(
    kind: JobKind,
    arguments: &ArgMatches,
) -> anyhow::Result<(JobRequest, Option<String>)> {
    let mut request =
        JobRequest { kind, directory: std::env::current_dir().ok(), ..JobRequest::default() };
    let mut obstacle = None;
    if request.directory.take_if(|path| path.to_str().is_none()).is_some() {
        obstacle = Some("the working directory's name is not UTF-8".into());
    }
    let cli = Cli::command();
    for argument in
        cli.find_subcommand(kind.name()).into_iter().flat_map(clap::Command::get_arguments)
    {
        let id = argument.get_id().as_str();
        if matches!(arguments.value_source(id), None | Some(ValueSource::DefaultValue)) {
            continue;
        }
        let raw: Vec<&OsStr> = arguments.get_raw(id).into_iter().flatten().collect();
        if let Some(word) = raw.iter().find(|word| word.to_str().is_none()) {
            obstacle = Some(format!("{word:?} is not UTF-8"));
        }
        let words: Vec<String> = raw.iter().map(|word| word.to_string_lossy().into()).collect();
        let word = words.last().cloned().unwrap_or_default();
        match argument.get_long() {
            _ if id == "pid" => request.pid = Some(word.parse()?),
            _ if argument.get_short() == Some('o') => request.output = Some(word.into()),
            None if kind.observes() => request.command = words,
            None => request.input = Some(word.into()),
            Some(long) => {
                let is_flag = words.is_empty() || !argument.get_action().takes_values();
                request
                    .options
                    .insert(long.into(), if is_flag { true.into() } else { words.into() });
            }
        }
    }
    // A worker has none of this process's environment.
    if kind == JobKind::Run
        && let Ok(history) = crate::fleet::history::default_path()
    {
        request.options.entry("history".into()).or_insert(history.to_string_lossy().into());
    }
    let is_private =
        |path: &&PathBuf| PRIVATE_PATHS.iter().any(|private| path.starts_with(private));
    if let Some(path) = request.input.iter().chain(&request.output).find(is_private) {
        obstacle = Some(format!("only this process can open {}; name a file", path.display()));
    }
    Ok((request, obstacle))
}
