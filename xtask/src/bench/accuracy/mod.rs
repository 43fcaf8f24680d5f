//! The main suite: records each workload, predicts it on each machine, and runs it there for the truth.

mod cases;
mod costs;
mod errors;

use anyhow::Result;

use super::Bench;
use super::job::Job;
use super::machine::Machine;
use super::pairs::{self, Treatment, WANTED_ERROR};
use super::table::Unit;
use super::workloads::Workload;
use cases::Case;
use costs::Cost;

/// Each first loads its data, or builds an index, and only then does its main work.
const LONG_JOBS: [&str; 3] = ["sqlite", "python", "lua"];
/// Two and a half minutes, at full scale.
const LONG: f64 = 15.0;

pub fn run(bench: &Bench) -> Result<()> {
    run_on(bench, bench.jobs()?, "accuracy")
}

pub fn run_long_jobs(bench: &Bench) -> Result<()> {
    let job = |name| Job::prepare(Workload::named(name)?, bench.scale * LONG);
    let jobs = LONG_JOBS.into_iter().filter(|name| bench.wants(name)).map(job);
    run_on(bench, jobs.collect::<Result<_>>()?, "long-jobs")
}

fn run_on(bench: &Bench, jobs: Vec<Job>, suite: &str) -> Result<()> {
    let machines = bench.machines()?;
    let jobs = measure(bench, jobs, machines)?;
    let costs = jobs.iter().map(|job| Cost::load(bench, job)).collect::<Result<Vec<_>>>()?;
    let mut cases = Vec::new();
    for &machine in machines {
        cases.extend(jobs.iter().map(|job| Case::load(bench, job, machine)));
    }
    bench.report(format_args!(
        "Workloads at scale {}. Each ratio is to a plain run right beside it, and is repeated until \
         its standard error is at most {}, or {} times, or time is up.",
        jobs.first().map_or(bench.scale, |job| job.scale),
        Unit::Share.show(WANTED_ERROR),
        pairs::most_pairs(bench),
    ))?;
    bench.report("### Recording")?;
    bench.report(costs::table(&costs))?;
    bench.report(costs::figures(&costs))?;
    bench.report("### Prediction")?;
    bench.report(cases::table(&cases))?;
    bench.report(errors::by_group(&cases))?;
    bench.report(errors::figures(&cases))?;
    cases::evidence(bench, &jobs, machines)?.save(bench, suite)
}

/// Fills the journal, and returns the jobs that run here.
fn measure(bench: &Bench, mut jobs: Vec<Job>, machines: &[Machine]) -> Result<Vec<Job>> {
    // Overhead and the other core design come first in each round: they cost least and tell most.
    let (mut first, rest): (Vec<_>, Vec<_>) = (machines.iter().map(|&on| Treatment::On(on)))
        .partition(|&treatment| treatment == Treatment::On(Machine::StoreBypass));
    first.insert(0, Treatment::Recorded);
    for round in 0..pairs::most_pairs(bench) {
        for treatments in [&first, &rest] {
            for job in std::mem::take(&mut jobs) {
                match advance(bench, &job, machines, treatments, round) {
                    Ok(()) => jobs.push(job),
                    Err(why) => bench.report(format_args!("**{} failed**: {why:#}", job.name()))?,
                }
            }
        }
    }
    Ok(jobs)
}

fn advance(
    bench: &Bench,
    job: &Job,
    machines: &[Machine],
    treatments: &[Treatment],
    round: usize,
) -> Result<()> {
    let ran = pairs::extend(bench, job, treatments, round)?;
    // Predictions follow the recording at once, before the host's own speed has drifted.
    cases::predict(bench, job, machines)?;
    for treatment in treatments.iter().filter(|_| ran) {
        match *treatment {
            Treatment::Recorded => eprintln!("{}", Cost::load(bench, job)?.summary()),
            Treatment::On(machine) => eprintln!("{}", Case::load(bench, job, machine).summary()),
        }
    }
    Ok(())
}
