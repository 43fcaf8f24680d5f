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

/// A node's row, and its whole runs' time over the origin's.
type Judged = (Ranked, Ratio);

pub fn measure(bench: &Bench, recorded: &[(Job, PathBuf)], figures: &mut Figures) -> Result<()> {
    let others = bench.machines()?;
    let treatments: Vec<_> = others.iter().copied().map(Treatment::On).collect();
    for round in 0..pairs::most_pairs(bench) {
        for (job, _) in recorded {
            pairs::extend(bench, job, &treatments, round)?;
        }
    }
    let folder = tempfile::tempdir()?;
    let mut table =
        Table::new(&["workload", "rank", "node", "predicted", "whole runs over the origin's"]);
    let (mut different, mut ordered, mut apart) = (0, 0, 0);
    for (job, probe) in recorded {
        let nodes = match survey(bench, job, probe, others, folder.path()) {
            Ok(nodes) => nodes,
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

/// The machines share this one's cores, so each is surveyed alone. A last survey ranks them from the history.
fn survey(
    bench: &Bench,
    job: &Job,
    probe: &Path,
    others: &[Machine],
    folder: &Path,
) -> Result<Vec<Judged>> {
    let history = folder.join("history.db");
    let machines = [&[Machine::Origin], others].concat();
    let names: Vec<_> = machines.iter().map(Machine::to_string).collect();
    let survey = |machine, nodes: &str| {
        let host = Host::start(folder, machine, None)?;
        ranked(&shell::json(&mut host.survey(bench, probe, nodes, &history))?)
    };
    for (&machine, name) in machines.iter().zip(&names) {
        survey(machine, name)?;
    }
    let judge = |row: Ranked| {
        let place = names.iter().position(|name| *name == row.node).context("an unknown node")?;
        Ok(match machines[place] {
            Machine::Origin => (row, Ratio::of([1.0])),
            machine => (row, Series::load(bench, job, Treatment::On(machine)).ratio()),
        })
    };
    survey(Machine::Origin, &names.join(","))?.into_iter().map(judge).collect()
}
