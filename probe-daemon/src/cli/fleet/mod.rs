//! Commands for many machines: `survey`, `select` and `history`.

mod costs;
mod history;
mod ranking;
mod select;
mod survey;
pub mod table;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;

use super::output;
use super::watch::parse_time;
use crate::events::Subscriber;
use crate::fleet;
use crate::fleet::prices::Prices;

/// No time that these commands take is longer.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

#[derive(clap::Subcommand)]
pub enum Command {
    Survey(Box<survey::Survey>),
    Select(select::Select),
    History(history::History),
    /// Print the digest of stdin. A surveyed node checks its cache with this
    #[command(hide = true)]
    Digest,
}

impl Command {
    pub fn run(self, events: &dyn Subscriber) -> anyhow::Result<ExitCode> {
        match self {
            Self::Survey(command) => command.run(events),
            Self::Select(command) => command.run(events),
            Self::History(command) => command.run(),
            Self::Digest => output::print(fleet::digest(std::io::stdin())? + "\n"),
        }
        .map(|()| ExitCode::SUCCESS)
    }
}

#[derive(Debug, clap::Args)]
pub struct HistoryFile {
    /// The history [default: $PROBE_HISTORY, or ~/.local/state/probe/history.db]
    #[arg(long, value_name = "FILE")]
    history: Option<PathBuf>,
}

impl HistoryFile {
    pub fn is_named(&self) -> bool {
        self.history.is_some()
    }

    pub fn path(&self) -> Result<PathBuf, fleet::history::Error> {
        self.history.clone().map_or_else(fleet::history::default_path, Ok)
    }
}

#[derive(clap::Args)]
pub struct PricesFile {
    /// CSV with the columns node and price_per_hour, and optionally cores
    #[arg(long, value_name = "FILE")]
    prices: Option<PathBuf>,
}

impl PricesFile {
    /// Without a file, there are none.
    pub(crate) fn read(&self, events: &dyn Subscriber) -> Result<Prices, fleet::select::Error> {
        self.prices.as_deref().map_or(Ok(Prices::default()), |path| Prices::read(path, events))
    }

    pub fn path(&self) -> Option<&PathBuf> {
        self.prices.as_ref()
    }
}

pub fn digest_of_file(path: &Path) -> anyhow::Result<String> {
    let digest = File::open(path).and_then(fleet::digest);
    digest.with_context(|| format!("cannot read {}", path.display()))
}

fn positive_duration(text: &str) -> Result<Duration, String> {
    let duration = parse_time(text)?;
    if duration <= LONGEST { Ok(duration) } else { Err("it is more than 100 years".into()) }
}

fn duration(text: &str) -> Result<Duration, String> {
    let zero = humantime::parse_duration(text) == Ok(Duration::ZERO);
    if zero { Ok(Duration::ZERO) } else { positive_duration(text) }
}
