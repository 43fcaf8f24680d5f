//! Surveys through a real sshd: the ranking, `select` against a real run, and what crosses a link.

mod hosts;
mod link;
mod ranking;
mod workers;

use std::fmt::Write;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, bail};

use super::job::Job;
use super::table::{Figures, Unit};
use super::workloads::Shape;
use super::{Bench, recording, stats};
use crate::shell;

const MANY_NODES: usize = 10_000;
const CLUSTERS: usize = 100;
const REPEATS: usize = 3;

pub fn run(bench: &Bench) -> Result<()> {
    let mut figures = Figures::default();
    figures.at_most("`select` over 10,000 nodes", Unit::Seconds, select_many(bench)?, 1.0);
    if let Err(why) = hosts::check() {
        bench.report(format_args!("Skipped the surveys: {why:#}."))?;
    } else {
        let recorded = recorded(bench)?;
        let probe = for_the_slow_link(&recorded).context("no workload could be recorded")?;
        link::measure(bench, probe, &mut figures)?;
        workers::measure(bench, &recorded, &mut figures)?;
        // The ranking can take hours, and an interruption must not lose the rest.
        bench.report(std::mem::take(&mut figures))?;
        ranking::measure(bench, &recorded, &mut figures)?;
    }
    bench.report(figures)
}

/// The workloads, with their probes.
fn recorded(bench: &Bench) -> Result<Vec<(Job, PathBuf)>> {
    let mut recorded = Vec::new();
    for job in bench.jobs()? {
        let file = recording::probe_file(bench, &job)?;
        let record = || match recording::record(bench, &job, &file)?.failure {
            Some(why) => bail!(why),
            None => Ok(()),
        };
        match if file.exists() { Ok(()) } else { record() } {
            Ok(()) => recorded.push((job, file)),
            Err(why) => bench.report(format_args!("Skipped {}: {why:#}.", job.name()))?,
        }
    }
    Ok(recorded)
}

/// The smallest probe, since a megabyte takes 8 s to cross. One of a single thread verifies alike each time.
fn for_the_slow_link(recorded: &[(Job, PathBuf)]) -> Option<&PathBuf> {
    let smallest = recorded.iter().min_by_key(|(job, probe)| {
        let bytes = probe.metadata().map_or(u64::MAX, |file| file.len());
        (job.workload.shape != Shape::OneThread, bytes)
    });
    smallest.map(|(_, probe)| probe)
}

/// The whole command's time, on unequal nodes behind unequal links, when the least efficiency forces its full search.
fn select_many(bench: &Bench) -> Result<f64> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut nodes = String::from("node,cluster,slots,predicted_seconds\n");
    for node in 0..MANY_NODES {
        let (slots, seconds) = (random.u32(1..=64), 10.0 + 50.0 * random.f64());
        writeln!(nodes, "n{node},c{},{slots},{seconds}", node % CLUSTERS)?;
    }
    let mut links = String::new();
    for cluster in 0..CLUSTERS {
        let rate = 10f64.powf(4.0 * random.f64());
        writeln!(links, "[[cluster]]\nname = 'c{cluster}'\nbandwidth = '{rate} Mbit/s'")?;
    }
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("nodes.csv"), nodes)?;
    std::fs::write(folder.path().join("links.toml"), links)?;
    let time = |_| {
        let mut select = bench.probe();
        select.args(["select", "nodes.csv", "--links", "links.toml", "--tasks", "2000000"]);
        select.args(["--bytes-per-task", "100k", "--min-efficiency", "95"]).current_dir(&folder);
        let start = Instant::now();
        shell::output(&mut select).map(|_| start.elapsed().as_secs_f64())
    };
    Ok(stats::median(&(0..REPEATS).map(time).collect::<Result<Vec<_>>>()?))
}
