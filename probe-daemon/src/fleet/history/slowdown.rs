//! Finds nodes that have become slower than they were, or than machines like them.

use std::collections::HashMap;

use serde::Serialize;

use super::{Entry, Record};
use crate::fleet::hosts::NodeName;
use crate::fleet::ranking::Estimate;

/// A smaller slowdown is not worth a flag, however sure it is.
const THRESHOLD: f64 = 1.10;
/// Twins report slightly different memory sizes, since their firmware reserves different amounts.
const MEMORY_STEPS_PER_DOUBLING: f64 = 2.0;

/// A result's time over a baseline's, where it is surely and notably more.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Slowdown {
    /// Against the median of the node's earlier results.
    pub slower_than_itself: Option<f64>,
    /// Against the median of the latest results of nodes with its CPU, cores and memory.
    pub slower_than_twins: Option<f64>,
}

/// Judges each of `records`, which are newest first. Only a node's latest result for a probe can be flagged.
pub fn find(records: &[Record]) -> Vec<Slowdown> {
    let mut by_node: HashMap<_, Vec<&Record>> = HashMap::new();
    // A prefix of a probe times other windows than the whole, so it is no fair comparison.
    for record in records.iter().filter(|record| !record.partial) {
        by_node.entry(subject(record)).or_default().push(record);
    }
    let mut twins: HashMap<_, Vec<&Record>> = HashMap::new();
    for results in by_node.values() {
        twins.entry(kind(results[0])).or_default().push(results[0]);
    }
    let typical: HashMap<_, _> = twins.into_iter().map(|(kind, all)| (kind, median(all))).collect();

    let judge = |record: &Record| {
        let results = by_node.get(&subject(record))?;
        let earlier = results.iter().copied().filter(|r| r.measured_at < record.measured_at);
        (results[0].measured_at == record.measured_at).then(|| Slowdown {
            slower_than_itself: factor(record, median(earlier.collect())),
            slower_than_twins: factor(record, typical.get(&kind(record)).copied().flatten()),
        })
    };
    records.iter().map(|record| judge(record).unwrap_or_default()).collect()
}

/// The same, comparing only results for the same use of a node, and by the interval of their mean.
pub(crate) fn find_by_scenario(entries: &[Entry]) -> Vec<Slowdown> {
    let apart = |(record, outlook): &Entry| {
        let mut record =
            Record { probe: format!("{} {:?}", record.probe, outlook.scenario), ..record.clone() };
        let interval = &mut record.prediction.interval_seconds;
        *interval = outlook.mean_interval_seconds.unwrap_or(*interval);
        record
    };
    find(&Vec::from_iter(entries.iter().map(apart)))
}

fn subject(record: &Record) -> (&str, &NodeName, &str) {
    (&record.probe, &record.node, &record.address)
}

/// What twins have in common.
fn kind(record: &Record) -> (&str, &str, u32, i64) {
    let machine = &record.prediction.target;
    let memory = ((machine.memory_bytes as f64).log2() * MEMORY_STEPS_PER_DOUBLING).round();
    (&record.probe, &machine.cpu, machine.cores, memory as i64)
}

/// Of an even number, the faster middle one: the slower of two twins is compared with the other.
fn median(records: Vec<&Record>) -> Option<Estimate> {
    let mut estimates: Vec<Estimate> = records.iter().map(|r| (&r.prediction).into()).collect();
    estimates.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    estimates.get(estimates.len().checked_sub(1)? / 2).copied()
}

fn factor(record: &Record, baseline: Option<Estimate>) -> Option<f64> {
    let (now, baseline) = (Estimate::from(&record.prediction), baseline?);
    Some(now.seconds / baseline.seconds)
        .filter(|&factor| factor >= THRESHOLD && now.surely_slower_than(baseline))
}

#[cfg(test)]
mod tests {
    use super::super::tests::result;
    use super::*;

    /// The flagged records: their places, and their factors against themselves and their twins.
    fn flags(records: &[Record]) -> Vec<(usize, Option<f64>, Option<f64>)> {
        let flagged =
            find(records).into_iter().enumerate().filter(|(_, s)| *s != Slowdown::default());
        flagged.map(|(place, s)| (place, s.slower_than_itself, s.slower_than_twins)).collect()
    }

    #[test]
    fn a_node_is_flagged_against_its_past_until_it_recovers() {
        let past = [result("a", 2, 150.0), result("a", 3, 100.0), result("a", 4, 100.0)];
        assert_eq!(flags(&past), [(0, Some(1.5), None)]);
        assert_eq!(flags(&[&[result("a", 1, 105.0)], &past[..]].concat()), []);
    }

    #[test]
    fn only_machines_of_one_kind_are_twins() {
        let mut records = [result("a", 1, 100.0), result("b", 1, 125.0), result("old", 1, 300.0)];
        records[2].prediction.target.cpu = "an older model".into();
        assert_eq!(flags(&records), [(1, None, Some(1.25))]);
    }

    #[test]
    fn an_unsure_or_partial_result_raises_no_flag() {
        let mut records = [result("a", 1, 150.0), result("a", 2, 100.0)];
        records[0].partial = true;
        assert_eq!(flags(&records), []);
        records[0].partial = false;
        records[0].prediction.interval_seconds = [90.0, 210.0];
        assert_eq!(flags(&records), []);
    }
}
