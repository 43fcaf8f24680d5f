//! Whether the interval holds later runs on the origin, in seconds, and what a larger `--budget` buys.
//!
//! The other suites compare ratios, which leave out the host's drift. A user's stopwatch does not.

use anyhow::{Result, anyhow, bail};
use serde::{Deserialize, Serialize};

use super::job::Job;
use super::machine::Machine;
use super::prediction::{self, Prediction};
use super::table::{Figures, Table, Unit};
use super::{Bench, recording, stats};

const BUDGETS: [(&str, &[&str]); 2] = [("default", &[]), ("10 s", &["--budget", "10s"])];
/// Both budgets, and the timings that end a recording.
const PROBE_SECONDS: f64 = 14.0;

#[derive(Serialize, Deserialize)]
struct Trial {
    /// One for each of the budgets.
    predictions: Vec<Prediction>,
    /// A plain run follows each prediction.
    plain_seconds: Vec<f64>,
}

impl Trial {
    fn make(bench: &Bench, job: &Job) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let file = folder.path().join("probe");
        if let Some(why) = recording::record(bench, job, &file)?.failure {
            bail!(why);
        }
        let mut trial = Self { predictions: Vec::new(), plain_seconds: Vec::new() };
        for (_, flags) in BUDGETS {
            let replay = prediction::replay_with(bench, &file, Machine::Origin, flags)?;
            trial.predictions.push(replay.outcome.map_err(|why| anyhow!(why))?);
            trial.plain_seconds.push(job.check(Machine::Origin.time(job.command()?)?)?.seconds);
        }
        Ok(trial)
    }

    fn half_width(&self, budget: usize) -> f64 {
        self.predictions[budget].half_width()
    }

    /// The share of the plain runs that the interval holds.
    fn coverage(&self, budget: usize) -> f64 {
        let [low, high] = self.predictions[budget].interval_seconds;
        let inside = self.plain_seconds.iter().filter(|plain| (low..=high).contains(plain));
        inside.count() as f64 / self.plain_seconds.len() as f64
    }

    fn row(&self, name: &str) -> Vec<String> {
        let plain: Vec<_> = self.plain_seconds.iter().map(|&s| Unit::Seconds.show(s)).collect();
        let answers = self.predictions.iter().flat_map(|it| {
            [Unit::Seconds.show(it.predicted_seconds), Unit::Share.show(it.half_width())]
        });
        [name.into(), plain.join(", ")].into_iter().chain(answers).collect()
    }
}

pub fn run(bench: &Bench) -> Result<()> {
    let mut table =
        Table::new(&["workload", "plain runs", "predicted", "half-width", "in 10 s", "half-width"]);
    let (jobs, mut trials) = (bench.jobs()?, Vec::new());
    for job in &jobs {
        let key = format!("interval {} {}", job.id, bench.build());
        let is_known = !bench.journal.all::<Trial>(&key).is_empty();
        if !is_known && !bench.has_time_for(3.0 * job.expected_seconds() + PROBE_SECONDS) {
            continue;
        }
        match bench.journal.remember(&key, || Trial::make(bench, job)) {
            Ok(trial) => {
                table.row(trial.row(job.name()));
                trials.push(trial);
            }
            Err(why) => bench.report(format_args!("**{} failed**: {why:#}", job.name()))?,
        }
    }
    bench.report(table)?;
    bench.report(figures(&trials, jobs.len()))
}

fn figures(trials: &[Trial], jobs: usize) -> Figures {
    let values = |value: &dyn Fn(&Trial) -> f64| trials.iter().map(value).collect::<Vec<_>>();
    let mut figures = Figures::default();
    figures.all("workloads predicted in the time given", trials.len(), jobs);
    for (budget, (name, _)) in BUDGETS.into_iter().enumerate() {
        let coverage = stats::mean(&values(&|trial| trial.coverage(budget)));
        figures.at_least(&format!("{name}: plain runs inside"), Unit::Share, coverage, 0.9);
        let half_width = stats::median(&values(&|trial| trial.half_width(budget)));
        figures.at_most(&format!("{name}: median half-width"), Unit::Share, half_width, 0.06);
    }
    let narrowing = stats::median(&values(&|trial| trial.half_width(1) / trial.half_width(0)));
    figures.at_most("half-width in 10 s over the default's, median", Unit::Ratio, narrowing, 1.0);
    figures
}
