//! Shows a survey, and the parts of a result that the history shows too.

use std::fmt::Write;
use std::iter::repeat;

use super::costs;
use crate::cli::output::one_line;
use crate::cli::tables::Table;
use crate::fleet::prices::{PRICE, Prices};
use crate::fleet::survey::{Findings, Ranked, Ranking, Summary};
use crate::fleet::{hosts, text};
use crate::model::Scope;
use crate::predict::Outlook;
use crate::predict::text::seconds;

#[rustfmt::skip]
pub const RESULT_COLUMNS: [&str; 12] = [
    "node", "cluster", "cpu", "cores", "predicted_seconds", "low_seconds", "high_seconds",
    "speed", "quality", "partial", "measured_at", "warnings",
];

pub fn result_cells(result: &Summary) -> [String; RESULT_COLUMNS.len()] {
    let [low, high] = result.interval_seconds;
    [
        result.node.to_string(),
        result.cluster.clone(),
        result.cpu.clone(),
        result.cores.to_string(),
        result.predicted_seconds.to_string(),
        low.to_string(),
        high.to_string(),
        result.speed.to_string(),
        result.quality.to_string(),
        result.partial.to_string(),
        result.measured_at.clone(),
        result.warnings.join("; "),
    ]
}

/// These come last, so that the columns before them keep their places.
pub const LAST_COLUMNS: [&str; 2] = ["ratio", "scope"];

const OUTLOOK_COLUMNS: [&str; 3] = ["idle_seconds", "copies", "jobs_per_hour"];
/// The idle time is shown if the load adds this much to it.
const NOTABLE_LOAD: f64 = 1.05;

pub fn last_cells(result: &Summary) -> [String; LAST_COLUMNS.len()] {
    let scope = if result.scope() == Scope::Watched { "watched" } else { "whole_run" };
    [result.ratio().to_string(), scope.into()]
}

pub fn interval([low, high]: [f64; 2]) -> String {
    format!("{} to {}", seconds(low), seconds(high))
}

pub fn quality(result: &Summary) -> String {
    format!("{:.0} %", result.quality.floor())
}

pub fn json(findings: &Findings, prices: &Prices) -> serde_json::Result<serde_json::Value> {
    let mut document = findings.to_json()?;
    let rankings = document["probes"].as_array_mut().into_iter().flatten();
    for node in rankings.filter_map(|ranking| ranking["nodes"].as_array_mut()).flatten() {
        costs::add_to_json(node, "predicted_seconds", prices);
    }
    Ok(document)
}

pub fn csv(Findings { survey, outlooks }: &Findings, prices: &Prices) -> std::io::Result<String> {
    let header = [&["label", "rank", "tied"][..], &RESULT_COLUMNS, &["slots", "reused", "error"]];
    let header = [&header.concat()[..], &LAST_COLUMNS, &[PRICE, "cost"], &OUTLOOK_COLUMNS].concat();
    let mut rows = vec![header.iter().map(|&name| name.to_owned()).collect()];
    for (Ranking { label, nodes, failed, .. }, outlooks) in survey.probes.iter().zip(outlooks) {
        for (node @ Ranked { rank, tied, slots, reused, result, .. }, outlook) in
            nodes.iter().zip(outlooks)
        {
            let before = [label.clone(), rank.to_string(), tied.to_string()];
            let slots = slots.map(|slots| slots.to_string()).unwrap_or_default();
            let after = [slots, reused.to_string(), String::new()];
            let money = [prices.per_hour(result.node.as_str()), costs::cost(node, prices)];
            let further =
                [outlook.idle_seconds, outlook.copies.map(f64::from), outlook.jobs_per_hour];
            let numbers = money.into_iter().chain(further);
            let numbers =
                Vec::from_iter(numbers.map(|it| it.map(|it| it.to_string()).unwrap_or_default()));
            rows.push(
                [&before[..], &result_cells(result), &after, &last_cells(result), &numbers]
                    .concat(),
            );
        }
        for failed in failed {
            let cell = |&column: &&str| match column {
                "label" => label.clone(),
                "node" => failed.node.to_string(),
                "cluster" => failed.cluster.clone(),
                "error" => failed.error.clone(),
                _ => String::new(),
            };
            rows.push(header.iter().map(cell).collect());
        }
    }
    text::to_csv(&rows)
}

