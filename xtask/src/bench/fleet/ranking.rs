//! A survey's order of unequal nodes, against whole runs on them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::hosts::{Host, Ranked, ranked};
use crate::bench::Bench;
use crate::bench::job::Job;
use crate::bench::machine::Machine;
use crate::bench::pairs::{self, Series, Treatment};
use crate::bench::stats::Ratio;
use crate::bench::table::{Figures, Table, Unit};
use crate::shell;

/// Nodes whose whole runs differ by this factor must come in their true order.
const DIFFERENT: f64 = 1.1;

pub fn measure(bench: &Bench, recorded: &[(Job, PathBuf)], figures: &mut Figures) -> Result<()> {
    let others = bench.machines()?;
    let machines = [&[Machine::Origin], others].concat();
    let folder = tempfile::tempdir()?;
    // The surveys come first, since the whole runs take all the time that is left.
    let surveys: Vec<_> =
        recorded.iter().map(|(_, probe)| survey(bench, probe, &machines, folder.path())).collect();
    let treatments: Vec<_> = others.iter().copied().map(Treatment::On).collect();
    for round in 0..pairs::most_pairs(bench) {
        for (job, _) in recorded {
            pairs::extend(bench, job, &treatments, round)?;
        }
    }
    let mut table =
        Table::new(&["workload", "rank", "node", "predicted", "whole runs over the origin's"]);
    let (mut different, mut ordered, mut apart) = (0, 0, 0);
    for ((job, _), survey) in recorded.iter().zip(surveys) {
        let judge = |(row, machine)| (row, truth(bench, job, machine));
        let nodes: Vec<(Ranked, Ratio)> = match survey {
            Ok(nodes) => nodes.into_iter().map(judge).collect(),
            Err(why) => {
                table.row([job.name(), "", "", &format!("failed: {why:#}")]);
                continue;
            }
        };
        for (Ranked { rank, node, predicted_seconds, .. }, truth) in &nodes {
            let predicted = Unit::Seconds.show(*predicted_seconds);
            table.row([job.name(), &rank.to_string(), node, &predicted, &truth.to_string()]);
        }
        let couples = nodes.iter().flat_map(|a| nodes.iter().map(move |b| (a, b)));
        for ((fast, _), (slow, _)) in couples.filter(|(a, b)| b.1.value >= DIFFERENT * a.1.value) {
            different += 1;
            ordered += usize::from(fast.predicted_seconds < slow.predicted_seconds);
            apart += usize::from(fast.rank < slow.rank);
        }
    }
    figures.all("pairs of nodes that differ by 10 %, in their true order", ordered, different);
    figures.note("of those, not shown as a tie", Unit::Count, apart as f64);
    bench.report(table)
}

/// The time of whole runs on `machine`, over the origin's.
fn truth(bench: &Bench, job: &Job, machine: Machine) -> Ratio {
    match machine {
        Machine::Origin => Ratio::of([1.0]),
        _ => Series::load(bench, job, Treatment::On(machine)).ratio(),
    }
}

/// The machines share this one's cores, so each is surveyed alone. A last survey ranks them from the history.
fn survey(
    bench: &Bench,
    probe: &Path,
    machines: &[Machine],
    folder: &Path,
) -> Result<Vec<(Ranked, Machine)>> {
    let history = folder.join("history.db");
    let names: Vec<_> = machines.iter().map(Machine::to_string).collect();
    let survey = |machine, nodes: &str| {
        let host = Host::start(folder, machine, None)?;
        ranked(&shell::json(&mut host.survey(bench, probe, nodes, &history))?)
    };
    for (&machine, name) in machines.iter().zip(&names) {
        survey(machine, name)?;
    }
    let identify = |row: Ranked| {
        let place = names.iter().position(|name| *name == row.node).context("an unknown node")?;
        Ok((row, machines[place]))
    };
    survey(Machine::Origin, &names.join(","))?.into_iter().map(identify).collect()
}
