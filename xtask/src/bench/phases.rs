//! `probe phases` beside SimPoint 3.2 on the same exp-bbv files: speed, and how well the points stand for the run.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::job::Job;
use super::table::{Figures, Table, Unit};
use super::workloads::{Shape, Workload};
use super::{Bench, stats, timing};

/// Names SimPoint's binary. Without it, only Probe is measured.
const PEER_VARIABLE: &str = "SIMPOINT";
/// exp-bbv slows a program about twenty times, so the workloads run this much shorter.
const SHRINK: f64 = 0.05;
/// Instructions in an interval: a few hundred intervals for each workload.
const INTERVAL: u64 = 5_000_000;
/// One workload is also cut into the most intervals that the target speaks of.
const FINELY_CUT: &str = "bzip2";
const MOST_INTERVALS: u64 = 100_000;
/// The target for speed holds where SimPoint takes longer than this.
const SLOW_SECONDS: f64 = 1.0;
const LEAST_SPEEDUP: f64 = 10.0;

/// One tool's results on one file, a value for each seed.
#[derive(Default)]
struct Runs {
    seconds: Vec<f64>,
    phases: Vec<f64>,
    errors: Vec<f64>,
}

struct Case {
    name: String,
    intervals: usize,
    bytes: u64,
    probe: Runs,
    peer: Runs,
    /// Probe, held to as many points as the peer chose.
    at_equal_k: Runs,
}

impl Case {
    fn speedup(&self) -> f64 {
        stats::median(&self.peer.seconds) / stats::median(&self.probe.seconds)
    }
}

pub fn run(bench: &Bench) -> Result<()> {
    let peer = std::env::var_os(PEER_VARIABLE).map(PathBuf::from);
    if peer.is_none() {
        bench.report(format_args!(
            "Set {PEER_VARIABLE} to SimPoint 3.2's binary to compare with it."
        ))?;
    }
    let mut cases = Vec::new();
    for &workload in bench.workloads.iter().filter(|workload| workload.shape == Shape::OneThread) {
        if let Err(why) = measure_workload(bench, workload, peer.as_deref(), &mut cases) {
            bench.report(format_args!("Skipped {}: {why:#}.", workload.name))?;
        }
    }
    bench.report(table(&cases))?;
    bench.report(figures(&cases))
}

fn measure_workload(
    bench: &Bench,
    workload: &'static Workload,
    peer: Option<&Path>,
    cases: &mut Vec<Case>,
) -> Result<()> {
    ensure!(bench.has_time_for(0.0), "the time is up");
    let job = Job::prepare(workload, bench.scale * SHRINK)?;
    let case = measure_file(bench, &job, INTERVAL, peer)?;
    let instructions = INTERVAL * (case.intervals as u64 + 1);
    cases.push(case);
    if workload.name == FINELY_CUT {
        let intervals = if bench.quick { MOST_INTERVALS / 10 } else { MOST_INTERVALS };
        cases.push(measure_file(bench, &job, instructions / intervals, peer)?);
    }
    Ok(())
}

fn measure_file(bench: &Bench, job: &Job, interval: u64, peer: Option<&Path>) -> Result<Case> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("vectors.bb");
    let mut valgrind = Command::new("valgrind");
    valgrind.args(["--quiet", "--tool=exp-bbv", "--pc-out-file=/dev/null"]);
    valgrind
        .args([format!("--interval-size={interval}"), format!("--bb-out-file={}", file.display())]);
    job.check(timing::time(&mut job.command_under(valgrind)?)?)?;

    let (intervals, whole) = weighted_sum(&file, |_| Some(1.0))?;
    let [mut ours, mut theirs, mut at_equal_k]: [Runs; 3] = Default::default();
    for seed in 1..=if bench.quick { 2 } else { 5 } {
        let mut probe = bench.probe();
        probe.arg("phases");
        ours.add(probe, &file, seed, &whole)?;
        if let Some(peer) = peer {
            theirs.add(Command::new(peer), &file, seed, &whole)?;
            let mut probe = bench.probe();
            probe.args(["phases", "-k"]).args(theirs.phases.last().map(f64::to_string));
            at_equal_k.add(probe, &file, seed, &whole)?;
        }
        if !bench.has_time_for(theirs.seconds.last().copied().unwrap_or(0.0)) {
            break;
        }
    }
    eprintln!("{}: {intervals} intervals", job.name());
    Ok(Case {
        name: job.name().into(),
        intervals,
        bytes: file.metadata()?.len(),
        probe: ours,
        peer: theirs,
        at_equal_k,
    })
}

