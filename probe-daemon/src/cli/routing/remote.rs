//! Has the daemon's worker do a command's job, and follows it as if it ran here.

use std::path::Path;
use std::process::ExitCode;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::cli::subscribers::Terminal;
use crate::cli::{Status, output};
use crate::daemon::client::{self, Client};
use crate::daemon::protocol::{Job, JobId, JobRequest, JobState, LabelledJob, Lifecycle};
use crate::events::{Event, Subscriber};
use crate::observe::FAILURE_STATUS;

/// Where a detached program's stdout and stderr are appended, as `nohup` does.
const LOG: &str = "probe.out";

pub struct Remote {
    pub client: Client,
    pub request: JobRequest,
    pub detach: bool,
}

impl Remote {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let code = if self.request.kind.observes() { FAILURE_STATUS } else { 1 };
        let outcome = if self.detach { self.detach() } else { self.follow_here() };
        outcome.map_err(|error| Status { code, what: format!("{error:#}") }.into())
    }

    fn detach(mut self) -> anyhow::Result<ExitCode> {
        let launches = self.request.launches();
        if launches {
            self.request.log = Some(LOG.into());
            self.request.environment = Some(std::env::vars_os().filter_map(variable).collect());
        }
        let id = self.client.start(&self.request)?.id;
        output::say(format_args!("started job {id}; `probe jobs wait {id}` follows it"));
        if launches {
            output::say(format_args!("the program's output is appended to {LOG}"));
        }
        if self.request.is_kept() {
            output::say(format_args!("`probe jobs fetch {id} -o FILE` then gets its probe"));
        }
        if self.request.options.contains_key("json") {
            output::print_json(&serde_json::json!({ "job": id }))?;
        } else {
            output::print(format_args!("{id}\n"))?;
        }
        Ok(ExitCode::SUCCESS)
    }

    fn follow_here(mut self) -> anyhow::Result<ExitCode> {
        self.request.cancel_on_exit = true;
        self.request.default_output = true;
        let signals = Signals::new([SIGINT, SIGTERM, SIGHUP])?;
        let id = self.client.start(&self.request)?.id;
        let socket = self.client.socket().to_owned();
        std::thread::spawn(move || stop_on(signals, &socket, id));
        let job = follow(&self.client, id)?.job;
        anyhow::ensure!(job.state == JobState::Finished, job.error.unwrap_or_default());
        Ok(ExitCode::SUCCESS)
    }
}

fn variable((name, value): (std::ffi::OsString, std::ffi::OsString)) -> Option<(String, String)> {
    let pair = name.to_str().zip(value.to_str()).map(|(name, value)| (name.into(), value.into()));
    if pair.is_none() {
        output::say(format_args!("the job does not get {name:?}, which is not UTF-8"));
    }
    pair
}

/// The first signal stops the job and keeps its result. The second ends this process, and so cancels the job.
fn stop_on(mut signals: Signals, socket: &Path, id: JobId) {
    let mut signals = signals.forever();
    if signals.next().is_some() {
        let socket = socket.to_owned();
        // A job that cannot be stopped has ended, or its daemon has: `follow` reports either.
        std::thread::spawn(move || {
            Client::new(&socket).map(|client| client.post::<Job>(&format!("/v1/jobs/{id}/stop")))
        });
    }
    if let Some(signal) = signals.next() {
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    }
}

/// Shows a job's progress and notices until it ends.
pub fn follow(client: &Client, id: JobId) -> Result<LabelledJob, client::Error> {
    let terminal = Terminal::default();
    let mut last = String::new();
    for line in client.events(&format!("job={id}"))? {
        last = line?;
        if let Ok(event) = serde_json::from_str::<Event>(&last) {
            terminal.emit(event);
        }
    }
    // A daemon that is stopping says so in the job's last event, and answers no more.
    client.get(&format!("/v1/jobs/{id}")).map_err(|unreachable| match serde_json::from_str(&last) {
        Ok(Lifecycle::JobFailed { error, .. }) => client::Error::Lost(error),
        _ => unreachable,
    })
}
