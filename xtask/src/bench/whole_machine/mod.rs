//! Predictions for a target with other cores, other neighbours, another kernel or another disk than the origin.

mod setting;

use std::path::Path;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::evidence::{Evidence, Subject, Truth};
use super::job::Job;
use super::prediction::{self, Replay};
use super::stats::{self, Ratio};
use super::table::{Figures, Table, Unit};
use super::workloads::Workload;
use super::{Bench, timing, travel, turns};
use setting::Setting::{self, Copies, Cores, NoHugePages, SlowCalls, SlowDisk};

const RUNS: usize = 3;
const PAIRS: usize = 2;

struct Change {
    name: &'static str,
    origin: Setting,
    target: Setting,
    workloads: &'static [&'static str],
    most_error: f64,
}

const THREADED: &[&str] = &["xz-2", "xargs-2", "stencil-sleep", "pipeline"];

#[rustfmt::skip]
const CHANGES: &[Change] = &[
    Change { name: "one core to two", origin: Cores(1), target: Cores(2), workloads: THREADED, most_error: 0.08 },
    Change { name: "two cores to one", origin: Cores(2), target: Cores(1), workloads: THREADED, most_error: 0.08 },
    Change { name: "four threads, one core to two", origin: Cores(1), target: Cores(2), workloads: &["xz-4"], most_error: 0.08 },
    Change { name: "four threads, two cores to one", origin: Cores(2), target: Cores(1), workloads: &["xz-4"], most_error: 0.08 },
    Change { name: "two copies", origin: Cores(2), target: Copies(2), workloads: &["stream-384MiB", "zstd"], most_error: 0.08 },
    Change { name: "no huge pages", origin: Cores(2), target: NoHugePages, workloads: &["allocator"], most_error: 0.10 },
    Change { name: "slow system calls", origin: Cores(2), target: SlowCalls, workloads: &["small-reads", "sed"], most_error: 0.10 },
    Change { name: "slow disk", origin: Cores(2), target: SlowDisk, workloads: &["syncer", "bulk-syncer"], most_error: 0.10 },
];

#[derive(Serialize, Deserialize)]
struct Trial {
    replays: Vec<Replay>,
    /// One beside each of those.
    at_origin: Vec<Replay>,
    /// Of whole runs on the target, each over one at the origin beside it.
    ratios: Vec<f64>,
}

/// The mean time of the setting's copies of the job.
fn whole_run(job: &Job, setting: Setting) -> Result<f64> {
    let one = |_| {
        let (workload, scale) = (job.workload, job.scale);
        std::thread::spawn(move || {
            let copy = Job::prepare(workload, scale)?;
            let mut command = copy.command()?;
            let _throttle = setting.apply(&mut command)?;
            anyhow::Ok(copy.check(timing::time(&mut command)?)?.seconds)
        })
    };
    let copies = Vec::from_iter((0..setting.copies()).map(one));
    let ended = copies
        .into_iter()
        .map(|copy| copy.join().unwrap_or_else(|it| std::panic::resume_unwind(it)));
    Ok(stats::mean(&ended.collect::<Result<Vec<_>>>()?))
}

/// One whole run on the target over one at the origin. They take turns where they can.
fn true_ratio(job: &Job, change: &Change, round: usize, expected: f64) -> Result<f64> {
    let mut settings = [change.origin, change.target];
    // A throttle would count the other's turns as rests.
    if let Copies(_) | SlowDisk = change.target {
        settings.rotate_left(round % 2);
        let mut seconds = [whole_run(job, settings[0])?, whole_run(job, settings[1])?];
        seconds.rotate_left(round % 2);
        return Ok(seconds[1] / seconds[0]);
    }
    let twin = Job::prepare(job.workload, job.scale)?;
    let mut commands = [job.command()?, twin.command()?];
    for (setting, command) in settings.into_iter().zip(&mut commands) {
        setting.apply(command)?;
    }
    let [there, here] = turns::time_commands(job, commands, expected)?;
    Ok(twin.check(here)?.seconds / job.check(there)?.seconds)
}

fn record(bench: &Bench, job: &Job, setting: Setting, file: &Path) -> Result<()> {
    let mut recorder = bench.probe();
    recorder.args(["record", "-o"]).arg(file).arg("--");
    let mut command = job.command_under(recorder)?;
    let _throttle = setting.apply(&mut command)?;
    timing::time(&mut command)?;
    ensure!(file.exists(), "there is no probe: {}", job.last_words());
    Ok(())
}