pub fn text(
    Findings { survey, outlooks }: &Findings,
    prices: &Prices,
) -> Result<String, std::fmt::Error> {
    let mut page = String::new();
    for (ranking, outlooks) in survey.probes.iter().zip(outlooks) {
        let (label, origin) = (one_line(&ranking.label), seconds(ranking.origin_seconds));
        let is_stretch = ranking.nodes.iter().any(|node| node.result.scope() == Scope::Watched);
        let stretch = if is_stretch { "a watched stretch of " } else { "" };
        writeln!(
            page,
            "{label}: {stretch}{origin} at the origin\n\n{}",
            table(ranking, outlooks, prices)
        )?;
        if let Some(plot) = costs::plot(ranking, prices) {
            writeln!(page, "{plot}")?;
        }
        let warnings = warnings(ranking);
        if !warnings.is_empty() {
            writeln!(page, "{}\n", warnings.join("\n"))?;
        }
    }
    let mut nodes = survey.probes.iter().flat_map(|ranking| &ranking.nodes).peekable();
    if nodes.peek().is_some() {
        if nodes.any(|node| node.tied) {
            writeln!(page, "Nodes marked = are tied: their intervals do not tell them apart.")?;
        }
        writeln!(page, "Predictions hold for the recorded input and thread count.")?;
    }
    Ok(page)
}

fn table(ranking: &Ranking, outlooks: &[Outlook], prices: &Prices) -> Table {
    let mut table = Table::new(&[
        ">rank",
        "node",
        "CPU",
        ">predicted",
        ">95 % interval",
        ">when idle?",
        ">jobs/hour?",
        ">× origin",
        ">quality",
        ">cost?",
        "mark?",
        "",
    ]);
    for (row, node @ Ranked { rank, tied, reused, result, .. }) in ranking.nodes.iter().enumerate()
    {
        let (cost, outlook) = (costs::cost(node, prices), &outlooks[row]);
        let idle =
            outlook.idle_seconds.filter(|idle| result.predicted_seconds > idle * NOTABLE_LOAD);
        let rate = outlook.scenario.copies.and(outlook.jobs_per_hour);
        let note = match (reused, result.partial) {
            (true, _) => format!("measured {}", result.measured_at),
            (_, true) => "part of the probe".into(),
            _ => String::new(),
        };
        table.row([
            &format_args!("{}{rank}", if *tied { "=" } else { "" }),
            &result.node,
            &result.cpu,
            &seconds(result.predicted_seconds),
            &interval(result.interval_seconds),
            &idle.map(seconds).unwrap_or_default(),
            &rate.map(|rate| format!("{rate:.1}")).unwrap_or_default(),
            &format_args!("{:.2}", result.ratio()),
            &quality(result),
            &cost.map(|cost| prices.money(cost)).unwrap_or_default(),
            &String::from_iter(cost.map(|_| costs::mark(row))),
            &note,
        ]);
    }
    for failed in &ranking.failed {
        table.row([&"-", &failed.node, &failed.error]);
    }
    table
}

/// Each kind of warning once, with the nodes that gave it. Warnings of a kind differ only in their figures.
fn warnings(ranking: &Ranking) -> Vec<String> {
    let mut kinds: Vec<(String, Vec<_>)> = Vec::new();
    let most = ranking.nodes.iter().map(|node| node.result.warnings.len()).max().unwrap_or(0);
    // Each node's first warning is its most important.
    for (place, Ranked { result, .. }) in (0..most).flat_map(|it| repeat(it).zip(&ranking.nodes)) {
        let Some(warning) = result.warnings.get(place) else { continue };
        let kind = warning.replace(|c: char| c.is_ascii_digit() || c == '.', "");
        match kinds.iter_mut().find(|known| known.0 == kind) {
            Some((_, given)) => given.push((result.node.as_str(), warning)),
            None => kinds.push((kind, vec![(result.node.as_str(), warning)])),
        }
    }
    let line = |given: &Vec<(&str, &String)>| {
        let (first, warning) = given[0];
        let nodes = hosts::compress(given.iter().map(|&(node, _)| node));
        let alike = given.iter().all(|&(_, other)| other == warning);
        let whose = if alike { String::new() } else { format!(" (figures for {first})") };
        format!("{nodes}: {}{whose}", one_line(warning))
    };
    kinds.iter().map(|(_, given)| line(given)).collect()
}
