//! Surveys a scheduler's nodes with one small job each. The jobs share a cache with this machine, and reply in it.

mod grid_engine;
mod jobs;
mod slurm;

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

use self::jobs::Jobs;
use super::plan::Plan;
use super::protocol::Fault;
use super::results::{Results, Target};
use super::session::Session;
use super::{Error, command, transfer};
use crate::fleet::hosts::{Host, NodeName};

const JOB_NAME: &str = "probe-survey";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scheduler {
    Slurm,
    GridEngine,
}

#[derive(Debug, Clone)]
pub struct Batch {
    pub scheduler: Scheduler,
    /// A partition or a queue. Without one, Slurm's default partition, or every queue of Grid Engine.
    pub queue: Option<String>,
    /// Only these of its nodes.
    pub only: Option<Vec<Host>>,
    /// The site's own options for `sbatch` or `qsub`. They come last, and so override the survey's.
    pub options: Vec<String>,
}

/// A scheduler's nodes.
struct Listing {
    /// Tells this installation from others whose nodes have the same names.
    site: String,
    nodes: Vec<Node>,
}

struct Node {
    name: NodeName,
    queue: String,
    cpus: Option<u32>,
    /// Its state, if that keeps it from running jobs.
    unavailable: Option<String>,
}

/// What a job asks for.
struct Needs {
    threads: u32,
    time: Duration,
}

#[derive(Debug, PartialEq, Eq)]
enum JobState {
    /// With the scheduler's reason, or its word for the state.
    Queued(String),
    Running,
    /// It stays in the queue, and never runs.
    Broken(String),
}

/// The same few things, in each scheduler's words.
impl Batch {
    async fn list(&self, limit: Duration) -> Result<Listing, String> {
        match self.scheduler {
            Scheduler::Slurm => slurm::list(self, limit).await,
            Scheduler::GridEngine => grid_engine::list(self, limit).await,
        }
    }

    /// Returns the job's id.
    async fn submit(
        &self,
        node: &Node,
        needs: &Needs,
        script: &str,
        limit: Duration,
    ) -> Result<String, String> {
        let own = match self.scheduler {
            Scheduler::Slurm => slurm::submission(node, needs),
            Scheduler::GridEngine => grid_engine::submission(self, node, needs),
        };
        let said = command::output(&[own, self.options.clone()].concat(), script, limit).await?;
        // A site's filter may print lines of its own, and Slurm may append ";CLUSTER".
        let ids = said.lines().filter_map(|line| line.trim().split([';', '.']).next());
        let id = ids.rev().find(|id| id.parse::<u64>().is_ok());
        id.map(String::from).ok_or_else(|| format!("it gave no job id: {:.200}", said.trim()))
    }

    /// The user's jobs that have not ended, by id.
    async fn states(&self, limit: Duration) -> Result<HashMap<String, JobState>, String> {
        match self.scheduler {
            Scheduler::Slurm => slurm::states(limit).await,
            Scheduler::GridEngine => grid_engine::states(limit).await,
        }
    }

    fn removal<'a>(&self, ids: &[&'a str]) -> Vec<&'a str> {
        let program = match self.scheduler {
            Scheduler::Slurm => "scancel",
            Scheduler::GridEngine => "qdel",
        };
        [&[program], ids].concat()
    }
}

pub async fn survey(batch: &Batch, plan: &Plan<'_>, results: &Results<'_>) -> Result<(), Error> {
    let mut nodes = enter(batch, plan, results).await?;
    nodes.retain(|(index, _)| !results.pending(*index).is_empty());
    if nodes.is_empty() {
        return Ok(());
    }
    let Some(cache) = plan.unless_stopped(fill_cache(plan)).await else { return Ok(()) };
    let cache = cache.map_err(|fault| Error::Engine(format!("this machine: {fault}")))?;
    let mut jobs = Jobs::new(batch, &cache, plan, results)?;
    // A submission is never dropped half-way, or its job could not be removed.
    for (index, node) in nodes.iter().take_while(|_| plan.stopped().is_none()) {
        jobs.submit(*index, node).await;
    }
    plan.unless_stopped(jobs.wait()).await;
    jobs.remove().await;
    Ok(())
}

/// Enters the wanted nodes in the results, and returns them with their places there.
async fn enter(
    batch: &Batch,
    plan: &Plan<'_>,
    results: &Results<'_>,
) -> Result<Vec<(usize, Node)>, Error> {
    let Listing { site, mut nodes } =
        batch.list(plan.options.timeout).await.map_err(Error::Engine)?;
    let mut seen = HashSet::new();
    nodes.retain(|node| seen.insert(node.name.clone()));
    let only: Option<HashMap<_, _>> =
        batch.only.as_ref().map(|hosts| hosts.iter().map(|host| (&host.name, host)).collect());
    if let Some(stranger) = batch.only.iter().flatten().find(|host| !seen.contains(&host.name)) {
        let queue = batch.queue.as_deref().unwrap_or("the default partition or any queue");
        return Err(Error::Engine(format!("{} is not a node of {queue}", stranger.name)));
    }
    // Options such as --exclusive change what is measured.
    let address = format!("{site} {}", batch.options.join(" ")).trim_end().to_owned();
    let mut entered = Vec::new();
    for node in nodes {
        let host = match only.as_ref().map(|only| only.get(&node.name)) {
            Some(None) => continue,
            Some(Some(&host)) => host.clone(),
            None => Host { name: node.name.clone(), slots: None },
        };
        let target = Target { host, address: address.clone(), cluster: node.queue.clone() };
        let index = results.enter(target)?;
        if let Some(state) = &node.unavailable {
            results.fail_rest(index, &format!("unavailable: {state}"));
        }
        entered.push((index, node));
    }
    Ok(entered)
}

/// Fills this machine's cache, and returns its path.
async fn fill_cache(plan: &Plan<'_>) -> Result<String, Fault> {
    let mut session = Session::open(&["sh".into()], plan.options).await?;
    let traffic = Cell::default();
    if !session.can_run(&plan.runner).await? {
        transfer::upload(&mut session, plan.runner.packed().await?, None, &traffic).await?;
        session.unpack(&plan.runner).await?;
    }
    for probe in plan.probes {
        transfer::upload(&mut session, &probe.blob, None, &traffic).await?;
    }
    Ok(session.cache.path.clone())
}
