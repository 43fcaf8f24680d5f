//! Sorts the timed windows by phase, and gives each the share of its phase that it speaks for.

use std::collections::HashMap;

use super::PredictError;
use super::correction::{self, Sample};
use super::neighbours::Neighbours;
use super::sharing::{self, Sharing};
use crate::model::{
    Manifest, Measurement, Verification, WindowEntry, WindowTiming, Work, shares_of_phase,
};

const FILE_ENDS_EARLY: &str = "the file ends early";
const NO_WINDOW: &str = "the probe holds no window for it";

/// A window that verified.
#[derive(Debug, Clone, Copy)]
pub struct Verified {
    /// Its share of its phase.
    pub share: f64,
    /// `T_new / T_off`, after allowing for a shared core.
    pub measured: f64,
    /// The same, corrected to its phase's mix of code.
    pub ratio: f64,
    pub sharing: Sharing,
    /// How far sharing may have left `ratio` too high, and too low, as shares of it.
    pub doubt: [f64; 2],
    /// The standard error of `ratio`, as a share of it.
    pub error: f64,
    pub verification: Verification,
    pub work: Option<Work>,
    /// Whether its threads keep waiting for each other.
    pub in_lockstep: bool,
}

/// A window that did not.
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
    pub neighbours: Neighbours,
}

fn positive(number: f64) -> bool {
    number.is_finite() && number > 0.0
}

fn check(manifest: &Manifest) -> Result<(), PredictError> {
    let require = |holds: bool, fault| holds.then_some(()).ok_or(PredictError::Inconsistent(fault));
    let amount = |number: f64| number.is_finite() && number >= 0.0;
    let split = manifest.time_split;
    let weights = || manifest.phases.iter().map(|phase| phase.weight.0);
    require(positive(manifest.origin_seconds), "the run took no time")?;
    require([split.user, split.kernel, split.waiting].into_iter().all(amount), "a negative time")?;
    require((0.0..=1.0).contains(&manifest.origin_shared_time), "a share is not from 0 to 1")?;
    require(weights().all(amount) && positive(weights().sum()), "its phases have no weights")?;
    require(
        manifest
            .concurrency
            .iter()
            .all(|level| positive(level.threads) && amount(level.cpu_seconds)),
        "CPU time without a thread",
    )?;
    require(
        manifest.windows.iter().all(|w| w.phase < manifest.phases.len() && w.position.is_finite()),
        "a window lies in no phase",
    )
}

impl Evidence {
    pub fn gather(manifest: &Manifest, measurement: &Measurement) -> Result<Self, PredictError> {
        check(manifest)?;
        let mut timings = vec![None; manifest.windows.len()];
        for timing in &measurement.windows {
            let unlisted = PredictError::Inconsistent("it holds a window that it does not list");
            *timings.get_mut(timing.window).ok_or(unlisted)? = Some(timing);
        }
        let neighbours = Neighbours::judge(manifest, measurement);
        let verified = verified_windows(manifest, &timings, &neighbours);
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
        Ok(Self { phases: phases.collect(), missing_windows, neighbours })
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

    /// The sum over the verified windows of a figure, each by the share of the covered time that it speaks for.
    pub fn weighted(&self, figure: impl Fn(&Verified) -> f64) -> f64 {
        let of_phase = |phase: &PhaseEvidence| {
            phase.weight * phase.verified.iter().map(|w| w.share * figure(w)).sum::<f64>()
        };
        self.phases.iter().map(of_phase).sum::<f64>() / self.covered()
    }

    /// Every verified window's ratio, as measured.
    pub fn ratios(&self) -> impl Iterator<Item = f64> {
        self.phases.iter().flat_map(|phase| &phase.verified).map(|window| window.measured)
    }
}

/// The windows that have a usable timing, by their numbers, as yet without their shares.
fn verified_windows(
    manifest: &Manifest,
    timings: &[Option<&WindowTiming>],
    neighbours: &Neighbours,
) -> HashMap<usize, Verified> {
    let usable: Vec<_> = (manifest.windows.iter().zip(timings))
        .filter_map(|(entry, &timing)| Some((entry, timing?)))
        .filter(|(entry, timing)| fault(entry, timing).is_none())
        .collect();
    let raw: Vec<_> = (usable.iter())
        .map(|(entry, timing)| {
            (Sharing::of(entry.origin_shared, timing.shared), timing.seconds / entry.origin_seconds)
        })
        .collect();
    let allowances: Vec<_> =
        raw.iter().map(|&(kind, _)| sharing::allowance(kind, &raw, neighbours)).collect();
    let samples: Vec<_> = (usable.iter().enumerate())
        .map(|(index, (entry, _))| Sample {
            ratio: raw[index].1 * allowances[index].factor,
            own: &entry.hot_spots,
            phase: &manifest.phases[entry.phase].hot_spots,
        })
        .collect();
    let verified = |(index, ratio): (usize, f64)| {
        let (entry, timing) = usable[index];
        let error = timing.error.hypot(entry.origin_error);
        let window = Verified {
            share: 0.0,
            measured: samples[index].ratio,
            ratio,
            sharing: raw[index].0,
            doubt: allowances[index].doubt,
            // A single repeat has no standard error; the scatter among windows still shows it.
            error: if error.is_finite() { error } else { 0.0 },
            verification: timing.verification,
            work: timing.work,
            in_lockstep: timing.turn_seconds.is_some(),
        };
        (timing.window, window)
    };
    correction::corrected(&samples).into_iter().enumerate().map(verified).collect()
}

impl PhaseEvidence {
    fn new(
        weight: f64,
        windows: usize,
        mut arrived: Vec<(&WindowEntry, &WindowTiming)>,
        by_window: &HashMap<usize, Verified>,
    ) -> Self {
        arrived.sort_by(|a, b| a.0.position.total_cmp(&b.0.position));
        let failures =
            arrived.iter().zip(shares(&arrived)).filter_map(|(&(entry, timing), share)| {
                Some(Failure { share, reason: fault(entry, timing)?.into() })
            });
        let failures = failures.collect();
        arrived.retain(|(entry, timing)| fault(entry, timing).is_none());
        let verified = (arrived.iter().zip(shares(&arrived)))
            .map(|((_, timing), share)| Verified { share, ..by_window[&timing.window] });
        Self { weight, windows, verified: verified.collect(), failures, gap: None }
    }

    /// The mean `T_new / T_off`, if a window verified.
    pub fn ratio(&self) -> Option<f64> {
        self.verified.iter().map(|window| window.share * window.ratio).reduce(|a, b| a + b)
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

/// Why a window's time cannot be used, if it cannot.
fn fault<'a>(entry: &WindowEntry, timing: &'a WindowTiming) -> Option<&'a str> {
    if timing.verification == Verification::Failed {
        Some(timing.reason.as_deref().unwrap_or("the replay did not match the recording"))
    } else if !(positive(entry.origin_seconds) && positive(timing.seconds / entry.origin_seconds)) {
        Some("the window took no measurable time")
    } else {
        None
    }
}

/// For windows sorted by position: the part of the phase nearest to each. Windows at one position share theirs.
fn shares(windows: &[(&WindowEntry, &WindowTiming)]) -> Vec<f64> {
    shares_of_phase(windows.iter().map(|(entry, _)| entry.position))
}
