//! `probe select`.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::fs::File;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use super::args::{HistoryFile, PricesFile, positive_duration};
use super::input::digest_of_file;
use super::tables::costs;
use crate::advise::Length;
use crate::cli::input::open_probe;
use crate::cli::output;
use crate::cli::tables::Table;
use crate::cli::tables::ranking::interval;
use crate::events::Subscriber;
use crate::fleet::history::{History, is_alone};
use crate::fleet::hosts::{self, NodeName};
use crate::fleet::prices::Prices;
use crate::fleet::select::bill::Bill;
use crate::fleet::select::input::Input;
use crate::fleet::select::{self, Fleet, Job, MAX_TASKS, Selection, Used, cheapest, export, site};
use crate::image::{self, Size};
use crate::model::{Scenario, Scope};
use crate::predict::text::{percent, seconds};
use crate::run::head_of;

/// Choose the fastest or the cheapest nodes, for one run or for a master/worker job
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    probe select sim.probe --prices prices.csv --cheapest --within 6h\n  \
    probe select sim.probe --tasks 5000 --bytes-per-task 2M --links site.toml --min-efficiency 80\n  \
    probe survey sim.probe --slurm --json | probe select - --tasks 5000 --print slurm")]
pub struct Select {
    /// A probe, whose latest results are in the history; or a survey's JSON or CSV, with - for stdin
    #[arg(value_name = "PREDICTIONS", required_unless_present = "label")]
    predictions: Option<PathBuf>,
    /// Use the predictions with this label: in the file, or else of its newest probe in the history
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    label: Option<String>,
    /// The number of tasks in the job
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u64).range(1..=MAX_TASKS))]
    tasks: u64,
    /// The number of tasks that the recorded program did, or did while it was watched [default: 1]
    #[arg(long, value_name = "N")]
    tasks_per_run: Option<NonZeroU32>,
    /// What a task sends over the link, its input and result together
    #[arg(long, value_name = "SIZE", default_value = "0", value_parser = bytes)]
    bytes_per_task: u64,
    /// A TOML file of clusters and their links [default: as the survey measured them]
    #[arg(long, value_name = "FILE")]
    links: Option<PathBuf>,
    /// Workers on each node for which no host file or --links says
    #[arg(long, value_name = "N", default_value = "1")]
    slots: NonZeroU32,
    /// The least efficiency to accept: best possible time over predicted time
    #[arg(long, value_name = "PCT", default_value = "0", value_parser = percentage)]
    min_efficiency: f64,
    #[command(flatten)]
    prices: PricesFile,
    /// Choose by cost, not by time
    #[arg(long, conflicts_with = "min_efficiency")]
    cheapest: bool,
    /// The job must end within this time, as in 6h, even at the high end of its interval
    #[arg(long, value_name = "TIME", requires = "cheapest", value_parser = positive_duration)]
    within: Option<Duration>,
    /// Print only the chosen nodes, for another program
    #[arg(long, value_name = "FORMAT")]
    print: Option<Format>,
    /// Print one JSON document
    #[arg(long, conflicts_with = "print")]
    json: bool,
    #[command(flatten)]
    history: HistoryFile,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// A node list for `sbatch --nodelist`
    Slurm,
    /// A host request for `qsub -l`
    GridEngine,
    /// A host file for Open MPI
    Mpi,
    /// A host file for MPICH and Intel MPI
    Mpich,
}

fn bytes(text: &str) -> Result<u64, String> {
    if text.trim() == "0" { Ok(0) } else { text.parse().map(|Size(bytes)| bytes) }
}

/// 0.8 could be meant as 80 %, so it is refused rather than guessed at.
fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches(['%', ' ']).parse().ok();
    let usable = |&number: &f64| number == 0.0 || (number > 1.0 && number <= 100.0);
    number.filter(usable).ok_or("expected a percentage above 1 and up to 100, such as 80")
}

