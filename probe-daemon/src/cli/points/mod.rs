//! Commands that explain a run: `phases` and `report`.

mod flags;
mod outputs;
mod phases;
mod report;
mod summary;

use std::process::ExitCode;

pub use flags::with_simpoint_flags;

use crate::events::Subscriber;

#[derive(clap::Subcommand)]
pub enum Command {
    Phases(Box<flags::Args>),
    Report(report::Args),
}

impl Command {
    pub fn run(self, events: &dyn Subscriber) -> anyhow::Result<ExitCode> {
        match self {
            Self::Phases(args) => phases::run(&args, events)?,
            Self::Report(args) => args.run(events)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
