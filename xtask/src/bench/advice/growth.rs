//! `advise` at ten times the largest of three recorded sizes, beside a power law through the three totals.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{
    GROUPS, REACH, RECORDED, Truth, inspect, label, long_job, median_errors, number, signed,
};
use crate::bench::job::Job;
use crate::bench::table::{Figures, Table, Unit};
use crate::bench::workloads::{Input, Workload};
use crate::bench::{Bench, stats};
use crate::shell;

const PROGRAMS: [&str; 9] =
    ["bzip2", "xz", "sqlite", "cc1", "lua", "perl", "python", "x264", "stockfish"];
const MOST_MEDIAN_ERROR: f64 = 0.1;
const TIGHT: f64 = 1.5;

/// The time, or the memory.
#[derive(Serialize, Deserialize)]
struct Forecast {
    advised: f64,
    interval: [f64; 2],
    requested: f64,
    power_law: f64,
}

type Case = ([Forecast; 2], Truth);

/// The least-squares line through the logarithms of `points`, at `size`.
fn power_law(points: &[(f64, f64)], size: f64) -> f64 {
    let (xs, ys): (Vec<_>, Vec<_>) = points.iter().map(|(x, y)| (x.ln(), y.ln())).unzip();
    let (x0, y0) = (stats::mean(&xs), stats::mean(&ys));
    let covariance: f64 = xs.iter().zip(&ys).map(|(x, y)| (x - x0) * (y - y0)).sum();
    let slope = covariance / xs.iter().map(|x| (x - x0).powi(2)).sum::<f64>();
    (y0 + slope * (size.ln() - x0)).exp()
}

/// The bytes of a job's generated input; or, if it has none, the size that `record` must be told.
fn size_of(job: &Job) -> Result<(f64, bool)> {
    let mut data = job.workload.inputs.iter().filter(|input| !matches!(input.1, Input::Source(_)));
    Ok(match data.next() {
        Some((name, _)) => (job.folder().join(name).metadata()?.len() as f64, false),
        None => (job.workload.size_at(job.scale) as f64, true),
    })
}

fn forecast(bench: &Bench, small: &[Job], long: &Job) -> Result<[Forecast; 2]> {
    let (mut advise, mut times, mut peaks) = (bench.probe(), Vec::new(), Vec::new());
    let wanted = size_of(long)?.0;
    advise.args([
        "advise",
        "--json",
        "--history",
        "/nonexistent",
        &format!("--input-size={wanted}"),
    ]);
    for job in small {
        let (size, is_told) = size_of(job)?;
        let flags = Vec::from_iter(is_told.then(|| format!("--input-size={size}")));
        let file = super::record(bench, job, "growth", &flags)?;
        times.push((size, inspect(bench, &file, "origin_seconds")?));
        peaks.push((size, inspect(bench, &file, "peak_memory_bytes")?));
        advise.arg(file);
    }
    let advice = shell::json::<serde_json::Value>(&mut advise)?;
    let of = |key: &str, interval: &str, points: &[(f64, f64)]| {
        anyhow::Ok(Forecast {
            advised: number(&advice[key])?,
            interval: [number(&advice[interval][0])?, number(&advice[interval][1])?],
            requested: number(&advice["request"][key])?,
            power_law: power_law(points, wanted),
        })
    };
    Ok([
        of("seconds", "interval_seconds", &times)?,
        of("memory_bytes", "memory_interval_bytes", &peaks)?,
    ])
}

fn used(case: &Case, resource: usize) -> f64 {
    [case.1.seconds, case.1.peak_bytes][resource]
}

pub fn run(bench: &Bench) -> Result<()> {
    let prepare = |workload: &'static Workload| {
        let small = RECORDED.iter().map(|scale| Job::prepare(workload, bench.scale * scale));
        Ok((small.collect::<Result<Vec<_>>>()?, long_job(bench, workload)?))
    };
    let chosen = bench.workloads.iter().copied().filter(|it| PROGRAMS.contains(&it.name));
    let cases = super::measure_each(bench, chosen, prepare, |(small, long)| {
        let key = format!("growth/{}/{}", long.id, bench.build());
        let forecasts = bench.journal.remember(&key, || forecast(bench, small, long))?;
        Ok((forecasts, super::truth(bench, long)?))
    })?;

    let columns = ["error", "power law's", "request / used"];
    let mut table =
        Table::new(&[&["workload", "time"][..], &columns, &["memory"], &columns].concat());
    for (workload, case) in &cases {
        let cells = [Unit::Seconds, Unit::Megabytes].into_iter().enumerate().flat_map(
            |(resource, unit)| {
                let (forecast, used) = (&case.0[resource], used(case, resource));
                let [error, baseline] =
                    [forecast.advised, forecast.power_law].map(|it| signed(stats::error(it, used)));
                [unit.show(used), error, baseline, format!("{:.2}", forecast.requested / used)]
            },
        );
        table.row([label(workload)].into_iter().chain(cells));
    }
    bench.report(table)?;

    let mut figures = Figures::default();
    let share = |test: &dyn Fn(&Case) -> bool| {
        cases.iter().filter(|case| test(&case.1)).count() as f64 / cases.len() as f64
    };
    for (resource, name) in ["time", "memory"].into_iter().enumerate() {
        let errors = |of: fn(&Forecast) -> f64| {
            median_errors(&cases, |case| stats::error(of(&case.0[resource]), used(case, resource)))
        };
        let (own, baseline) = (errors(|it| it.advised), errors(|it| it.power_law));
        for (index, group) in GROUPS.into_iter().enumerate() {
            let figure =
                format!("{name} at {REACH} times the largest input: median error, {group}");
            figures.at_most(&figure, Unit::Share, own[index], MOST_MEDIAN_ERROR);
            figures.at_most("… beside the power law's", Unit::Share, own[index], baseline[index]);
        }
        let is_inside = |case: &Case| {
            let [low, high] = case.0[resource].interval;
            (low..=high).contains(&used(case, resource))
        };
        figures.note(&format!("{name}: truth inside the interval"), Unit::Share, share(&is_inside));
        let over = |case: &Case| case.0[resource].requested / used(case, resource);
        figures.at_least(
            &format!("{name}: the request is enough"),
            Unit::Share,
            share(&|it| over(it) >= 1.0),
            0.95,
        );
        let figure = format!("{name}: the request is at most {TIGHT} times what was used");
        figures.at_least(&figure, Unit::Share, share(&|it| over(it) <= TIGHT), 0.8);
    }
    bench.report(figures)
}

#[test]
fn the_baseline_follows_an_exact_power() {
    assert!((power_law(&[(1.0, 3.0), (2.0, 12.0), (4.0, 48.0)], 10.0) - 300.0).abs() < 1e-9);
}
