//! Scores predictions against their truths, beside the error of one whole run.

use std::collections::BTreeMap;

use probe_daemon::predict::Constants;

use crate::store::Stored;

pub const HEADER: &str = "| cases | predictions | mean error | worst | one whole run | truth inside | half-width |\n\
    |---|---|---|---|---|---|---|";

#[derive(Default)]
pub struct Score {
    tried: usize,
    errors: Vec<f64>,
    whole_runs: Vec<f64>,
    inside: Vec<f64>,
    half_widths: Vec<f64>,
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

impl Score {
    /// The error is against the mean of the whole runs, and the interval must hold each of them.
    pub fn add(&mut self, stored: &Stored, constants: &Constants) {
        let (truths, truth) = (&stored.true_seconds, mean(&stored.true_seconds));
        self.tried += 1;
        let Ok(model) = stored.case.errors(constants) else { return };
        let [low, high] = model.interval(constants);
        self.errors.push((model.seconds / truth - 1.0).abs());
        self.half_widths.push((high - low) / 2.0 / model.seconds);
        self.inside.extend(truths.iter().map(|run| f64::from((low..=high).contains(run))));
        let others = |run: f64| (truth * truths.len() as f64 - run) / (truths.len() - 1) as f64;
        let against_others = truths.iter().map(|&run| (run / others(run) - 1.0).abs());
        self.whole_runs.extend(against_others.filter(|error| error.is_finite()));
    }

    pub fn row(&mut self, name: &str) -> String {
        self.half_widths.sort_by(f64::total_cmp);
        let median = self.half_widths.get(self.half_widths.len() / 2).copied().unwrap_or(f64::NAN);
        let worst = self.errors.iter().copied().fold(f64::NAN, f64::max);
        let shares =
            [mean(&self.errors), worst, mean(&self.whole_runs), mean(&self.inside), median];
        let shown = |share: f64| {
            if share.is_nan() { String::new() } else { format!("{:.1} %", 100.0 * share) }
        };
        let (predicted, shares) = (self.errors.len(), shares.map(shown).join(" | "));
        format!("| {name} | {predicted} of {} | {shares} |", self.tried)
    }
}

/// A table of all the cases, and of each group of them. `constants` gives those that a case is scored with.
pub fn table<'a>(
    cases: &'a [Stored],
    group: impl Fn(&Stored) -> String,
    constants: impl Fn(&'a Stored) -> &'a Constants,
) -> String {
    let (mut all, mut groups) = (Score::default(), BTreeMap::<_, Score>::new());
    for stored in cases {
        all.add(stored, constants(stored));
        groups.entry(group(stored)).or_default().add(stored, constants(stored));
    }
    let rows = groups.iter_mut().map(|(name, score)| score.row(&format!("… {name}")));
    Vec::from_iter([HEADER.into(), all.row("all")].into_iter().chain(rows)).join("\n")
}
