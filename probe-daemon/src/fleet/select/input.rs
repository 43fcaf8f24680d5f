//! Where the predictions come from: a survey's JSON, a CSV file, or the history.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use super::{Error, Fleet, Node};
use crate::events::{Silent, Subscriber};
use crate::fleet::history::{Entry, Record};
use crate::fleet::hosts::NodeName;
use crate::fleet::link::Link;
use crate::fleet::prices::{PRICE, Prices};
use crate::fleet::sheet::{Row, Sheet};
use crate::fleet::survey::{Findings, Summary, Survey};
use crate::fleet::text;
use crate::model::Scope;

const COLUMNS: [&str; 8] = [
    "node",
    "predicted_seconds",
    "low_seconds",
    "high_seconds",
    "cluster",
    "slots",
    "cores",
    PRICE,
];
/// The rest of what `survey --csv` and `history --csv` print.
#[rustfmt::skip]
const OWN_COLUMNS: &[&str] = &[
    "label", "probe", "rank", "tied", "cpu", "speed", "quality", "partial", "measured_at", "warnings",
    "reused", "error", "cost", "slower_than_itself", "slower_than_twins", "ratio", "scope",
    "idle_seconds", "copies", "jobs_per_hour",
];
/// The range of a believable time, in seconds.
const TIMES: std::ops::RangeInclusive<f64> = 1e-9..=1e12;

/// Reads JSON or CSV from a file, or from stdin for `-`. `label` picks one probe's predictions out of several.
pub fn read(path: &Path, label: Option<&str>) -> Result<Fleet, Error> {
    Input::read(path, label, &Silent).map(|input| input.fleet)
}

/// All that a file of predictions says.
pub(crate) struct Input {
    pub fleet: Fleet,
    pub prices: Prices,
    /// `Watched` if any of the times is of a watched stretch.
    pub scope: Scope,
    /// The nodes whose time is for one of several tasks at once, with the number of those.
    pub copies: HashMap<NodeName, u32>,
}

impl Input {
    /// `entries` hold one result for each node.
    pub fn of_history(entries: &[Entry], links: BTreeMap<String, Link>) -> Self {
        let (mut prices, mut copies, mut nodes) = (Prices::default(), HashMap::new(), Vec::new());
        for (record, outlook) in entries {
            let slots = outlook.scenario.copies.and(outlook.copies);
            prices.set_cores(record.node.as_str(), record.prediction.target.cores);
            copies.extend(slots.map(|slots| (record.node.clone(), slots)));
            nodes.push(node(record.into(), slots));
        }
        let scope = entries.first().map(|(record, _)| record.prediction.scope).unwrap_or_default();
        Self { fleet: Fleet { nodes, links, unmeasured: Vec::new() }, prices, scope, copies }
    }

    pub fn read(path: &Path, label: Option<&str>, events: &dyn Subscriber) -> Result<Self, Error> {
        let parse = |text: String| {
            let input = if text.trim_start().starts_with('{') {
                from_json(&text, label)?
            } else {
                from_csv(&text, label, events)?
            };
            Ok(Self { fleet: checked(input.fleet)?, ..input })
        };
        let text = text::read(path).map_err(|error| error.to_string());
        text.and_then(parse).map_err(|cause| Error::File { path: path.into(), cause })
    }
}

/// `records` hold one result for each node.
pub fn from_history(records: &[Record], links: BTreeMap<String, Link>) -> Fleet {
    let nodes = records.iter().map(|record| node(record.into(), None)).collect();
    Fleet { nodes, links, unmeasured: Vec::new() }
}

fn node(summary: Summary, slots: Option<u32>) -> Node {
    let Summary { node, cluster, predicted_seconds, interval_seconds, .. } = summary;
    Node { name: node, cluster, slots, seconds: predicted_seconds, interval_seconds }
}

fn checked(fleet: Fleet) -> Result<Fleet, String> {
    let mut seen = HashSet::new();
    for Node { name, seconds, interval_seconds: [low, high], slots, .. } in &fleet.nodes {
        if !seen.insert(name) {
            return Err(format!("{name} has two predictions; keep one, or pick one with --label"));
        }
        if !(TIMES.contains(seconds) && (0.0..=*seconds).contains(low) && seconds <= high) {
            return Err(format!("{name}'s time must be above 0 and inside its interval"));
        }
        if *slots == Some(0) {
            return Err(format!("{name} has no slots"));
        }
    }
    let unusable = |link: &Link| link.bytes_per_second <= 0.0 || link.round_trip_seconds < 0.0;
    match fleet.links.iter().find(|(_, link)| unusable(link)) {
        Some((cluster, _)) => {
            Err(format!("the link to {cluster} has an impossible rate or latency"))
        }
        None => Ok(fleet),
    }
}

