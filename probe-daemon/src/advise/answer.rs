//! Answers a planned question for one machine.

use serde::Serialize;

use super::Probe;
use super::growth::{self, PartGrowth, Run};
use super::plan::{Measure, Plan, same_origin};
use super::profile::Profile;
use super::range::Range;
use super::request::Request;
use super::text::{duration, listed};
use super::threads::{self, Scaling};
use super::whole_job::Length;
use crate::image::Size;
use crate::predict::text::{count, percent};
use crate::predict::{Prediction, RunDisturbance};

/// From this share on, today's contention and the growth of memory are worth a word.
const NOTABLE_SHARE: f64 = 0.1;
/// Beyond so many times the largest recorded input, the answer is called rough.
const FAR_REACH: f64 = 30.0;

/// What is known of one machine.
#[derive(Debug, Clone, Default)]
pub(crate) struct Replays {
    /// One for each probe, where it has been replayed there.
    pub predictions: Vec<Option<Prediction>>,
    /// How long the threads work before they wait for each other, if they keep doing so.
    pub turn_seconds: Option<f64>,
}

/// The document of `probe advise --json`, for one machine.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Advice {
    pub seconds: f64,
    pub interval_seconds: [f64; 2],
    pub memory_bytes: u64,
    pub memory_interval_bytes: [u64; 2],
    pub cores: u32,
    pub request: Request,
    pub basis: String,
    pub warnings: Vec<String>,
    pub input_size: Option<f64>,
    /// Empty without probes at two sizes.
    pub(crate) growth: Vec<PartGrowth>,
    pub memory_growth: Option<String>,
    /// Empty for a program that was recorded with one thread only.
    pub(crate) threads: Vec<ThreadsRow>,
    /// `None` if no row of `threads` is past it.
    pub most_useful_threads: Option<u32>,
    /// `None` without a limit.
    pub fits_limit: Option<bool>,
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct ThreadsRow {
    pub threads: u32,
    pub seconds: f64,
    pub interval_seconds: [f64; 2],
    pub core_hours: f64,
}

/// `over` relative to `base`, which is taken to be exact.
fn relative(over: Range, base: Range) -> Range {
    if base.value > 0.0 { over.scaled(base.value.recip()) } else { Range::exactly(1.0) }
}

