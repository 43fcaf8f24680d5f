//! Clusters sampled and exact vectors of programs whose phases are known, and compares the labels.
//!
//! Sampled intervals are cut by time and exact ones by instructions. Both are placed within the
//! program's stages, whose ends are known in either unit without looking at the vectors.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::bench::job::Job;
use crate::bench::table::{Figures, Table, Unit};
use crate::bench::workloads::SCHEDULE;
use crate::bench::{Bench, stats};
use crate::shell;

/// Each stage is a kernel of `schedule.c`, and its share of the run.
const SCHEDULES: &[(&str, &[(&str, f64)])] = &[
    (
        "four kernels",
        &[("sort", 0.2), ("hash", 0.3), ("multiply", 0.15), ("sort", 0.15), ("collatz", 0.2)],
    ),
    ("one kernel", &[("sort", 1.0)]),
    ("alternating", &[("hash", 0.2), ("collatz", 0.3), ("hash", 0.3), ("collatz", 0.2)]),
    ("same code, two mixtures", &[("sorting", 0.3), ("hashing", 0.4), ("sorting", 0.3)]),
];
/// A run has this many intervals of the default length at full scale.
const INTERVALS: f64 = 120.0;
const INTERVAL_SECONDS: f64 = 0.05;
const FEWEST_INTERVALS: f64 = 50.0;
const CALIBRATION_ROUNDS: f64 = 50.0;
/// A lighter cluster is taken for the borders between phases, and is not counted as one.
const LEAST_WEIGHT: f64 = 0.05;
const TARGET: f64 = 0.9;
const USUAL_SLOWDOWN: f64 = 40.0;

#[derive(Serialize, Deserialize)]
struct Outcome {
    known_phases: usize,
    exact_phases: usize,
    sampled_phases: usize,
    with_exact: f64,
    with_known: f64,
}

#[derive(Deserialize)]
struct Phases {
    labels: Vec<usize>,
}

pub fn measure(bench: &Bench, figures: &mut Figures) -> Result<()> {
    let job = Job::prepare(&SCHEDULE, 1.0)?;
    let intervals = (INTERVALS * bench.scale).max(FEWEST_INTERVALS);
    let headings =
        ["program", "phases known", "exact", "sampled", "agree with exact", "with known"];
    let (mut table, mut agreements, mut same) = (Table::new(&headings), Vec::new(), 0);
    for &(name, stages) in SCHEDULES.iter().take(if bench.quick { 1 } else { usize::MAX }) {
        let key = format!("agreement {name} {intervals} {} {}", job.id, bench.build());
        let is_saved = !bench.journal.all::<Outcome>(&key).is_empty();
        if !is_saved && !bench.has_time_for(intervals * INTERVAL_SECONDS * USUAL_SLOWDOWN) {
            table.row([name, "not measured in the time given"]);
            continue;
        }
        let found =
            bench.journal.remember(&key, || compare(bench, job.folder(), stages, intervals))?;
        let counts =
            [found.known_phases, found.exact_phases, found.sampled_phases].map(|n| n.to_string());
        let shares = [found.with_exact, found.with_known].map(|share| Unit::Share.show(share));
        table.row([name.to_string()].into_iter().chain(counts).chain(shares));
        agreements.push(found.with_exact);
        same += usize::from(found.exact_phases == found.sampled_phases);
    }
    figures.all(
        "programs with the same phases from sampled and exact vectors",
        same,
        agreements.len(),
    );
    figures.at_least("labels that agree, at worst", Unit::Share, stats::min(&agreements), TARGET);
    bench.report(table)
}