impl Runs {
    /// Both tools get the same flags.
    fn add(&mut self, mut tool: Command, file: &Path, seed: u32, whole: &Shares) -> Result<()> {
        let (points, weights) = (file.with_extension("simpoints"), file.with_extension("weights"));
        // SimPoint 3.2 crashes on the seed 1, and both tools also use the seeds after the one given.
        let seed = (1000 * seed).to_string();
        tool.arg("-loadFVFile").arg(file).args([
            "-maxK",
            "30",
            "-seedkm",
            &seed,
            "-seedproj",
            &seed,
        ]);
        tool.arg("-saveSimpoints").arg(&points).arg("-saveSimpointWeights").arg(&weights);
        let timing = timing::time(tool.stdout(Stdio::null()))?;
        ensure!(timing.status.success(), "{:?} ended with {}", tool.get_program(), timing.status);

        let chosen: HashMap<usize, f64> =
            first_column(&points)?.into_iter().zip(first_column(&weights)?).collect();
        let (_, rebuilt) = weighted_sum(file, |interval| chosen.get(&interval).copied())?;
        let shared: f64 =
            rebuilt.iter().filter_map(|(block, share)| Some(share.min(*whole.get(block)?))).sum();
        self.seconds.push(timing.seconds);
        self.phases.push(chosen.len() as f64);
        self.errors.push(1.0 - shared);
        Ok(())
    }
}

fn first_column<T: std::str::FromStr>(path: &Path) -> Result<Vec<T>> {
    let first = |line: &str| line.split(' ').next()?.parse().ok();
    let column: Option<_> = fs::read_to_string(path)?.lines().map(first).collect();
    column.with_context(|| format!("{} is malformed", path.display()))
}

/// Each block's share of the instructions.
type Shares = HashMap<u64, f64>;

/// The number of intervals, and the weighted mean of those that have a weight.
/// The parser is the bench's own, so that Probe does not mark its own work.
fn weighted_sum(file: &Path, weight: impl Fn(usize) -> Option<f64>) -> Result<(usize, Shares)> {
    let (mut intervals, mut shares, mut weights) = (0, Shares::new(), 0.0);
    for line in BufReader::new(File::open(file)?).lines() {
        let line = line?;
        let Some(entries) = line.strip_prefix('T') else { continue };
        if let Some(weight) = weight(intervals) {
            let numbers = entries.split([':', ' ']).filter(|word| !word.is_empty()).map(str::parse);
            let numbers: Vec<u64> = numbers.collect::<Result<_, _>>()?;
            let total: u64 = numbers.iter().skip(1).step_by(2).sum();
            for &[block, count] in numbers.as_chunks().0 {
                *shares.entry(block).or_default() += weight * count as f64 / total as f64;
            }
            weights += weight;
        }
        intervals += 1;
    }
    shares.values_mut().for_each(|share| *share /= weights);
    Ok((intervals, shares))
}

fn table(cases: &[Case]) -> Table {
    let mut table = Table::new(&[
        "workload",
        "intervals",
        "size",
        "Probe",
        "SimPoint",
        "speed-up",
        "phases",
        "SimPoint's",
        "rebuild error",
        "SimPoint's",
        "Probe's at equal k",
    ]);
    for case in cases {
        let both = |unit: Unit, summary: fn(&Runs) -> f64| {
            [&case.probe, &case.peer].map(|runs| unit.show(summary(runs)))
        };
        let mut row = vec![
            case.name.clone(),
            case.intervals.to_string(),
            Unit::Megabytes.show(case.bytes as f64),
        ];
        row.extend(both(Unit::Seconds, |runs| stats::median(&runs.seconds)));
        row.push(Unit::Count.show(case.speedup()));
        row.extend(both(Unit::Count, |runs| stats::mean(&runs.phases)));
        row.extend(both(Unit::Share, |runs| stats::mean(&runs.errors)));
        row.push(Unit::Share.show(stats::mean(&case.at_equal_k.errors)));
        table.row(row);
    }
    table
}

fn figures(cases: &[Case]) -> Figures {
    let slow = cases.iter().filter(|case| stats::median(&case.peer.seconds) > SLOW_SECONDS);
    let speedups: Vec<_> = slow.map(Case::speedup).collect();
    let errors: Vec<_> = cases
        .iter()
        .map(|case| stats::mean(&case.at_equal_k.errors) / stats::mean(&case.peer.errors))
        .collect();
    let mut figures = Figures::default();
    figures.at_least(
        "least speed-up, where SimPoint takes over a second",
        Unit::Ratio,
        stats::min(&speedups),
        LEAST_SPEEDUP,
    );
    figures.at_most(
        "rebuild error over SimPoint's at equal k, mean",
        Unit::Ratio,
        stats::mean(&errors),
        1.0,
    );
    figures.note("… worst file", Unit::Ratio, stats::max(&errors));
    figures
}
