//! The main job: `record`, `run` and `validate`.

pub mod record;
pub mod run;
mod validate;

use std::process::ExitCode;

use crate::events::Subscriber;

#[derive(clap::Subcommand)]
pub enum Command {
    Record(record::Args),
    Run(run::Args),
    Validate(validate::Args),
}

impl Command {
    pub fn run(self, events: &dyn Subscriber) -> anyhow::Result<ExitCode> {
        match self {
            Self::Record(args) => args.run(events),
            Self::Run(args) => args.run(events),
            Self::Validate(args) => args.run(events),
        }
    }
}
