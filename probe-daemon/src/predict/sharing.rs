//! What busy threads cost each other at one end, from windows that were timed both alone and as several copies.

use statrs::statistics::Statistics;

use crate::model::{Repeat, Timings};

#[derive(Debug, Clone, Copy)]
pub struct Sharing {
    /// The logarithm of a copy's time over the time alone, and its variance.
    log_slowdown: f64,
    pub variance: f64,
    /// How many copies that is for.
    pub copies: f64,
}

impl Sharing {
    /// From windows, each with the share of the run that it speaks for. `None` if none ran as copies.
    pub fn of(timings: &Timings, windows: impl Iterator<Item = (usize, f64)>) -> Option<Self> {
        let timed = Vec::from_iter(windows.filter_map(|(window, share)| {
            let repeats = timings.windows.get(window)?;
            let mean = |alone: bool, figure: fn(&Repeat) -> f64| {
                repeats.iter().filter(|it| it.is_alone() == alone).map(figure).mean()
            };
            let log = |repeat: &Repeat| f64::from(repeat.seconds).ln();
            let slowdown = mean(false, log) - mean(true, log);
            slowdown.is_finite().then(|| (share, slowdown, mean(false, |it| it.copies.into())))
        }));
        let total = Some(timed.iter().map(|it| it.0).sum::<f64>()).filter(|&total| total > 0.0)?;
        let weighted = |figure: &dyn Fn(&(f64, f64, f64)) -> f64| {
            timed.iter().map(|window| window.0 / total * figure(window)).sum::<f64>()
        };
        let mean = weighted(&|it| it.1);
        let variance = weighted(&|it| it.0 / total * (it.1 - mean).powi(2));
        // A copy is never faster for its company; that is noise.
        Some(Self { log_slowdown: mean.max(0.0), variance, copies: weighted(&|it| it.2) })
    }

    /// The slowdown with so many busy threads. Beyond those that were tried, it is taken to grow no further.
    pub fn slowdown(&self, threads: f64) -> f64 {
        (self.log_slowdown * ((threads - 1.0) / (self.copies - 1.0)).clamp(0.0, 1.0)).exp()
    }
}
