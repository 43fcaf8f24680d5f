//! `probe report`: gathers a probe's predictions, from here and from surveys, and writes the page.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};

use super::outputs::Batch;
use crate::cli::args::parse_time;
use crate::cli::input::{cannot_read, open_probe};
use crate::cli::{
    args::{HistoryFile, PricesFile},
    input::digest_of_file,
};
use crate::events::Subscriber;
use crate::fleet::history::{History, is_alone};
use crate::fleet::prices::Prices;
use crate::fleet::survey::Findings;
use crate::fleet::text;
use crate::predict::{Case, Causes, Forecast};
use crate::replay::{MeasureError, Request};
use crate::report::{Failure, PriceList, Report, Target};
use crate::run;

/// Write one self-contained HTML page about a probe: predictions, phases and sizes
///
/// The page compares this machine with every node that `probe survey` has measured with the same file.
#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "Example:\n  probe report xz.probe -o xz.html")]
pub struct Args {
    /// The probe, or - for stdin
    #[arg(value_name = "F.probe")]
    probe: PathBuf,
    /// Where the page goes
    #[arg(short, long, value_name = "F.html")]
    output: PathBuf,
    /// Do not replay the probe on this machine
    #[arg(long)]
    no_run: bool,
    /// Spend about this long on the replay, for a narrower interval [default: as for run]
    #[arg(long, value_name = "TIME", value_parser = parse_time, conflicts_with = "no_run")]
    budget: Option<Duration>,
    /// Add the nodes in this output of `probe survey --json`; may be repeated
    #[arg(long, value_name = "F.json")]
    survey: Vec<PathBuf>,
    #[command(flatten)]
    history: HistoryFile,
    #[command(flatten)]
    prices: PricesFile,
}

/// The machines that the page compares.
#[derive(Default)]
struct Machines {
    targets: Vec<Target>,
    failures: Vec<Failure>,
    prices: Prices,
    /// By the name of a target, and when it was measured.
    causes: HashMap<(String, String), Causes>,
}

impl PriceList for Prices {
    fn per_hour(&self, machine: &str) -> Option<f64> {
        self.per_hour(machine)
    }

    fn cost(&self, machine: &str, seconds: f64) -> Option<f64> {
        self.cost(machine, seconds)
    }

    fn money(&self, amount: f64) -> String {
        self.money(amount)
    }
}

impl Args {
    pub fn run(&self, events: &dyn Subscriber) -> Result<()> {
        let mut reader = open_probe(&self.probe)?;
        let (mut manifest, mut curve) = (reader.manifest().clone(), reader.curve());
        let mut machines = self.surveyed()?;
        machines.prices.overlay(self.prices.read(events)?);
        let arrived = if self.no_run {
            let mut windows = std::iter::from_fn(|| reader.next_window().transpose());
            let count = windows.try_fold(0, |count, window| window.map(|_| count + 1));
            count.with_context(|| cannot_read(&self.probe))?
        } else {
            let request = Request { budget: self.budget, ..Request::default() };
            let case = run::measure(&mut reader, &request, events).map_err(|error| {
                let what = match error {
                    run::Error::Measure(MeasureError::Replay(_)) => {
                        "cannot replay here (--no-run does without)".into()
                    }
                    _ => cannot_read(&self.probe),
                };
                anyhow::Error::new(error).context(what)
            })?;
            machines.add_here(&case, events);
            case.measurement.windows.len()
        };
        if arrived < manifest.windows.len() {
            let note = format!(
                "the file ends early, after {arrived} of its {} windows",
                manifest.windows.len()
            );
            events.notice(note.clone());
            manifest.notes.push(note);
            manifest.windows.truncate(arrived);
            curve.truncate(arrived);
        }

        let file = self.probe.file_name().unwrap_or_default().to_string_lossy();
        let Machines { targets, failures, prices, causes } = &machines;
        let page = Report { file: &file, manifest: &manifest, curve: &curve, targets, failures }
            .render_with(Some(prices), causes, reader.run_facts().cloned());
        let history = self.history.path().ok();
        let inputs = self
            .survey
            .iter()
            .chain([&self.probe])
            .chain(&history)
            .chain(self.prices.path())
            .map(PathBuf::as_path);
        Batch::of(&self.output, page).write(&inputs.collect::<Vec<_>>())?;
        events.notice(format!("wrote {}", self.output.display()));
        Ok(())
    }

    /// The newest result of each node, among the history and the survey files.
    fn surveyed(&self) -> Result<Machines> {
        let mut machines = Machines::default();
        if !self.probe.is_file() {
            anyhow::ensure!(
                self.survey.is_empty(),
                "--survey needs the probe in a file, to match it with its results"
            );
            return Ok(machines);
        }
        let digest = digest_of_file(&self.probe)?;
        // Without a home folder there is no history, which is no reason to refuse a page.
        if let Ok(path) = self.history.path() {
            for (record, outlook) in History::open(&path)?.latest_of(&digest, is_alone)? {
                let forecast = Forecast { prediction: record.prediction, outlook };
                machines.add(record.node.to_string(), timestamp(record.measured_at), forecast);
            }
        }
        for path in &self.survey {
            machines.add_survey(path, &digest).with_context(|| cannot_read(path))?;
        }
        machines
            .targets
            .sort_by(|a, b| a.name.cmp(&b.name).then_with(|| b.measured_at.cmp(&a.measured_at)));
        machines.targets.dedup_by(|older, newer| older.name == newer.name);
        machines
            .failures
            .retain(|failure| machines.targets.iter().all(|target| target.name != failure.name));
        Ok(machines)
    }
}

impl Machines {
    fn add(
        &mut self,
        name: String,
        measured_at: String,
        Forecast { prediction, outlook }: Forecast,
    ) {
        self.causes
            .extend(outlook.causes.map(|causes| ((name.clone(), measured_at.clone()), causes)));
        self.targets.push(Target { name, measured_at, prediction });
    }

    fn add_here(&mut self, case: &Case, events: &dyn Subscriber) {
        // The page is read elsewhere too, where "this machine" alone would mislead.
        let name = format!("{} (local)", case.measurement.target.host);
        match case.forecast() {
            Ok(forecast) => self.add(name, timestamp(SystemTime::now()), forecast),
            Err(error) => {
                events.notice(error.to_string());
                self.failures.push(Failure { name, reason: error.to_string() });
            }
        }
    }

    fn add_survey(&mut self, path: &Path, digest: &str) -> Result<()> {
        const FOREIGN: &str = "it is not the output of `probe survey --json`";
        let document = text::read(path)?;
        let Findings { survey, outlooks } = Findings::from_json(&document).context(FOREIGN)?;
        self.prices.overlay(Prices::in_survey(&document));
        let found = survey.probes.into_iter().zip(outlooks).find(|(it, _)| it.probe == digest);
        let (ranking, outlooks) =
            found.context("it is a survey of another probe; survey with this very file")?;
        for (node, outlook) in ranking.nodes.into_iter().zip(outlooks) {
            let forecast = Forecast { prediction: node.prediction.context(FOREIGN)?, outlook };
            self.add(node.result.node.to_string(), node.result.measured_at, forecast);
        }
        let failures = ranking.failed.into_iter();
        self.failures.extend(
            failures.map(|failed| Failure { name: failed.node.to_string(), reason: failed.error }),
        );
        Ok(())
    }
}

/// In UTC, so that later times sort later.
fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}
