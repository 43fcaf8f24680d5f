//! What a survey found. As JSON, it is the document of `probe survey --json`, which `probe select` reads back.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::payload::ProbeFile;
use super::results::Target;
use crate::fleet::history::Record;
use crate::fleet::hosts::NodeName;
use crate::fleet::link::Link;
use crate::fleet::ranking::{self, Estimate, Rank};
use crate::model::Scope;
use crate::predict::Prediction;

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
    Measured(Box<Record>),
    Reused(Box<Record>),
    Failed(String),
}

impl Outcome {
    pub fn record(&self) -> Option<&Record> {
        match self {
            Self::Measured(record) | Self::Reused(record) => Some(record),
            Self::Failed(_) => None,
        }
    }
}

impl Summary {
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
    pub(super) fn new(probe: &ProbeFile, outcomes: Vec<(&Target, Outcome)>) -> Self {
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
        let estimate = |record: &Record| Estimate::from(&record.prediction);
        measured.sort_by(|a, b| estimate(&a.0).seconds.total_cmp(&estimate(&b.0).seconds));
        let ranks = ranking::rank(&measured.iter().map(|m| estimate(&m.0)).collect::<Vec<_>>());
        let nodes = measured.into_iter().zip(ranks).map(|((record, slots, reused), rank)| {
            let Rank { place, tied } = rank;
            let (result, prediction) = (Summary::from(&*record), Some(record.prediction));
            Ranked { rank: place, tied, slots, reused, result, prediction }
        });
        Self {
            file: probe.path.to_string_lossy().into_owned(),
            label: probe.label.clone(),
            probe: probe.digest.clone(),
            origin_seconds: probe.manifest.origin_seconds,
            nodes: nodes.collect(),
            failed,
        }
    }
}
