//! The part of the run that each window speaks for, and what becomes of it on a CPU that cannot run the window.

use crate::arch::level::Level;
use crate::model::{Manifest, Variant, WindowCode, shares_of_phase};

/// A window that spends less of its time than this in code that a CPU lacks is like its phase's other windows.
const BRIEF_SHARE: f32 = 0.04;

pub struct Covered<'a> {
    pub code: &'a WindowCode,
    /// Its share of the run.
    pub weight: f64,
    /// The window itself or a variant, or else the features that are missing.
    pub choice: Result<Option<&'a Variant>, Vec<&'a str>>,
    /// Whether any window of its phase runs.
    pub phase_runs: bool,
    /// It does not run, and spends so long in the missing features that no other window can speak for it.
    pub unlike_others: bool,
}

impl Covered<'_> {
    pub fn is_lost(&self) -> bool {
        self.unlike_others || !self.phase_runs
    }
}

/// The first windows of a probe, as many as `code` describes, on a CPU of `level` that `has` certain features.
pub fn of<'a>(
    manifest: &'a Manifest,
    code: &'a [WindowCode],
    level: Option<Level>,
    has: impl Fn(&str) -> bool,
) -> Vec<Covered<'a>> {
    let entries = &manifest.windows[..code.len()];
    let window = |(entry, code): (_, &'a WindowCode)| {
        let (choice, above) =
            (code.choose(entry, &has), code.share_above.get(&level.unwrap_or(Level::V2)));
        let unlike_others = choice.is_err() && above.is_some_and(|&share| share >= BRIEF_SHARE);
        Covered { code, weight: 0.0, choice, phase_runs: false, unlike_others }
    };
    let mut windows: Vec<_> = entries.iter().zip(code).map(window).collect();
    let mut order = Vec::from_iter(0..entries.len());
    order.sort_by(|&a, &b| entries[a].position.total_cmp(&entries[b].position));
    for (number, phase) in manifest.phases.iter().enumerate() {
        let own = || order.iter().copied().filter(|&window| entries[window].phase == number);
        let runs = own().any(|window| windows[window].choice.is_ok());
        for (window, share) in own().zip(shares_of_phase(own().map(|w| entries[w].position))) {
            (windows[window].weight, windows[window].phase_runs) = (share * phase.weight.0, runs);
        }
    }
    windows
}
