//! Commands that only observe: `profile` and `doctor`.

mod target;

use std::process::ExitCode;

pub use target::TargetArgs;

use crate::events::Subscriber;

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self, _events: &dyn Subscriber) -> anyhow::Result<ExitCode> {
        match self {}
    }
}
