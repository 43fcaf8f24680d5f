//! Names that were released under this path.

use std::process::ExitCode;

pub use super::args::{TargetArgs, parse_time};
use super::{doctor, profile};
use crate::events::Subscriber;

#[derive(clap::Subcommand)]
pub enum Command {
    Profile(profile::Args),
    Doctor(doctor::Args),
}

impl Command {
    pub fn run(self, events: &dyn Subscriber) -> anyhow::Result<ExitCode> {
        match self {
            Self::Profile(args) => profile::run(args, events),
            Self::Doctor(args) => doctor::run(&args),
        }
    }
}
