//! The command line: a thin front that parses arguments, calls the library and prints.
//!
//! Each command has a module of its own name.

mod advise;
mod batch;
mod blcr;
mod checkpoint;
mod compare;
mod daemon;
mod doctor;
mod events;
mod extract;
mod history;
mod inspect;
mod integrate;
mod jobs;
mod manual;
mod phases;
mod profile;
mod record;
mod reduce;
mod report;
mod restart;
mod run;
mod select;
mod survey;
mod validate;

// What the commands share.
mod args;
mod input;
pub mod output;
mod outputs;
mod routing;
pub mod subscribers;
mod tables;
#[doc(hidden)]
pub mod watch;

use std::process::ExitCode;

use anyhow::Context;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::daemon::protocol::End;
use crate::daemon::worker::{GATE_COMMAND, gate};
use crate::events::Subscriber;
use crate::sys::descriptor;
#[doc(hidden)]
pub use manual::definitions;
use routing::Route;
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
    Record(Box<record::Args>),
    Run(run::Args),
    Validate(validate::Args),
    Advise(advise::Args),
    Compare(compare::Args),
    Inspect(inspect::Args),
    Reduce(reduce::Args),
    Extract(extract::Args),
    Profile(profile::Args),
    Doctor(doctor::Args),
    Phases(Box<phases::Args>),
    Report(report::Args),
    Survey(Box<survey::Survey>),
    Select(select::Select),
    History(history::History),
    /// Print the digest of stdin. A surveyed node checks its cache with this
    #[command(hide = true)]
    Digest,
    Checkpoint(checkpoint::Arguments),
    Restart(restart::Arguments),
    Integrate(integrate::Arguments),
    #[command(hide = true, subcommand)]
    Batch(batch::Command),
    #[command(hide = true)]
    Blcr(blcr::Arguments),
    Daemon(daemon::Args),
    Jobs(jobs::Args),
    Events(events::Args),
    /// The first step of every worker that the daemon starts
    #[command(name = GATE_COMMAND, hide = true)]
    Gate,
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
        let done = |outcome: anyhow::Result<()>| outcome.map(|()| ExitCode::SUCCESS);
        if matches!(self, Self::Record(_) | Self::Run(_) | Self::Validate(_)) {
            trace_if_asked();
        }
        match self {
            Self::Record(args) => args.run(events),
            Self::Run(args) => args.run(daemon.makes_a_job(), events),
            Self::Validate(args) => args.run(events),
            Self::Advise(args) => args.run(events),
            Self::Compare(args) => args.run(events),
            Self::Inspect(args) => done(args.run(events)),
            Self::Reduce(args) => done(args.run(events)),
            Self::Extract(args) => done(args.run(events)),
            Self::Profile(args) => profile::run(args, events),
            Self::Doctor(args) => doctor::run(&args),
            Self::Phases(args) => done(phases::run(&args, events)),
            Self::Report(args) => done(args.run(events)),
            Self::Survey(args) => done(args.run(events)),
            Self::Select(args) => done(args.run(events)),
            Self::History(args) => done(args.run()),
            Self::Digest => done(output::print(crate::fleet::digest(std::io::stdin())? + "\n")),
            Self::Checkpoint(args) => args.run(events),
            Self::Restart(args) => args.run(events),
            Self::Integrate(args) => args.run(),
            Self::Batch(command) => command.run(),
            Self::Blcr(args) => Ok(args.run(events)),
            Self::Daemon(args) => done(args.run(daemon.socket())),
            Self::Jobs(args) => args.run(&daemon.client()?),
            Self::Events(args) => done(args.run(&daemon.client()?)),
            Self::Gate => {
                let events_fd = daemon.events_fd.context("only the daemon runs this command")?;
                done(Ok(gate::pass(events_fd, check_arguments)?))
            }
            Self::Manual(command) => command.run(),
        }
    }
}

/// For finding out why a snapshot gave no window.
fn trace_if_asked() {
    if std::env::var_os("PROBE_TRACE").is_some() {
        // It would report a failed write to stderr on stderr, and panic.
        let log = tracing_subscriber::fmt().log_internal_errors(false);
        log.with_writer(std::io::stderr)
            .with_target(false)
            .with_timer(tracing_subscriber::fmt::time::uptime())
            .with_max_level(tracing::Level::DEBUG)
            .finish()
            .with(Targets::new().with_target("probe_daemon", tracing::Level::DEBUG))
            .init();
    }
}

fn check_arguments(arguments: &[String]) -> Result<(), String> {
    let words = std::iter::once("probe").chain(arguments.iter().map(String::as_str));
    Cli::try_parse_from(words).map(drop).map_err(|error| {
        let text = error.to_string();
        text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ").into()
    })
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
    let matches = Cli::command().get_matches_from(phases::with_simpoint_flags(std::env::args_os()));
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    cli.run(&matches).unwrap_or_else(|error| {
        output::say(format_args!("{error:#}"));
        ExitCode::from(status_of(&error))
    })
}
