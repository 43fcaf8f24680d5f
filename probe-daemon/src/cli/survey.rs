//! `probe survey`.

use std::num::NonZeroU16;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::args::{HistoryFile, PricesFile, duration, positive_duration};
use super::tables::ranking;
use crate::cli::args::ScenarioArgs;
use crate::cli::{Status, output};
use crate::events::{Event, Subscriber};
use crate::fleet::history::History;
use crate::fleet::hosts::{self, NodeName};
use crate::fleet::survey::{self, Access, Options, ProbeFile, Request, Ssh, System};

/// Without one, a job that waits for a busy node would keep the survey waiting for days.
const BATCH_DEADLINE: Duration = Duration::from_secs(15 * 60);
const SSH: &str = "Through ssh";
const BATCH: &str = "Through a scheduler";
const SCHEDULERS: [&str; 3] = ["slurm", "grid_engine", "htcondor"];
const OVER_SSH: [&str; 2] = ["ssh", "hostfile"];

/// Run probes on many machines at once, and rank the machines
#[derive(clap::Args)]
#[command(
    group(clap::ArgGroup::new("engine").required(true).multiple(true).args(OVER_SSH).args(SCHEDULERS)),
    after_help = "Examples:\n  probe survey sim.probe --ssh 'node[01-16]' --deadline 2m\n  \
                  probe survey sim.probe --slurm --partition long --json -- --account=physics"
)]
pub struct Survey {
    /// The probes to run
    #[arg(required = true, value_name = "F.probe")]
    probes: Vec<PathBuf>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// The workload's name in the history, once for each probe [default: the file's name]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    label: Vec<String>,
    /// End by this time, sending only as much of a probe as a link allows [default: none; 15m with a scheduler]
    #[arg(long, value_name = "TIME", value_parser = positive_duration)]
    deadline: Option<Duration>,
    /// The time for replaying one probe on one node
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = positive_duration)]
    budget: Duration,
    /// Reuse a result that is younger than this
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = duration)]
    max_age: Duration,
    /// Measure every node again
    #[arg(long, conflicts_with = "max_age")]
    fresh: bool,
    /// Take silence this long for a dead connection or command
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = positive_duration)]
    timeout: Duration,
    /// The folder on the nodes to keep the cache in; the nodes of Slurm and Grid Engine must share it [default: ~/.cache]
    #[arg(long, value_name = "DIR", value_parser = single_line)]
    cache_dir: Option<String>,
    #[command(flatten)]
    history: HistoryFile,
    #[command(flatten)]
    prices: PricesFile,
    #[command(flatten)]
    scenario: ScenarioArgs,
    #[command(flatten)]
    ssh: SshOptions,
    #[command(flatten)]
    batch: BatchOptions,
}

#[derive(clap::Args)]
#[command(next_help_heading = SSH)]
#[group(conflicts_with_all = SCHEDULERS)]
struct SshOptions {
    /// Hosts: a list, a range such as 'node[01-16]', or the path of a host file
    #[arg(long, value_name = "HOST,…")]
    ssh: Vec<String>,
    /// A host file, as MPI or pdsh takes it
    #[arg(long, value_name = "FILE")]
    hostfile: Vec<String>,
    /// The host that the others are behind [default: each one's ProxyJump]
    #[arg(long, value_name = "HOST", value_parser = |name: &str| NodeName::try_from(name.to_owned()))]
    gateway: Option<NodeName>,
    /// A configuration file for ssh
    #[arg(short = 'F', long, value_name = "FILE")]
    ssh_config: Option<PathBuf>,
    /// An option for ssh, such as User=me
    #[arg(short = 'o', long, value_name = "KEY=VALUE")]
    ssh_option: Vec<String>,
    /// How many hosts to visit at once
    #[arg(long, value_name = "N", default_value = "64")]
    parallel: NonZeroU16,
    /// Keep reconnecting this long after a link drops
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = duration)]
    retry_for: Duration,
    /// Time each cluster's link on its own, for `probe select`
    #[arg(long)]
    measure_links: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = BATCH)]
#[group(conflicts_with_all = OVER_SSH)]
struct BatchOptions {
    /// Submit one job for each node, with sbatch
    #[arg(long)]
    slurm: bool,
    /// Submit one job for each node, with qsub
    #[arg(long, conflicts_with = "slurm")]
    grid_engine: bool,
    /// Submit one job for each machine, with condor_submit
    #[arg(long, conflicts_with_all = ["slurm", "grid_engine", "partition"])]
    htcondor: bool,
    /// Only the machines of HTCondor that satisfy this expression, such as 'Memory > 8000'
    #[arg(long, value_name = "EXPRESSION", conflicts_with_all = ["slurm", "grid_engine"])]
    constraint: Option<String>,
    /// The partition or queue [default: Slurm's default partition; every queue of Grid Engine]
    #[arg(short, short_alias = 'q', long, visible_alias = "queue", value_name = "NAME")]
    partition: Option<String>,
    /// Only these of its nodes
    #[arg(long, value_name = "NODE,…")]
    nodes: Vec<String>,
    /// The site's own options, for sbatch, qsub or condor_submit
    #[arg(last = true, value_name = "OPTION")]
    site_options: Vec<String>,
}

