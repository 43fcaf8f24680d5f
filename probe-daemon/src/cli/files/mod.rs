//! Commands on probe files: `inspect`, `reduce` and `extract`.

mod extract;
mod inspect;
mod reduce;

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;

use crate::events::Subscriber;
use crate::image::Reader;

#[derive(clap::Subcommand)]
pub enum Command {
    Inspect(inspect::Args),
    Reduce(reduce::Args),
    Extract(extract::Args),
}

impl Command {
    pub fn run(self, events: &dyn Subscriber) -> anyhow::Result<ExitCode> {
        match self {
            Self::Inspect(args) => args.run(events),
            Self::Reduce(args) => args.run(events),
            Self::Extract(args) => args.run(events),
        }?;
        Ok(ExitCode::SUCCESS)
    }
}

/// The context for an error in reading the probe at `path`.
pub fn cannot_read(path: &Path) -> String {
    if path == "-" { "cannot read stdin".into() } else { format!("cannot read {}", path.display()) }
}

/// Opens the probe at `path`, or on stdin for `-`.
pub fn open_probe(path: &Path) -> anyhow::Result<Reader<Box<dyn Read + Send>>> {
    let open = || {
        let input: Box<dyn Read + Send> = if path == "-" {
            anyhow::ensure!(!io::stdin().is_terminal(), "it is a terminal; pipe a probe into it");
            Box::new(io::stdin())
        } else {
            anyhow::ensure!(!path.is_dir(), "it is a folder, not a probe file");
            Box::new(File::open(path)?)
        };
        Ok(Reader::open(input)?)
    };
    open().with_context(|| cannot_read(path))
}
