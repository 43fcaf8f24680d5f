//! The kernel's time on the target: the origin's, scaled like user time, and corrected by each kind's count and price.

use super::Case;
use super::evidence::Evidence;
use crate::model::KernelWork;

/// However the prices fall, this share of the scaled time remains.
const LEAST_SHARE: f64 = 0.1;

/// In CPU seconds on the target.
#[derive(Debug, Clone, Copy)]
pub struct KernelTime {
    pub seconds: f64,
    /// The part that no priced kind accounts for.
    pub unpriced: f64,
}

impl KernelTime {
    /// `speed` is the ratio of the user time.
    pub fn new(case: &Case, evidence: &Evidence, speed: f64) -> Self {
        let split = case.manifest.time_split;
        let scaled = split.kernel * speed;
        let (Some(origin), Some(target)) = (&case.origin, &case.target) else {
            return Self { seconds: scaled, unpriced: scaled };
        };
        // `/proc` counts only reads and writes, but windows show every call.
        let rate = |window: usize| target.call_rates.get(window).copied().map_or(0.0, f64::from);
        let in_windows = split.user * evidence.weighted(|it| rate(it.window) * it.ratio);
        let (mut there, mut here, mut dearer_calls) = (0.0, 0.0, 0.0);
        for (kind, &median) in &target.kernel_prices {
            let Some(&origin_median) = origin.kernel_prices.get(kind) else { continue };
            let [origin_price, price] = match evidence.ends.kernel_prices(*kind) {
                [Some(there), Some(here)] => [there, here],
                _ => [origin_median, median],
            };
            let count = origin.kernel_counts.get(kind).copied().unwrap_or(0.0);
            let count = if *kind == KernelWork::SystemCall { count.max(in_windows) } else { count };
            there += count * origin_price;
            here += count * price;
            if *kind == KernelWork::SystemCall {
                dearer_calls = count * (price - origin_price * speed);
            }
        }
        // The counts also hold the faults that snapshots caused, whose time has been taken out.
        let own = (split.kernel / f64::max(there, f64::MIN_POSITIVE)).min(1.0);
        let unpriced = (scaled - own * there * speed).max(0.0);
        // Part of a call's price is booked as user time, and changes all the same.
        let seconds = unpriced + own * here + (1.0 - own) * dearer_calls;
        Self { seconds: seconds.max(LEAST_SHARE * scaled), unpriced }
    }
}