impl Select {
    pub fn run(self, events: &dyn Subscriber) -> anyhow::Result<()> {
        let Input { mut fleet, mut prices, scope, copies } = self.input(events)?;
        prices.overlay(self.prices.read(events)?);
        let tasks_per_run = match self.tasks_per_run {
            Some(tasks) => tasks.get().into(),
            None if scope == Scope::Watched => self.share_watched(events)?,
            None => 1.0,
        };
        if let Some(path) = &self.links {
            for cluster in site::apply(path, &mut fleet)? {
                events.notice(format!("no node of the cluster {cluster:?} has a prediction"));
            }
        }
        let job = Job {
            tasks: self.tasks,
            tasks_per_run,
            bytes_per_task: self.bytes_per_task,
            slots: self.slots.get(),
            min_efficiency: self.min_efficiency,
        };
        let selection = if self.cheapest {
            cheapest::select(&fleet, &job, &prices, self.within.map(|time| time.as_secs_f64()))?
        } else {
            select::select(&fleet, &job)?
        };
        caveats(&selection, &prices, &copies).for_each(|caveat| events.notice(caveat));
        let bill = Bill::of(&selection, &fleet, &prices);
        if let Some(bill) = bill.as_ref().filter(|_| self.print.is_some()) {
            events.notice(format!("these nodes cost {}", cost_in_words(bill, &prices)));
        }
        match self.print {
            Some(Format::Slurm) => output::print(export::slurm_node_list(&selection)),
            Some(Format::GridEngine) => output::print(export::grid_engine_request(&selection)),
            Some(Format::Mpi) => output::print(export::mpi_host_file(&selection)),
            Some(Format::Mpich) => output::print(export::mpich_host_file(&selection)),
            None if self.json => output::print_json(&document(&selection, bill, &prices)?),
            None => output::print(text(&selection, bill, &prices)?),
        }
    }

    /// The share of its job that a watched stretch did.
    fn share_watched(&self, events: &dyn Subscriber) -> anyhow::Result<f64> {
        const STRETCH: &str = "these times are of a watched stretch, not of a whole run; say how many tasks that \
            stretch did with --tasks-per-run, or name a probe that recorded its job's progress";
        let path = self.predictions.as_deref().filter(|path| is_probe(path)).context(STRETCH)?;
        let length = Length::of(&head_of(path, &open_probe(path)?), None).ok().context(STRETCH)?;
        let stretches = length.stretches();
        events.notice(format!(
            "a task is taken to be the whole job, {:.1} times the watched stretch; the intervals leave out that this \
             may be {:.1} to {:.1} times. {}",
            stretches.value, stretches.low, stretches.high, length.basis()
        ));
        Ok(stretches.value.recip())
    }

    fn input(&self, events: &dyn Subscriber) -> anyhow::Result<Input> {
        let label = self.label.as_deref();
        if let Some(path) = self.predictions.as_deref().filter(|path| !is_probe(path)) {
            let input = Input::read(path, label, events)?;
            return Ok(Input { fleet: self.with_measured_links(input.fleet)?, ..input });
        }
        let history = History::open(&self.history.path()?)?;
        let probe = match &self.predictions {
            Some(path) => digest_of_file(path)?,
            None => history
                .newest_probe(label.unwrap_or_default())?
                .context("no result has that label; `probe history` lists them")?,
        };
        // Many tasks fill a node, so a result for several copies says most about them.
        let is_wanted = |it: &Scenario| self.tasks > 1 && it.copies.is_some() && it.cores.is_none();
        let (mut entries, mut seen) = (history.latest_of(&probe, is_wanted)?, HashSet::new());
        entries.extend(history.latest_of(&probe, is_alone)?);
        entries.retain(|(record, _)| seen.insert(record.node.clone()));
        ensure!(
            !entries.is_empty(),
            "the history has no result for that probe on whole nodes; survey with it first"
        );
        Ok(Input::of_history(&entries, history.links()?))
    }

    /// CSV names no links, so those that the job needs are looked for in the history.
    fn with_measured_links(&self, mut fleet: Fleet) -> anyhow::Result<Fleet> {
        let lacks_one = fleet.nodes.iter().any(|node| !fleet.links.contains_key(&node.cluster));
        if lacks_one
            && self.bytes_per_task > 0
            && let Ok(path) = self.history.path()
        {
            for (cluster, link) in History::open(&path)?.links()? {
                fleet.links.entry(cluster).or_insert(link);
            }
        }
        Ok(fleet)
    }
}

