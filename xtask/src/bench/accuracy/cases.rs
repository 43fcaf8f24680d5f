//! One workload on one machine: the prediction beside the truth.

use anyhow::Result;

use crate::bench::evidence::{Evidence, Subject, Truth};
use crate::bench::job::Job;
use crate::bench::machine::Machine;
use crate::bench::pairs::{Series, Treatment};
use crate::bench::prediction::{self, Prediction, Replay};
use crate::bench::stats::{self, Ratio};
use crate::bench::table::{Table, Unit};
use crate::bench::workloads::{Group, Workload};
use crate::bench::{Bench, recording, travel};

/// How often a probe is run on each machine.
const RUNS: usize = 3;

pub struct Case {
    pub workload: &'static Workload,
    pub machine: Machine,
    pub truth: Series,
    /// Each run's prediction, or why there is none. Empty if time ran out before it was tried.
    outcomes: Vec<Result<Prediction, String>>,
    /// The runs on the origin that were made beside those.
    beside: Vec<Replay>,
}

fn key(bench: &Bench, job: &Job, machine: Machine) -> String {
    format!("run {} {} {machine}", job.id, bench.build())
}

/// Runs the job's probe on the machines in turn, once for each build, if there is a probe.
pub fn predict(bench: &Bench, job: &Job, machines: &[Machine]) -> Result<()> {
    let file = recording::probe_file(bench, job)?;
    for run in (0..RUNS).filter(|_| file.exists()) {
        for &machine in [Machine::Origin].iter().chain(machines) {
            if saved_replays(bench, job, machine).len() <= run {
                let replay = prediction::replay(bench, &file, machine)?;
                bench.journal.add(&key(bench, job, machine), &replay)?;
            }
        }
    }
    Ok(())
}

pub fn saved_replays(bench: &Bench, job: &Job, machine: Machine) -> Vec<Replay> {
    bench.journal.all(&key(bench, job, machine))
}

/// Every replay with its truth. On the origin, that is the time of the plain runs beside the recordings.
pub fn evidence(bench: &Bench, jobs: &[Job], machines: &[Machine]) -> Result<Evidence> {
    let (mut evidence, host) = (Evidence::default(), travel::Model::here()?.id);
    for job in jobs.iter().filter(|job| job.workload.group != Group::Given) {
        let plain = Series::load(bench, job, Treatment::Recorded).values(|pair| pair.plain_seconds);
        for &machine in [Machine::Origin].iter().chain(machines) {
            let pairs = Series::load(bench, job, Treatment::On(machine));
            let ratios = pairs.values(|pair| pair.seconds / pair.plain_seconds);
            let truth = if machine == Machine::Origin {
                Truth::Seconds(&plain)
            } else {
                Truth::Ratios(&ratios)
            };
            let subject =
                Subject { host: &host, workload: job.name(), machine: &machine.to_string() };
            for replay in saved_replays(bench, job, machine) {
                evidence.add(&subject, &replay, &truth)?;
            }
        }
    }
    Ok(evidence)
}

impl Case {
    pub fn load(bench: &Bench, job: &Job, machine: Machine) -> Self {
        let recordings = Series::load(bench, job, Treatment::Recorded);
        let no_probe = recordings.failure().map(|_| Err("there is no probe".into()));
        let outcomes = saved_replays(bench, job, machine).into_iter().map(|replay| replay.outcome);
        Self {
            workload: job.workload,
            machine,
            truth: Series::load(bench, job, Treatment::On(machine)),
            outcomes: outcomes.chain(no_probe).collect(),
            beside: saved_replays(bench, job, Machine::Origin),
        }
    }

    /// Whether there is both a truth and an attempt to predict it.
    pub fn is_measured(&self) -> bool {
        !self.truth.0.is_empty() && !self.outcomes.is_empty()
    }

    pub fn failure(&self) -> Option<&str> {
        self.outcomes.iter().find_map(|outcome| outcome.as_ref().err()).map(String::as_str)
    }

    fn each(&self, value: impl Fn(&Prediction) -> f64) -> Vec<f64> {
        self.outcomes.iter().flatten().map(value).collect()
    }

    pub fn true_ratio(&self) -> f64 {
        self.truth.ratio().value
    }

    /// Of each run.
    pub fn errors(&self) -> Vec<f64> {
        self.each(|prediction| stats::error(prediction.ratio, self.true_ratio()))
    }

    /// The error without the host's drift: of the median prediction over one on the origin right beside it.
    pub fn paired_error(&self) -> Option<f64> {
        let pairs = self.outcomes.iter().zip(&self.beside);
        let pairs =
            pairs.filter_map(|(here, there)| here.as_ref().ok().zip(there.outcome.as_ref().ok()));
        prediction::paired_error(pairs, self.true_ratio())
    }

    /// The error of timing the first second instead.
    pub fn early_error(&self) -> Option<f64> {
        let early = Ratio::of(self.truth.0.iter().filter_map(|pair| pair.early_ratio));
        (early.pairs > 0).then(|| stats::error(early.value, self.true_ratio()))
    }

    /// The error of each whole run on the machine against the mean of the others: the floor that the host sets.
    pub fn whole_run_errors(&self) -> Vec<f64> {
        let runs = self.truth.values(|pair| pair.seconds);
        let others = |run: f64| (runs.iter().sum::<f64>() - run) / (runs.len() - 1) as f64;
        runs.iter().filter(|_| runs.len() > 1).map(|&run| stats::error(run, others(run))).collect()
    }

    /// The share of the runs whose interval holds the truth. A failure to predict counts as a miss.
    pub fn coverage(&self) -> f64 {
        let intervals = self.outcomes.iter().flatten().map(Prediction::ratio_interval);
        let inside = intervals.filter(|&[low, high]| (low..=high).contains(&self.true_ratio()));
        inside.count() as f64 / self.outcomes.len() as f64
    }

    pub fn half_widths(&self) -> Vec<f64> {
        self.each(Prediction::half_width)
    }

    fn shown_errors(&self) -> String {
        let errors = self.errors().into_iter().map(|error| signed(Some(error)));
        let failure = self.failure().map(|why| format!("**failed**: {why}"));
        errors.chain(failure).collect::<Vec<_>>().join(", ")
    }

    pub fn summary(&self) -> String {
        let (name, truth, errors) = (self.workload.name, self.truth.ratio(), self.shown_errors());
        format!("{name:14} {:14} true {truth}, errors {errors}", self.machine)
    }

    fn row(&self) -> Vec<String> {
        vec![
            self.workload.name.into(),
            self.machine.to_string(),
            Unit::Seconds.show(stats::mean(&self.truth.values(|pair| pair.seconds))),
            self.truth.ratio().to_string(),
            signed(self.early_error()),
            Unit::Seconds.show(stats::median(&self.each(|it| it.predicted_seconds))),
            self.shown_errors(),
            signed(self.paired_error()),
            Unit::Share.show(stats::median(&self.half_widths())),
            Unit::Share.show(self.coverage()),
        ]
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
        "each run's error",
        "paired error",
        "half-width",
        "inside",
    ]);
    for case in cases.iter().filter(|case| case.is_measured()) {
        table.row(case.row());
    }
    table
}