impl Trial {
    fn make(bench: &Bench, job: &Job, change: &Change) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let file = folder.path().join("probe");
        record(bench, job, change.origin, &file)?;
        let replay = |setting: Setting| {
            prediction::replay_in(bench, &file, &setting.flags(), |command| setting.apply(command))
        };
        let mut trial = Self { replays: Vec::new(), at_origin: Vec::new(), ratios: Vec::new() };
        for _ in 0..RUNS {
            trial.at_origin.push(replay(change.origin)?);
            trial.replays.push(replay(change.target)?);
        }
        for round in 0..PAIRS {
            let predicted = trial.replays.iter().flat_map(|it| &it.outcome).map(|it| it.ratio);
            let expected = trial.ratios.iter().copied().chain(predicted).next().unwrap_or(1.0);
            trial.ratios.push(true_ratio(job, change, round, expected)?);
        }
        Ok(trial)
    }

    /// Without the host's drift since the recording.
    fn paired_error(&self) -> f64 {
        let pairs = self.replays.iter().zip(&self.at_origin);
        let pairs = pairs.filter_map(|(here, there)| {
            here.outcome.as_ref().ok().zip(there.outcome.as_ref().ok())
        });
        prediction::paired_error(pairs, self.truth().value).unwrap_or(f64::NAN)
    }

    fn truth(&self) -> Ratio {
        Ratio::of(self.ratios.iter().copied())
    }

    fn errors(&self) -> Vec<f64> {
        let predictions = self.replays.iter().flat_map(|replay| &replay.outcome);
        predictions.map(|it| stats::error(it.ratio, self.truth().value)).collect()
    }

    /// For each run, 1 if its interval holds the truth.
    fn inside(&self) -> impl Iterator<Item = f64> {
        self.replays.iter().map(|replay| {
            let interval = replay.outcome.as_ref().map(|prediction| prediction.ratio_interval());
            f64::from(interval.is_ok_and(|[low, high]| (low..=high).contains(&self.truth().value)))
        })
    }

    fn row(&self, change: &Change, workload: &str) -> [String; 8] {
        let errors = self.errors().into_iter().map(|error| format!("{:+.1}", 100.0 * error));
        let failures = self
            .replays
            .iter()
            .filter_map(|it| Some(format!("**{}**", it.outcome.as_ref().err()?)));
        let half_widths = self.replays.iter().flat_map(|it| &it.outcome).map(|it| it.half_width());
        [
            change.name.into(),
            workload.into(),
            self.truth().to_string(),
            Vec::from_iter(errors.chain(failures)).join(", "),
            format!("{:+.1}", 100.0 * self.paired_error()),
            format!("{:+.1}", 100.0 * stats::error(1.0, self.truth().value)),
            Unit::Share.show(stats::median(&Vec::from_iter(half_widths))),
            Unit::Share.show(stats::mean(&Vec::from_iter(self.inside()))),
        ]
    }
}

pub fn run(bench: &Bench) -> Result<()> {
    let mut table = Table::new(&[
        "change",
        "workload",
        "true ratio ± s.e. (pairs)",
        "each run's error, %",
        "paired",
        "error of assuming no change",
        "half-width",
        "inside",
    ]);
    let (mut figures, mut evidence, mut run_seconds) =
        (Figures::default(), Evidence::default(), Vec::new());
    let host = travel::Model::here()?.id;
    for change in CHANGES {
        let mut trials = Vec::new();
        for &workload in change.workloads.iter().filter(|name| bench.wants(name)) {
            let trial = Job::prepare(Workload::named(workload)?, bench.scale).and_then(|job| {
                let key = format!("whole machine {} {} {}", change.name, job.id, bench.build());
                bench.journal.remember(&key, || Trial::make(bench, &job, change))
            });
            match trial {
                Ok(trial) => trials.push((workload, trial)),
                Err(why) => {
                    bench.report(format_args!("Skipped {workload}, {}: {why:#}.", change.name))?
                }
            }
        }
        for (workload, trial) in &trials {
            eprintln!("{}", trial.row(change, workload).join("  "));
            table.row(trial.row(change, workload));
            for replay in &trial.replays {
                let subject = Subject { host: &host, workload, machine: change.name };
                evidence.add(&subject, replay, &Truth::Ratios(&trial.ratios))?;
                run_seconds.extend((change.target != SlowDisk).then_some(replay.seconds));
            }
        }
        let errors = Vec::from_iter(trials.iter().flat_map(|it| it.1.errors()).map(f64::abs));
        let inside = stats::mean(&Vec::from_iter(trials.iter().flat_map(|it| it.1.inside())));
        figures.at_most(
            &format!("{}: mean error", change.name),
            Unit::Share,
            stats::mean(&errors),
            change.most_error,
        );
        let paired = Vec::from_iter(trials.iter().map(|it| it.1.paired_error().abs()));
        figures.note("… paired", Unit::Share, stats::mean(&paired));
        figures.at_least("… truth inside the interval", Unit::Share, inside, 0.9);
    }
    figures.at_most(
        "`probe run` without --scratch, median",
        Unit::Seconds,
        stats::median(&run_seconds),
        1.5,
    );
    bench.report(table)?;
    bench.report(figures)?;
    evidence.save(bench, "whole-machine")
}
