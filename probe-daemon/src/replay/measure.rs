//! Times every window of a probe on this machine, each as it arrives.

use std::io::Read;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::contention::Barriers;
use super::samples::{self, Mean, Samples, shared_time, time_of_day};
use super::trials::kernel::Pricer;
use super::{ReplayError, contention, copies_for, keep_to_cores, time_round};
use crate::arch::level::TargetCpu;
use crate::events::{Event, Subscriber};
use crate::image::{self, Reader};
use crate::median::median;
use crate::model::{
    Concurrency, Copies, KernelWork, Machine, Manifest, Measurement, OriginFacts, Scenario,
    TargetFacts, Window, WindowCode, WindowEntry, WindowTiming, mean_over_time,
};
use crate::sys::affinity;
use crate::sys::headroom::Headroom;
use crate::sys::topology;

/// The part of the budget that goes to measuring contention, where there is any.
const CONTENTION_SHARE: f64 = 0.2;
/// The budget grows with the contention, up to this factor, or a busy machine would time each window only once.
const MOST_STRETCH: f64 = 1.6;
/// Without a budget, the timings take a second for each minute of the run, up to this long.
const LONGEST_BUDGET: Duration = Duration::from_secs(30);
/// A kind of the kernel's work is tried if it took this share of the CPU time at the origin.
const NOTICEABLE_SHARE: f64 = 0.002;
/// Threads that sleep at barriers block about once in a turn, and others less than this often.
const RARELY: f64 = 0.1;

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

/// How to measure, and for what use of this machine.
#[derive(Debug, Clone, Default)]
pub(crate) struct Request {
    /// Only its features are used.
    pub cpu: TargetCpu,
    /// Without one, it follows the length of the run, and ends early on a steady machine.
    pub budget: Option<Duration>,
    pub scenario: Scenario,
}

/// The time that is worth spending on the windows of a run of `seconds`, at either end.
pub(crate) fn default_budget(seconds: f64, least: Duration) -> Duration {
    Duration::try_from_secs_f64(seconds / 60.0)
        .unwrap_or(LONGEST_BUDGET)
        .clamp(least, LONGEST_BUDGET)
}

/// Measures the probe that `reader` has just opened. A window that fails is a result, not an error.
pub fn measure(
    reader: &mut Reader<impl Read>,
    options: &Options,
    events: &dyn Subscriber,
) -> Result<Measurement, MeasureError> {
    let request = Request { budget: Some(options.budget), ..Request::default() };
    Ok(measure_target(reader, &request, events)?.0)
}

/// How the jobs of a scenario would occupy this machine.
struct Occupancy {
    cores: f64,
    copies: u32,
    /// Of all the copies together.
    levels: Vec<Concurrency>,
    /// For each window, how many copies of it stand for the threads that would run beside it.
    crowds: Vec<u32>,
}

impl Occupancy {
    fn of(manifest: &Manifest, origin: Option<&OriginFacts>, copies: Option<Copies>) -> Self {
        let allowed = affinity::allowed().len().max(1) as f64;
        let cores = topology::quota(Pid::this()).map_or(allowed, |quota| quota.min(allowed));
        let mut levels = manifest.concurrency.clone();
        if let Some(origin) = origin {
            let wanted = origin.demand.iter().map(|it| (it.wanted, it.wanted * it.seconds));
            levels =
                wanted.map(|(threads, cpu_seconds)| Concurrency { threads, cpu_seconds }).collect();
        }
        let usual = mean_over_time(&levels, |level| level.threads).max(1.0);
        let copies = match copies.unwrap_or(Copies::Count(1)) {
            Copies::All => ((cores / usual.round()) as u32).max(1),
            Copies::Count(copies) => copies,
        };
        levels.iter_mut().for_each(|level| level.threads *= f64::from(copies));
        let knows_turns = origin.is_some_and(OriginFacts::knows_cost_of_turns);
        let crowd = |window: usize| {
            let wanted = origin.map_or(usual, |origin| origin.windows[window].wanted.into());
            let threads = wanted * f64::from(copies);
            match origin {
                Some(_) if knows_turns => copies_for(threads, cores),
                // An older probe has no such timings to compare with, so only further threads are worth one.
                None if threads.min(cores).round() <= usual.round() => 1,
                _ => threads.min(cores).round() as u32,
            }
        };
        Self { cores, copies, levels, crowds: (0..manifest.windows.len()).map(crowd).collect() }
    }
}

