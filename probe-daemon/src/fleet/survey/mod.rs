//! Runs probes on many machines at once, through ssh or a batch scheduler, and ranks the machines.
//!
//! Every engine has a node do the same thing: `node.sh` keeps this program and the probes in a cache, and runs
//! `probe run` there. One node's failure is a line in the [`Survey`], never an [`Error`].

mod batch;
mod command;
mod payload;
mod plan;
mod protocol;
mod report;
mod results;
mod session;
mod ssh;
mod transfer;

use std::path::PathBuf;
use std::time::Duration;

pub use batch::{Batch, Scheduler};
pub(crate) use batch::{Request, System};
pub use payload::ProbeFile;
pub(crate) use report::Findings;
pub use report::{Failed, Ranked, Ranking, Summary, Survey};
pub use ssh::Ssh;

use super::history::{self, History};
use crate::events::Subscriber;
use crate::model::Scenario;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot survey with {}: {cause}", path.display())]
    Probe { path: PathBuf, cause: crate::image::Error },
    #[error("cannot gather this program and its libraries, to send them: {0}")]
    Runner(std::io::Error),
    #[error("cannot start the survey: {0}")]
    Engine(String),
    #[error(transparent)]
    History(#[from] history::Error),
}

pub enum Engine {
    Ssh(Ssh),
    Batch(Batch),
}

/// An [`Engine`], with any scheduler.
pub(crate) enum Access {
    Ssh(Ssh),
    Batch(Request),
}

#[derive(Debug, Clone)]
pub struct Options {
    /// The time for the whole survey.
    pub deadline: Option<Duration>,
    /// The time for replaying one probe on one node.
    pub budget: Duration,
    /// A younger result is reused.
    pub max_age: Duration,
    /// Silence for this long means that a connection or a command is dead.
    pub timeout: Duration,
    /// How long to keep reconnecting to a host that has answered before.
    pub retry_for: Duration,
    /// The folder on the nodes that holds the cache.
    pub cache_dir: Option<String>,
}

/// Surveys until every node has answered, the deadline passes, or `events` is cancelled.
pub fn survey(
    probes: &[ProbeFile],
    engine: &Engine,
    options: &Options,
    history: &History,
    events: &dyn Subscriber,
) -> Result<Survey, Error> {
    let access = match engine {
        Engine::Ssh(ssh) => Access::Ssh(ssh.clone()),
        Engine::Batch(batch) => Access::Batch(batch.clone().into()),
    };
    Ok(survey_through(probes, &access, options, &Scenario::default(), history, events)?.survey)
}

pub(crate) fn survey_through(
    probes: &[ProbeFile],
    access: &Access,
    options: &Options,
    scenario: &Scenario,
    history: &History,
    events: &dyn Subscriber,
) -> Result<Findings, Error> {
    let plan = plan::Plan::new(probes, options, scenario, events).map_err(Error::Runner)?;
    let results = results::Results::new(&plan, history);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|error| Error::Engine(error.to_string()))?;
    let outcome = match access {
        Access::Ssh(ssh) => runtime.block_on(ssh::survey(ssh, &plan, &results)),
        Access::Batch(batch) => runtime.block_on(batch::survey(batch, &plan, &results)),
    };
    // The runner may still be being compressed, for nobody.
    runtime.shutdown_background();
    outcome?;
    // A scheduler grants a job its cores, whatever else the node runs today.
    Ok(results.close(matches!(access, Access::Batch(_)))?)
}
