//! `probe run`.

use std::fmt;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use serde::Serialize;

use crate::advise::{Length, ProcessLimits, Resources, WholeJob};
use crate::arch::level::{Level, TargetCpu};
use crate::cli::args::HistoryFile;
use crate::cli::args::LabelArg;
use crate::cli::args::ScenarioArgs;
use crate::cli::args::parse_done;
use crate::cli::args::parse_time;
use crate::cli::output;
use crate::events::{Event, Subscriber};
use crate::files::PendingFile;
use crate::fleet::history::{History, Record};
use crate::image::Reader;
use crate::predict::{self, Forecast, Prediction, WarningCode};
use crate::replay::Request;
use crate::run::{head_of, measure};

/// Replay a probe on this machine, and predict how long the whole run takes here
#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(
    after_help = "Example:\n  probe run xz.probe\n  probe run sim.probe --copies all --scratch /scratch\n  cat xz.probe | ssh node1 probe run - --json"
)]
pub struct Args {
    /// The probe, or - for standard input
    #[arg(value_name = "FILE")]
    pub probe: PathBuf,
    /// Spend about this long on repeats, for a narrower interval [default: 1s for each minute of the run, from 1s to 30s]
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
    /// Write every timing of both machines to this file, as JSON
    #[arg(long, value_name = "FILE")]
    pub timings: Option<PathBuf>,
    #[command(flatten)]
    history: HistoryFile,
    #[command(flatten)]
    label: LabelArg,
    #[command(flatten)]
    pub scenario: ScenarioArgs,
}

/// The document of `probe run --json`.
#[derive(Serialize)]
pub struct Answer {
    #[serde(flatten)]
    pub forecast: Forecast,
    #[serde(flatten)]
    resources: Resources,
    whole_job: Option<WholeJob>,
    /// Why a watched stretch has no whole job.
    #[serde(skip)]
    no_whole_job: Option<String>,
}

fn same_file(one: &Path, other: &Path) -> bool {
    one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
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
    /// With its digest if the result `is_kept`, for which a pipe is first read to its end.
    fn open(&self, is_kept: bool) -> anyhow::Result<(Box<dyn Read>, Option<String>)> {
        let is_stdin = self.probe.as_os_str() == "-";
        ensure!(
            !(is_stdin && io::stdin().is_terminal()),
            "standard input is a terminal; pipe a probe in, or name a file"
        );
        let mut input: Box<dyn Read> =
            if is_stdin { Box::new(io::stdin()) } else { Box::new(File::open(&self.probe)?) };
        if !is_kept {
            return Ok((input, None));
        }
        if !is_stdin && self.probe.is_file() {
            return Ok((input, Some(crate::fleet::digest(File::open(&self.probe)?)?)));
        }
        let mut copy = tempfile::tempfile()?;
        io::copy(&mut input, &mut copy).and_then(|_| copy.rewind())?;
        let digest = crate::fleet::digest(&copy)?;
        copy.rewind()?;
        Ok((Box::new(copy), Some(digest)))
    }

    fn keep(&self, digest: String, forecast: &Forecast) -> anyhow::Result<()> {
        let (prediction, host) = (&forecast.prediction, &forecast.prediction.target.host);
        let file = Some(self.probe.as_path()).filter(|path| path.as_os_str() != "-");
        let name = file.or(prediction.command.first().map(Path::new)).and_then(Path::file_stem);
        let record = Record {
            measured_at: SystemTime::now(),
            probe: digest,
            label: self
                .label
                .label
                .clone()
                .unwrap_or(name.unwrap_or_default().to_string_lossy().into()),
            node: host.clone().try_into()?,
            address: "local".into(),
            cluster: host.clone(),
            partial: prediction.partial,
            prediction: prediction.clone(),
        };
        Ok(History::create(&self.history.path()?)?.add_with(&record, &forecast.outlook)?)
    }

    /// The result goes into the history if it `is_job` of a daemon's, or has a label or a history named.
    pub fn answer(&self, is_job: bool, events: &dyn Subscriber) -> anyhow::Result<Answer> {
        let is_kept = is_job || self.label.label.is_some() || self.history.is_named();
        let predict = || {
            self.level.map(Level::check_here).transpose()?;
            let is_input = |path: &&Path| same_file(path, &self.probe);
            ensure!(
                self.timings.as_deref().filter(is_input).is_none(),
                "--timings names the probe itself"
            );
            let timings = self.timings.as_deref().map(PendingFile::create).transpose()?;
            // A lower level's result is not this machine's.
            let (input, digest) = self.open(is_kept && self.level.is_none())?;
            let mut reader = Reader::open(input)?;
            let probe = head_of(&self.probe, &reader);
            ensure!(
                probe.is_watched() || self.done.is_none(),
                "--done is for a probe of a part of a run, and this is of a whole one"
            );
            let (cpu, scenario) = (TargetCpu { held_to: self.level }, self.scenario.scenario());
            let case =
                measure(&mut reader, &Request { cpu, budget: self.budget, scenario }, events)?;
            if let Some(mut file) = timings {
                io::Write::write_all(&mut file, (serde_json::to_string(&case)? + "\n").as_bytes())?;
                file.commit()?;
            }
            Ok((case.forecast()?, probe, digest))
        };
        let (mut forecast, probe, digest) =
            predict().with_context(|| format!("cannot run {}", self.probe.display()))?;
        let prediction = &forecast.prediction;
        let &Prediction { predicted_seconds, interval_seconds, ratio, quality, .. } = prediction;
        events.emit(Event::Prediction { predicted_seconds, interval_seconds, ratio, quality });

        let length = probe.is_watched().then(|| Length::of(&probe, self.done));
        let whole_job = length.iter().flatten().next().map(|length| length.on(prediction));
        let stretches = whole_job.as_ref().map_or(1.0, |job| job.seconds / predicted_seconds);
        let beyond = probe.beyond(limits_here(), prediction, stretches).into_iter();
        forecast.warn(true, beyond.map(|text| WarningCode::LimitExceeded.says(text)));
        if self.verbose {
            forecast.warn(false, predict::trivial_gaps(&forecast.prediction));
        }
        if let Some(Err(error)) = digest.map(|digest| self.keep(digest, &forecast)) {
            events.notice(format!("the result is not saved: {error:#}"));
        }
        let no_whole_job = length.and_then(Result::err).map(|why| why.to_string());
        Ok(Answer { forecast, resources: probe.resources(), whole_job, no_whole_job })
    }

    pub fn run(self, is_job: bool, events: &dyn Subscriber) -> anyhow::Result<ExitCode> {
        let answer = self.answer(is_job, events)?;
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
        self.forecast.prediction.write_headline(f)?;
        self.forecast.write_outlook(f)?;
        writeln!(f, "{}", self.resources)?;
        self.whole_job.iter().try_for_each(|job| writeln!(f, "whole job: {job}"))?;
        self.no_whole_job
            .iter()
            .try_for_each(|why| writeln!(f, "whole job: unknown, since {why}"))?;
        self.forecast.prediction.write_details(f)?;
        self.whole_job.iter().try_for_each(|job| writeln!(f, "{}", job.basis))
    }
}
