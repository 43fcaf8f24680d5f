//! `select`'s finish time, against a real master/worker run on unequal nodes.
//!
//! A node is a machine, a core of its own and a limited link. A task is some bytes over that link, then a whole run.

use std::io::{BufRead, BufReader, Lines, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Stdio};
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
    task_seconds: f64,
}

pub fn measure(bench: &Bench, recorded: &[(Job, PathBuf)], figures: &mut Figures) -> Result<()> {
    let tasks = if bench.quick { 8 } else { 16 };
    let nodes = nodes(bench)?;
    let mut table = Table::new(&[
        "workload",
        "tasks planned (done)",
        "a task: predicted (real)",
        "predicted",
        "real",
        "error",
        "error, given the real task times",
    ]);
    let (mut errors, mut model_errors) = (Vec::new(), Vec::new());
    let serial = recorded.iter().filter(|(job, _)| job.workload.shape == Shape::OneThread);
    for (job, probe) in serial.take(if bench.quick { 1 } else { MOST_WORKLOADS }) {
        if !errors.is_empty() && !bench.has_time_for(tasks as f64 * job.expected_seconds()) {
            break;
        }
        let bytes = (job.expected_seconds() * BYTES_PER_SECOND_OF_WORK) as usize;
        let folder = tempfile::tempdir()?;
        let [history, real] = ["history.db", "real.csv"].map(|name| folder.path().join(name));
        let select = |predictions: &Path| -> Result<Selection> {
            let mut select = bench.probe();
            select.args(["select", "--json", "--history"]).arg(&history).arg(predictions);
            shell::json(
                select.args([format!("--tasks={tasks}"), format!("--bytes-per-task={bytes}")]),
            )
        };
        survey(bench, probe, &nodes, &history)?;
        let plan = select(probe)?;
        let (seconds, times) = master(job, &plan, &nodes, bytes)?;
        std::fs::write(&real, hindsight(&plan, &times))?;
        let error = stats::error(plan.finish_seconds, seconds);
        let model_error = stats::error(select(&real)?.finish_seconds, seconds);
        let each = |show: fn(&Used, &[f64]) -> String| {
            let cells = plan.used.iter().zip(&times).map(|(used, times)| show(used, times));
            cells.collect::<Vec<_>>().join(", ")
        };
        table.row([
            job.name().into(),
            each(|used, times| format!("{} {} ({})", used.node, used.tasks, times.len())),
            each(|used, times| format!("{:.2} s ({:.2} s)", used.task_seconds, stats::mean(times))),
            Unit::Seconds.show(plan.finish_seconds),
            Unit::Seconds.show(seconds),
            Unit::Share.show(error),
            Unit::Share.show(model_error),
        ]);
        errors.push(error.abs());
        model_errors.push(model_error.abs());
    }
    figures.at_most("`select`'s finish time: worst error", Unit::Share, stats::max(&errors), 0.1);
    figures.note("… given the real task times", Unit::Share, stats::max(&model_errors));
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

fn survey(bench: &Bench, probe: &Path, nodes: &[Node], history: &Path) -> Result<()> {
    nodes.iter().try_for_each(|Node { machine, host, .. }| {
        let mut survey = host.survey(bench, probe, &machine.to_string(), history);
        shell::output(survey.arg("--measure-links")).map(drop)
    })
}

/// Predictions for `select` that are each node's real mean time.
fn hindsight(plan: &Selection, times: &[Vec<f64>]) -> String {
    let worked = plan.used.iter().zip(times).filter(|(_, times)| !times.is_empty());
    let rows = worked.map(|(used, times)| format!("{},{}\n", used.node, stats::mean(times)));
    format!("node,predicted_seconds\n{}", rows.collect::<String>())
}

/// Hands out the tasks on demand. Returns the time that took, and the times of each chosen node's runs.
fn master(
    job: &Job,
    plan: &Selection,
    nodes: &[Node],
    bytes: usize,
) -> Result<(f64, Vec<Vec<f64>>)> {
    let left = &AtomicUsize::new(plan.used.iter().map(|used| used.tasks).sum());
    let mut workers = Vec::new();
    for used in &plan.used {
        let node = nodes.iter().find(|node| node.machine.to_string() == used.node);
        workers.push(Worker::connect(node.context("an unknown node")?, job, bytes)?);
    }
    let start = Instant::now();
    let times = std::thread::scope(|scope| {
        let running: Vec<_> =
            workers.iter_mut().map(|worker| scope.spawn(move || worker.work(left))).collect();
        let joined = running.into_iter().map(|worker| worker.join());
        joined.map(|done| done.map_err(|_| anyhow!("a worker panicked"))?).collect::<Result<_>>()
    })?;
    Ok((start.elapsed().as_secs_f64(), times))
}

/// A node that has logged in. Like the model, the bench leaves a job's start-up out.
struct Worker<'a> {
    node: &'a Node,
    job: Job,
    task: Vec<u8>,
    ssh: Child,
    receipts: Lines<BufReader<ChildStdout>>,
}

impl<'a> Worker<'a> {
    fn connect(node: &'a Node, job: &Job, bytes: usize) -> Result<Self> {
        let job = Job::prepare(job.workload, job.scale)?;
        let receive =
            format!("echo; while [ $(head -c {bytes} | wc -c) = {bytes} ]; do echo; done");
        let mut ssh =
            node.host.ssh(&receive).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let receipts = BufReader::new(ssh.stdout.take().context("ssh has no stdout")?).lines();
        let mut worker = Self { node, job, task: vec![0; bytes], ssh, receipts };
        worker.await_receipt().map(|()| worker)
    }

    fn await_receipt(&mut self) -> Result<()> {
        self.receipts.next().context("the node closed its connection")??;
        Ok(())
    }

    fn work(&mut self, left: &AtomicUsize) -> Result<Vec<f64>> {
        let mut times = Vec::new();
        while left.try_update(Ordering::Relaxed, Ordering::Relaxed, |n| n.checked_sub(1)).is_ok() {
            self.ssh.stdin.as_mut().context("ssh has no stdin")?.write_all(&self.task)?;
            self.await_receipt()?;
            let run = self.job.command_under(on_core(self.node.core))?;
            times.push(self.job.check(self.node.machine.time(run)?)?.seconds);
        }
        Ok(times)
    }
}

impl Drop for Worker<'_> {
    fn drop(&mut self) {
        // This closes its stdin, which ends the node's loop.
        let _ = self.ssh.wait();
    }
}
