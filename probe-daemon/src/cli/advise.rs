//! `probe advise`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use serde::Serialize;

use super::args::{parse_amount, parse_done};
use crate::advise::text::duration_within;
use crate::advise::{Advice, Format, Plan, Question, Replays};
use crate::cli::args::parse_time;
use crate::cli::input::open_probe;
use crate::cli::output;
use crate::cli::tables::Table;
use crate::cli::{args::HistoryFile, input::digest_of_file};
use crate::events::Subscriber;
use crate::fleet::history::{History, is_alone};
use crate::image::Size;
use crate::predict::Forecast;
use crate::predict::text::clock;
use crate::run::{answer, head_of};

/// Say what time, memory and cores to request, also for a larger input or more threads
///
/// The answer is for this machine, and for each node that `probe survey` has measured with these probes.
#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "Examples:\n  probe advise xz.probe\n  \
    probe advise small.probe medium.probe large.probe --input-size 40G --limit 24h --print slurm")]
pub struct Args {
    /// Probes of one program, at one or more sizes of input and numbers of threads
    #[arg(value_name = "F.probe", required = true)]
    probes: Vec<PathBuf>,
    /// The size of the job's input: bytes, such as 40G, or the measure that `record --input-size` was given
    #[arg(long, value_name = "N", value_parser = parse_amount)]
    input_size: Option<f64>,
    /// The number of threads that the job will use [default: as recorded]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1 << 20))]
    threads: Option<u32>,
    /// The longest that the queue lets a job run, such as 24h
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    limit: Option<Duration>,
    /// For a probe of a part of a run: how much of the job was done when the watch ended, such as 12%
    #[arg(long, value_name = "PCT", value_parser = parse_done)]
    done: Option<f64>,
    /// Answer for this node of the history, and replay nothing here
    #[arg(long, value_name = "NODE")]
    node: Option<String>,
    /// Print only the lines that make the request
    #[arg(long, value_name = "FORMAT")]
    print: Option<Format>,
    /// Print one JSON document
    #[arg(long, conflicts_with = "print")]
    json: bool,
    #[command(flatten)]
    history: HistoryFile,
}

#[derive(Serialize)]
struct Document {
    #[serde(flatten)]
    advice: Advice,
    /// The fastest first.
    nodes: Vec<ForNode>,
}

#[derive(Serialize)]
struct ForNode {
    node: String,
    #[serde(flatten)]
    advice: Advice,
}

impl Args {
    pub fn run(self, events: &dyn Subscriber) -> anyhow::Result<ExitCode> {
        let readers: Vec<_> =
            self.probes.iter().map(|path| open_probe(path)).collect::<Result<_, _>>()?;
        let probes =
            Vec::from_iter(self.probes.iter().zip(&readers).map(|(path, it)| head_of(path, it)));
        let limit = self.limit.map(|limit| limit.as_secs_f64());
        let question =
            Question { input_size: self.input_size, threads: self.threads, limit, done: self.done };
        let plan = Plan::new(&probes, question)?;
        let nodes = match self.surveyed(&plan) {
            Err(error) if self.node.is_none() => {
                events.notice(format!("answering for this machine only: {error:#}"));
                Vec::new()
            }
            nodes => nodes?,
        };
        let advice = match &self.node {
            Some(name) => {
                let found = nodes.iter().find(|it| it.node == *name).map(|it| it.advice.clone());
                found.with_context(|| {
                    format!("the history has no result of these probes for {name}; survey it with them first")
                })?
            }
            None => answer(&plan, self.probes.iter().map(PathBuf::as_path).zip(readers), events)?,
        };

        if let Some(format) = self.print {
            advice.warnings.iter().for_each(|warning| events.notice(output::one_line(warning)));
            output::print(advice.request.lines(format, limit, &plan.command()).join("\n") + "\n")?;
        } else if self.json {
            output::print_json(&Document { advice, nodes })?;
        } else {
            let page = plan.page(&advice, self.node.as_deref().unwrap_or("this machine"))?;
            output::print(output::printable(&page))?;
            if !nodes.is_empty() {
                output::print(format_args!("\n{}", table(&nodes)))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    fn surveyed(&self, plan: &Plan) -> anyhow::Result<Vec<ForNode>> {
        // Without a home folder there is no history.
        let Ok(path) = self.history.path() else { return Ok(Vec::new()) };
        let (history, mut nodes) = (History::open(&path)?, BTreeMap::<String, Replays>::new());
        for (index, probe) in self.probes.iter().enumerate().filter(|(_, probe)| probe.is_file()) {
            for (record, outlook) in history.latest_of(&digest_of_file(probe)?, is_alone)? {
                let timings = nodes.entry(record.node.to_string()).or_default();
                timings.predictions.resize(self.probes.len(), None);
                timings.predictions[index] =
                    Some(Forecast { prediction: record.prediction, outlook }.on_no_more_cores());
            }
        }
        let answer = |(node, timings)| Some(ForNode { node, advice: plan.answer(&timings)? });
        let mut answers = Vec::from_iter(nodes.into_iter().filter_map(answer));
        answers.sort_by(|a, b| a.advice.seconds.total_cmp(&b.advice.seconds));
        Ok(answers)
    }
}

fn table(nodes: &[ForNode]) -> Table {
    let mut table = Table::new(&["node", "time", ">request", ">memory", ""]);
    for ForNode { node, advice } in nodes {
        table.row([
            node,
            &duration_within(advice.seconds, advice.interval_seconds),
            &clock(advice.request.seconds as f64),
            &Size(advice.request.memory_bytes),
            &advice.warnings.first().map_or("", String::as_str),
        ]);
    }
    table
}
