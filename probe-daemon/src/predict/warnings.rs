//! Names the time that the probe cannot speak for, and whatever else could make the prediction wrong.

use std::collections::BTreeMap;

use super::estimate::Estimate;
use super::evidence::Evidence;
use super::sharing::Sharing;
use super::text::percent;
use crate::model::{Manifest, Measurement};

/// Kernel time, waiting and contention earn a warning from this share of the run.
const NOTABLE_SHARE: f64 = 0.1;
/// A run that kept this share of the origin's cores busy may have wanted more.
const SATURATED: f64 = 0.9;
const OFTEN_SHARED: f64 = 0.25;

pub fn all(
    manifest: &Manifest,
    measurement: &Measurement,
    evidence: &Evidence,
    estimate: &Estimate,
) -> Vec<String> {
    let (missing, listed) = (evidence.missing_windows, manifest.windows.len());
    let partial = (missing > 0).then(|| {
        format!("partial result: the file ends early, without {missing} of its {listed} windows")
    });
    let widened =
        losses(evidence).into_iter().map(|loss| format!("{loss}; the interval is wider for it"));
    (partial.into_iter().chain(widened))
        .chain(shared_cores(evidence))
        .chain(unsteady_cores(manifest, measurement, evidence))
        .chain(memory(manifest, measurement))
        .chain(unmeasured_time(estimate))
        .chain(spare_cores(manifest, measurement))
        .chain(manifest.notes.iter().cloned())
        .collect()
}

/// One line for each reason why windows failed or phases have none, with the share of the run that it costs.
pub fn losses(evidence: &Evidence) -> Vec<String> {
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
        format!("{count} window{} for {share} of the run failed: {reason}", plural(count))
    });
    let gaps = gaps.into_iter().map(|(reason, (numbers, weight))| {
        let (share, ending, numbers) = (percent(weight), plural(numbers.len()), numbers.join(", "));
        format!("{share} of the run (phase{ending} {numbers}) is not measured: {reason}")
    });
    failed.chain(gaps).collect()
}

fn shared_cores(evidence: &Evidence) -> impl Iterator<Item = String> {
    let places = [(Sharing::Origin, "at the origin", "record"), (Sharing::Target, "here", "run")];
    places.into_iter().filter_map(|(kind, place, command)| {
        let share = evidence.weighted(|window| f64::from(u8::from(window.sharing == kind)));
        (share >= NOTABLE_SHARE).then(|| {
            format!(
                "{} of the run was timed {place} on a core that another hyperthread or tenant was using; \
                 the interval is wider for it, and `{command}` may fare better another time",
                percent(share)
            )
        })
    })
}

fn unsteady_cores(
    manifest: &Manifest,
    measurement: &Measurement,
    evidence: &Evidence,
) -> Option<String> {
    let (there, here) = (manifest.origin_shared_time, measurement.shared_time);
    let allowed = if evidence.neighbours.factor == 1.0 {
        ""
    } else {
        ", and the prediction takes that difference to last"
    };
    (there.max(here) >= OFTEN_SHARED).then(|| {
        format!(
            "other hyperthreads or tenants shared the core for {} of the timings here and {} at the origin{allowed}; \
             runs will differ as that changes, and the interval is wider for it",
            percent(here),
            percent(there)
        )
    })
}

fn memory(manifest: &Manifest, measurement: &Measurement) -> Option<String> {
    let (peak, available) = (manifest.peak_memory_bytes, measurement.available_memory_bytes?);
    (peak > available).then(|| {
        format!(
            "the program's peak memory, {} MB, does not fit in the {} MB available here: \
             it would swap or be killed, and the prediction allows for neither",
            peak.div_ceil(1_000_000),
            available / 1_000_000
        )
    })
}

fn unmeasured_time(estimate: &Estimate) -> impl Iterator<Item = String> {
    let (split, total) = (estimate.split(), estimate.seconds());
    [
        (split.kernel, "kernel time, which windows do not measure; it is scaled like user time"),
        (
            split.waiting,
            "waiting (sleep, disk or network), which is assumed to take as long as at the origin",
        ),
        (
            split.contention,
            "contention (other programs, a CPU quota or too few cores), which is assumed to last",
        ),
    ]
    .into_iter()
    .filter(move |(seconds, _)| seconds / total >= NOTABLE_SHARE)
    .map(move |(seconds, what)| {
        format!("{} of the predicted time is {what}", percent(seconds / total))
    })
}

fn spare_cores(manifest: &Manifest, measurement: &Measurement) -> Option<String> {
    let (there, here) = (manifest.origin.cores, measurement.target.cores);
    let saturated =
        manifest.concurrency.iter().filter(|level| level.threads >= SATURATED * f64::from(there));
    let seconds: f64 = saturated.map(|level| level.cpu_seconds / level.threads).sum();
    (there > 1 && here > there && seconds >= NOTABLE_SHARE * manifest.origin_seconds).then(|| {
        format!("the program kept all {there} cores of the origin busy; if it can use the {here} here, it will be faster")
    })
}
