//! `probe reduce`.

use std::path::PathBuf;

use anyhow::Context;
use clap::ArgGroup;

use super::input::{cannot_read, open_probe};
use crate::cli::args::LabelArg;
use crate::cli::output;
use crate::events::{Event, Subscriber};
use crate::files::PendingFile;
use crate::image::{Size, Spool};
use crate::predict::{LEAST_QUALITY, text};
use crate::reduce::{self, Recording, Summary};

/// Make a probe smaller, by dropping the windows that are worth least for their size
#[derive(clap::Args)]
#[command(
    group(ArgGroup::new("goal").args(["quality", "max_size", "compression"]).required(true).multiple(true)),
    after_help = "Example:\n  probe reduce xz.probe -o small.probe --max-size 2M"
)]
pub struct Args {
    /// The probe, or - for stdin
    #[arg(value_name = "FILE")]
    probe: PathBuf,
    /// Where to write the smaller probe; it may be the same file
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    size: reduce::Args,
    /// Print what was written as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    label: LabelArg,
}

impl Args {
    pub fn run(self, events: &dyn Subscriber) -> anyhow::Result<()> {
        let mut reader = open_probe(&self.probe)?;
        let mut out = PendingFile::create(&self.output)?;
        let spool = Spool::new()?;
        let recording = Recording::read(&mut reader, &spool, events)
            .with_context(|| cannot_read(&self.probe))?;
        if reader.is_partial() {
            events.notice("the file ends early; only the windows that it holds are used".into());
        }
        let options =
            reduce::Options { quality: self.size.quality.unwrap_or(100.0), ..self.size.options() };
        let summary = recording.write(&options, events, &mut out)?;
        anyhow::ensure!(!events.cancelled(), "cancelled");
        out.commit()?;
        let Summary { bytes, quality, windows, phases } = summary;
        let path = self.output.display().to_string();
        events.emit(Event::ProbeWritten { path, bytes, quality, phases, windows });
        if let Some(warning) = self.shortfall(quality) {
            events.notice(warning);
        }
        if self.json {
            return output::print_json(&summary);
        }
        let (size, quality) = (Size(bytes), text::percent(quality / 100.0));
        let (path, listed) = (self.output.display(), reader.manifest().windows.len());
        events.notice(format!(
            "wrote {path}: {size}, quality {quality}, {windows} of {listed} windows"
        ));
        Ok(())
    }

    fn shortfall(&self, quality: f64) -> Option<String> {
        let found = text::percent(quality / 100.0);
        if quality < LEAST_QUALITY {
            return Some(format!(
                "a quality of {found} is too low for `probe run`, which needs {LEAST_QUALITY} %; `probe inspect` shows what each quality takes"
            ));
        }
        let asked = self.size.quality.filter(|&asked| quality < asked)?;
        let within = self.size.max_size.map(|size| format!(" within {size}"));
        Some(format!(
            "the quality is {found}: {asked} % is not to be had{}",
            within.unwrap_or_default()
        ))
    }
}
