//! Whether probes run at the levels below this CPU's, and how well they predict there.
//!
//! The truth for a level is the whole program, run with that level's switches in its environment.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::job::Job;
use super::machine::Machine;
use super::prediction::{self, Prediction};
use super::stats::{self, Ratio};
use super::table::{Figures, Table, Unit};
use super::workloads::{Dispatch, GLIBC_USERS};
use super::{Bench, timing, turns};
use crate::shell;

const LEVELS: [&str; 3] = ["x86-64-v2", "x86-64-v3", "x86-64-v4"];
const GOOD_QUALITY: f64 = 90.0;
const ROUNDS: usize = 3;
/// As for the bench's other machines.
const MOST_MEAN_ERROR: f64 = 0.03;
const MOST_ERROR: f64 = 0.1;
const MOST_EXTRA_BYTES: f64 = 0.1;

/// One workload at one level.
#[derive(Serialize, Deserialize)]
struct Case {
    /// At that level, of the default probe and, if that falls short, of one recorded with `--level`.
    quality: f64,
    held_quality: Option<f64>,
    /// The most that the default probe's variants add to it, as a share.
    extra_bytes: f64,
    /// Where the default probe runs at that level.
    rounds: Vec<Round>,
}

#[derive(Serialize, Deserialize)]
struct Round {
    true_ratio: f64,
    at_level: Prediction,
    at_origin: Prediction,
}

/// The variables that `record --level` sets, or `None` if this CPU is not of that level.
fn switches(bench: &Bench, level: &str) -> Result<Option<Vec<(String, String)>>> {
    let mut recorder = bench.probe();
    recorder.env_clear().args([
        "record",
        "--level",
        level,
        "-o",
        "/dev/null",
        "--",
        "/usr/bin/env",
    ]);
    let output = recorder.output()?;
    let text = String::from_utf8_lossy(&output.stdout);
    let variables = text.lines().filter_map(|line| line.split_once('='));
    let refused = String::from_utf8_lossy(&output.stderr).contains("this CPU lacks");
    Ok((!refused).then(|| variables.map(|(name, value)| (name.into(), value.into())).collect()))
}

fn record(bench: &Bench, job: &Job, file: &Path, flags: &[&str]) -> Result<serde_json::Value> {
    let mut recorder = bench.probe();
    recorder.args(["record", "-o"]).arg(file).args(flags).arg("--");
    ensure!(job.command_under(recorder)?.status()?.success(), "{}", job.last_words());
    shell::json(bench.probe().args(["inspect", "--json"]).arg(file))
}

fn true_ratio(job: &Job, held: &Job) -> Result<f64> {
    let [plain, other] = if turns::can_stop(job) {
        turns::time(job, held, Machine::Origin, 1.0)?.map(|(timing, _)| timing)
    } else {
        [timing::time(&mut job.command()?)?, timing::time(&mut held.command()?)?]
    };
    Ok(held.check(other)?.seconds / job.check(plain)?.seconds)
}

fn measure(bench: &Bench, job: &Job, level: &str, switches: &[(String, String)]) -> Result<Case> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("probe");
    let number =
        |value: &serde_json::Value| value.as_f64().context("inspect printed no such number");
    let facts = record(bench, job, &file, &[])?;
    let (quality, extra) = (number(&facts["levels"][level])?, number(&facts["variant_bytes"])?);
    let extra_bytes = extra / (number(&facts["bytes"])? - extra).max(1.0);
    let mut case = Case { quality, held_quality: None, extra_bytes, rounds: Vec::new() };
    if quality < GOOD_QUALITY {
        case.held_quality =
            Some(number(&record(bench, job, &file, &["--level", level])?["levels"][level])?);
        return Ok(case);
    }
    let mut held = Job::prepare(job.workload, job.scale)?;
    held.environment = switches.into();
    let predict = |flags: &[&str]| {
        prediction::replay_with(bench, &file, Machine::Origin, flags)?
            .outcome
            .map_err(anyhow::Error::msg)
    };
    for _ in 0..ROUNDS {
        let (at_level, at_origin) = (predict(&["--level", level])?, predict(&[])?);
        case.rounds.push(Round { true_ratio: true_ratio(job, &held)?, at_level, at_origin });
    }
    Ok(case)
}

impl Case {
    fn truth(&self) -> Ratio {
        Ratio::of(self.rounds.iter().map(|round| round.true_ratio))
    }

    fn errors(&self) -> Vec<f64> {
        self.rounds
            .iter()
            .map(|round| stats::error(round.at_level.ratio, self.truth().value))
            .collect()
    }

    /// Without the host's drift since the recording.
    fn paired_error(&self) -> f64 {
        let pairs = self.rounds.iter().map(|round| (&round.at_level, &round.at_origin));
        prediction::paired_error(pairs, self.truth().value).unwrap_or(f64::NAN)
    }

