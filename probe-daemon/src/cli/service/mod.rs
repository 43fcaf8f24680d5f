//! The daemon and its clients: `daemon`, `jobs` and `events`.

use std::process::ExitCode;

use crate::events::Subscriber;

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self, _events: &dyn Subscriber) -> anyhow::Result<ExitCode> {
        match self {}
    }
}
