//! Gives each window to a phase, and names the parts of the run that have none.

use super::Unsuitable;
use super::attempt::{Attempt, Kept, Miss};
use crate::image::SpoolId;
use crate::median::median;
use crate::model::{Interval, Manifest, Phase, Stretch, Weight, WindowEntry, shares_of_phase};
use crate::phases::{HotSpots, RunPhases};

/// Loading more than this would make `run` slow, so spare windows go, down to `ENOUGH_WINDOWS`.
pub const TOUCHED_BUDGET_BYTES: u64 = 170 << 20;
pub const ENOUGH_WINDOWS: usize = 8;
/// When more of a phase's snapshots than this gave no window, the others cannot speak for them.
const TOLERATED_MISSES: f64 = 1.0 / 3.0;
const NO_SNAPSHOT: &str =
    "it was too brief, or too costly, to take a snapshot in; a higher --max-overhead buys more";

/// An attempt, with its place in its phase.
struct Placed {
    phase: usize,
    position: f64,
    outcome: Result<Kept, Miss>,
}

/// Fills in the manifest's phases, timeline and windows, and returns the windows.
pub fn assemble(
    manifest: &mut Manifest,
    mut run: RunPhases,
    intervals: &[Interval],
    spots: &HotSpots,
    attempts: &[Attempt],
) -> Result<Vec<SpoolId>, Unsuitable> {
    fold_uncaptured(&mut run, intervals, attempts);
    let placed = place(attempts, &run, intervals);
    if !placed.iter().any(|placed| placed.outcome.is_ok()) {
        return Err(Unsuitable::NoWindows(commonest_reason(placed.iter())));
    }

    manifest.notes.extend(slow_replay_note(attempts));
    let mut phases = run.phases.clone();
    for (number, phase) in phases.iter_mut().enumerate() {
        let of_phase =
            intervals.iter().zip(&run.labels).filter(|(_, label)| **label == Some(number));
        phase.hot_spots = spots.in_intervals(of_phase.map(|(interval, _)| interval));
    }
    mark_gaps(&mut phases, &placed);
    let mut order: Vec<_> = (0..phases.len()).collect();
    order.sort_by(|&a, &b| phases[b].weight.0.total_cmp(&phases[a].weight.0));
    let renumber = |old: usize| order.iter().position(|&phase| phase == old).unwrap_or(old);

    manifest.phases = order.iter().map(|&old| phases[old].clone()).collect();
    manifest.timeline = timeline(intervals, run.labels.iter().map(|label| label.map(renumber)));
    let kept = placed.into_iter().filter_map(|Placed { phase, position, outcome }| {
        let Kept { id, entry, places, .. } = outcome.ok()?;
        let hot_spots = spots.at_places(&places);
        Some((WindowEntry { phase: renumber(phase), position, hot_spots, ..entry }, id))
    });
    let ids;
    (manifest.windows, ids) = kept.unzip();
    Ok(ids)
}

/// An attempt belongs to the interval in which it was made, or to the next that has a phase.
fn place(attempts: &[Attempt], run: &RunPhases, intervals: &[Interval]) -> Vec<Placed> {
    let one = |attempt: &Attempt| {
        let at = attempt.moment.elapsed;
        let within = intervals.partition_point(|interval| interval.start <= at).saturating_sub(1);
        let phase = (within..intervals.len())
            .chain((0..within).rev())
            .find_map(|index| run.labels[index])?;
        let of_phase =
            intervals.iter().zip(&run.labels).filter(|(_, label)| **label == Some(phase));
        let (before, total) = of_phase.fold((0.0, 0.0), |(before, total), (interval, _)| {
            let passed =
                ((at - interval.start) / interval.elapsed.max(f64::EPSILON)).clamp(0.0, 1.0);
            (before + passed * interval.user, total + interval.user)
        });
        Some(Placed { phase, position: before / total, outcome: attempt.outcome.clone() })
    };
    attempts.iter().filter_map(one).collect()
}

/// Windows go by the share of the run that they speak for, whatever their size: large ones are not like the rest.
pub fn drop_costly_spares(attempts: &mut Vec<Attempt>, run: &RunPhases, intervals: &[Interval]) {
    loop {
        let kept: Vec<_> = place(attempts, run, intervals)
            .into_iter()
            .filter(|placed| placed.outcome.is_ok())
            .collect();
        let bytes = kept
            .iter()
            .flat_map(|placed| &placed.outcome)
            .map(|kept| kept.entry.touched_bytes)
            .sum::<u64>();
        if bytes <= TOUCHED_BUDGET_BYTES || kept.len() <= ENOUGH_WINDOWS {
            return;
        }
        let spares = run.phases.iter().enumerate().flat_map(|(number, phase)| {
            let of_phase: Vec<_> = kept.iter().filter(|placed| placed.phase == number).collect();
            let shares = shares_of_phase(of_phase.iter().map(|placed| placed.position));
            let spare = if of_phase.len() > 1 { of_phase } else { Vec::new() };
            spare
                .into_iter()
                .flat_map(|placed| &placed.outcome)
                .zip(shares)
                .map(|(kept, share)| (kept.id, share * phase.weight.0))
        });
        let Some((least, _)) = spares.min_by(|a, b| a.1.total_cmp(&b.1)) else { return };
        attempts.retain(|attempt| !attempt.outcome.as_ref().is_ok_and(|kept| kept.id == least));
    }
}

