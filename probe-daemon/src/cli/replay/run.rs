//! `probe run`.

use std::fmt;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use serde::Serialize;

use crate::advise::{Length, Probe, ProcessLimits, Resources, WholeJob};
use crate::arch::level::{Level, TargetCpu};
use crate::cli::advice::parse_done;
use crate::cli::output;
use crate::cli::watch::parse_time;
use crate::events::{Event, Subscriber};
use crate::image::Reader;
use crate::model::Measurement;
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
    /// For a probe of a part of a run: how much of the job was done when the watch ended, such as 12%
    #[arg(long, value_name = "PCT", value_parser = parse_done)]
    pub done: Option<f64>,
    /// Also name each phase under 1 % of the run that is not measured
    #[arg(short, long)]
    pub verbose: bool,
    /// Print one JSON document
    #[arg(long)]
    pub json: bool,
}

/// The document of `probe run --json`.
#[derive(Serialize)]
pub struct Answer {
    #[serde(flatten)]
    pub prediction: Prediction,
    #[serde(flatten)]
    resources: Resources,
    whole_job: Option<WholeJob>,
    /// Why a watched stretch has no whole job.
    #[serde(skip)]
    no_whole_job: Option<String>,
}

pub fn head_of(path: &Path, reader: &Reader<impl Read>) -> Probe {
    let (manifest, run) = (reader.manifest().clone(), reader.run_facts().cloned());
    Probe { name: path.display().to_string(), manifest, run }
}

/// Times the windows of a probe that has just been opened, and predicts from them.
pub fn replay(
    reader: &mut Reader<impl Read>,
    budget: Option<Duration>,
    level: Option<Level>,
    events: &dyn Subscriber,
) -> anyhow::Result<(Prediction, Measurement)> {
    let options = budget.map_or_else(replay::Options::default, |budget| replay::Options { budget });
    let cpu = TargetCpu { held_to: level };
    let measurement = replay::measure_as(reader, cpu, &options, events)?;
    let fit = Fit::of(reader.manifest(), &reader.code()[..measurement.windows.len()], cpu);
    Ok((predict::predict_with(reader.manifest(), &measurement, &fit)?, measurement))
}

fn limits_here() -> ProcessLimits {
    let soft = |resource| Some(getrlimit(resource).ok()?.0).filter(|&soft| soft != RLIM_INFINITY);
    ProcessLimits {
        virtual_bytes: soft(Resource::RLIMIT_AS),
        data_bytes: soft(Resource::RLIMIT_DATA),
        cpu_seconds: soft(Resource::RLIMIT_CPU),
    }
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

    pub fn answer(&self, events: &dyn Subscriber) -> anyhow::Result<Answer> {
        let measure = || {
            self.level.map(Level::check_here).transpose()?;
            let mut reader = Reader::open(self.open()?)?;
            let probe = head_of(&self.probe, &reader);
            ensure!(
                probe.is_watched() || self.done.is_none(),
                "--done is for a probe of a part of a run, and this is of a whole one"
            );
            Ok((replay(&mut reader, self.budget, self.level, events)?.0, probe))
        };
        let (mut prediction, probe) =
            measure().with_context(|| format!("cannot run {}", self.probe.display()))?;
        let Prediction { predicted_seconds, interval_seconds, ratio, quality, .. } = prediction;
        events.emit(Event::Prediction { predicted_seconds, interval_seconds, ratio, quality });

        let length = probe.is_watched().then(|| Length::of(&probe, self.done));
        let whole_job = length.iter().flatten().next().map(|length| length.on(&prediction));
        let stretches = whole_job.as_ref().map_or(1.0, |job| job.seconds / predicted_seconds);
        prediction.warnings.splice(..0, probe.beyond(limits_here(), &prediction, stretches));
        if self.verbose {
            prediction.warnings.extend(predict::trivial_gaps(&prediction));
        }
        let no_whole_job = length.and_then(Result::err).map(|why| why.to_string());
        Ok(Answer { prediction, resources: probe.resources(), whole_job, no_whole_job })
    }

    pub fn run(self, events: &dyn Subscriber) -> anyhow::Result<ExitCode> {
        let answer = self.answer(events)?;
        if self.json {
            output::print_json(&answer)
        } else {
            output::print(output::printable(&answer.to_string()))
        }?;
        Ok(ExitCode::SUCCESS)
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.prediction.write_headline(f)?;
        writeln!(f, "{}", self.resources)?;
        self.whole_job.iter().try_for_each(|job| writeln!(f, "whole job: {job}"))?;
        self.no_whole_job
            .iter()
            .try_for_each(|why| writeln!(f, "whole job: unknown, since {why}"))?;
        self.prediction.write_details(f)?;
        self.whole_job.iter().try_for_each(|job| writeln!(f, "{}", job.basis))
    }
}
