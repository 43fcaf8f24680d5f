//! Names the time that a prediction cannot speak for, and whatever else could make it wrong.
//!
//! A warning is given only where it changes what the user should do or believe.

mod losses;
mod machine;

use serde::{Deserialize, Serialize};

pub use losses::{losses, trivial_gaps};

use super::estimate::Estimate;
use super::evidence::Evidence;
use super::text::{count, percent};
use super::{Case, Constants, ErrorModel, ErrorSource};
use crate::model::is_about_ending;

/// A part of the run earns a warning from this share on.
const NOTABLE_SHARE: f64 = 0.1;
/// A phase of this weight should have windows of more snapshots than this.
const HEAVY_PHASE: f64 = 0.2;
const FEW_WINDOWS: usize = 2;
/// The host is called unsteady if its drift alone gives the prediction this standard deviation.
const UNSTEADY: f64 = 0.06;

/// These names are released: the manual lists them, and programs go by them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum WarningCode {
    MemoryShort,
    LimitExceeded,
    OtherCommand,
    WatchedStretch,
    RunFailed,
    PartialFile,
    WindowsFailed,
    PhasesUnmeasured,
    FewWindows,
    LowerLevel,
    WiderVectors,
    FewerCoresThanAsked,
    PoolSize,
    ThreadsShareCores,
    UntriedCores,
    Contention,
    UnsteadyHost,
    KernelTime,
    Waiting,
    SlowDisk,
    Gpu,
    RemoteRanks,
    OlderProbe,
    RecorderNote,
    /// One of a later version's.
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Warning {
    pub code: WarningCode,
    pub text: String,
}

impl WarningCode {
    pub fn says(self, text: impl Into<String>) -> Warning {
        Warning { code: self, text: text.into() }
    }
}

/// A warning, and the share of the run that is at stake.
type Weighed = (f64, Warning);

pub struct Findings<'a> {
    pub case: &'a Case,
    pub evidence: &'a Evidence,
    pub estimate: &'a Estimate<'a>,
    pub errors: &'a ErrorModel,
}

impl Findings<'_> {
    /// The most important first: what stops the program, what makes the number one of something else, and then the rest
    /// by the share of the run that is at stake.
    pub fn warnings(&self) -> Vec<Warning> {
        let manifest = &self.case.manifest;
        let (missing, listed) = (self.evidence.missing_windows, manifest.windows.len());
        let partial = (missing > 0).then(|| {
            WarningCode::PartialFile.says(format!(
                "partial result: the file ends early, without {missing} of its {listed} windows"
            ))
        });
        let notes = |ending: bool, code: WarningCode| {
            let notes = manifest.notes.iter().filter(move |note| is_about_ending(note) == ending);
            notes.map(move |note| code.says(note))
        };
        let widened = losses::weighed(self.evidence).into_iter().map(|(share, loss)| {
            (share, loss.code.says(format!("{}; the interval is wider for it", loss.text)))
        });
        let of_cpu = self.case.fit.warnings.iter().map(|warning| (NOTABLE_SHARE, warning.clone()));
        let mut weighed = Vec::from_iter(widened.chain(of_cpu).chain(self.of_machine()));
        weighed.extend(self.few_windows().into_iter().chain(self.unsteady_host()));
        weighed.sort_by(|a, b| b.0.total_cmp(&a.0));
        (self.memory().into_iter().chain(notes(true, WarningCode::RunFailed)).chain(partial))
            .chain(self.fewer_cores_than_asked())
            .chain(weighed.into_iter().map(|(_, warning)| warning))
            .chain(notes(false, WarningCode::RecorderNote))
            .collect()
    }

    fn few_windows(&self) -> Option<Weighed> {
        let phases = self.evidence.phases.iter().enumerate();
        let (number, phase) = phases
            .filter(|(_, it)| it.weight >= HEAVY_PHASE)
            .find(|(_, phase)| (1..=FEW_WINDOWS).contains(&phase.snapshots().len()))?;
        let (windows, snapshots) = (phase.verified.len(), phase.snapshots().len());
        let source = if windows > snapshots {
            format!(" of only {}", count(snapshots, "snapshot"))
        } else {
            String::new()
        };
        let text = format!(
            "phase {number}, {} of the run, rests on {}{source}; a longer run, a higher --max-overhead or a larger probe gives it more",
            percent(phase.weight),
            count(windows, "window"),
        );
        Some((NOTABLE_SHARE / 2.0, WarningCode::FewWindows.says(text)))
    }

    fn unsteady_host(&self) -> Option<Weighed> {
        let deviation = [ErrorSource::Drift, ErrorSource::Neighbours]
            .map(|source| self.errors.variance_from(source, Constants::fitted()))
            .iter()
            .sum::<f64>()
            .sqrt();
        let ends = &self.evidence.ends;
        let (place, remedy) = if ends.target.unsteadiness() >= ends.origin.unsteadiness() {
            ("this machine", "a longer --budget narrows it")
        } else {
            ("the origin", "recording on a quieter machine narrows it")
        };
        let text = format!(
            "the speed of {place} kept changing, as it does when other tenants share its cores; that widens the interval, and {remedy}"
        );
        (deviation >= UNSTEADY).then(|| (deviation, WarningCode::UnsteadyHost.says(text)))
    }
}
