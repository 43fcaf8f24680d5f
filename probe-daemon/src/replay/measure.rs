//! Times every window of a probe on this machine, each as it arrives.

use std::io::Read;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::samples::{Compared, Samples, shared_time};
use super::timing::time_window;
use super::{ReplayError, contention};
use crate::arch::level::TargetCpu;
use crate::events::{Event, Subscriber};
use crate::image::{self, Reader};
use crate::median::median;
use crate::model::{
    Machine, Measurement, Verification, Window, WindowCode, WindowEntry, WindowTiming,
};
use crate::sys::headroom::Headroom;

/// The part of the budget that goes to measuring contention, where there is any.
const CONTENTION_SHARE: f64 = 0.2;

/// The budget grows with the contention, up to this factor, or a busy machine would time each window only once.
const MOST_STRETCH: f64 = 1.6;
/// On top of the budget, this much of it may go to waiting for a core that is not shared.
const PATIENCE_SHARE: f64 = 0.75;
/// After so many timings during which the core changed, it is better to wait for a calm one.
const SHARED_TRIES: u32 = 2;

#[derive(Debug, Clone, Copy)]
pub struct Options {
    /// Every window is timed once, and again as often as fits in this.
    pub budget: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self { budget: Duration::from_millis(850) }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum MeasureError {
    #[error(transparent)]
    File(#[from] image::Error),
    #[error(transparent)]
    Replay(ReplayError),
    #[error("cancelled")]
    Cancelled,
}

/// Measures the probe that `reader` has just opened. A window that fails is a result, not an error.
pub fn measure(
    reader: &mut Reader<impl Read>,
    options: &Options,
    events: &dyn Subscriber,
) -> Result<Measurement, MeasureError> {
    measure_as(reader, TargetCpu::default(), options, events)
}

/// The same, with only the features that `cpu` has.
pub(crate) fn measure_as(
    reader: &mut Reader<impl Read>,
    cpu: TargetCpu,
    options: &Options,
    events: &dyn Subscriber,
) -> Result<Measurement, MeasureError> {
    let (started, for_contention) = (Instant::now(), options.budget.mul_f64(CONTENTION_SHARE));
    let entries = reader.manifest().windows.clone();
    name_missing_features(reader, cpu, events);
    let (levels, target) = (reader.manifest().concurrency.clone(), Machine::here());
    let contention = contention::measure(&levels, for_contention);
    let with_a_core_each = contention.iter().rfind(|crowd| crowd.threads <= target.cores);
    let crowding = with_a_core_each.map_or(1.0, |crowd| crowd.factor.clamp(1.0, MOST_STRETCH));
    let deadline = started + options.budget.mul_f64(crowding);

    let all_patience = options.budget.mul_f64(PATIENCE_SHARE);
    let (mut windows, mut all_samples, mut patience) = (Vec::new(), Vec::new(), all_patience);
    let timings_started = Instant::now();
    loop {
        let (now, left) = (Instant::now(), (entries.len() - windows.len()).max(1) as u32);
        let waited = all_patience - patience;
        let turn_ends = now + (deadline + waited).saturating_duration_since(now) / left;
        let Some((index, mut window)) = reader.next_window()? else { break };
        if events.cancelled() {
            return Err(MeasureError::Cancelled);
        }
        let window = adapt(&mut window, &entries[index], &reader.code()[index], cpu);
        let (timing, samples) =
            time_until(index, window, &entries[index], turn_ends, &mut patience)?;
        all_samples.push(samples);
        let (seconds, verification) = (timing.seconds, timing.verification);
        events.emit(Event::WindowTimed {
            window: index,
            phase: entries[index].phase,
            seconds,
            verification,
        });
        windows.push(timing);
        events.progress("replaying", windows.len() as u64, Some(entries.len() as u64));
    }
    let turns = windows.iter().filter_map(|timing| timing.turn_seconds).collect();
    // A turn holds the work on either side of a barrier.
    let between_barriers = median(turns).map(|turn| turn / 2.0);
    Ok(Measurement {
        seconds: timings_started.elapsed().as_secs_f64(),
        lockstep: contention::in_lockstep(&levels, &contention, between_barriers, for_contention),
        target,
        windows,
        shared_time: shared_time(&all_samples),
        contention,
        available_memory_bytes: Some(Headroom::of(Pid::this()).free())
            .filter(|&free| free != u64::MAX),
    })
}

/// The window, or the variant of it that `cpu` runs; or else why it runs neither.
fn adapt<'a>(
    window: &'a mut Window,
    entry: &WindowEntry,
    code: &WindowCode,
    cpu: TargetCpu,
) -> Result<&'a Window, String> {
    let lacking = |missing: Vec<&str>| format!("needs {}, which {cpu} lacks", missing.join(", "));
    if let Some(variant) = code.choose(entry, |feature| cpu.has(feature)).map_err(lacking)? {
        let malformed = || ReplayError::Malformed("a patch lies outside its pages").to_string();
        variant.apply(window).ok_or_else(malformed)?;
    }
    Ok(window)
}

/// Says beforehand which windows cannot run, since a slow link may take long to bring them.
fn name_missing_features(reader: &Reader<impl Read>, cpu: TargetCpu, events: &dyn Subscriber) {
    let manifest = reader.manifest();
    for (number, phase) in manifest.phases.iter().enumerate() {
        let of_phase = || {
            let own = manifest
                .windows
                .iter()
                .zip(reader.code())
                .filter(|(entry, _)| entry.phase == number);
            own.map(|(entry, code)| {
                code.choose(entry, |name| cpu.has(name)).err().unwrap_or_default()
            })
        };
        let mut missing: Vec<_> = of_phase().flatten().collect();
        missing.sort_unstable();
        missing.dedup();
        if !missing.is_empty() {
            events.notice(format!(
                "{cpu} lacks {}: skipping {} of {} windows of a phase with {:.0} % of the run",
                missing.join(", "),
                of_phase().filter(|missing| !missing.is_empty()).count(),
                of_phase().count(),
                100.0 * phase.weight.0,
            ));
        }
    }
}

fn time_until(
    index: usize,
    window: Result<&Window, String>,
    entry: &WindowEntry,
    turn_ends: Instant,
    patience: &mut Duration,
) -> Result<(WindowTiming, Samples), MeasureError> {
    let mut samples = Samples::default();
    let mut repeat = |window| {
        let mut tries = 0;
        loop {
            let started = Instant::now();
            // A shared core will do, if the origin has met one too.
            let mut none = Duration::ZERO;
            let will_do = entry.has_shared_timing() && tries < SHARED_TRIES;
            time_window(window, &mut samples, if will_do { &mut none } else { &mut *patience })?;
            tries += u32::from(!samples.is_settled(entry));
            let next_ends = Instant::now() + started.elapsed();
            if next_ends > turn_ends && (samples.is_settled(entry) || patience.is_zero()) {
                return Ok(());
            }
        }
    };
    let outcome = match window.map(&mut repeat) {
        Ok(Err(error @ ReplayError::Sandbox(_))) => return Err(MeasureError::Replay(error)),
        outcome => outcome.and_then(|timed| timed.map_err(|error| error.to_string())),
    };
    let (verification, reason, Compared { seconds, error, shared }) = match outcome {
        Ok(()) => (samples.verification(), None, samples.against(entry)),
        Err(why) => (Verification::Failed, Some(format!("it {why}")), Compared::default()),
    };
    let Samples { work, turn_seconds, .. } = samples;
    let timing = WindowTiming {
        window: index,
        verification,
        reason,
        seconds,
        error,
        shared,
        work,
        turn_seconds,
    };
    Ok((timing, samples))
}