fn from_json(text: &str, label: Option<&str>) -> Result<Input, String> {
    let Findings { survey: Survey { probes, links, .. }, outlooks } = Findings::from_json(text)
        .map_err(|error| format!("it is not the output of `probe survey --json`: {error}"))?;
    let labels: Vec<_> = probes.iter().map(|probe| format!("{:?}", probe.label)).collect();
    let mut probes = Vec::from_iter(probes.into_iter().zip(outlooks));
    probes.retain(|(probe, _)| label.is_none_or(|label| probe.label == label));
    let Ok([(ranking, outlooks)]) = <[_; 1]>::try_from(probes) else {
        return Err(format!("pick one of its probes with --label: {}", labels.join(", ")));
    };
    let mut predictions = ranking.nodes.iter().flat_map(|ranked| &ranked.prediction);
    let scope = predictions.next().map(|prediction| prediction.scope).unwrap_or_default();
    let copies = ranking.nodes.iter().zip(outlooks);
    let copies = copies
        .filter_map(|(it, outlook)| Some((it.result.node.clone(), outlook.copies?)))
        .collect();
    let fleet = Fleet {
        nodes: ranking.nodes.into_iter().map(|ranked| node(ranked.result, ranked.slots)).collect(),
        unmeasured: ranking.failed.into_iter().map(|failed| (failed.node, failed.error)).collect(),
        links,
    };
    Ok(Input { fleet, scope, prices: Prices::in_survey(text), copies })
}

fn from_csv(text: &str, label: Option<&str>, events: &dyn Subscriber) -> Result<Input, String> {
    let sheet = Sheet::find(text, &COLUMNS[..2]).ok_or(
        "it is neither a probe, a survey's JSON, nor CSV with the columns node and predicted_seconds",
    )?;
    sheet.unknown_columns(&COLUMNS, OWN_COLUMNS).into_iter().for_each(|words| events.notice(words));
    let (mut fleet, mut prices) = (Fleet::default(), Prices::default());
    let (mut scope, mut copies) = (Scope::WholeRun, HashMap::new());
    sheet.each_row(|row| {
        if label.is_some_and(|label| row.text("label") != Some(label)) {
            return Ok(());
        }
        let name = NodeName::try_from(row.node()?.to_owned()).map_err(|error| error.to_string())?;
        prices.add_row(name.host(), row)?;
        if row.text("scope").is_some_and(|cell| cell.eq_ignore_ascii_case("watched")) {
            scope = Scope::Watched;
        }
        copies.extend(row.count("copies")?.map(|count| (name.clone(), count)));
        add_row(&mut fleet, name, row)
    })?;
    Ok(Input { fleet, prices, scope, copies })
}

fn add_row(fleet: &mut Fleet, name: NodeName, row: &Row) -> Result<(), String> {
    let Some(seconds) = row.number("predicted_seconds")? else {
        fleet.unmeasured.push((name, row.text("error").unwrap_or("its cell is empty").into()));
        return Ok(());
    };
    let end = |column| Ok::<_, String>(row.number(column)?.unwrap_or(seconds));
    fleet.nodes.push(Node {
        cluster: row.text("cluster").unwrap_or(name.host()).into(),
        name,
        slots: row.count("slots")?,
        seconds,
        interval_seconds: [end("low_seconds")?, end("high_seconds")?],
    });
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn from_csv(text: &str, label: Option<&str>) -> Result<Fleet, String> {
        super::from_csv(text, label, &Silent).map(|input| input.fleet)
    }

    #[test]
    fn csv_reads_the_same_however_it_is_saved() {
        let clean = from_csv("node,predicted_seconds,slots\na,1.5,4\nb,2,\n", None).unwrap();
        assert_eq!((clean.nodes[0].seconds, clean.nodes[0].slots), (1.5, Some(4)));
        for text in [
            "sep=;\nNode;Predicted seconds;Slots\na;1.5;4.0\n;;\nb;2\n",
            "Our nodes\n\nslots\tnode\tpredicted_seconds\t\n4\t\"a\"\t 1.5\t\n# new\n\tb\t2e0\t\n",
        ] {
            assert_eq!(from_csv(text, None).unwrap().nodes, clean.nodes, "{text}");
        }
    }

    #[test]
    fn a_label_that_starts_like_a_comment_is_read_back() {
        let rows = [["label", "node", "predicted_seconds"], ["#1", "a", "2"]];
        let csv = text::to_csv(&rows.map(|row| row.map(String::from).to_vec())).unwrap();
        assert_eq!(from_csv(&csv, Some("#1")).unwrap().nodes[0].seconds, 2.0);
    }

    #[test]
    fn an_ambiguous_row_is_refused_by_name() {
        for (rows, complaint) in [
            ("a,\"1,5\"", "line 2: predicted_seconds is \"1,5\""),
            ("a,1,5", "line 2: it has more cells"),
            ("a,NaN", "line 2"),
            ("a,0", "above 0"),
            ("a,1\na,2", "two predictions"),
            ("a,1\nTotal,1", "line 3: it looks like a row of totals"),
            ("a b,1", "not a host name"),
        ] {
            let error =
                from_csv(&format!("node,predicted_seconds\n{rows}"), None).and_then(checked);
            assert!(error.unwrap_err().contains(complaint), "{rows}");
        }
    }
}
