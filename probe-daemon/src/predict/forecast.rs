//! A [`Prediction`] with the keys that `probe run --json` has gained since that type was released.

use std::fmt::{self, Formatter};

use serde::{Deserialize, Serialize};

use super::Prediction;
use super::text::{count, seconds};
use super::warnings::{Warning, WarningCode};
use crate::model::Scenario;

/// A cause of less than this share of the time is not worth naming.
const NOTABLE_SHARE: f64 = 0.005;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Forecast {
    #[serde(flatten)]
    pub prediction: Prediction,
    #[serde(flatten)]
    pub outlook: Outlook,
}

/// A result from an older Probe has none of these.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Outlook {
    /// The range of the mean of many runs, at 95 %.
    pub mean_interval_seconds: Option<[f64; 2]>,
    /// The time without the other programs that were running.
    pub idle_seconds: Option<f64>,
    /// One for each warning, in the same order.
    pub warning_codes: Vec<WarningCode>,
    pub causes: Option<Causes>,
    pub scenario: Scenario,
    /// How many jobs run at once, and how many of them end in an hour.
    pub copies: Option<u32>,
    pub jobs_per_hour: Option<f64>,
    /// The time if the program starts a thread for each core, where it seems to.
    pub larger_pool_seconds: Option<f64>,
}

/// The seconds that each difference between the machines adds to the origin's time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Causes {
    pub core: f64,
    pub cores: f64,
    pub sharing: f64,
    pub kernel: f64,
    pub disk: f64,
    pub load: f64,
}

impl Causes {
    /// Those that are notable in a run of so many seconds, the largest first.
    pub fn in_words(&self, total: f64) -> String {
        let mut causes = [
            (self.core, "the core's speed"),
            (self.cores, "the number of cores"),
            (self.sharing, "threads that slow each other"),
            (self.kernel, "the kernel"),
            (self.disk, "the disk"),
            (self.load, "other programs"),
        ];
        causes.sort_by(|a, b| b.0.abs().total_cmp(&a.0.abs()));
        let notable = causes.iter().filter(|cause| cause.0.abs() >= NOTABLE_SHARE * total);
        let words = Vec::from_iter(notable.map(|&(change, cause)| {
            format!(
                "{}{} from {cause}",
                if change < 0.0 { '-' } else { '+' },
                seconds(change.abs())
            )
        }));
        if words.is_empty() { "none".into() } else { words.join(", ") }
    }
}

impl Forecast {
    /// Puts `warnings` before or after the others.
    pub fn warn(&mut self, first: bool, warnings: impl IntoIterator<Item = Warning>) {
        let at = if first { 0 } else { self.prediction.warnings.len() };
        let (codes, texts): (Vec<_>, Vec<_>) =
            warnings.into_iter().map(|it| (it.code, it.text)).unzip();
        self.prediction.warnings.splice(at..at, texts);
        self.outlook.warning_codes.splice(at..at, codes);
    }

    /// The prediction without what the program gains from having more cores than at the origin.
    pub fn on_no_more_cores(self) -> Prediction {
        let (mut prediction, causes) = (self.prediction, self.outlook.causes.unwrap_or_default());
        let (split, gain) = (&mut prediction.time_split, (-causes.cores).max(0.0));
        let running = split.user + split.kernel;
        if gain > 0.0 && running > 0.0 {
            let (factor, waiting) = (1.0 + gain / (running - causes.sharing), split.waiting);
            let parts = [&mut split.user, &mut split.kernel, &mut split.contention];
            let phases = prediction.phases.iter_mut().map(|phase| &mut phase.seconds);
            parts.into_iter().chain(phases).for_each(|seconds| *seconds *= factor);
            let growth = factor - (factor - 1.0) * waiting / prediction.predicted_seconds;
            let wholes = [&mut prediction.predicted_seconds, &mut prediction.ratio];
            wholes.into_iter().chain(&mut prediction.interval_seconds).for_each(|it| *it *= growth);
        }
        prediction
    }

    /// The lines that follow the prediction's headline.
    pub fn write_outlook(&self, f: &mut Formatter) -> fmt::Result {
        let (outlook, total) = (&self.outlook, self.prediction.predicted_seconds);
        if let Some([low, high]) = outlook.mean_interval_seconds {
            writeln!(f, "the mean of many runs lies from {} to {}", seconds(low), seconds(high))?;
        }
        if let Some(idle) =
            outlook.idle_seconds.filter(|idle| total - idle >= NOTABLE_SHARE * total)
        {
            writeln!(f, "on the idle machine it takes {}", seconds(idle))?;
        }
        if let Some((copies, rate)) = outlook.copies.zip(outlook.jobs_per_hour)
            && outlook.scenario.copies.is_some()
        {
            let (jobs, digits) = (count(copies as usize, "job"), if rate < 10.0 { 2 } else { 0 });
            writeln!(f, "with {jobs} at once, {rate:.digits$} end in an hour")?;
        }
        let mut causes = outlook.causes.iter();
        causes.try_for_each(|it| writeln!(f, "difference from the origin: {}", it.in_words(total)))
    }
}
