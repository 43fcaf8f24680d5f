//! Keeps what is known of each node so far. A result goes into the history as soon as it arrives.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::SystemTime;

use super::plan::Plan;
use super::report::{Findings, Outcome, Ranking, Survey};
use super::transfer::Traffic;
use crate::fleet::history::{self, History, Record};
use crate::fleet::hosts::{Host, NodeName};
use crate::fleet::link::Link;
use crate::predict::Forecast;

/// The evidence for a link that was measured on its own, which outweighs the bytes of any transfer.
const MEASURED: u64 = u64::MAX;

pub struct Target {
    pub host: Host,
    /// See [`Record::address`].
    pub address: String,
    /// Nodes of one cluster share a link.
    pub cluster: String,
}

struct Entry {
    target: Target,
    /// What it is waiting for, should the survey end first.
    stage: String,
    /// One for each probe.
    outcomes: Vec<Option<Outcome>>,
}

pub struct Results<'a> {
    plan: &'a Plan<'a>,
    history: &'a History,
    entries: RefCell<Vec<Entry>>,
    answered: Cell<u64>,
    bytes_sent: RefCell<BTreeMap<String, u64>>,
    /// Each cluster's link, and how much evidence there is for it.
    links: RefCell<BTreeMap<String, (Link, u64)>>,
}

impl<'a> Results<'a> {
    pub fn new(plan: &'a Plan<'a>, history: &'a History) -> Self {
        Self {
            plan,
            history,
            entries: RefCell::default(),
            answered: Cell::new(0),
            bytes_sent: RefCell::default(),
            links: RefCell::default(),
        }
    }

    /// Adds a node, with whatever fresh results the history has for it, and returns its index.
    pub fn enter(&self, target: Target) -> Result<usize, history::Error> {
        let mut outcomes = Vec::new();
        for probe in self.plan.probes {
            let (node, max_age) = (&target.host.name, self.plan.options.max_age);
            let mut fresh =
                self.history.fresh_entries(&probe.digest, node, &target.address, max_age)?;
            fresh.retain(|(_, outlook)| outlook.scenario == *self.plan.scenario);
            let mut reused = fresh.first().cloned();
            if let Some((record, outlook)) = &mut reused {
                record.label.clone_from(&probe.label);
                if !fresh.iter().any(|(known, _)| known.label == probe.label) {
                    self.history.add_with(record, outlook)?;
                }
                self.answered.update(|count| count + 1);
            }
            outcomes.push(reused.map(|entry| Outcome::Reused(Box::new(entry))));
        }
        let mut entries = self.entries.borrow_mut();
        entries.push(Entry { target, stage: "waiting for its turn".into(), outcomes });
        Ok(entries.len() - 1)
    }

    pub fn name(&self, node: usize) -> NodeName {
        self.entries.borrow()[node].target.host.name.clone()
    }

    /// The probes that the node has yet to run.
    pub fn pending(&self, node: usize) -> Vec<usize> {
        let outcomes = &self.entries.borrow()[node].outcomes;
        (0..outcomes.len()).filter(|&probe| outcomes[probe].is_none()).collect()
    }

    pub fn has_result(&self, node: usize) -> bool {
        self.entries.borrow()[node]
            .outcomes
            .iter()
            .flatten()
            .any(|it| !matches!(it, Outcome::Failed(_)))
    }

    pub fn stage(&self, node: usize, stage: &str) {
        self.entries.borrow_mut()[node].stage = stage.into();
        self.show_progress();
    }

    pub fn record(&self, node: usize, probe: usize, forecast: Forecast, partial: bool) {
        let Forecast { prediction, outlook } = forecast;
        let record = {
            let (target, probe) = (&self.entries.borrow()[node].target, &self.plan.probes[probe]);
            Record {
                measured_at: SystemTime::now(),
                probe: probe.digest.clone(),
                label: probe.label.clone(),
                node: target.host.name.clone(),
                address: target.address.clone(),
                cluster: target.cluster.clone(),
                partial,
                prediction,
            }
        };
        self.warn_if_unsaved(self.history.add_with(&record, &outlook));
        self.set_outcome(node, probe, Outcome::Measured(Box::new((record, outlook))));
    }

    pub fn fail(&self, node: usize, probe: usize, why: &str) {
        self.set_outcome(node, probe, Outcome::Failed(why.into()));
    }

    pub fn fail_rest(&self, node: usize, why: &str) {
        self.pending(node).into_iter().for_each(|probe| self.fail(node, probe, why));
    }

    fn set_outcome(&self, node: usize, probe: usize, outcome: Outcome) {
        self.entries.borrow_mut()[node].outcomes[probe] = Some(outcome);
        self.answered.update(|count| count + 1);
        self.show_progress();
    }

    fn show_progress(&self) {
        let total = self.entries.borrow().len() * self.plan.probes.len();
        self.plan.events.progress("surveying", self.answered.get(), Some(total as u64));
    }

    /// A history that cannot be written is no reason to lose the survey too.
    fn warn_if_unsaved(&self, saved: Result<(), history::Error>) {
        if let Err(error) = saved {
            self.plan.events.notice(format!("a result is not saved: {error}"));
        }
    }

    /// Notes what was sent to `host`, and what that showed of its cluster's link.
    pub fn traffic(&self, host: &str, cluster: &str, traffic: Traffic) {
        *self.bytes_sent.borrow_mut().entry(host.into()).or_default() += traffic.delivered;
        if let Some((link, evidence)) = traffic.link() {
            self.offer_link(cluster, link, evidence);
        }
    }

    /// Notes a link that was measured on its own.
    pub fn measured_link(&self, cluster: &str, traffic: Traffic) {
        if let Some((link, _)) = traffic.link() {
            self.offer_link(cluster, link, MEASURED);
        }
    }

    fn offer_link(&self, cluster: &str, link: Link, evidence: u64) {
        let mut links = self.links.borrow_mut();
        if links.get(cluster).is_none_or(|&(_, known)| known < evidence) {
            links.insert(cluster.into(), (link, evidence));
        }
    }

    /// Ranks the nodes, perhaps `by_idle` time. One that has not answered has failed, at the stage that it reached.
    pub fn close(self, by_idle: bool) -> Result<Findings, history::Error> {
        let mut links = self.history.links()?;
        for (cluster, (link, evidence)) in self.links.take() {
            let estimated = evidence != MEASURED;
            let stored = self.history.offer_link(&cluster, link, estimated);
            if !estimated || matches!(stored, Ok(true)) || !links.contains_key(&cluster) {
                links.insert(cluster, link);
            }
            self.warn_if_unsaved(stored.map(drop));
        }
        let entries = self.entries.take();
        let clusters: std::collections::HashSet<_> =
            entries.iter().map(|entry| &entry.target.cluster).collect();
        links.retain(|cluster, _| clusters.contains(cluster));

        let stopped = self.plan.stopped().unwrap_or("the survey ended");
        let ranking = |(index, probe)| {
            let outcomes = entries.iter().map(|entry: &Entry| {
                let outcome: &Option<_> = &entry.outcomes[index];
                let unfinished = || Outcome::Failed(format!("{stopped} while {}", entry.stage));
                (&entry.target, outcome.clone().unwrap_or_else(unfinished))
            });
            Ranking::new(probe, outcomes.collect(), by_idle)
        };
        let (probes, outlooks) = self.plan.probes.iter().enumerate().map(ranking).unzip();
        Ok(Findings {
            survey: Survey { probes, links, bytes_sent: self.bytes_sent.take() },
            outlooks,
        })
    }
}