/// Only a regular file is looked into, since what is read from a pipe is gone.
fn is_probe(path: &Path) -> bool {
    let opens = |file| {
        !matches!(image::Reader::open(file), Err(image::Error::Foreign | image::Error::Empty))
    };
    path.is_file() && File::open(path).is_ok_and(opens)
}

/// What may make the answer wrong, or leaves it without a cost.
fn caveats(
    selection: &Selection,
    prices: &Prices,
    copies: &HashMap<NodeName, u32>,
) -> impl Iterator<Item = String> {
    let nodes = |holds: &dyn Fn(&Used) -> bool| {
        let nodes = selection.used.iter().filter(|used| holds(used)).map(|used| used.node.as_str());
        Some(hosts::compress(nodes)).filter(|list| !list.is_empty())
    };
    let is_untried = |used: &Used| used.slots > copies.get(&used.node).map_or(1, |&it| it.into());
    let lacks_cores = |used: &Used| {
        prices.cores(used.node.as_str()).is_some_and(|cores| used.slots > cores.into())
    };
    let crowded = nodes(&|used| is_untried(used) && lacks_cores(used));
    let untried = nodes(&|used| is_untried(used) && !lacks_cores(used));
    let unpriced =
        nodes(&|used| !prices.is_empty() && prices.per_hour(used.node.as_str()).is_none());
    let caveats = [
        untried.map(|nodes| {
            format!("{nodes}: tasks that run at once may slow each other, which these times leave out; `probe survey --copies all` measures it")
        }),
        crowded.map(|nodes| {
            format!("{nodes}: more slots than cores, so tasks will slow each other, which the answer does not allow for")
        }),
        unpriced.map(|nodes| format!("{nodes}: no price, so the cost is unknown")),
    ];
    caveats.into_iter().flatten()
}

fn cost_in_words(bill: &Bill, prices: &Prices) -> String {
    let [cost, low, high] =
        [bill.cost, bill.interval[0], bill.interval[1]].map(|it| prices.money(it));
    format!("{cost} ({low} to {high})")
}

fn document(
    selection: &Selection,
    bill: Option<Bill>,
    prices: &Prices,
) -> serde_json::Result<Value> {
    let mut document = serde_json::to_value(selection)?;
    document["cost"] = json!(bill.as_ref().map(|bill| bill.cost));
    document["cost_interval"] = json!(bill.map(|bill| bill.interval));
    let used = document["used"].as_array_mut().into_iter().flatten();
    used.for_each(|node| costs::add_to_json(node, "finish_seconds", prices));
    Ok(document)
}

fn text(
    selection: &Selection,
    bill: Option<Bill>,
    prices: &Prices,
) -> Result<String, std::fmt::Error> {
    let Selection { used, discarded, .. } = selection;
    let mut page = String::new();
    let cost = bill.map(|bill| format!("Cost: {}\n", cost_in_words(&bill, prices)));
    writeln!(
        page,
        "Use {} of {} nodes.\nFinish: {} ({})\n{}Efficiency: {}, against a best possible {}\n",
        used.len(),
        used.len() + discarded.len(),
        seconds(selection.finish_seconds),
        interval(selection.interval_seconds),
        cost.unwrap_or_default(),
        percent(selection.efficiency / 100.0),
        seconds(selection.best_possible_seconds),
    )?;
    let mut table = Table::new(&[
        "use",
        "cluster",
        ">slots",
        ">per task",
        ">tasks",
        ">share",
        ">done at",
        ">cost?",
    ]);
    for node in used {
        let cost = prices.cost(node.node.as_str(), node.finish_seconds);
        table.row([
            &node.node,
            &node.cluster,
            &node.slots,
            &seconds(node.task_seconds),
            &node.tasks,
            &percent(node.share),
            &seconds(node.finish_seconds),
            &cost.map(|cost| prices.money(cost)).unwrap_or_default(),
        ]);
    }
    write!(page, "{table}")?;
    if !discarded.is_empty() {
        let mut table = Table::new(&["discard", "because"]);
        discarded.iter().for_each(|node| table.row([&node.node, &node.reason]));
        write!(page, "\n{table}")?;
    }
    Ok(page)
}
