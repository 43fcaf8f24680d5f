//! Estimates a whole job from a stretch of it, by the progress that it made in that stretch.

use std::fmt;

use serde::Serialize;

use super::Probe;
use super::range::Range;
use super::text::{duration, duration_within};
use crate::median::median;
use crate::model::{Progress, Watch};
use crate::predict::Prediction;
use crate::predict::text::percent;

/// The rate is taken from after this share of the watch, since a job starts by reading ahead.
const SETTLING: f64 = 1.0 / 3.0;
/// The steps that give the rate span at least this share of the watch.
const LEAST_SPAN: f64 = 0.25;
/// A gap between steps is a pause if it is this many times the usual one.
const PAUSE_FACTOR: f64 = 4.0;
/// The rest of a job may go faster than the stretch, or slower, and may have phases that were not seen.
const UNSEEN_SPREAD: [f64; 2] = [0.15, 0.25];
/// A share that the user states, or a rate from a few steps, may be off by this much more.
const ROUGH_SPREAD: f64 = 0.2;
const ENOUGH_STEPS: usize = 5;
/// Progress has stalled if it stood still at the end for this share of the watch, and for twice its longest step.
const STALLED: f64 = 0.2;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct WholeJob {
    pub seconds: f64,
    pub interval_seconds: [f64; 2],
    /// From the moment at which the watch ended.
    pub remaining_seconds: f64,
    pub basis: String,
}

/// Why a stretch says nothing of its whole job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum NoEvidence {
    #[error(
        "the probe is from an older Probe, which noted neither the job's age nor its progress; record it again"
    )]
    OlderProbe,
    #[error("the job showed no progress in an input file or a log; {WAYS_OUT}")]
    NoProgress,
    #[error(
        "the job's progress went backwards, as it does when input is read more than once; {WAYS_OUT}"
    )]
    Backwards,
    #[error("the job's progress stood still, or was complete, when the watch ended; {WAYS_OUT}")]
    Stalled,
    #[error("the job took too few steps to show its pace; watch it for longer, or {WAYS_OUT}")]
    FewSteps,
}

const WAYS_OUT: &str = "say how much was done with --done 12%, or record with --progress REGEX";

/// A job's length, in multiples of its watched stretch.
#[derive(Debug, Clone)]
pub(crate) struct Length {
    /// Up to the end of the watch.
    past: f64,
    remaining: Range,
    /// In bytes, for each further multiple.
    memory_growth: f64,
    basis: String,
}

/// Of a program that reads in bursts, the end of each whole burst; of any other, every point.
fn steps(points: &[[f64; 2]], seconds: f64) -> Vec<[f64; 2]> {
    let next_times = points.iter().skip(1).map(|point| point[0]).chain([seconds]);
    let gaps = Vec::from_iter(next_times.zip(points).map(|(next, point)| next - point[0]));
    let is_pause = {
        let usual = median(gaps.clone()).unwrap_or(0.0);
        move |gap: f64| gap > PAUSE_FACTOR * usual
    };
    let is_bursty = gaps.iter().filter(|&&gap| is_pause(gap)).sum::<f64>() > seconds / 2.0;
    let kept = points.iter().zip(gaps).filter(|&(_, gap)| !is_bursty || is_pause(gap));
    kept.map(|(&point, _)| point).collect()
}