impl Plan<'_> {
    /// `None` if the machine lacks a prediction that is needed. Probes from one origin need only one between them.
    pub fn answer(&self, timings: &Replays) -> Option<Advice> {
        let prediction = |index: usize| timings.predictions[index].as_ref();
        let nearest = self.by_size.iter().rev().find_map(|&index| prediction(index))?;
        let shared_clock = same_origin(self.probes);
        let origins = self.probes.iter().map(|probe| probe.run.as_ref()?.origin.as_ref());
        let met = RunDisturbance::of_each(&Vec::from_iter(origins));
        let profile = |index: usize| {
            let on_target = if shared_clock { None } else { Some(prediction(index)?) };
            // Runs on one machine still met other neighbours.
            let slowdown = if shared_clock { met[index].slowdown } else { 1.0 };
            Some(Profile::of(&self.probes[index], self.base(), on_target).slowed(slowdown.recip()))
        };
        let run = |&index: &usize| {
            let probe = &self.probes[index];
            Some(Run {
                size: self.sizes[index],
                profile: profile(index)?,
                on_target: prediction(index).map(|it| Profile::of(probe, self.base(), Some(it))),
                error: met[index].error,
                memory_bytes: probe.manifest.peak_memory_bytes as f64,
                reserved_bytes: probe.reserved_bytes(),
            })
        };
        let runs: Vec<_> = self.by_size.iter().map(run).collect::<Option<_>>()?;
        let size = self.question.input_size.filter(|_| self.is_another_input());
        let size = size.unwrap_or(self.base_size());
        let (time, parts) = growth::time(&runs, size);
        let (mut memory, memory_law) = growth::memory(&runs, size);
        let mut time = time
            .widened(Range::holding(nearest.predicted_seconds, nearest.interval_seconds).spreads());
        if let Some(length) = &self.length {
            time = time.times(length.stretches());
            let further = length.further_memory();
            memory = memory.plus(Range::holding(further / 2.0, [0.0, further]));
        }

        let (cores, recorded_cores) = (self.cores(), self.base().cores());
        let scaling = match &self.by_cores[..] {
            [_] => Scaling::of_one(self.base(), timings.turn_seconds),
            _ => Some(Scaling::Measured(self.at_each_count(|it| Some(profile(it)?.seconds()))?)),
        };
        let with = |threads: u32| match &scaling {
            Some(scaling) => time.times(relative(scaling.at(threads), scaling.at(recorded_cores))),
            None => time,
        };
        let peaks =
            self.at_each_count(|it| Some(self.probes[it].manifest.peak_memory_bytes as f64))?;
        let peak_with = |threads| threads::memory(&peaks, threads);
        if cores != recorded_cores {
            memory = memory.times(relative(peak_with(cores), peak_with(recorded_cores)));
        }
        let counts = scaling.as_ref().map(|scaling| scaling.counts(cores)).unwrap_or_default();
        let row = |&threads: &u32| ThreadsRow {
            threads,
            seconds: with(threads).value,
            interval_seconds: with(threads).ends(),
            core_hours: f64::from(threads) * with(threads).value / 3600.0,
        };
        let in_answer = |part: PartGrowth| PartGrowth {
            seconds: part.seconds * with(cores).value / time.value,
            ..part
        };
        let request = Request::covering(with(cores), memory, cores);
        Some(Advice {
            seconds: with(cores).value,
            interval_seconds: with(cores).ends(),
            memory_bytes: memory.value.round() as u64,
            memory_interval_bytes: memory.ends().map(|bytes| bytes.round() as u64),
            cores,
            basis: self.basis(size, scaling.as_ref(), nearest),
            warnings: self.warnings(size, &request, nearest),
            input_size: (self.measure != Measure::Unknown).then_some(size),
            growth: parts.into_iter().filter(|_| self.shows_growth()).map(in_answer).collect(),
            memory_growth: self.shows_growth().then_some(memory_law),
            threads: counts.iter().map(row).collect(),
            most_useful_threads: scaling.as_ref().and_then(|it| it.most_useful(&counts)),
            fits_limit: self.question.limit.map(|limit| request.seconds as f64 <= limit),
            request,
        })
    }

    /// Each recorded number of threads, with the mean of a figure over its probes.
    fn at_each_count(&self, figure: impl Fn(usize) -> Option<f64>) -> Option<Vec<(f64, f64)>> {
        let point = |group: &Vec<usize>| {
            let sum: f64 = group.iter().map(|&index| figure(index)).sum::<Option<_>>()?;
            Some((self.probes[group[0]].cores().into(), sum / group.len() as f64))
        };
        self.by_cores.iter().map(point).collect()
    }

    fn basis(&self, size: f64, scaling: Option<&Scaling>, prediction: &Prediction) -> String {
        let mut sentences = vec![self.input_basis(size)];
        sentences.extend(self.length.iter().map(|length| length.basis().to_owned()));
        let further = self.length.as_ref().map_or(0.0, Length::further_memory);
        if further > NOTABLE_SHARE * self.base().manifest.peak_memory_bytes as f64 {
            sentences.push(
                "Its memory was still growing, and may stop at any time or go on to the end."
                    .into(),
            );
        }
        sentences.extend(scaling.map(|scaling| match *scaling {
            Scaling::Amdahl { threads, serial, parallel, barriers } => format!(
                "Other thread counts are estimated from one run on {threads} cores, of which {} was serial{}; \
                 a probe at a second count measures the gain, and the memory that each thread adds.",
                percent(serial / (serial + parallel)),
                if barriers > 0.0 { ", and whose threads keep waiting for each other" } else { "" },
            ),
            Scaling::Measured(ref points) => format!(
                "The gain from threads is fitted to runs with {} of them.",
                listed(points.iter().map(|point| point.0.to_string()))
            ),
        }));
        let contention = prediction.time_split.contention / prediction.predicted_seconds;
        sentences.push(format!(
            "The time is for a job that has {} to itself{}.",
            count(self.cores() as usize, "core"),
            match contention >= NOTABLE_SHARE {
                true => format!(
                    ", without the {} lost to contention when this was measured",
                    percent(contention)
                ),
                false => String::new(),
            }
        ));
        sentences.join(" ")
    }

    fn input_basis(&self, size: f64) -> String {
        let mut sizes = Vec::from_iter(self.by_size.iter().map(|&index| self.sizes[index]));
        sizes.dedup();
        let shown = listed(sizes.iter().map(|&size| self.measure.show(size)));
        let inputs = match self.measure {
            Measure::Given => format!("an --input-size of {shown}"),
            Measure::Files => format!("input files of {shown}"),
            Measure::Read => format!("{shown} read"),
            Measure::Unknown => return "This is for the recorded input.".into(),
        };
        match (self.is_another_input(), self.shows_growth()) {
            (true, _) => format!(
                "Each phase's growth is fitted to runs with {inputs}, and followed to {}, {:.1} times the largest. \
                 That holds for input of the same kind, and for no phase that starts only at larger sizes.",
                self.measure.show(size),
                size / self.base_size(),
            ),
            (_, true) => format!(
                "This is for the largest of the runs with {inputs}; --input-size asks about another."
            ),
            _ if self.measure == Measure::Read => "This is for the recorded input.".into(),
            _ => format!("This is for the recorded run, with {inputs}."),
        }
    }

    /// The most important first.
    fn warnings(&self, size: f64, request: &Request, prediction: &Prediction) -> Vec<String> {
        let target = &prediction.target;
        let memory = (1..request.memory_bytes).contains(&target.memory_bytes).then(|| {
            let (wanted, had) = (Size(request.memory_bytes), Size(target.memory_bytes));
            format!(
                "the request of {wanted} is more than the {had} of memory that this machine has"
            )
        });
        let limit =
            self.question.limit.filter(|&limit| request.seconds as f64 > limit).map(|limit| {
                let wanted = duration(request.seconds as f64);
                format!(
                    "the job does not fit the limit of {}, since it needs up to {wanted}",
                    duration(limit)
                )
            });
        let failed = |probe: &Probe| {
            let ending =
                probe.manifest.notes.iter().find(|note| crate::model::is_about_ending(note));
            ending.map(|note| format!("{}: {note}", probe.name))
        };
        let cores = (1..request.cores).contains(&target.cores).then(|| {
            let had = count(target.cores as usize, "core");
            format!("only {had} could be used when this machine was measured; the time is for {} like them", request.cores)
        });
        let far = (size > FAR_REACH * self.base_size()).then(|| {
            "the input is far larger than any recorded, so this is rough; a probe at a larger size narrows it".into()
        });
        let unmeasured = (prediction.quality < 90.0).then(|| {
            format!(
                "only {} of the run is measured on this machine; `probe run` says why",
                percent(prediction.quality / 100.0)
            )
        });
        let first = limit.into_iter().chain(memory).chain(self.probes.iter().filter_map(failed));
        first.chain(cores).chain(far).chain(unmeasured).collect()
    }
}
