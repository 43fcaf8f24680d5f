//! Surveys a scheduler's nodes with one small job each. The jobs reply in this machine's cache.

mod grid_engine;
mod htcondor;
mod jobs;
mod slurm;

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum System {
    Slurm,
    GridEngine,
    Htcondor,
}

/// A [`Batch`], for any scheduler.
pub(crate) struct Request {
    pub system: System,
    /// For HTCondor, which has no queues, an expression that its machines must satisfy.
    pub queue: Option<String>,
    pub only: Option<Vec<Host>>,
    pub options: Vec<String>,
}

impl From<Batch> for Request {
    fn from(Batch { scheduler, queue, only, options }: Batch) -> Self {
        let system = match scheduler {
            Scheduler::Slurm => System::Slurm,
            Scheduler::GridEngine => System::GridEngine,
        };
        Self { system, queue, only, options }
    }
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
    mebibytes: Option<u64>,
    /// Its state, if that keeps it from running jobs.
    unavailable: Option<String>,
}

/// What a job asks for.
struct Needs {
    threads: u32,
    time: Duration,
}

/// What a job reads and writes.
struct JobFiles<'a> {
    cache: &'a Path,
    /// The runner and the probes, by their names in the cache.
    inputs: Vec<String>,
    replies: PathBuf,
}

impl JobFiles<'_> {
    /// For a scheduler that takes a script only as a file.
    fn script_path(&self) -> PathBuf {
        self.replies.with_extension("sh")
    }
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
impl Request {
    /// Whether a job runs in the cache, rather than on copies of its files.
    fn shares_cache(&self) -> bool {
        self.system != System::Htcondor
    }

    async fn list(&self, limit: Duration) -> Result<Listing, String> {
        match self.system {
            System::Slurm => slurm::list(self, limit).await,
            System::GridEngine => grid_engine::list(self, limit).await,
            System::Htcondor => htcondor::list(self, limit).await,
        }
    }

    /// Returns the job's id.
    async fn submit(
        &self,
        node: &Node,
        needs: &Needs,
        (script, files): (&str, &JobFiles<'_>),
        limit: Duration,
    ) -> Result<String, String> {
        let (own, input) = match self.system {
            System::Slurm => (slurm::submission(node, needs), script),
            System::GridEngine => (grid_engine::submission(self, node, needs), script),
            System::Htcondor => {
                let path = files.script_path();
                std::fs::write(&path, script)
                    .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
                (htcondor::submission(node, needs, files), "queue\n")
            }
        };
        let said = command::output(&[own, self.options.clone()].concat(), input, limit).await?;
        // A site's filter may print lines of its own, and Slurm may append ";CLUSTER".
        let ids = said.lines().filter_map(|line| line.trim().split([';', '.']).next());
        let id = ids.rev().find(|id| id.parse::<u64>().is_ok());
        id.map(String::from).ok_or_else(|| format!("it gave no job id: {:.200}", said.trim()))
    }

    /// The user's jobs that have not ended, by id.
    async fn states(&self, limit: Duration) -> Result<HashMap<String, JobState>, String> {
        match self.system {
            System::Slurm => slurm::states(limit).await,
            System::GridEngine => grid_engine::states(limit).await,
            System::Htcondor => htcondor::states(limit).await,
        }
    }

    fn removal<'a>(&self, ids: &[&'a str]) -> Vec<&'a str> {
        let program = match self.system {
            System::Slurm => "scancel",
            System::GridEngine => "qdel",
            System::Htcondor => "condor_rm",
        };
        [&[program], ids].concat()
    }
}

pub(super) async fn survey(
    batch: &Request,
    plan: &Plan<'_>,
    results: &Results<'_>,
) -> Result<(), Error> {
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
    batch: &Request,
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
        let queue = match (batch.system, &batch.queue) {
            (System::Htcondor, None) => "the pool",
            (System::Htcondor, Some(_)) => "the pool that meets the constraint",
            (_, queue) => queue.as_deref().unwrap_or("the default partition or any queue"),
        };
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
