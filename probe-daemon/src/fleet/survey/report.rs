//! What a survey found. As JSON, it is the document of `probe survey --json`, which `probe select` reads back.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::payload::ProbeFile;
use super::results::Target;
use crate::fleet::history::{Entry, Record};
use crate::fleet::hosts::NodeName;
use crate::fleet::link::Link;
use crate::fleet::ranking::{self, Estimate, Rank};
use crate::model::Scope;
use crate::predict::text::count;
use crate::predict::{Outlook, Prediction};

/// The first warning of every result for a watched stretch.
const STRETCH_WARNING: &str = "the time is of a watched stretch, not of the whole run; `probe advise` estimates the whole job";

#[derive(Debug, Serialize, Deserialize)]
pub struct Survey {
    pub probes: Vec<Ranking>,
    /// By cluster, as last measured.
    pub links: BTreeMap<String, Link>,
    /// The bytes of runner and probes that were sent from here to each node and gateway.
    pub bytes_sent: BTreeMap<String, u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Ranking {
    pub file: String,
    pub label: String,
    pub probe: String,
    pub origin_seconds: f64,
    /// Fastest first.
    pub nodes: Vec<Ranked>,
    pub failed: Vec<Failed>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Ranked {
    pub rank: usize,
    pub tied: bool,
    pub slots: Option<u32>,
    /// It came from the history.
    pub reused: bool,
    #[serde(flatten)]
    pub result: Summary,
    /// The node's whole `probe run --json` document, which `probe report` draws from.
    #[serde(default)]
    pub prediction: Option<Prediction>,
}

/// The figures of a [`Record`] that tables and exports show.
#[derive(Debug, Serialize, Deserialize)]
pub struct Summary {
    pub node: NodeName,
    pub cluster: String,
    pub cpu: String,
    pub cores: u32,
    pub predicted_seconds: f64,
    pub interval_seconds: [f64; 2],
    /// The origin's time over the predicted time.
    pub speed: f64,
    pub quality: f64,
    pub partial: bool,
    /// RFC 3339, in UTC.
    pub measured_at: String,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Failed {
    pub node: NodeName,
    pub cluster: String,
    pub error: String,
}

#[derive(Clone)]
pub(super) enum Outcome {
    Measured(Box<Entry>),
    Reused(Box<Entry>),
    Failed(String),
}

/// A survey, and the further keys of each prediction in it: by probe, and then in the order of its nodes.
pub(crate) struct Findings {
    pub survey: Survey,
    pub outlooks: Vec<Vec<Outlook>>,
}

impl Findings {
    /// Those keys join each node's prediction, and the most useful stand beside its other figures too.
    pub fn to_json(&self) -> serde_json::Result<Value> {
        let mut document = serde_json::to_value(&self.survey)?;
        for (probe, outlooks) in self.outlooks.iter().enumerate() {
            for (node, outlook) in outlooks.iter().enumerate() {
                let node = &mut document["probes"][probe]["nodes"][node];
                let keys = serde_json::to_value(outlook)?;
                for (key, value) in keys.as_object().into_iter().flatten() {
                    node["prediction"][key] = value.clone();
                }
                for key in ["mean_interval_seconds", "idle_seconds", "copies", "jobs_per_hour"] {
                    node[key] = keys[key].clone();
                }
            }
        }
        Ok(document)
    }

    pub fn from_json(text: &str) -> serde_json::Result<Self> {
        let document: Value = serde_json::from_str(text)?;
        let each = |list: &Value| list.as_array().cloned().unwrap_or_default();
        let outlook = |node: &Value| Outlook::deserialize(&node["prediction"]).unwrap_or_default();
        let of_probe = |probe: &Value| each(&probe["nodes"]).iter().map(outlook).collect();
        let outlooks = each(&document["probes"]).iter().map(of_probe).collect();
        Ok(Self { survey: serde_json::from_str(text)?, outlooks })
    }
}

impl Summary {
    /// Its warnings also say if the time is for one of several jobs, or for some of the cores.
    pub(crate) fn of(record: &Record, outlook: &Outlook) -> Self {
        let mut summary = Self::from(record);
        let cores = count(summary.cores as usize, "core");
        summary.warnings.extend(match outlook.copies.filter(|&copies| copies > 1) {
            Some(copies) => Some(format!("the time is of one job among {copies} on {cores}")),
            None => outlook.scenario.cores.map(|_| format!("the time is for {cores}")),
        });
        summary
    }

    pub(crate) fn scope(&self) -> Scope {
        let is_stretch = self.warnings.first().is_some_and(|first| first == STRETCH_WARNING);
        if is_stretch { Scope::Watched } else { Scope::WholeRun }
    }

    /// The predicted time over the origin's, as `probe run` states it.
    pub(crate) fn ratio(&self) -> f64 {
        self.speed.recip()
    }
}

impl From<&Record> for Summary {
    fn from(record: &Record) -> Self {
        let prediction = &record.prediction;
        let stretch = (prediction.scope == Scope::Watched).then(|| STRETCH_WARNING.to_owned());
        Self {
            node: record.node.clone(),
            cluster: record.cluster.clone(),
            cpu: prediction.target.cpu.clone(),
            cores: prediction.target.cores,
            predicted_seconds: prediction.predicted_seconds,
            interval_seconds: prediction.interval_seconds,
            speed: prediction.ratio.recip(),
            quality: prediction.quality,
            partial: record.partial,
            measured_at: humantime::format_rfc3339_seconds(record.measured_at).to_string(),
            warnings: stretch.into_iter().chain(prediction.warnings.iter().cloned()).collect(),
        }
    }
}

impl Ranking {
    pub(super) fn new(
        probe: &ProbeFile,
        outcomes: Vec<(&Target, Outcome)>,
        by_idle: bool,
    ) -> (Self, Vec<Outlook>) {
        let mut measured = Vec::new();
        let mut failed = Vec::new();
        for (Target { host, cluster, .. }, outcome) in outcomes {
            match outcome {
                Outcome::Measured(record) => measured.push((record, host.slots, false)),
                Outcome::Reused(record) => measured.push((record, host.slots, true)),
                Outcome::Failed(error) => {
                    failed.push(Failed {
                        node: host.name.clone(),
                        cluster: cluster.clone(),
                        error,
                    });
                }
            }
        }
        // Machines are compared by their means, in which the luck of one run is no reason for a tie.
        let estimate = |(Record { prediction, .. }, outlook): &Entry| {
            let seconds =
                outlook.idle_seconds.filter(|_| by_idle).unwrap_or(prediction.predicted_seconds);
            let interval = outlook.mean_interval_seconds.unwrap_or(prediction.interval_seconds);
            let for_each_job = seconds / f64::from(outlook.copies.unwrap_or(1).max(1));
            let scale = for_each_job / prediction.predicted_seconds;
            Estimate { seconds: for_each_job, interval: interval.map(|end| end * scale) }
        };
        measured.sort_by(|a, b| estimate(&a.0).seconds.total_cmp(&estimate(&b.0).seconds));
        let ranks = ranking::rank(&measured.iter().map(|m| estimate(&m.0)).collect::<Vec<_>>());
        let nodes = measured.into_iter().zip(ranks).map(|((entry, slots, reused), rank)| {
            let (Rank { place, tied }, (record, outlook)) = (rank, *entry);
            let slots = outlook.scenario.copies.and(outlook.copies).or(slots);
            let (result, prediction) = (Summary::of(&record, &outlook), Some(record.prediction));
            (Ranked { rank: place, tied, slots, reused, result, prediction }, outlook)
        });
        let (nodes, outlooks) = nodes.unzip();
        let ranking = Self {
            file: probe.path.to_string_lossy().into_owned(),
            label: probe.label.clone(),
            probe: probe.digest.clone(),
            origin_seconds: probe.manifest.origin_seconds,
            nodes,
            failed,
        };
        (ranking, outlooks)
    }
}
