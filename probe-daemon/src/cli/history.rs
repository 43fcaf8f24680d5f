//! `probe history`.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;

use super::args::{HistoryFile, duration};
use super::input::digest_of_file;
use crate::cli::output;
use crate::cli::tables::Table;
use crate::cli::tables::ranking::{
    LAST_COLUMNS, RESULT_COLUMNS, interval, last_cells, quality, result_cells,
};
use crate::fleet::history::slowdown::{self, Slowdown};
use crate::fleet::history::{self, Entry};
use crate::fleet::survey::Summary;
use crate::fleet::{hosts, text};
use crate::model::Scope;
use crate::predict::Forecast;
use crate::predict::text::seconds;

/// Enough of a digest to tell probes apart by eye.
const SHORT_DIGEST: usize = 8;

/// List the results of surveys, and flag nodes that have become slow
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  probe history sim.probe --node 'node[01-04]' --since 30d --csv"
)]
pub struct History {
    /// Only this probe's results
    #[arg(value_name = "F.probe")]
    probe: Option<PathBuf>,
    /// Only results with this label
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    label: Option<String>,
    /// Only these nodes
    #[arg(long, alias = "nodes", value_name = "NODE,…")]
    node: Vec<String>,
    /// Only results younger than this
    #[arg(long, value_name = "TIME", value_parser = duration)]
    since: Option<Duration>,
    /// Only results that are flagged as slow
    #[arg(long)]
    slow: bool,
    /// Print one JSON document, with each result's whole prediction
    #[arg(long)]
    json: bool,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    history: HistoryFile,
}

#[derive(Serialize)]
struct Listing<'a> {
    results: Vec<Row<'a>>,
}

#[derive(Serialize)]
struct Row<'a> {
    label: &'a str,
    probe: &'a str,
    #[serde(flatten)]
    result: Summary,
    #[serde(flatten)]
    slowdown: Slowdown,
    prediction: Forecast,
}

impl History {
    pub fn run(self) -> anyhow::Result<()> {
        let probe = self.probe.as_deref().map(digest_of_file).transpose()?;
        let path = self.history.path()?;
        // A node is judged against all that is known of its probe, whatever is then shown.
        let entries = history::History::open(&path)?.entries(probe.as_deref())?;
        let slowdowns = slowdown::find_by_scenario(&entries);
        let nodes = (!self.node.is_empty()).then(|| hosts::parse(&self.node)).transpose()?;
        let nodes: Option<HashSet<_>> = nodes.map(|all| all.into_iter().map(|h| h.name).collect());
        let wanted = |((record, _), slowdown): &(&Entry, Slowdown)| {
            let age = record.measured_at.elapsed().unwrap_or_default();
            self.label.as_ref().is_none_or(|label| *label == record.label)
                && nodes.as_ref().is_none_or(|nodes| nodes.contains(&record.node))
                && self.since.is_none_or(|since| age <= since)
                && (!self.slow || *slowdown != Slowdown::default())
        };
        let rows = entries.iter().zip(slowdowns).filter(wanted);
        let rows = rows.map(|((record, outlook), slowdown)| Row {
            label: &record.label,
            probe: &record.probe,
            result: Summary::of(record, outlook),
            slowdown,
            prediction: Forecast {
                prediction: record.prediction.clone(),
                outlook: outlook.clone(),
            },
        });
        let results: Vec<_> = rows.collect();
        if self.json {
            output::print_json(&Listing { results })
        } else if self.csv {
            output::print(csv(&results)?)
        } else if results.is_empty() {
            output::say(format_args!("no such results in {}", path.display()));
            Ok(())
        } else {
            output::print(table(&results))
        }
    }
}

fn csv(rows: &[Row]) -> std::io::Result<String> {
    let header = [
        &["label", "probe"][..],
        &RESULT_COLUMNS,
        &["slower_than_itself", "slower_than_twins"],
        &LAST_COLUMNS,
    ];
    let header = header.concat().into_iter().map(String::from).collect();
    let cells = |row: &Row| {
        let Slowdown { slower_than_itself, slower_than_twins } = row.slowdown;
        let factors = [slower_than_itself, slower_than_twins]
            .map(|factor| factor.map(|factor| factor.to_string()).unwrap_or_default());
        [
            &[row.label.into(), row.probe.into()][..],
            &result_cells(&row.result),
            &factors,
            &last_cells(&row.result),
        ]
        .concat()
    };
    text::to_csv(&std::iter::once(header).chain(rows.iter().map(cells)).collect::<Vec<_>>())
}

fn table(rows: &[Row]) -> Table {
    let mut table = Table::new(&[
        "measured",
        "label",
        "probe",
        "node",
        ">predicted",
        ">95 % interval",
        ">× origin",
        ">quality",
        "",
    ]);
    for Row { label, probe, result, slowdown, prediction } in rows {
        let slower = |factor: Option<f64>, than| {
            factor.map(|factor| {
                format!("SLOW: {:.0} % more time than {than}", 100.0 * (factor - 1.0))
            })
        };
        let notes = [
            (result.scope() == Scope::Watched)
                .then(|| "a watched stretch, not the whole run".into()),
            Some(prediction.outlook.scenario.flags().join(" ")).filter(|flags| !flags.is_empty()),
            slower(slowdown.slower_than_itself, "before"),
            slower(slowdown.slower_than_twins, "its twins"),
            result.partial.then(|| "part of the probe".into()),
        ];
        table.row([
            &result.measured_at,
            label,
            &format_args!("{probe:.SHORT_DIGEST$}"),
            &result.node,
            &seconds(result.predicted_seconds),
            &interval(result.interval_seconds),
            &format_args!("{:.2}", result.ratio()),
            &quality(result),
            &notes.into_iter().flatten().collect::<Vec<_>>().join("; "),
        ]);
    }
    table
}