/// The same as [`measure`], with all that a prediction needs. The scenario's disk is left for the caller to try.
pub(crate) fn measure_target(
    reader: &mut Reader<impl Read>,
    request: &Request,
    events: &dyn Subscriber,
) -> Result<(Measurement, TargetFacts), MeasureError> {
    let (started, manifest) = (Instant::now(), reader.manifest().clone());
    let origin = reader.run_facts().and_then(|run| run.origin.clone());
    let least = Options::default().budget;
    let budget = request.budget.unwrap_or(default_budget(manifest.origin_seconds, least));
    let for_contention = budget.mul_f64(CONTENTION_SHARE);
    name_missing_features(reader, request.cpu, events);
    let _fewer =
        request.scenario.cores.map(keep_to_cores).transpose().map_err(MeasureError::Replay)?;
    let target = Machine::here();
    let Occupancy { cores, copies, levels, crowds } =
        Occupancy::of(&manifest, origin.as_ref(), request.scenario.copies);
    let contention = contention::measure(&levels, for_contention);
    let with_a_core_each = contention.iter().rfind(|crowd| crowd.threads <= target.cores);
    let crowding = with_a_core_each.map_or(1.0, |crowd| crowd.factor.clamp(1.0, MOST_STRETCH));
    let mut pricer = Pricer::new(noticeable_kernel_work(&manifest, origin.as_ref()), budget);
    let deadline = started + budget.mul_f64(crowding);

    let (entries, timings_started) = (&manifest.windows, time_of_day());
    let (mut windows, mut all_samples) = (Vec::new(), Vec::new());
    loop {
        let (now, left) = (Instant::now(), (entries.len() - windows.len()).max(1) as u32);
        let turn_ends = now + deadline.saturating_duration_since(now) / left;
        let Some((index, mut window)) = reader.next_window()? else { break };
        if events.cancelled() {
            return Err(MeasureError::Cancelled);
        }
        pricer.try_if_due();
        let window = adapt(&mut window, &entries[index], &reader.code()[index], request.cpu);
        let is_enough = |samples: &Samples, last: Duration| {
            Instant::now() + last > turn_ends || request.budget.is_none() && samples.is_precise()
        };
        let (timing, samples) = time_until(index, window, crowds[index], is_enough)?;
        all_samples.push(samples);
        let (seconds, verification) = (timing.seconds, timing.verification);
        let phase = entries[index].phase;
        events.emit(Event::WindowTimed { window: index, phase, seconds, verification });
        windows.push(timing);
        events.progress("replaying", windows.len() as u64, Some(entries.len() as u64));
    }
    let (kernel_prices, kernel_trials) = pricer.finish();
    let facts = TargetFacts {
        scenario: request.scenario.clone(),
        timings: samples::timings(timings_started, &all_samples),
        cores,
        copies,
        call_rates: all_samples.iter().map(|samples| samples.call_rate).collect(),
        kernel_prices,
        kernel_trials,
        disk: None,
    };
    let turns = windows.iter().filter_map(|timing| timing.turn_seconds).collect();
    let barriers = barriers(median(turns), &manifest, origin.as_ref());
    let measurement = Measurement {
        seconds: facts.timings.seconds,
        lockstep: contention::in_lockstep(&levels, &contention, barriers, for_contention),
        target,
        windows,
        shared_time: shared_time(&all_samples),
        contention,
        available_memory_bytes: Some(Headroom::of(Pid::this()).free())
            .filter(|&free| free != u64::MAX),
    };
    Ok((measurement, facts))
}

/// Threads spin at their barriers if they blocked far less often than the windows show them meeting.
fn barriers(turn: Option<f64>, manifest: &Manifest, origin: Option<&OriginFacts>) -> Barriers {
    let blocked =
        origin.map(|origin| origin.kernel_counts.get(&KernelWork::ContextSwitch).unwrap_or(&0.0));
    let is_rare = |(turn, blocked): (f64, &f64)| blocked * turn < RARELY * manifest.time_split.user;
    // A turn holds the work on either side of a barrier.
    Barriers {
        work_seconds: turn.map(|turn| turn / 2.0),
        spin: turn.zip(blocked).is_some_and(is_rare),
    }
}

/// System calls are among them in any case, since windows show calls that the origin could not count.
fn noticeable_kernel_work(manifest: &Manifest, origin: Option<&OriginFacts>) -> Vec<KernelWork> {
    let Some(origin) = origin else { return Vec::new() };
    let least = NOTICEABLE_SHARE * (manifest.time_split.user + manifest.time_split.kernel);
    let took_long = |&(kind, price): &(&KernelWork, &f64)| {
        *kind == KernelWork::SystemCall
            || origin.kernel_counts.get(kind).is_some_and(|count| count * price >= least)
    };
    origin.kernel_prices.iter().filter(took_long).map(|(&kind, _)| kind).collect()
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

/// Times a window alone, and in turn as a `crowd` of copies, until that `is_enough`, given how long a round took.
fn time_until(
    index: usize,
    window: Result<&Window, String>,
    crowd: u32,
    is_enough: impl Fn(&Samples, Duration) -> bool,
) -> Result<(WindowTiming, Samples), MeasureError> {
    let mut samples = Samples::default();
    let mut repeat = |window| {
        for turn in index.. {
            let started = Instant::now();
            time_round(window, (1, crowd), turn, &mut samples)?;
            if is_enough(&samples, started.elapsed()) {
                break;
            }
        }
        Ok(())
    };
    let outcome = match window.map(&mut repeat) {
        Ok(Err(error @ ReplayError::Sandbox(_))) => return Err(MeasureError::Replay(error)),
        outcome => outcome.and_then(|timed| timed.map_err(|error| error.to_string())),
    };
    if outcome.is_err() {
        samples = Samples::default();
    }
    let Mean { seconds, error } = samples.mean();
    let timing = WindowTiming {
        window: index,
        verification: samples.verification(),
        shared: outcome.is_ok() && !samples.is_calm(),
        reason: outcome.err().map(|why| format!("it {why}")),
        seconds,
        error,
        work: samples.work,
        turn_seconds: samples.turn_seconds,
    };
    Ok((timing, samples))
}

#[test]
fn effort_follows_the_length_of_the_run() {
    let budget = |seconds| default_budget(seconds, Duration::from_secs(1)).as_secs();
    assert_eq!([10.0, 60.0, 600.0, 36_000.0, f64::MAX].map(budget), [1, 1, 10, 30, 30]);
}

#[test]
fn threads_that_meet_without_blocking_spin() {
    let mut manifest = Manifest::default();
    manifest.time_split.user = 10.0;
    let spin = |blocked: f64| {
        let kernel_counts = [(KernelWork::ContextSwitch, blocked)].into();
        let origin = OriginFacts { kernel_counts, ..OriginFacts::default() };
        barriers(Some(2e-3), &manifest, Some(&origin)).spin
    };
    assert_eq!([spin(50.0), spin(5000.0)], [true, false]);
}