fn compare(
    bench: &Bench,
    folder: &Path,
    stages: &[(&str, f64)],
    intervals: f64,
) -> Result<Outcome> {
    let (mut arguments, mut instruction_ends, mut instructions) = (Vec::new(), Vec::new(), 0.0);
    for (kernel, share) in stages {
        let (seconds_a_round, instructions_a_round) = calibrate(folder, kernel)?;
        let rounds = (share * intervals * INTERVAL_SECONDS / seconds_a_round).ceil();
        arguments.push(format!("{kernel}:{rounds}"));
        instructions += rounds * instructions_a_round;
        instruction_ends.push(instructions);
    }
    let mut profile = bench.probe();
    profile.args(["profile", "-o", "sampled.bb", "--", "./schedule"]);
    let time_ends = stage_ends(profile.args(&arguments).current_dir(folder))?;
    let interval_instructions = (instructions / intervals).ceil();
    exp_bbv(folder, interval_instructions, &arguments)?;

    let labels = |file: &str| {
        shell::json::<Phases>(bench.probe().args(["phases", "--json", file]).current_dir(folder))
    };
    let (sampled, exact) = (labels("sampled.bb")?.labels, labels("exact.bb")?.labels);
    let seconds = time_ends.last().context("the program printed no times")?;
    let (mut with_exact, mut with_known) = (Vec::new(), Vec::new());
    for (index, &label) in sampled.iter().enumerate() {
        let (stage, within) =
            locate(&time_ends, (index as f64 + 0.5) / sampled.len() as f64 * seconds);
        let start = start_of(&instruction_ends, stage);
        let position = start + within * (instruction_ends[stage] - start);
        with_exact.push((
            label,
            exact[((position / interval_instructions) as usize).min(exact.len() - 1)],
        ));
        with_known.push((label, stages[stage].0));
    }
    Ok(Outcome {
        known_phases: phases(with_known.iter().map(|pair| pair.1)),
        exact_phases: phases(with_exact.iter().map(|pair| pair.1)),
        sampled_phases: phases(sampled.iter().copied()),
        with_exact: agreement(&with_exact),
        with_known: agreement(&with_known),
    })
}

/// The seconds and the instructions of one round.
fn calibrate(folder: &Path, kernel: &str) -> Result<(f64, f64)> {
    let stage = [format!("{kernel}:{CALIBRATION_ROUNDS}")];
    let seconds = stage_ends(Command::new(folder.join("schedule")).args(&stage))?;
    let vectors = exp_bbv(folder, 1e8, &stage)?;
    let total = vectors.lines().find_map(|line| line.split_once("Total instructions:"));
    let instructions: f64 = total.context("exp-bbv gave no total")?.1.trim().parse()?;
    Ok((seconds.iter().sum::<f64>() / CALIBRATION_ROUNDS, instructions / CALIBRATION_ROUNDS))
}

fn stage_ends(command: &mut Command) -> Result<Vec<f64>> {
    Ok(shell::output(command)?.lines().map(str::parse).collect::<Result<_, _>>()?)
}

/// Writes `exact.bb`, and returns its text.
fn exp_bbv(folder: &Path, interval: f64, arguments: &[String]) -> Result<String> {
    let mut valgrind = Command::new("valgrind");
    valgrind.args([
        "--quiet",
        "--tool=exp-bbv",
        "--bb-out-file=exact.bb",
        "--pc-out-file=exact.pc",
    ]);
    valgrind.arg(format!("--interval-size={interval}")).arg("./schedule").args(arguments);
    shell::output(valgrind.current_dir(folder))?;
    Ok(std::fs::read_to_string(folder.join("exact.bb"))?)
}

fn start_of(ends: &[f64], stage: usize) -> f64 {
    ends[..stage].last().copied().unwrap_or(0.0)
}

/// The stage that holds `position`, and how far through it that is.
fn locate(ends: &[f64], position: f64) -> (usize, f64) {
    let stage = ends.partition_point(|&end| end < position).min(ends.len() - 1);
    let start = start_of(ends, stage);
    (stage, (position - start) / (ends[stage] - start))
}

fn tally<T: Ord>(items: impl Iterator<Item = T>) -> BTreeMap<T, usize> {
    items.fold(BTreeMap::new(), |mut counts, item| {
        *counts.entry(item).or_default() += 1;
        counts
    })
}

fn phases<T: Ord>(labels: impl ExactSizeIterator<Item = T>) -> usize {
    let least = LEAST_WEIGHT * labels.len() as f64;
    tally(labels).into_values().filter(|&count| count as f64 >= least).count()
}

/// The share of pairs that agree once labels are matched one to one, commonest pair first.
fn agreement<T: Ord + Copy>(pairs: &[(usize, T)]) -> f64 {
    let (mut counts, mut agreeing) = (tally(pairs.iter().copied()), 0);
    while let Some((&(ours, theirs), &count)) = counts.iter().max_by_key(|(_, count)| **count) {
        agreeing += count;
        counts.retain(|&(a, b), _| a != ours && b != theirs);
    }
    agreeing as f64 / pairs.len() as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn renamed_labels_agree_and_a_split_phase_does_not() {
        assert_eq!(agreement(&[(0, 7), (0, 7), (1, 3), (1, 3)]), 1.0);
        assert_eq!(agreement(&[(0, 7), (0, 7), (0, 7), (1, 7)]), 0.75);
    }
}
