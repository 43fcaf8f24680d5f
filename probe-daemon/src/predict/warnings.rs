//! Names the time that the probe cannot speak for, and whatever else could make the prediction wrong.

use std::collections::BTreeMap;

use super::Prediction;
use super::estimate::Estimate;
use super::evidence::Evidence;
use super::sharing::Sharing;
use super::text::percent;
use crate::model::{Manifest, Measurement, is_about_ending};

/// Kernel time, waiting and contention earn a warning from this share of the run.
const NOTABLE_SHARE: f64 = 0.1;
/// Phases without a window earn none below this share.
const TRIVIAL_SHARE: f64 = 0.01;
/// A run that kept this share of the origin's cores busy may have wanted more.
const SATURATED: f64 = 0.9;
const OFTEN_SHARED: f64 = 0.25;

/// The most important first: what stops the program, what makes the number one of something else, and then the rest
/// by the share of the run that is at stake. `of_cpu` are those about the target's instruction sets.
pub fn all(
    manifest: &Manifest,
    measurement: &Measurement,
    evidence: &Evidence,
    estimate: &Estimate,
    of_cpu: &[String],
) -> Vec<String> {
    let (missing, listed) = (evidence.missing_windows, manifest.windows.len());
    let partial = (missing > 0).then(|| {
        format!("partial result: the file ends early, without {missing} of its {listed} windows")
    });
    let (endings, notes): (Vec<_>, Vec<_>) =
        manifest.notes.iter().cloned().partition(|note| is_about_ending(note));
    let widened = (weighed_losses(evidence).into_iter())
        .map(|(share, loss)| (share, format!("{loss}; the interval is wider for it")));
    let unweighed = (of_cpu.iter().cloned())
        .chain(spare_cores(manifest, measurement))
        .chain(shared_cores(evidence))
        .chain(unsteady_cores(manifest, measurement, evidence));
    let mut weighed: Vec<_> = widened
        .chain(unmeasured_time(estimate))
        .chain(unweighed.map(|warning| (NOTABLE_SHARE, warning)))
        .collect();
    weighed.sort_by(|a, b| b.0.total_cmp(&a.0));
    (memory(manifest, measurement).into_iter().chain(endings).chain(partial))
        .chain(weighed.into_iter().map(|(_, warning)| warning))
        .chain(notes)
        .collect()
}

/// The unmeasured phases that are too small to earn a warning by themselves.
pub fn trivial_gaps(prediction: &Prediction) -> Vec<String> {
    let small = prediction.phases.iter().enumerate().filter(|(_, it)| it.weight < TRIVIAL_SHARE);
    let unsaid = small.filter_map(|(number, phase)| {
        let (share, gap) = (percent(phase.weight), phase.gap.as_ref()?);
        let is_said = prediction.warnings.iter().any(|warning| warning.contains(gap));
        (!is_said).then(|| format!("{share} of the run (phase {number}) is not measured: {gap}"))
    });
    unsaid.collect()
}

/// One line for each reason why windows failed or phases have none, with the share of the run that it costs.
pub fn losses(evidence: &Evidence) -> Vec<String> {
    let mut losses = weighed_losses(evidence);
    losses.sort_by(|a, b| b.0.total_cmp(&a.0));
    losses.into_iter().map(|(_, loss)| loss).collect()
}

fn weighed_losses(evidence: &Evidence) -> Vec<(f64, String)> {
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
        (weight, format!("{count} window{} for {share} of the run failed: {reason}", plural(count)))
    });
    gaps.retain(|_, (_, weight)| *weight >= TRIVIAL_SHARE);
    let gaps = gaps.into_iter().map(|(reason, (numbers, weight))| {
        let (share, ending, numbers) = (percent(weight), plural(numbers.len()), numbers.join(", "));
        (weight, format!("{share} of the run (phase{ending} {numbers}) is not measured: {reason}"))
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

fn unmeasured_time(estimate: &Estimate) -> impl Iterator<Item = (f64, String)> {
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
        (seconds / total, format!("{} of the predicted time is {what}", percent(seconds / total)))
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