fn single_line(text: &str) -> Result<String, &'static str> {
    if text.contains('\n') { Err("it may not hold a line break") } else { Ok(text.into()) }
}

impl Survey {
    pub fn run(self, events: &dyn Subscriber) -> anyhow::Result<()> {
        let (access, scenario) = (self.access()?, self.scenario.scenario());
        if scenario.scratch.as_ref().is_some_and(|folder| !folder.starts_with('/')) {
            bail!(Status {
                code: 2,
                what: "--scratch names a folder on the nodes, so give its whole path".into()
            });
        }
        let probes = self.probes()?;
        let prices = self.prices.read(events)?;
        let history = History::create(&self.history.path()?)?;
        let options = Options {
            deadline: self
                .deadline
                .or(matches!(access, Access::Batch(_)).then_some(BATCH_DEADLINE)),
            budget: self.budget,
            max_age: if self.fresh { Duration::ZERO } else { self.max_age },
            timeout: self.timeout,
            retry_for: self.ssh.retry_for,
            cache_dir: self.cache_dir,
        };
        let events = Interruptible::new(events).context("cannot handle signals")?;
        let findings =
            survey::survey_through(&probes, &access, &options, &scenario, &history, &events)?;
        match (self.json, self.csv) {
            (true, _) => output::print_json(&ranking::json(&findings, &prices)?)?,
            (_, true) => output::print(ranking::csv(&findings, &prices)?)?,
            _ => output::print(ranking::text(&findings, &prices)?)?,
        }
        ensure!(!events.cancelled(), "interrupted; the results so far are in the history");
        let Some(empty) = findings.survey.probes.iter().find(|ranking| ranking.nodes.is_empty())
        else {
            return Ok(());
        };
        let example =
            empty.failed.first().map(|first| format!("; {}: {}", first.node, first.error));
        bail!("no node gave a prediction for {}{}", empty.file, example.unwrap_or_default())
    }

    fn probes(&self) -> anyhow::Result<Vec<ProbeFile>> {
        if !self.label.is_empty() && self.label.len() != self.probes.len() {
            bail!(Status {
                code: 2,
                what: "give --label once for each probe, or not at all".into()
            });
        }
        let read = |(index, path): (usize, &PathBuf)| {
            ProbeFile::read(path, self.label.get(index).map(String::as_str))
        };
        Ok(self.probes.iter().enumerate().map(read).collect::<Result<_, _>>()?)
    }

    fn access(&self) -> anyhow::Result<Access> {
        let (ssh, batch) = (&self.ssh, &self.batch);
        let systems = [
            (batch.slurm, System::Slurm),
            (batch.grid_engine, System::GridEngine),
            (batch.htcondor, System::Htcondor),
        ];
        if let Some((_, system)) = systems.into_iter().find(|(is_chosen, _)| *is_chosen) {
            return Ok(Access::Batch(Request {
                system,
                queue: batch.partition.clone().or(batch.constraint.clone()),
                only: (!batch.nodes.is_empty()).then(|| hosts::parse(&batch.nodes)).transpose()?,
                options: batch.site_options.clone(),
            }));
        }
        let files = ssh.hostfile.iter().map(|path| format!("^{path}"));
        Ok(Access::Ssh(Ssh {
            hosts: hosts::parse(&files.chain(ssh.ssh.clone()).collect::<Vec<_>>())?,
            config: ssh.ssh_config.clone(),
            options: ssh.ssh_option.clone(),
            gateway: ssh.gateway.clone(),
            parallel: ssh.parallel.get().into(),
            measure_links: ssh.measure_links,
        }))
    }
}

/// Turns a signal into a cancellation, so that the survey removes its jobs and prints what it has.
struct Interruptible<'a> {
    inner: &'a dyn Subscriber,
    signalled: Arc<AtomicBool>,
}

impl<'a> Interruptible<'a> {
    fn new(inner: &'a dyn Subscriber) -> std::io::Result<Self> {
        let signalled = Arc::default();
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            signal_hook::flag::register(signal, Arc::clone(&signalled))?;
        }
        Ok(Self { inner, signalled })
    }
}

impl Subscriber for Interruptible<'_> {
    fn emit(&self, event: Event) {
        self.inner.emit(event);
    }

    fn cancelled(&self) -> bool {
        self.signalled.load(Ordering::Relaxed) || self.inner.cancelled()
    }
}