    fn inside(&self) -> usize {
        let intervals = self.rounds.iter().map(|round| round.at_level.ratio_interval());
        intervals.filter(|[low, high]| (*low..=*high).contains(&self.truth().value)).count()
    }
}

pub fn run(bench: &Bench) -> Result<()> {
    let mut levels = Vec::new();
    for level in LEVELS {
        levels.extend(switches(bench, level)?.map(|switches| (level, switches)));
    }
    // The last is this CPU's own.
    levels.pop();
    let mut jobs = bench.jobs()?;
    for workload in GLIBC_USERS
        .iter()
        .filter(|user| jobs.iter().all(|job| job.name() != user.name))
        .collect::<Vec<_>>()
    {
        jobs.push(Job::prepare(workload, bench.scale)?);
    }
    let mut cases = Vec::new();
    for (job, (level, switches)) in
        jobs.iter().flat_map(|job| levels.iter().map(move |level| (job, level)))
    {
        let key = format!("levels {} {level} {}", job.id, bench.build());
        let is_new = bench.journal.all::<Case>(&key).is_empty();
        if is_new && !bench.has_time_for((2 * ROUNDS + 4) as f64 * job.expected_seconds()) {
            bench.report(format_args!("Left out {} at {level}, for lack of time.", job.name()))?;
            continue;
        }
        let case = bench.journal.remember(&key, || measure(bench, job, level, switches));
        cases.push((job, *level, case.with_context(|| format!("{} at {level}", job.name()))?));
    }
    report(bench, &cases)
}

fn report(bench: &Bench, cases: &[(&Job, &str, Case)]) -> Result<()> {
    let mut table = Table::new(&[
        "workload",
        "chooses code",
        "level",
        "quality",
        "with --level",
        "extra bytes",
        "true ratio",
        "errors",
        "paired",
    ]);
    for (job, level, case) in cases {
        let errors =
            Vec::from_iter(case.errors().iter().map(|error| format!("{:+.1}", 100.0 * error)));
        let shares =
            [case.quality / 100.0, case.held_quality.unwrap_or(f64::NAN) / 100.0, case.extra_bytes];
        let names = [job.name().into(), job.workload.dispatch.to_string(), level.to_string()];
        let timings =
            [case.truth().to_string(), errors.join(", "), Unit::Share.show(case.paired_error())];
        table.row(
            names.into_iter().chain(shares.map(|share| Unit::Share.show(share))).chain(timings),
        );
    }
    let mut figures = Figures::default();
    let mut count = |figure, dispatch, quality: fn(&Case) -> f64| {
        let own = cases.iter().filter(|(job, ..)| job.workload.dispatch == dispatch);
        figures.all(
            figure,
            own.clone().filter(|(.., case)| quality(case) >= GOOD_QUALITY).count(),
            own.count(),
        );
    };
    count("default probes that run, where only glibc chooses code", Dispatch::Glibc, |case| {
        case.quality
    });
    count("probes that run with `--level`, where there is a switch", Dispatch::Switch, |case| {
        case.held_quality.unwrap_or(case.quality)
    });
    let timed = || cases.iter().map(|(.., case)| case).filter(|case| !case.rounds.is_empty());
    let sizes = |values: Vec<f64>| Vec::from_iter(values.into_iter().map(f64::abs));
    let errors = sizes(timed().flat_map(Case::errors).collect());
    figures.at_most(
        "mean error of `run --level`",
        Unit::Share,
        stats::mean(&errors),
        MOST_MEAN_ERROR,
    );
    figures.at_most("… worst", Unit::Share, stats::max(&errors), MOST_ERROR);
    figures.note(
        "… paired",
        Unit::Share,
        stats::mean(&sizes(timed().map(Case::paired_error).collect())),
    );
    let unchanged = sizes(timed().map(|case| stats::error(1.0, case.truth().value)).collect());
    figures.note("… of taking the level to change nothing", Unit::Share, stats::mean(&unchanged));
    let drift = sizes(
        timed().flat_map(|case| &case.rounds).map(|round| round.at_origin.ratio - 1.0).collect(),
    );
    figures.note("… of the same probes without `--level`", Unit::Share, stats::mean(&drift));
    let inside = timed().map(Case::inside).sum::<usize>() as f64 / errors.len() as f64;
    figures.at_least("truth inside the interval", Unit::Share, inside, 0.9);
    let extra = Vec::from_iter(
        cases
            .iter()
            .filter(|(job, ..)| GLIBC_USERS.iter().all(|user| user.name != job.name()))
            .map(|(.., case)| case.extra_bytes),
    );
    figures.at_most(
        "extra bytes of the variants, worst real program",
        Unit::Share,
        stats::max(&extra),
        MOST_EXTRA_BYTES,
    );
    bench.report(table)?;
    bench.report(figures)
}
