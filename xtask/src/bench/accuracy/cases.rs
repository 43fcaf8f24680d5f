//! One workload on one machine: the prediction beside the truth.

use anyhow::Result;

use crate::bench::job::Job;
use crate::bench::machine::Machine;
use crate::bench::pairs::{Series, Treatment};
use crate::bench::prediction::{self, Prediction, Replay};
use crate::bench::stats::{self, Ratio};
use crate::bench::table::{Table, Unit};
use crate::bench::workloads::Workload;
use crate::bench::{Bench, recording};

pub struct Case {
    pub workload: &'static Workload,
    pub machine: Machine,
    pub truth: Series,
    /// The prediction or why there is none; `None` if time ran out before it was tried.
    pub outcome: Option<Result<Prediction, String>>,
}

fn key(bench: &Bench, job: &Job, machine: Machine) -> String {
    format!("run {} {} {machine}", job.id, bench.build())
}

/// Runs the job's probe on the machine, once for each build, if there is a probe.
pub fn predict(bench: &Bench, job: &Job, machine: Machine) -> Result<()> {
    let file = recording::probe_file(bench, job)?;
    if file.exists() {
        let replay = || prediction::replay(bench, &file, machine);
        bench.journal.remember(&key(bench, job, machine), replay)?;
    }
    Ok(())
}

pub fn saved_replay(bench: &Bench, job: &Job, machine: Machine) -> Option<Replay> {
    bench.journal.all(&key(bench, job, machine)).pop()
}

impl Case {
    pub fn load(bench: &Bench, job: &Job, machine: Machine) -> Self {
        let recordings = Series::load(bench, job, Treatment::Recorded);
        let no_probe = recordings.failure().map(|_| Err("there is no probe".into()));
        Self {
            workload: job.workload,
            machine,
            truth: Series::load(bench, job, Treatment::On(machine)),
            outcome: saved_replay(bench, job, machine).map(|replay| replay.outcome).or(no_probe),
        }
    }

    /// Whether there is both a truth and an attempt to predict it.
    pub fn is_measured(&self) -> bool {
        !self.truth.0.is_empty() && self.outcome.is_some()
    }

    pub fn prediction(&self) -> Option<&Prediction> {
        self.outcome.as_ref()?.as_ref().ok()
    }

    pub fn true_ratio(&self) -> f64 {
        self.truth.ratio().value
    }

    pub fn error(&self) -> Option<f64> {
        Some(stats::error(self.prediction()?.ratio, self.true_ratio()))
    }

    /// The error of timing the first second instead.
    pub fn early_error(&self) -> Option<f64> {
        let early = Ratio::of(self.truth.0.iter().filter_map(|pair| pair.early_ratio));
        (early.pairs > 0).then(|| stats::error(early.value, self.true_ratio()))
    }

    /// A failure to predict counts as a miss.
    pub fn is_inside(&self) -> bool {
        let interval = self.prediction().map(Prediction::ratio_interval);
        interval.is_some_and(|[low, high]| (low..=high).contains(&self.true_ratio()))
    }

    pub fn half_width(&self) -> Option<f64> {
        let prediction = self.prediction()?;
        let [low, high] = prediction.interval_seconds;
        Some((high - low) / 2.0 / prediction.predicted_seconds)
    }

    pub fn summary(&self) -> String {
        let predicted = match &self.outcome {
            Some(Ok(prediction)) => format!("predicted {}", Unit::Ratio.show(prediction.ratio)),
            Some(Err(why)) => format!("failed: {why}"),
            None => "not predicted".into(),
        };
        let (name, truth, error) = (self.workload.name, self.truth.ratio(), signed(self.error()));
        format!("{name:14} {:14} true {truth}, {predicted}, error {error}", self.machine)
    }

    fn row(&self) -> Vec<String> {
        let mut row = vec![
            self.workload.name.into(),
            self.machine.to_string(),
            Unit::Seconds.show(stats::mean(&self.truth.values(|pair| pair.seconds))),
            self.truth.ratio().to_string(),
            signed(self.early_error()),
        ];
        match &self.outcome {
            Some(Ok(prediction)) => {
                let [low, high] = prediction.ratio_interval();
                row.extend([
                    Unit::Seconds.show(prediction.predicted_seconds),
                    format!("{:.3} ({low:.3} to {high:.3})", prediction.ratio),
                    signed(self.error()),
                    if self.is_inside() { "yes" } else { "no" }.into(),
                ]);
            }
            Some(Err(why)) => row.push(format!("**failed**: {why}")),
            None => {}
        }
        row
    }
}

fn signed(error: Option<f64>) -> String {
    let error = error.unwrap_or(f64::NAN);
    format!("{}{}", if error > 0.0 { "+" } else { "" }, Unit::Share.show(error))
}

pub fn table(cases: &[Case]) -> Table {
    let mut table = Table::new(&[
        "workload",
        "machine",
        "true time",
        "true ratio ± s.e. (pairs)",
        "first second's error",
        "predicted time",
        "predicted ratio",
        "error",
        "inside",
    ]);
    for case in cases.iter().filter(|case| case.is_measured()) {
        table.row(case.row());
    }
    table
}
