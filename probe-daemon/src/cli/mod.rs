//! The command line: a thin front that parses arguments, calls the library and prints.

mod advice;
mod files;
mod fleet;
mod jobs;
mod manual;
pub mod output;
mod points;
mod replay;
mod scenario;
mod service;
pub mod subscribers;
pub mod watch;

use std::process::ExitCode;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::daemon::protocol::End;
use crate::daemon::worker::gate;
use crate::events::Subscriber;
use crate::sys::descriptor;
#[doc(hidden)]
pub use manual::definitions;
use service::routing::{self, Route};
use subscribers::{Pipe, Reporting, Terminal};

/// Predict a program's run time on another machine, and checkpoint batch jobs
#[derive(Parser)]
#[command(name = "probe", version)]
pub struct Cli {
    #[command(flatten)]
    daemon: routing::Args,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Replay(replay::Command),
    #[command(flatten)]
    Advice(advice::Command),
    #[command(flatten)]
    Files(files::Command),
    #[command(flatten)]
    Watch(watch::Command),
    #[command(flatten)]
    Points(points::Command),
    #[command(flatten)]
    Fleet(fleet::Command),
    #[command(flatten)]
    Jobs(jobs::Command),
    #[command(flatten)]
    Service(service::Command),
    #[command(flatten)]
    Manual(manual::Command),
}

/// A failure with an exit status other than 1. Attach it to an error as its context.
#[derive(Debug, thiserror::Error)]
#[error("{what}")]
pub struct Status {
    pub code: u8,
    pub what: String,
}

impl Command {
    fn run(self, daemon: &routing::Args, events: &dyn Subscriber) -> anyhow::Result<ExitCode> {
        match self {
            Self::Replay(command) => command.run(daemon.makes_a_job(), events),
            Self::Advice(command) => command.run(events),
            Self::Files(command) => command.run(events),
            Self::Watch(command) => command.run(events),
            Self::Points(command) => command.run(events),
            Self::Fleet(command) => command.run(events),
            Self::Jobs(command) => command.run(events),
            Self::Manual(command) => command.run(),
            Self::Service(command) => command.run(daemon),
        }
    }
}

impl Cli {
    fn run(self, matches: &ArgMatches) -> anyhow::Result<ExitCode> {
        let Self { daemon, command } = self;
        match daemon.route(matches)? {
            Route::Here => command.run(&daemon, &Terminal::default()),
            Route::InWorker(remote) => remote.run(),
            Route::Reporting(connection) => {
                let events =
                    Reporting { terminal: Terminal::default(), daemon: Pipe::new(connection)? };
                let outcome = command.run(&daemon, &events);
                events.daemon.finish(&end(&outcome));
                outcome
            }
            Route::AsWorker { events_fd, output_fd } => {
                gate::arrive()?;
                let _output = output_fd.map(descriptor::adopt).transpose()?;
                let events = Pipe::new(descriptor::adopt(events_fd)?)?;
                let outcome = command.run(&daemon, &events);
                events.finish(&end(&outcome));
                outcome
            }
        }
    }
}

fn status_of(error: &anyhow::Error) -> u8 {
    error.downcast_ref::<Status>().map_or(1, |status| status.code)
}

fn end(outcome: &anyhow::Result<ExitCode>) -> End {
    let (status, error) = match outcome {
        // An `ExitCode` can be compared, but not read.
        Ok(code) => {
            ((0..=u8::MAX).find(|&status| ExitCode::from(status) == *code), output::failure())
        }
        Err(error) => (Some(status_of(error)), Some(format!("{error:#}"))),
    };
    End { exit_status: status.map(i32::from), error }
}

/// Runs the `probe` command.
pub fn main() -> ExitCode {
    let matches = Cli::command().get_matches_from(points::with_simpoint_flags(std::env::args_os()));
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    cli.run(&matches).unwrap_or_else(|error| {
        output::say(format_args!("{error:#}"));
        ExitCode::from(status_of(&error))
    })
}
