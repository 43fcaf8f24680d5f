//! Chooses the workers of a master/worker job. The choice itself is pure; [`input`] and [`site`] read files for it.

pub(crate) mod bill;
pub(crate) mod cheapest;
pub mod export;
pub mod input;
mod schedule;
mod search;
pub mod site;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use serde::Serialize;

use self::schedule::{Schedule, Worker, schedule};
use super::hosts::NodeName;
use super::link::Link;

/// Beyond this, an `f64` no longer tells one task's start from the next.
pub const MAX_TASKS: u64 = 1_000_000_000_000;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no node has a prediction; run `probe survey` first")]
    NoNodes,
    #[error(
        "no choice of nodes is {wanted} % efficient; the best reaches {reached:.1} %. \
         Lower --min-efficiency, or put more work in each task"
    )]
    Inefficient { wanted: f64, reached: f64 },
    #[error("the link to {0} is unknown: describe it with --links, or survey with --measure-links")]
    UnknownLink(String),
    #[error("cannot read {}: {cause}", path.display())]
    File { path: PathBuf, cause: String },
}

#[derive(Debug, Clone, PartialEq)]
pub struct Node {
    pub name: NodeName,
    pub cluster: String,
    /// How many workers it runs at once, when that is known.
    pub slots: Option<u32>,
    /// The time of one run of the recorded program.
    pub seconds: f64,
    pub interval_seconds: [f64; 2],
}

/// The nodes to choose from, and the links to their clusters.
#[derive(Debug, Clone, Default)]
pub struct Fleet {
    pub nodes: Vec<Node>,
    pub links: BTreeMap<String, Link>,
    /// Nodes that the survey could not measure, and why.
    pub unmeasured: Vec<(NodeName, String)>,
}

#[derive(Debug, Clone, Copy)]
pub struct Job {
    /// From 1 to [`MAX_TASKS`].
    pub tasks: u64,
    /// How many tasks the recorded program did.
    pub tasks_per_run: f64,
    /// A task's input and result together.
    pub bytes_per_task: u64,
    /// Workers on a node that names no number of its own.
    pub slots: u32,
    /// A percentage.
    pub min_efficiency: f64,
}

#[derive(Debug, Serialize)]
pub struct Selection {
    pub finish_seconds: f64,
    /// The finish time with every node at the low end of its interval, and at the high end.
    pub interval_seconds: [f64; 2],
    pub best_possible_seconds: f64,
    /// Best possible time over finish time, as a percentage.
    pub efficiency: f64,
    pub used: Vec<Used>,
    pub discarded: Vec<Discarded>,
}

#[derive(Debug, Serialize)]
pub struct Used {
    pub node: NodeName,
    pub cluster: String,
    pub slots: u64,
    pub task_seconds: f64,
    pub tasks: u64,
    /// Its part of all tasks, from 0 to 1.
    pub share: f64,
    pub finish_seconds: f64,
}

#[derive(Debug, Serialize)]
pub struct Discarded {
    pub node: NodeName,
    pub cause: Cause,
    pub reason: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Link,
    Straggler,
    Surplus,
    Efficiency,
    Unmeasured,
}

/// Chooses the nodes on which `job` ends soonest at its least efficiency or better.
pub fn select(fleet: &Fleet, job: &Job) -> Result<Selection, Error> {
    if fleet.nodes.is_empty() {
        return Err(Error::NoNodes);
    }
    let workers = workers(fleet, job)?;
    let choice = search::choose(&workers, job.tasks, job.min_efficiency)?;
    let plan_with = |seconds: &dyn Fn(&Node) -> f64| {
        let timed = |&index: &usize| Worker {
            compute: seconds(&fleet.nodes[index]) / job.tasks_per_run,
            ..workers[index]
        };
        schedule(&choice.used.iter().map(timed).collect::<Vec<_>>(), job.tasks)
    };
    let plan = plan_with(&|node| node.seconds);
    let [low, high] = [0, 1].map(|end| plan_with(&|node| node.interval_seconds[end]).finish);

    let used = choice.used.iter().enumerate().map(|(place, &index)| Used {
        node: fleet.nodes[index].name.clone(),
        cluster: fleet.nodes[index].cluster.clone(),
        slots: workers[index].slots.min(plan.shares[place]),
        task_seconds: workers[index].compute,
        tasks: plan.shares[place],
        share: plan.shares[place] as f64 / job.tasks as f64,
        finish_seconds: plan.ends[place],
    });
    let discarded = choice
        .discarded
        .iter()
        .map(|&(index, cause)| explain(&fleet.nodes[index], &workers[index], cause, &plan, job));
    Ok(Selection {
        finish_seconds: plan.finish,
        interval_seconds: [low.min(plan.finish), high.max(plan.finish)],
        best_possible_seconds: plan.best_possible,
        efficiency: 100.0 * plan.efficiency(),
        used: used.collect(),
        discarded: discarded.chain(unmeasured(fleet)).collect(),
    })
}

fn unmeasured(fleet: &Fleet) -> impl Iterator<Item = Discarded> {
    fleet.unmeasured.iter().map(|(node, why)| Discarded {
        node: node.clone(),
        cause: Cause::Unmeasured,
        reason: format!("it has no prediction: {why}"),
    })
}

fn workers(fleet: &Fleet, job: &Job) -> Result<Vec<Worker>, Error> {
    const INSTANT: Link = Link { bytes_per_second: f64::INFINITY, round_trip_seconds: 0.0 };
    let mut numbers = HashMap::new();
    let worker = |node: &Node| {
        let link = match fleet.links.get(&node.cluster) {
            Some(link) => link,
            None if job.bytes_per_task == 0 => &INSTANT,
            None => return Err(Error::UnknownLink(node.cluster.clone())),
        };
        let next = numbers.len();
        Ok(Worker {
            link: *numbers.entry(node.cluster.clone()).or_insert(next),
            slots: node.slots.unwrap_or(job.slots).into(),
            compute: node.seconds / job.tasks_per_run,
            transfer: job.bytes_per_task as f64 / link.bytes_per_second,
            round_trip: link.round_trip_seconds,
        })
    };
    fleet.nodes.iter().map(worker).collect()
}

/// Says why a node is left out. One that merely did not help is a straggler if it would be the last to end.
fn explain(node: &Node, worker: &Worker, cause: Cause, plan: &Schedule, job: &Job) -> Discarded {
    let last_end = ((plan.last_request / worker.cycle()).floor() + 1.0) * worker.cycle();
    let (cause, reason) = match cause {
        Cause::Link => (
            cause,
            format!("the link to {} cannot feed it: faster nodes keep it full", node.cluster),
        ),
        Cause::Efficiency => {
            (cause, format!("it would bring the efficiency below {} %", job.min_efficiency))
        }
        _ if search::sooner(plan.finish, last_end) => {
            (Cause::Straggler, "its last task would finish after everyone else".into())
        }
        _ => (Cause::Surplus, "the job ends no sooner with it".into()),
    };
    Discarded { node: node.name.clone(), cause, reason }
}
