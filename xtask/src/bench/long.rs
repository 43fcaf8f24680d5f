//! Long runs: the slowdown must fall, and neither the recorder's memory nor `probe run` may grow.

use anyhow::Result;

use super::job::Job;
use super::machine::Machine;
use super::pairs::{self, Series, Treatment};
use super::recording::{self, MOST_RECORDER_BYTES};
use super::table::{Figures, Table, Unit};
use super::{Bench, prediction, stats};

/// A minute, at full scale.
const LONG: f64 = 6.0;
const SHORT: f64 = LONG / 10.0;
/// A peak differs by this much between two recordings of the same run.
const MEMORY_TOLERANCE: f64 = 1.1;

struct Row {
    name: &'static str,
    series: Series,
    short_bytes: f64,
    long_bytes: f64,
    run_seconds: f64,
}

pub fn run(bench: &Bench) -> Result<()> {
    let mut jobs = Vec::new();
    let workloads = bench.workloads.iter().filter(|workload| workload.rewrites_little);
    for workload in workloads.take(if bench.quick { 1 } else { usize::MAX }) {
        jobs.push(Job::prepare(workload, bench.scale * LONG)?);
    }
    for round in 0..pairs::most_pairs(bench) {
        for job in &jobs {
            if pairs::extend(bench, job, &[Treatment::Recorded], round)? {
                let row = Row::measure(bench, job)?;
                eprintln!("{:14} slowdown {}", row.name, row.series.ratio());
            }
        }
    }
    jobs.retain(|job| !Series::load(bench, job, Treatment::Recorded).0.is_empty());
    let rows = jobs.iter().map(|job| Row::measure(bench, job)).collect::<Result<Vec<_>>>()?;
    bench.report(table(&rows))?;
    bench.report(figures(&rows))
}

impl Row {
    /// Adds what the pairs do not give: a recording a tenth as long, and a replay of the long one.
    fn measure(bench: &Bench, job: &Job) -> Result<Self> {
        let key = |what| format!("long {what} {} {}", job.id, bench.build());
        let short = bench.journal.remember(&key("short"), || {
            let (short, folder) =
                (Job::prepare(job.workload, bench.scale * SHORT)?, tempfile::tempdir()?);
            recording::record(bench, &short, &folder.path().join("short.probe"))
        })?;
        let file = recording::probe_file(bench, job)?;
        let replay = || prediction::replay(bench, &file, Machine::Origin);
        let replay = bench.journal.remember(&key("run"), replay)?;
        let series = Series::load(bench, job, Treatment::Recorded);
        let long: Vec<_> = series.recordings().map(|r| r.watching_bytes as f64).collect();
        Ok(Self {
            name: job.name(),
            short_bytes: if short.failure.is_none() {
                short.watching_bytes as f64
            } else {
                f64::NAN
            },
            long_bytes: stats::median(&long),
            run_seconds: if replay.outcome.is_ok() { replay.seconds } else { f64::NAN },
            series,
        })
    }

    fn plain_seconds(&self) -> f64 {
        stats::mean(&self.series.values(|pair| pair.plain_seconds))
    }
}

fn table(rows: &[Row]) -> Table {
    let mut table = Table::new(&[
        "workload",
        "plain",
        "slowdown ± s.e. (pairs)",
        "recorder's memory",
        "for a tenth of the run",
        "`run`",
    ]);
    for row in rows {
        let failure = row.series.failure().map(|why| format!("**failed**: {why}"));
        table.row([
            row.name.into(),
            Unit::Seconds.show(row.plain_seconds()),
            row.series.ratio().to_string(),
            Unit::Megabytes.show(row.long_bytes),
            Unit::Megabytes.show(row.short_bytes),
            failure.unwrap_or_else(|| Unit::Seconds.show(row.run_seconds)),
        ]);
    }
    table
}

fn figures(rows: &[Row]) -> Figures {
    let values = |value: fn(&Row) -> f64| rows.iter().map(value).collect::<Vec<_>>();
    let worst = |value| stats::max(&values(value));
    let length = stats::median(&values(Row::plain_seconds));
    let sound =
        |row: &&Row| row.series.0.iter().all(|p| p.same_result) && !row.run_seconds.is_nan();

    let mut f = Figures::default();
    f.all("same result, and a probe that runs", rows.iter().filter(sound).count(), rows.len());
    let slowdown = format!("worst slowdown, runs of {}", Unit::Seconds.show(length));
    f.at_most(&slowdown, Unit::Ratio, worst(|row| row.series.ratio().value), 1.01);
    f.at_most("recorder's memory", Unit::Megabytes, worst(|r| r.long_bytes), MOST_RECORDER_BYTES);
    let growth = worst(|row| row.long_bytes / row.short_bytes);
    let figure = "its growth for a run ten times as long (none, within a tenth)";
    f.at_most(figure, Unit::Ratio, growth, MEMORY_TOLERANCE);
    f.at_most("worst `probe run`", Unit::Seconds, worst(|row| row.run_seconds), 2.0);
    f
}
