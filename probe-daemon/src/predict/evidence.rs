//! Sorts the timed windows by phase, and gives each the share of its phase that it speaks for.

use std::collections::HashMap;

use statrs::statistics::Statistics;

use super::correction::{self, Sample};
use super::regression::Ends;
use super::sharing::Sharing;
use super::{Case, Constants, LEAST_QUALITY, PredictError, warnings};
use crate::model::{Manifest, Verification, WindowEntry, WindowTiming, Work, shares_of_phase};

const FILE_ENDS_EARLY: &str = "the file ends early";
const NO_WINDOW: &str = "the probe holds no window for it";

/// A window that verified.
#[derive(Debug, Clone, Copy)]
pub struct Verified {
    /// An index into the manifest's windows.
    pub window: usize,
    /// Its place in its phase, which the windows of one snapshot have in common, and its share of the phase.
    pub position: f64,
    pub share: f64,
    /// `T_new / T_off`, corrected to its phase's mix of code.
    pub ratio: f64,
    pub verification: Verification,
    pub work: Option<Work>,
    /// Whether its threads keep waiting for each other.
    pub in_lockstep: bool,
}

/// The verified windows of one snapshot, which lie too close together to be independent samples of their phase.
#[derive(Debug, Clone, Copy)]
pub struct Snapshot {
    pub share: f64,
    /// Their mean, and the variance that their own scatter leaves in its logarithm.
    pub ratio: f64,
    pub variance: f64,
}

/// A window that did not verify.
#[derive(Debug, Clone)]
pub struct Failure {
    /// The share of its phase that it would have spoken for.
    pub share: f64,
    pub reason: String,
}

#[derive(Debug, Clone)]
pub struct PhaseEvidence {
    pub weight: f64,
    /// How many windows the manifest lists.
    pub windows: usize,
    /// In the order of the run.
    pub verified: Vec<Verified>,
    pub failures: Vec<Failure>,
    /// Why no window verified, when none did.
    pub gap: Option<String>,
}

#[derive(Debug, Clone)]
pub struct Evidence {
    pub phases: Vec<PhaseEvidence>,
    /// How many of the manifest's windows never arrived.
    pub missing_windows: usize,
    /// The percentage of the run that the verified windows speak for.
    pub quality: f64,
    pub ends: Ends,
    /// At the origin, and on the target.
    pub sharing: [Option<Sharing>; 2],
}

impl Evidence {
    pub fn gather(case: &Case, constants: &Constants) -> Result<Self, PredictError> {
        case.check()?;
        let (manifest, ends) = (&case.manifest, Ends::fit(case, constants));
        let mut timings = vec![None; manifest.windows.len()];
        case.measurement.windows.iter().for_each(|timing| timings[timing.window] = Some(timing));
        let verified = verified_windows(manifest, &timings, &ends);
        let total: f64 = manifest.phases.iter().map(|phase| phase.weight.0).sum();
        let phases = manifest.phases.iter().enumerate().map(|(index, phase)| {
            let listed = manifest.windows.iter().zip(&timings).filter(|(w, _)| w.phase == index);
            let arrived = listed.clone().filter_map(|(entry, &timing)| Some((entry, timing?)));
            let mut seen = PhaseEvidence::new(
                phase.weight.0 / total,
                listed.count(),
                arrived.collect(),
                &verified,
            );
            seen.gap = seen.verified.is_empty().then(|| match seen.failures.first() {
                Some(failure) => failure.reason.clone(),
                None if seen.windows > 0 => FILE_ENDS_EARLY.into(),
                None => phase.gap.clone().unwrap_or_else(|| NO_WINDOW.into()),
            });
            seen
        });
        let missing_windows = timings.iter().filter(|timing| timing.is_none()).count();
        let phases = phases.collect();
        let mut evidence = Self { phases, missing_windows, quality: 0.0, ends, sharing: [None; 2] };
        // Rounded, so that weights which sum to 1 give exactly 100.
        let quality = ((evidence.covered() - case.fit.skipped).max(0.0) * 1e8).round() / 1e6;
        if quality < LEAST_QUALITY {
            return Err(PredictError::LowQuality { quality, reasons: warnings::losses(&evidence) });
        }
        let shares = || evidence.windows().map(|(share, it)| (it.window, share));
        let timings = [
            case.origin.as_ref().map(|it| &it.timings),
            case.target.as_ref().map(|it| &it.timings),
        ];
        (evidence.quality, evidence.sharing) =
            (quality, timings.map(|it| Sharing::of(it?, shares())));
        Ok(evidence)
    }

    /// The weight of the phases that have a verified window.
    pub fn covered(&self) -> f64 {
        let covered = self.phases.iter().filter(|phase| phase.gap.is_none());
        // The `sum` of nothing is -0, which prints with its sign.
        covered.fold(0.0, |sum, phase| sum + phase.weight)
    }

    /// The weight of the other phases, and of what failed windows stood for in the covered ones.
    pub fn unseen(&self) -> f64 {
        let unseen = |phase: &PhaseEvidence| match phase.gap {
            Some(_) => phase.weight,
            None => phase.weight * phase.failures.iter().map(|failure| failure.share).sum::<f64>(),
        };
        self.phases.iter().map(unseen).sum()
    }

