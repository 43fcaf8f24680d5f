//! Size against error, always from the same file, and the memory that `probe run` needs for it.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::job::Job;
use super::machine::Machine;
use super::pairs::{self, Series, Treatment};
use super::prediction::{self, Contents, Replay};
use super::table::{Figures, Table, Unit};
use super::workloads::Shape;
use super::{Bench, recording, stats, timing};
use crate::shell;

const MACHINE: Machine = Machine::StoreBypass;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    Unreduced,
    Default,
    /// The default probe, reduced.
    Quality75,
    /// With windows ten times as long; made of the workload with the largest probe only.
    Oversized,
}

impl Kind {
    const USUAL: [Self; 3] = [Self::Unreduced, Self::Default, Self::Quality75];

    fn name(self) -> &'static str {
        match self {
            Self::Unreduced => "unreduced",
            Self::Default => "default",
            Self::Quality75 => "quality-75",
            Self::Oversized => "oversized",
        }
    }

    fn flags(self) -> &'static [&'static str] {
        match self {
            Self::Unreduced => &["--quality", "100", "--exact"],
            Self::Default => &[],
            Self::Quality75 => &["--quality", "75"],
            Self::Oversized => &["--quality", "100", "--exact", "--window", "100ms"],
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Measured {
    contents: Contents,
    replay: Replay,
    /// On the origin, right before it.
    beside: Replay,
}

struct Row<'a> {
    job: &'a Job,
    kind: Kind,
    measured: Measured,
}

pub fn run(bench: &Bench) -> Result<()> {
    MACHINE.check()?;
    let jobs = bench.jobs()?;
    let mut rows = Vec::new();
    let add = |rows: &mut Vec<_>, job, kind: Kind| match measure(bench, job, kind) {
        Ok(measured) => {
            rows.extend(measured.map(|measured| Row { job, kind, measured }));
            Ok(())
        }
        Err(why) => {
            bench.report(format_args!("**{} {} failed**: {why:#}", job.name(), kind.name()))
        }
    };
    for job in &jobs {
        Kind::USUAL.into_iter().try_for_each(|kind| add(&mut rows, job, kind))?;
        pairs::extend(bench, job, &[Treatment::On(MACHINE)], 0)?;
    }
    // Communication ends the windows of a process tree, however long they are asked to be.
    let single = rows.iter().filter(|row| row.job.workload.shape != Shape::Processes);
    if let Some(largest) = single.max_by_key(|row| row.measured.contents.bytes) {
        let job = largest.job;
        add(&mut rows, job, Kind::Oversized)?;
    }
    for round in 1..pairs::most_pairs(bench) {
        for job in &jobs {
            pairs::extend(bench, job, &[Treatment::On(MACHINE)], round)?;
        }
    }
    bench.report(format_args!(
        "Workloads at scale {}; errors are paired, on the {MACHINE} machine. Memory is the peak of the \
         largest process of `probe run`, less the pages of the probe's largest window.",
        bench.scale
    ))?;
    bench.report(table(bench, &rows))?;
    bench.report(figures(bench, &rows))
}

/// `None` when there is no time left to record it.
fn measure(bench: &Bench, job: &Job, kind: Kind) -> Result<Option<Measured>> {
    let file = file(bench, job, kind)?;
    if !file.exists() {
        if !bench.has_time_for(job.expected_seconds()) {
            return Ok(None);
        }
        make(bench, job, kind, &file)?;
    }
    let key = format!("size {} {} {}", job.id, bench.build(), kind.name());
    let measured = bench.journal.remember(&key, || {
        let contents = prediction::inspect(bench, &file)?;
        let beside = prediction::replay(bench, &file, Machine::Origin)?;
        Ok(Measured { contents, replay: prediction::replay(bench, &file, MACHINE)?, beside })
    })?;
    let size = Unit::Megabytes.show(measured.contents.bytes as f64);
    eprintln!("{:14} {:14} {size}", job.name(), kind.name());
    Ok(Some(measured))
}

fn file(bench: &Bench, job: &Job, kind: Kind) -> Result<PathBuf> {
    let default = recording::probe_file(bench, job)?;
    let other = default.with_extension(format!("{}.probe", kind.name()));
    Ok(if kind == Kind::Default { default } else { other })
}

fn make(bench: &Bench, job: &Job, kind: Kind, to: &Path) -> Result<()> {
    let mut command = bench.probe();
    if kind == Kind::Quality75 {
        command.arg("reduce").arg(file(bench, job, Kind::Default)?);
        return shell::output(command.args(kind.flags()).arg("-o").arg(to)).map(drop);
    }
    command.arg("record").args(kind.flags()).arg("-o").arg(to).arg("--");
    let status = timing::time(&mut job.command_under(command)?)?.status;
    ensure!(to.exists(), "{status}: {}", job.last_words());
    Ok(())
}

impl Row<'_> {
    fn bytes(&self) -> f64 {
        self.measured.contents.bytes as f64
    }

    fn saving(&self) -> f64 {
        1.0 - self.bytes() / self.measured.contents.full_bytes as f64
    }

    /// NaN without a prediction or without a truth.
    fn error(&self, bench: &Bench) -> f64 {
        let truth = Series::load(bench, self.job, Treatment::On(MACHINE)).ratio().value;
        let ratio = |replay: &Replay| replay.outcome.as_ref().map_or(f64::NAN, |it| it.ratio);
        stats::error(ratio(&self.measured.replay) / ratio(&self.measured.beside), truth)
    }

    fn extra_memory(&self) -> f64 {
        let windows = self.measured.contents.windows.iter();
        let largest = windows.map(|window| window.touched_bytes).max().unwrap_or(0);
        self.measured.replay.peak_bytes as f64 - largest as f64
    }
}

