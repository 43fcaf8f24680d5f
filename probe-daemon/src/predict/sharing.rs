//! Deals with windows that were timed on a shared core at one end only, and so compare unlike things.
//!
//! Sharing mostly passes, so such windows are scaled to agree with the others. Where too few others are left,
//! it may as well last, and they stand as measured. Either way the interval grows.

use super::calibration::{LEAST_CALM_WINDOWS, MOST_SHARING_SLOWDOWN, RESCALED_SPREAD};
use super::neighbours::Neighbours;

/// Where a window's every timing was on a shared core.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    NeitherOrBoth,
    Origin,
    Target,
}

impl Sharing {
    pub fn of(at_origin: bool, on_target: bool) -> Self {
        match (at_origin, on_target) {
            (true, false) => Self::Origin,
            (false, true) => Self::Target,
            _ => Self::NeitherOrBoth,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Allowance {
    /// What the window's ratio is multiplied by.
    pub factor: f64,
    /// How far the result may be too high, and too low, as shares of it.
    pub doubt: [f64; 2],
}

/// The allowance for those of `windows`, each with its ratio, that are of this `kind`.
pub fn allowance(kind: Sharing, windows: &[(Sharing, f64)], neighbours: &Neighbours) -> Allowance {
    let ratios =
        |kind| windows.iter().filter(move |window| window.0 == kind).map(|window| window.1);
    let mean = |kind| ratios(kind).sum::<f64>() / ratios(kind).count() as f64;
    let scaled = |factor: f64, lasting: f64, least_doubt: f64| Allowance {
        factor: factor * neighbours.factor,
        doubt: [-1.0, 1.0]
            .map(|side| (side * lasting).max(side * neighbours.rest).max(least_doubt)),
    };
    let (least, most) = match kind {
        Sharing::NeitherOrBoth => return scaled(1.0, 0.0, 0.0),
        Sharing::Origin => (1.0, MOST_SHARING_SLOWDOWN),
        Sharing::Target => (1.0 / MOST_SHARING_SLOWDOWN, 1.0),
    };
    if ratios(Sharing::NeitherOrBoth).count() < LEAST_CALM_WINDOWS {
        return Allowance { factor: 1.0, doubt: [1.0 - least, most - 1.0] };
    }
    let factor = (mean(Sharing::NeitherOrBoth) / mean(kind)).clamp(least, most);
    // The more of the windows met it, the likelier it is to last.
    let lasting = (1.0 / factor - 1.0) * ratios(kind).count() as f64 / windows.len() as f64;
    scaled(factor, lasting, RESCALED_SPREAD)
}