/// The seconds that are left at the end of a watch of `seconds`, and the share done by then.
/// If the points may run `ahead` of the work, they are those of a job that started with the watch.
fn extrapolate(points: &[[f64; 2]], seconds: f64, ahead: bool) -> Result<(Range, f64), NoEvidence> {
    let &[_, .., [moved_at, done]] = points else { return Err(NoEvidence::NoProgress) };
    if points.windows(2).any(|pair| pair[1][1] < pair[0][1]) {
        return Err(NoEvidence::Backwards);
    }
    let longest_gap = points.windows(2).map(|pair| pair[1][0] - pair[0][0]).fold(0.0, f64::max);
    if done >= 1.0 || seconds - moved_at > (2.0 * longest_gap).max(STALLED * seconds) {
        return Err(NoEvidence::Stalled);
    }
    let steps = steps(points, seconds);
    let &last = steps.last().ok_or(NoEvidence::FewSteps)?;
    let long_enough = steps.partition_point(|step| step[0] <= last[0] - LEAST_SPAN * seconds);
    let settled = steps.partition_point(|step| step[0] < SETTLING * seconds);
    let steady = &steps[settled.min(long_enough.checked_sub(1).ok_or(NoEvidence::FewSteps)?)..];

    let rate = |from: [f64; 2], to: [f64; 2]| (to[1] - from[1]) / (to[0] - from[0]);
    let (first, middle) = (steady[0], steady[steady.len() / 2]);
    let by_line = last[0] + (1.0 - last[1]) / rate(first, last);
    // What a job has read at its start, beyond its later pace, still waits in its buffers at the end.
    let end = if ahead { by_line.max(rate(first, last).recip()) } else { by_line };
    if !(end.is_finite() && end > seconds) {
        return Err(NoEvidence::Stalled);
    }
    let unsteadiness = match steady.len() {
        few @ ..ENOUGH_STEPS => ROUGH_SPREAD * ENOUGH_STEPS as f64 / few as f64,
        _ => (rate(first, middle) / rate(middle, last)).ln().abs(),
    };
    Ok((Range::exactly(end - seconds).widened([unsteadiness.min(3.0); 2]), done))
}

impl Length {
    /// Of a probe of a watched stretch. `done` overrides the progress that it recorded.
    pub fn of(probe: &Probe, done: Option<f64>) -> Result<Self, NoEvidence> {
        let watch = probe.run.as_ref().and_then(|run| run.watch.as_ref());
        let &Watch { earlier_seconds, seconds, memory_growth, ref progress } =
            watch.ok_or(NoEvidence::OlderProbe)?;
        let (past, stated) = (earlier_seconds + seconds, done.map(Progress::Stated));
        let ((remaining, done), source) = match stated.as_ref().or(progress.as_ref()) {
            None => return Err(NoEvidence::NoProgress),
            Some(&Progress::Stated(done)) => {
                let remaining = Range::exactly(past * (1.0 - done) / done);
                ((remaining.widened([ROUGH_SPREAD; 2]), done), "--done")
            }
            Some(Progress::Log(points)) => (extrapolate(points, seconds, false)?, "its log"),
            Some(Progress::Offsets(points)) => {
                let ahead = earlier_seconds == 0.0;
                (extrapolate(points, seconds, ahead)?, "the offsets in its input files")
            }
        };
        Ok(Self {
            past: past / seconds,
            remaining: remaining.widened(UNSEEN_SPREAD).scaled(seconds.recip()),
            memory_growth: memory_growth * seconds,
            basis: format!(
                "By {source}, the job was {} done after {} at the origin. The rest is assumed to go at the same pace: \
                 later phases are unseen.",
                percent(done),
                duration(past),
            ),
        })
    }

    pub fn basis(&self) -> &str {
        &self.basis
    }

    pub fn stretches(&self) -> Range {
        self.remaining.plus(Range::exactly(self.past))
    }

    /// How much the memory would grow by the end of the job, if it went on as in the stretch.
    pub fn further_memory(&self) -> f64 {
        self.memory_growth * self.remaining.value
    }

    /// On the machine for which the stretch has this prediction.
    pub fn on(&self, stretch: &Prediction) -> WholeJob {
        let value = stretch.predicted_seconds;
        let whole = self.stretches().times(Range::holding(value, stretch.interval_seconds));
        WholeJob {
            seconds: whole.value,
            interval_seconds: whole.ends(),
            remaining_seconds: self.remaining.value * value,
            basis: self.basis.clone(),
        }
    }
}

impl fmt::Display for WholeJob {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{}, of which {} remained when the watch ended",
            duration_within(self.seconds, self.interval_seconds),
            duration(self.remaining_seconds)
        )
    }
}
