//! The whole of `probe profile`, from its start to its finished files, over a plain run beside it.

use anyhow::Result;

use crate::bench::job::Job;
use crate::bench::machine::Machine;
use crate::bench::stats::{self, Ratio};
use crate::bench::table::{Figures, Table, Unit};
use crate::bench::{Bench, pairs};

const TARGET: f64 = 1.02;

pub fn measure(bench: &Bench, figures: &mut Figures) -> Result<()> {
    let jobs = bench.jobs()?;
    let key = |job: &Job| format!("profile {} {}", job.id, bench.build());
    let ratio = |job: &Job| Ratio::of(bench.journal.all::<f64>(&key(job)));
    for round in 0..pairs::most_pairs(bench) {
        for job in &jobs {
            if ratio(job).pairs <= round && bench.has_time_for(2.0 * job.expected_seconds()) {
                bench.journal.add(&key(job), &pair(bench, job, round % 2 == 0)?)?;
            }
        }
    }
    let (mut table, mut values) =
        (Table::new(&["workload", "noise of profile", "standard error", "pairs"]), Vec::new());
    for (job, ratio) in
        jobs.iter().map(|job| (job, ratio(job))).filter(|(_, ratio)| ratio.pairs > 0)
    {
        let (value, error) = (Unit::Ratio.show(ratio.value), Unit::Share.show(ratio.error));
        table.row([job.name().into(), value, error, ratio.pairs.to_string()]);
        values.push(ratio.value);
    }
    figures.at_most("noise of `profile`, median", Unit::Ratio, stats::median(&values), TARGET);
    bench.report(table)
}

fn pair(bench: &Bench, job: &Job, plain_first: bool) -> Result<f64> {
    let folder = tempfile::tempdir()?;
    let seconds = |command| anyhow::Ok(job.check(Machine::Origin.time(command)?)?.seconds);
    let mut profile = bench.probe();
    profile.args(["profile", "-o"]).arg(folder.path().join("run.bb")).arg("--");
    let before = plain_first.then(|| seconds(job.command()?)).transpose()?;
    let profiled = seconds(job.command_under(profile)?)?;
    Ok(profiled / before.map_or_else(|| seconds(job.command()?), Ok)?)
}