/// Logging only ever slows the original, so a replay that is slower still is unlike it.
fn slow_replay_note(attempts: &[Attempt]) -> Option<String> {
    const ENOUGH_COMPARISONS: usize = 5;
    const TOO_SLOW: f64 = 1.3;
    let kept = attempts.iter().flat_map(|attempt| &attempt.outcome);
    let ratios: Vec<_> = kept
        .filter_map(|kept| Some(kept.entry.origin_seconds / kept.entry.in_place_seconds?))
        .collect();
    let enough = ratios.len() >= ENOUGH_COMPARISONS;
    let median = median(ratios)?;
    (enough && median > TOO_SLOW).then(|| {
        format!("windows take {median:.1} times as long in replay as they did in place; a longer --warmup may bring them closer")
    })
}

/// A phase that no snapshot fell in joins a captured one that runs much the same code.
fn fold_uncaptured(run: &mut RunPhases, intervals: &[Interval], attempts: &[Attempt]) {
    loop {
        let placed = place(attempts, run, intervals);
        let captured =
            || placed.iter().filter(|placed| placed.outcome.is_ok()).map(|placed| placed.phase);
        let mut uncaptured =
            (0..run.phases.len()).filter(|&phase| captured().all(|other| other != phase));
        let Some((minor, into)) =
            uncaptured.find_map(|phase| Some((phase, run.most_similar(phase, captured())?)))
        else {
            return;
        };
        run.merge(minor, into);
    }
}

fn commonest_reason<'a>(placed: impl Iterator<Item = &'a Placed>) -> String {
    let reasons: Vec<_> = placed
        .filter_map(|placed| placed.outcome.as_ref().err())
        .map(|miss| &miss.reason)
        .collect();
    let commonest =
        reasons.iter().max_by_key(|reason| reasons.iter().filter(|other| other == reason).count());
    commonest.map_or(NO_SNAPSHOT.into(), |reason| reason.to_string())
}

/// Says why a phase has no window. Where many of a phase's snapshots failed, their part becomes a phase without one.
fn mark_gaps(phases: &mut Vec<Phase>, placed: &[Placed]) {
    let mut lost = Phase::default();
    for (number, phase) in phases.iter_mut().enumerate() {
        let of_phase = || placed.iter().filter(|placed| placed.phase == number);
        if of_phase().all(|placed| placed.outcome.is_err()) {
            phase.gap = Some(commonest_reason(of_phase()));
            continue;
        }
        let working: Vec<_> = of_phase()
            .filter(|placed| placed.outcome.as_ref().err().is_none_or(|miss| miss.hides_work))
            .collect();
        let shares = shares_of_phase(working.iter().map(|placed| placed.position));
        let missed = working
            .iter()
            .zip(shares)
            .filter(|(placed, _)| placed.outcome.is_err())
            .map(|(_, share)| share)
            .sum::<f64>();
        // One miss is chance, however much of the phase lies nearest to it.
        if missed > TOLERATED_MISSES
            && working.iter().filter(|placed| placed.outcome.is_err()).count() > 1
        {
            if lost.gap.is_none() {
                (lost.gap, lost.functions) =
                    (Some(commonest_reason(working.into_iter())), phase.functions.clone());
            }
            lost.weight = Weight(lost.weight.0 + missed * phase.weight.0);
            phase.weight.0 *= 1.0 - missed;
        }
    }
    phases.extend(Some(lost).filter(|lost| lost.gap.is_some()));
}

fn timeline(intervals: &[Interval], labels: impl Iterator<Item = Option<usize>>) -> Vec<Stretch> {
    let mut timeline: Vec<Stretch> = Vec::new();
    for (interval, phase) in intervals.iter().zip(labels) {
        match timeline.last_mut() {
            Some(last) if last.phase == phase => last.seconds += interval.elapsed,
            _ => timeline.push(Stretch { seconds: interval.elapsed, phase }),
        }
    }
    timeline
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::image::Spool;
    use crate::model::Window;

    fn gaps_of(outcomes: &[Option<bool>]) -> Vec<(f64, Option<String>)> {
        let id = Spool::new().unwrap().put(&Window::default()).unwrap();
        let place = |(index, outcome): (usize, &Option<bool>)| Placed {
            phase: 0,
            position: (index as f64 + 0.5) / outcomes.len() as f64,
            outcome: match *outcome {
                None => Ok(Kept { id, entry: WindowEntry::default(), places: [].into() }),
                Some(hides_work) => Err(Miss { reason: "it forks".into(), hides_work }),
            },
        };
        let mut phases = vec![Phase { weight: Weight(1.0), ..Phase::default() }];
        mark_gaps(&mut phases, &outcomes.iter().enumerate().map(place).collect::<Vec<_>>());
        phases.into_iter().map(|phase| (phase.weight.0, phase.gap)).collect()
    }

    #[test]
    fn work_that_most_snapshots_missed_is_named_not_reweighted() {
        let (window, work, waiting) = (None, Some(true), Some(false));
        assert_eq!(
            gaps_of(&[window, work, work, work]),
            [(0.25, None), (0.75, Some("it forks".into()))]
        );
        assert_eq!(gaps_of(&[window, window, work, window]), [(1.0, None)]);
        assert_eq!(gaps_of(&[window, waiting, waiting, waiting]), [(1.0, None)]);
        assert_eq!(gaps_of(&[work]), [(1.0, Some("it forks".into()))]);
    }
}
