//! `select`'s finish time, against a real master/worker run on unequal nodes.
//!
//! A node is a machine, a core of its own and a limited link. A task is some bytes over that link, then a whole run.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;
use tempfile::TempDir;

use super::hosts::{Host, on_core};
use crate::bench::job::Job;
use crate::bench::machine::{self, Machine};
use crate::bench::table::{Figures, Table, Unit};
use crate::bench::workloads::Shape;
use crate::bench::{Bench, stats};
use crate::shell;

/// The other machines load every core, so they cannot run beside these.
const INDEPENDENT: [Machine; 2] = [Machine::Quota, Machine::StoreBypass];
const RATE: &str = "20mbit";
/// At that rate, sending a task takes a fifth as long as doing it.
const BYTES_PER_SECOND_OF_WORK: f64 = 500e3;
const MOST_WORKLOADS: usize = 3;

struct Node {
    machine: Machine,
    core: usize,
    host: Host,
    _folder: TempDir,
}

#[derive(Deserialize)]
struct Selection {
    finish_seconds: f64,
    used: Vec<Used>,
}

#[derive(Deserialize)]
struct Used {
    node: String,
    tasks: usize,
}

pub fn measure(bench: &Bench, recorded: &[(Job, PathBuf)], figures: &mut Figures) -> Result<()> {
    let tasks = if bench.quick { 8 } else { 16 };
    let nodes = nodes(bench)?;
    let mut table = Table::new(&["workload", "tasks planned (done)", "predicted", "real", "error"]);
    let mut errors = Vec::new();
    let serial = recorded.iter().filter(|(job, _)| job.workload.shape == Shape::OneThread);
    for (job, probe) in serial.take(if bench.quick { 1 } else { MOST_WORKLOADS }) {
        if !errors.is_empty() && !bench.has_time_for(tasks as f64 * job.expected_seconds()) {
            break;
        }
        let bytes = (job.expected_seconds() * BYTES_PER_SECOND_OF_WORK) as usize;
        let plan = select(bench, probe, &nodes, tasks, bytes)?;
        let (seconds, done) = master(job, &plan, &nodes, bytes)?;
        let share = |(used, done): (&Used, usize)| format!("{} {} ({done})", used.node, used.tasks);
        let error = stats::error(plan.finish_seconds, seconds);
        table.row([
            job.name().into(),
            plan.used.iter().zip(done).map(share).collect::<Vec<_>>().join(", "),
            Unit::Seconds.show(plan.finish_seconds),
            Unit::Seconds.show(seconds),
            Unit::Share.show(error),
        ]);
        errors.push(error.abs());
    }
    figures.at_most("`select`'s finish time: worst error", Unit::Share, stats::max(&errors), 0.1);
    bench.report(table)
}

fn nodes(bench: &Bench) -> Result<Vec<Node>> {
    let usable = bench.machines()?;
    let others = INDEPENDENT.into_iter().filter(|machine| usable.contains(machine));
    let start = |(machine, core)| {
        let folder = tempfile::tempdir()?;
        let host = Host::start(folder.path(), machine, Some(core))?;
        host.shape(RATE)?;
        Ok(Node { machine, core, host, _folder: folder })
    };
    std::iter::once(Machine::Origin).chain(others).zip(machine::cores()?).map(start).collect()
}

/// Surveys the nodes and their links, and chooses among them.
fn select(
    bench: &Bench,
    probe: &Path,
    nodes: &[Node],
    tasks: usize,
    bytes: usize,
) -> Result<Selection> {
    let folder = tempfile::tempdir()?;
    let history = folder.path().join("history.db");
    for Node { machine, host, .. } in nodes {
        shell::output(
            host.survey(bench, probe, &machine.to_string(), &history).arg("--measure-links"),
        )?;
    }
    let mut select = bench.probe();
    select.args(["select", "--json", "--history"]).args([&history, probe]);
    shell::json(select.args([format!("--tasks={tasks}"), format!("--bytes-per-task={bytes}")]))
}

/// Hands out the tasks on demand. Returns the time that took, and how many each chosen node did.
fn master(job: &Job, plan: &Selection, nodes: &[Node], bytes: usize) -> Result<(f64, Vec<usize>)> {
    let left = AtomicUsize::new(plan.used.iter().map(|used| used.tasks).sum());
    let mut workers = Vec::new();
    for used in &plan.used {
        let node = nodes.iter().find(|node| node.machine.to_string() == used.node);
        workers.push((node.context("an unknown node")?, Job::prepare(job.workload, job.scale)?));
    }
    let start = Instant::now();
    let done = std::thread::scope(|scope| {
        let running: Vec<_> = workers
            .iter()
            .map(|(node, job)| scope.spawn(|| work(node, job, bytes, &left)))
            .collect();
        let joined = running.into_iter().map(|worker| worker.join());
        joined.map(|done| done.map_err(|_| anyhow!("a worker panicked"))?).collect::<Result<_>>()
    })?;
    Ok((start.elapsed().as_secs_f64(), done))
}

fn work(node: &Node, job: &Job, bytes: usize, left: &AtomicUsize) -> Result<usize> {
    let receive = format!("while [ $(head -c {bytes} | wc -c) = {bytes} ]; do echo; done");
    let mut ssh = node.host.ssh(&receive).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut to, from) = ssh.stdin.take().zip(ssh.stdout.take()).context("ssh has no pipes")?;
    let mut receipts = BufReader::new(from).lines();
    let mut done = 0;
    while left.try_update(Ordering::Relaxed, Ordering::Relaxed, |n| n.checked_sub(1)).is_ok() {
        to.write_all(&vec![0; bytes])?;
        receipts.next().context("the node closed its connection")??;
        job.check(node.machine.time(job.command_under(on_core(node.core))?)?)?;
        done += 1;
    }
    drop(to);
    ssh.wait()?;
    Ok(done)
}
