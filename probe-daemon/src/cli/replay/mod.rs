//! The main job: `record`, `run` and `validate`.

pub mod record;
pub mod run;
mod validate;

use std::process::ExitCode;

use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::events::Subscriber;

#[derive(clap::Subcommand)]
pub enum Command {
    Record(Box<record::Args>),
    Run(run::Args),
    Validate(validate::Args),
}

impl Command {
    /// A daemon's job puts its prediction into the history.
    pub fn run(self, is_job: bool, events: &dyn Subscriber) -> anyhow::Result<ExitCode> {
        // For finding out why a snapshot gave no window.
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
        match self {
            Self::Record(args) => args.run(events),
            Self::Run(args) => args.run(is_job, events),
            Self::Validate(args) => args.run(events),
        }
    }
}
