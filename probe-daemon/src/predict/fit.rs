//! How a probe's code fits the target's CPU: which windows run variants, which cannot run, and what would use wider vectors.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::coverage::{self, Covered};
use super::text::{count, percent};
use super::{Warning, WarningCode};
use crate::arch::level::switches::Runtime;
use crate::arch::level::{Level, TargetCpu};
use crate::model::{Manifest, WindowCode};

/// A smaller share of the run in vector code is not worth a warning.
const NOTABLE_SHARE: f64 = 0.02;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Fit {
    /// The share of the run whose windows spend their time in code that the target lacks,
    pub(super) lacking: f64,
    /// and the part of that in phases that have other windows.
    pub(super) skipped: f64,
    /// The most, as a share of the busy time, that libraries can gain from the target's wider vectors.
    pub(super) gain: f64,
    pub(super) warnings: Vec<Warning>,
}

impl Fit {
    /// Of the first windows of a probe, as many as `code` describes.
    pub fn of(manifest: &Manifest, code: &[WindowCode], target: TargetCpu) -> Self {
        let windows = coverage::of(manifest, code, target.level(), |name| target.has(name));
        let mut fit = Self::default();
        for window in windows.iter().filter(|window| window.unlike_others) {
            fit.lacking += window.weight;
            fit.skipped += if window.phase_runs { window.weight } else { 0.0 };
        }

        let variants = windows.iter().filter(|window| matches!(window.choice, Ok(Some(_)))).count();
        let by_variants = format!(
            "{} ran the functions that glibc chooses on such a CPU",
            count(variants, "window")
        );
        let lower_level = match target.held_to {
            Some(level) if variants > 0 => {
                Some(format!("this CPU was held to {level}, and {by_variants}"))
            }
            Some(level) => Some(format!("this CPU was held to {level}")),
            None => (variants > 0).then(|| {
                format!("this CPU has fewer features than the origin's, so {by_variants}")
            }),
        };
        fit.warnings.extend(lower_level.map(|text| WarningCode::LowerLevel.says(text)));
        if let Some(level) = target.level() {
            fit.allow_for_wider_vectors(&windows, level);
        }
        fit
    }

    fn allow_for_wider_vectors(&mut self, windows: &[Covered], here: Level) {
        let mut shares = BTreeMap::<_, f64>::new();
        for Covered { code, weight, .. } in windows {
            for library in &code.libraries {
                let runtime = library.runtime.as_deref().and_then(Runtime::named);
                let (Some(runtime), Some(there)) = (runtime, code.chosen_for) else { continue };
                let used = here.min(runtime.widest);
                if used > there {
                    *shares.entry((runtime.name, there, used)).or_default() +=
                        weight * f64::from(library.vector_share);
                }
            }
        }
        for ((name, there, here), share) in
            shares.into_iter().filter(|(_, share)| *share >= NOTABLE_SHARE)
        {
            self.gain +=
                share * (1.0 - f64::from(there.vector_bits()) / f64::from(here.vector_bits()));
            self.warnings.push(WarningCode::WiderVectors.says(format!(
                "{} of the run is vector code of {name}, recorded with {}; here it would choose wider vectors ({}) and \
                 may be faster, so the interval reaches further down; record on this machine to measure that",
                percent(share),
                there.vectors(),
                here.vectors(),
            )));
        }
    }
}
