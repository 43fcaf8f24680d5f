//! The daemon and its clients: `daemon`, `jobs` and `events`, and sending other commands to a daemon.

mod daemon;
mod events;
mod jobs;
pub mod label;
mod remote;
pub mod routing;

use std::process::ExitCode;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Context;
use clap::Parser;

use super::Cli;
use crate::daemon::worker::{GATE_COMMAND, gate};

#[derive(clap::Subcommand)]
pub enum Command {
    Daemon(daemon::Args),
    Jobs(jobs::Args),
    Events(events::Args),
    /// The first step of every worker that the daemon starts
    #[command(name = GATE_COMMAND, hide = true)]
    Gate,
}

impl Command {
    pub fn run(self, routing: &routing::Args) -> anyhow::Result<ExitCode> {
        match self {
            Self::Daemon(args) => args.run(routing.socket()),
            Self::Jobs(args) => return args.run(&routing.client()?),
            Self::Events(args) => args.run(&routing.client()?),
            Self::Gate => {
                let events_fd = routing.events_fd.context("only the daemon runs this command")?;
                Ok(gate::pass(events_fd, check_arguments)?)
            }
        }?;
        Ok(ExitCode::SUCCESS)
    }
}

fn check_arguments(arguments: &[String]) -> Result<(), String> {
    let words = std::iter::once("probe").chain(arguments.iter().map(String::as_str));
    Cli::try_parse_from(words).map(drop).map_err(|error| {
        let text = error.to_string();
        text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ").into()
    })
}

/// Seconds since 1970, as a date and time in UTC.
fn timestamp(seconds: f64) -> String {
    let since = Duration::try_from_secs_f64(seconds).unwrap_or_default();
    humantime::format_rfc3339_seconds(UNIX_EPOCH + since).to_string()
}
