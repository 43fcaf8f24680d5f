//! The command line: a thin front that parses arguments, calls the library and prints.

mod files;
mod fleet;
mod jobs;
mod manual;
pub mod output;
mod points;
mod replay;
mod service;
pub mod subscribers;
pub mod watch;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::events::Subscriber;

/// Predict a program's run time on another machine, and checkpoint batch jobs
#[derive(Parser)]
#[command(name = "probe", version)]
pub struct Cli {
    /// Write events to this descriptor, one JSON object a line, and stop when it closes
    #[arg(long, global = true, hide = true, value_name = "FD")]
    events_fd: Option<i32>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Replay(replay::Command),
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
    fn run(self, events: &dyn Subscriber) -> anyhow::Result<ExitCode> {
        match self {
            Self::Replay(command) => command.run(events),
            Self::Files(command) => command.run(events),
            Self::Watch(command) => command.run(events),
            Self::Points(command) => command.run(events),
            Self::Fleet(command) => command.run(events),
            Self::Jobs(command) => command.run(events),
            Self::Manual(command) => command.run(),
            Self::Service(command) => command.run(events),
        }
    }
}

/// Runs the `probe` command.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = subscribers::open(cli.events_fd).and_then(|events| cli.command.run(&*events));
    outcome.unwrap_or_else(|error| {
        output::say(format_args!("{error:#}"));
        ExitCode::from(error.downcast_ref::<Status>().map_or(1, |status| status.code))
    })
}