fn table(bench: &Bench, rows: &[Row]) -> Table {
    let mut table = Table::new(&[
        "workload",
        "probe",
        "windows",
        "quality",
        "size",
        "smaller than whole snapshots",
        "memory of `run`",
        "error",
    ]);
    for row in rows {
        let Measured { contents, replay, .. } = &row.measured;
        table.row([
            row.job.name().into(),
            row.kind.name().into(),
            contents.windows.len().to_string(),
            Unit::Share.show(contents.quality / 100.0),
            Unit::Megabytes.show(row.bytes()),
            Unit::Share.show(row.saving()),
            Unit::Megabytes.show(row.extra_memory()),
            match &replay.outcome {
                Ok(_) => Unit::Share.show(row.error(bench)),
                Err(why) => format!("**failed**: {why}"),
            },
        ]);
    }
    table
}

fn figures(bench: &Bench, rows: &[Row]) -> Figures {
    let values = |kind: Kind, value: &dyn Fn(&Row) -> f64| -> Vec<f64> {
        let own = rows.iter().filter(|row| row.kind == kind);
        own.map(value).filter(|value| !value.is_nan()).collect()
    };
    let size = |kind| stats::median(&values(kind, &|row| row.bytes()));
    let error = |kind| stats::mean(&values(kind, &|row| row.error(bench).abs()));
    let saving = stats::median(&values(Kind::Quality75, &|row| row.saving()));
    let memory = stats::max(&Vec::from_iter(rows.iter().map(Row::extra_memory)));
    let largest = stats::max(&Vec::from_iter(rows.iter().map(Row::bytes)));
    let predicted = rows.iter().filter(|row| row.measured.replay.outcome.is_ok()).count();
    let mut figures = Figures::default();
    figures.all("probes that give a prediction", predicted, rows.len());
    figures.at_most("quality 75: median size", Unit::Megabytes, size(Kind::Quality75), 5e6);
    figures.at_least("quality 75: median saving on whole snapshots", Unit::Share, saving, 0.97);
    figures.at_most("quality 75: mean error", Unit::Share, error(Kind::Quality75), 0.06);
    figures.at_most("default: median size", Unit::Megabytes, size(Kind::Default), 20e6);
    figures.note("unreduced: median size", Unit::Megabytes, size(Kind::Unreduced));
    figures.note("unreduced: mean error", Unit::Share, error(Kind::Unreduced));
    let lost = error(Kind::Default) - error(Kind::Unreduced);
    figures.at_most("default: mean error above the unreduced one", Unit::Share, lost, 0.01);
    figures.at_most("most memory of `run` beside one window", Unit::Megabytes, memory, 100e6);
    let oversize = largest / size(Kind::Default);
    figures.at_least("largest probe run, over the default's median", Unit::Ratio, oversize, 10.0);
    figures
}