    /// The verified windows, each with the share of the covered time that it speaks for.
    pub fn windows(&self) -> impl Iterator<Item = (f64, &Verified)> {
        let covered = self.covered();
        self.phases.iter().flat_map(move |phase| {
            phase.verified.iter().map(move |window| (phase.weight * window.share / covered, window))
        })
    }

    /// The mean of a figure over the verified windows, by those shares.
    pub fn weighted(&self, figure: impl Fn(&Verified) -> f64) -> f64 {
        self.windows().map(|(share, window)| share * figure(window)).sum()
    }

    /// The ratio of each stage that has several windows, over the whole run's.
    pub fn stage_ratios(&self, case: &Case) -> HashMap<u32, f64> {
        let mut stages = HashMap::<u32, Vec<_>>::new();
        for (share, window) in self.windows() {
            if let Some(stage) = case.origin.as_ref().and_then(|it| it.windows[window.window].stage)
            {
                stages.entry(stage).or_default().push((share, window.ratio));
            }
        }
        stages.retain(|_, windows| windows.len() > 1 && windows.iter().any(|it| it.0 > 0.0));
        let overall = self.weighted(|window| window.ratio);
        let mean = |windows: Vec<(f64, f64)>| {
            windows.iter().map(|it| it.0 * it.1).sum::<f64>()
                / windows.iter().map(|it| it.0).sum::<f64>()
        };
        stages.into_iter().map(|(stage, windows)| (stage, mean(windows) / overall)).collect()
    }
}

/// The windows that have a usable timing, by their numbers, as yet without their shares.
fn verified_windows(
    manifest: &Manifest,
    timings: &[Option<&WindowTiming>],
    ends: &Ends,
) -> HashMap<usize, Verified> {
    let usable = |timing: &&&WindowTiming| timing.verification != Verification::Failed;
    let (timings, samples): (Vec<_>, Vec<_>) = (timings.iter().flatten().filter(usable))
        .filter_map(|timing| {
            let entry = &manifest.windows[timing.window];
            let ratio = ends.ratio(timing.window).filter(|ratio| ratio.is_normal())?;
            let phase = &manifest.phases[entry.phase].hot_spots;
            Some((timing, Sample { ratio, own: &entry.hot_spots, phase }))
        })
        .unzip();
    let verified = |(timing, ratio): (&&WindowTiming, f64)| {
        let &&WindowTiming { window, verification, work, turn_seconds, .. } = timing;
        let in_lockstep = turn_seconds.is_some();
        let position = manifest.windows[window].position;
        (window, Verified { window, position, share: 0.0, ratio, verification, work, in_lockstep })
    };
    timings.into_iter().zip(correction::corrected(&samples)).map(verified).collect()
}

impl PhaseEvidence {
    fn new(
        weight: f64,
        windows: usize,
        mut arrived: Vec<(&WindowEntry, &WindowTiming)>,
        by_window: &HashMap<usize, Verified>,
    ) -> Self {
        arrived.sort_by(|a, b| a.0.position.total_cmp(&b.0.position));
        let failed = arrived
            .iter()
            .zip(shares(&arrived))
            .filter(|((_, timing), _)| !by_window.contains_key(&timing.window));
        let failures = failed
            .map(|((_, timing), share)| Failure { share, reason: fault(timing).into() })
            .collect();
        arrived.retain(|(_, timing)| by_window.contains_key(&timing.window));
        let verified = (arrived.iter().zip(shares(&arrived)))
            .map(|((_, timing), share)| Verified { share, ..by_window[&timing.window] });
        Self { weight, windows, verified: verified.collect(), failures, gap: None }
    }

    /// The mean `T_new / T_off`, if a window verified.
    pub fn ratio(&self) -> Option<f64> {
        self.verified.iter().map(|window| window.share * window.ratio).reduce(|a, b| a + b)
    }

    pub fn snapshots(&self) -> Vec<Snapshot> {
        let of = |windows: &[Verified]| {
            let ratios = || windows.iter().map(|window| window.ratio);
            Snapshot {
                share: windows.iter().map(|window| window.share).sum(),
                ratio: ratios().mean(),
                // That of one window is NaN, and `max` makes it 0.
                variance: ratios().map(f64::ln).variance().max(0.0) / windows.len() as f64,
            }
        };
        self.verified.chunk_by(|a, b| a.position == b.position).map(of).collect()
    }

    /// The mean of one figure of the windows' work, if each has it.
    pub fn mean_work(&self, figure: impl Fn(Work, &Verified) -> Option<f64>) -> Option<f64> {
        let parts =
            self.verified.iter().map(|window| Some(window.share * figure(window.work?, window)?));
        parts.sum::<Option<f64>>().filter(|_| !self.verified.is_empty())
    }

    pub fn verification(&self) -> Verification {
        self.verified.iter().map(|window| window.verification).min().unwrap_or(Verification::Failed)
    }
}

/// Why a window has no ratio.
fn fault(timing: &WindowTiming) -> &str {
    match timing.verification {
        Verification::Failed => {
            timing.reason.as_deref().unwrap_or("the replay did not match the recording")
        }
        _ => "the window took no measurable time",
    }
}

/// For windows sorted by position: the part of the phase nearest to each. Windows at one position share theirs.
fn shares(windows: &[(&WindowEntry, &WindowTiming)]) -> Vec<f64> {
    shares_of_phase(windows.iter().map(|(entry, _)| entry.position))
}
