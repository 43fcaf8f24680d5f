//! The files that commands about many machines share.

use std::path::PathBuf;

use crate::events::Subscriber;
use crate::fleet;
use crate::fleet::prices::Prices;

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
