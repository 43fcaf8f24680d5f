//! Names the parts of the run for which no window verified.

use std::collections::BTreeMap;

use super::{Warning, WarningCode, Weighed};
use crate::predict::Prediction;
use crate::predict::evidence::Evidence;
use crate::predict::text::percent;

/// Phases without a window earn no warning below this share.
const TRIVIAL_SHARE: f64 = 0.01;

/// The unmeasured phases that are too small to earn a warning by themselves.
pub fn trivial_gaps(prediction: &Prediction) -> Vec<Warning> {
    let small = prediction.phases.iter().enumerate().filter(|(_, it)| it.weight < TRIVIAL_SHARE);
    let unsaid = small.filter_map(|(number, phase)| {
        let (share, gap) = (percent(phase.weight), phase.gap.as_ref()?);
        let is_said = prediction.warnings.iter().any(|warning| warning.contains(gap));
        (!is_said).then(|| format!("{share} of the run (phase {number}) is not measured: {gap}"))
    });
    unsaid.map(|text| WarningCode::PhasesUnmeasured.says(text)).collect()
}

/// One line for each reason why windows failed or phases have none, with the share of the run that it costs.
pub fn losses(evidence: &Evidence) -> Vec<String> {
    let mut losses = weighed(evidence);
    losses.sort_by(|a, b| b.0.total_cmp(&a.0));
    losses.into_iter().map(|(_, loss)| loss.text).collect()
}

pub fn weighed(evidence: &Evidence) -> Vec<Weighed> {
    let mut failed = BTreeMap::<&str, (usize, f64)>::new();
    let mut gaps = BTreeMap::<&str, (Vec<String>, f64)>::new();
    for (number, phase) in evidence.phases.iter().enumerate() {
        for failure in &phase.failures {
            let (count, weight) = failed.entry(&failure.reason).or_default();
            *count += 1;
            *weight += phase.weight * failure.share;
        }
        if let Some(gap) = phase.gap.as_ref().filter(|_| phase.failures.is_empty()) {
            let (numbers, weight) = gaps.entry(gap).or_default();
            numbers.push(number.to_string());
            *weight += phase.weight;
        }
    }
    let plural = |count: usize| if count == 1 { "" } else { "s" };
    let failed = failed.into_iter().map(|(reason, (count, weight))| {
        let share = percent(weight);
        let text =
            format!("{count} window{} for {share} of the run failed: {reason}", plural(count));
        (weight, WarningCode::WindowsFailed.says(text))
    });
    gaps.retain(|_, (_, weight)| *weight >= TRIVIAL_SHARE);
    let gaps = gaps.into_iter().map(|(reason, (numbers, weight))| {
        let (share, ending, numbers) = (percent(weight), plural(numbers.len()), numbers.join(", "));
        let text =
            format!("{share} of the run (phase{ending} {numbers}) is not measured: {reason}");
        (weight, WarningCode::PhasesUnmeasured.says(text))
    });
    failed.chain(gaps).collect()
}
