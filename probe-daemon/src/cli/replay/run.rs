//! `probe run`.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};

use crate::arch::level::{Level, TargetCpu};
use crate::cli::output;
use crate::cli::watch::parse_time;
use crate::events::{Event, Subscriber};
use crate::image::Reader;
use crate::predict::{self, Fit, Prediction};
use crate::replay;

/// Replay a probe on this machine, and predict how long the whole run takes here
#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(
    after_help = "Example:\n  probe run xz.probe\n  cat xz.probe | ssh node1 probe run - --json"
)]
pub struct Args {
    /// The probe, or - for standard input
    #[arg(value_name = "FILE")]
    pub probe: PathBuf,
    /// Spend about this long on repeats, for a narrower interval [default: 1s]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub budget: Option<Duration>,
    /// Replay as a CPU of this level would, with none of this one's further features
    #[arg(long, value_enum, value_name = "LEVEL")]
    pub level: Option<Level>,
    /// Print one JSON document
    #[arg(long)]
    pub json: bool,
}

impl Args {
    fn open(&self) -> anyhow::Result<Box<dyn Read>> {
        if self.probe.as_os_str() != "-" {
            return Ok(Box::new(File::open(&self.probe)?));
        }
        ensure!(
            !io::stdin().is_terminal(),
            "standard input is a terminal; pipe a probe in, or name a file"
        );
        Ok(Box::new(io::stdin()))
    }

    pub fn predict(&self, events: &dyn Subscriber) -> anyhow::Result<Prediction> {
        let options =
            self.budget.map_or_else(replay::Options::default, |budget| replay::Options { budget });
        let measure = || {
            self.level.map(Level::check_here).transpose()?;
            let (mut reader, cpu) =
                (Reader::open(self.open()?)?, TargetCpu { held_to: self.level });
            let measurement = replay::measure_as(&mut reader, cpu, &options, events)?;
            let fit = Fit::of(reader.manifest(), &reader.code()[..measurement.windows.len()], cpu);
            anyhow::Ok(predict::predict_with(reader.manifest(), &measurement, &fit)?)
        };
        let prediction =
            measure().with_context(|| format!("cannot run {}", self.probe.display()))?;
        let Prediction { predicted_seconds, interval_seconds, ratio, quality, .. } = prediction;
        events.emit(Event::Prediction { predicted_seconds, interval_seconds, ratio, quality });
        Ok(prediction)
    }

    pub fn run(self, events: &dyn Subscriber) -> anyhow::Result<ExitCode> {
        let prediction = self.predict(events)?;
        if self.json {
            output::print_json(&prediction)
        } else {
            output::print(output::printable(&prediction.to_string()))
        }?;
        Ok(ExitCode::SUCCESS)
    }
}
