//! Extends time and memory from the recorded sizes of input to another.
//!
//! The run is divided into parts, each with a law of its own: the phases of the largest run, found in the others
//! by their functions; any function that grows unlike its phase; kernel time; waiting; and the rest.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::law::{Candidates, Point};
use super::profile::Profile;
use super::range::Range;

/// The standard error of one run's time on a calm machine, as a share of it.
const RUN_ERROR: f64 = 0.05;
/// Kernel time and waiting vary more, and the recorder's own part in them is only estimated.
const UNSAMPLED_ERROR: f64 = 0.2;
const LEAST_UNSAMPLED_ERROR: f64 = 0.015;
/// A function is followed from this share of a run.
const LEAST_FOLLOWED: f64 = 0.01;
/// A part below this share of the largest run joins the rest, unless it clearly grows otherwise.
const LEAST_APART: f64 = 0.1;
/// Clearly means by so many standard errors, beside a share that varies by this much from run to run.
const CLEAR: f64 = 3.0;
const SHARE_ERROR: f64 = 0.08;
/// For each doubling beyond the recorded sizes, down and up: data leaves the caches, and new phases may start.
const TIME_SPREAD: [f64; 2] = [0.04, 0.05];
const MEMORY_SPREAD: [f64; 2] = [0.01, 0.02];
const LEAST_MEMORY_SPREAD: f64 = 0.04;
/// The standard error of a peak of memory: a share of it, and bytes.
const MEMORY_ERROR: (f64, f64) = (0.01, 200e3);

/// One recording.
pub struct Run {
    pub size: f64,
    /// On the clock that all the runs share.
    pub profile: Profile,
    /// On the target, where this probe has been replayed there.
    pub on_target: Option<Profile>,
    /// The standard error that other tenants add to its time, as a share of it.
    pub error: f64,
    pub memory_bytes: f64,
    /// Its address space, and what it had allocated.
    pub reserved_bytes: Option<[f64; 2]>,
}

#[derive(Debug, Clone, PartialEq)]
enum Part {
    /// The hottest first.
    Code(Vec<String>),
    Kernel,
    Waiting,
    /// All time but that of the other parts, which includes that of a part that has `joined` it.
    Rest {
        without: Vec<Part>,
        joined: Option<Box<Part>>,
    },
}

/// What was found for one part of the run.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct PartGrowth {
    /// Its hottest functions, or what else it is.
    pub names: Vec<String>,
    pub law: String,
    /// Its share of the largest recorded run.
    pub recorded_share: f64,
    /// At the size that was asked about.
    pub seconds: f64,
}

impl Part {
    fn seconds(&self, profile: &Profile) -> f64 {
        match self {
            Self::Code(names) => names.iter().map(|name| profile.in_function(name)).sum(),
            Self::Kernel => profile.kernel,
            Self::Waiting => profile.waiting,
            Self::Rest { without, .. } => (profile.seconds()
                - without.iter().map(|it| it.seconds(profile)).sum::<f64>())
            .max(0.0),
        }
    }

    fn error(&self, profile: &Profile) -> f64 {
        let seconds = self.seconds(profile);
        match self {
            Self::Code(_) => profile.sampling_error(seconds),
            Self::Rest { without, .. } => {
                let unsampled =
                    [Self::Kernel, Self::Waiting].into_iter().filter(|it| !without.contains(it));
                unsampled
                    .map(|part| part.error(profile))
                    .fold(profile.sampling_error(seconds), f64::hypot)
            }
            _ => (UNSAMPLED_ERROR * seconds).hypot(LEAST_UNSAMPLED_ERROR * profile.seconds()),
        }
    }

    fn names(&self) -> Vec<String> {
        match self {
            Self::Code(names) => names.iter().take(5).cloned().collect(),
            Self::Kernel => vec!["kernel time".into()],
            Self::Waiting => vec!["waiting".into()],
            Self::Rest { joined: Some(part), .. } => part.names(),
            Self::Rest { .. } => vec!["the rest".into()],
        }
    }

    /// Whether its share of `whole` clearly changes from the first of the runs to the last.
    fn parts_from(&self, runs: &[Run], whole: impl Fn(&Profile) -> f64) -> bool {
        let [first, last] = [&runs[0], &runs[runs.len() - 1]].map(|Run { profile, .. }| {
            let (seconds, whole) = (self.seconds(profile), whole(profile).max(f64::EPSILON));
            (seconds / whole, self.error(profile).hypot(SHARE_ERROR * seconds) / whole)
        });
        (last.0 - first.0).abs() > CLEAR * first.1.hypot(last.1)
    }
}

/// The parts that get a law of their own. `runs` are in order of size.
fn parts(runs: &[Run]) -> Vec<Part> {
    let largest = &runs[runs.len() - 1].profile;
    let is_followed = |name: &&str| {
        runs.iter().any(|run| run.profile.in_function(name) >= LEAST_FOLLOWED * run.profile.user)
    };
    let followed: BTreeSet<_> =
        runs.iter().flat_map(|run| run.profile.functions()).filter(is_followed).collect();
    let mut followed = Vec::from_iter(followed);
    followed.sort_by(|a, b| largest.in_function(b).total_cmp(&largest.in_function(a)));

    let mut by_phase = BTreeMap::<_, Vec<String>>::new();
    for name in followed {
        let times = largest.phases.iter().zip(0..).filter_map(|(it, n)| Some((it.get(name)?, n)));
        let home = times.max_by(|a, b| a.0.total_cmp(b.0)).map(|(_, phase)| phase);
        by_phase.entry(home).or_default().push(name.into());
    }
    let mut parts = Vec::new();
    for names in by_phase.into_values() {
        let (phase, alone) =
            (Part::Code(names.clone()), |name: &String| Part::Code(vec![name.clone()]));
        let (unlike, like): (Vec<_>, Vec<_>) = names
            .into_iter()
            .partition(|name| alone(name).parts_from(runs, |profile| phase.seconds(profile)));
        parts.extend(unlike.iter().map(alone));
        parts.extend((!like.is_empty()).then_some(Part::Code(like)));
    }
    parts.extend([Part::Kernel, Part::Waiting]);
    parts.retain(|part| {
        part.seconds(largest) >= LEAST_APART * largest.seconds()
            || part.parts_from(runs, Profile::seconds)
    });
    parts
}

/// How many doublings `size` lies outside the sizes of `runs`.
fn reach(runs: &[Run], size: f64) -> f64 {
    (size / runs[runs.len() - 1].size).max(runs[0].size / size).max(1.0).log2()
}

/// The time on the target at `size`, and its parts, the longest first. `runs` are in order of size.
pub fn time(runs: &[Run], size: f64) -> (Range, Vec<PartGrowth>) {
    let (largest, mut parts) = (&runs[runs.len() - 1], parts(runs));
    // A small rest is mostly noise, whose own law could be anything, so it joins the largest part.
    let in_largest = |part: &Part| part.seconds(&largest.profile) / largest.profile.seconds();
    parts.sort_by(|a, b| in_largest(a).total_cmp(&in_largest(b)));
    let is_small = parts.iter().map(in_largest).sum::<f64>() > 1.0 - LEAST_APART;
    let joined = parts.pop_if(|_| is_small);
    parts.push(Part::Rest { without: parts.clone(), joined: joined.map(Box::new) });

    let candidates = Candidates::for_time(largest.size);
    let fit = |part: &Part| {
        let point = |Run { size, profile, error, .. }: &Run| Point {
            size: size / largest.size,
            value: part.seconds(profile),
            error: part
                .error(profile)
                .hypot(RUN_ERROR.hypot(*error) * part.seconds(profile))
                .max(1e-6),
        };
        let points = Vec::from_iter(runs.iter().map(point));
        let (range, law) = candidates.fit(&points, size / largest.size);
        let replayed = runs.iter().filter_map(|run| Some((run, run.on_target.as_ref()?)));
        let (here, there) = replayed.fold((0.0, 0.0), |(here, there), (run, on_target)| {
            (here + part.seconds(on_target), there + part.seconds(&run.profile))
        });
        let range = range.scaled(if there > 0.0 { here / there } else { 1.0 });
        let (names, law, recorded_share) = (part.names(), law.to_string(), in_largest(part));
        (range, PartGrowth { names, law, recorded_share, seconds: range.value })
    };
    let mut fits = Vec::from_iter(parts.iter().map(fit));
    fits.sort_by(|a, b| b.0.value.total_cmp(&a.0.value));

    let total = fits.iter().map(|fit| fit.0).fold(Range::exactly(0.0), Range::plus);
    let spreads = TIME_SPREAD.map(|spread| spread * reach(runs, size));
    (total.widened(spreads), fits.into_iter().map(|fit| fit.1).collect())
}

/// What the largest run allocated, if the address space grew far less than the resident memory. It holds mapped files too.
fn fixed_allocation(runs: &[Run]) -> Option<f64> {
    const FAR_LESS: f64 = 0.1;
    let (smallest, largest) = (&runs[0], &runs[runs.len() - 1]);
    let ([first, _], [last, allocated]) = (smallest.reserved_bytes?, largest.reserved_bytes?);
    (last - first < FAR_LESS * (largest.memory_bytes - smallest.memory_bytes)).then_some(allocated)
}

/// The peak memory at `size`, and its law.
pub fn memory(runs: &[Run], size: f64) -> (Range, String) {
    let largest = runs[runs.len() - 1].size;
    let point = |run: &Run| Point {
        size: run.size / largest,
        value: run.memory_bytes,
        error: (MEMORY_ERROR.0 * run.memory_bytes).hypot(MEMORY_ERROR.1),
    };
    let points = Vec::from_iter(runs.iter().map(point));
    let (range, law) = Candidates::for_memory().fit(&points, size / largest);
    // No run that was no larger may have needed more than is advised.
    let no_larger = runs.iter().filter(|run| run.size <= size);
    let seen = no_larger.map(|run| run.memory_bytes).reduce(f64::max);
    let spreads =
        MEMORY_SPREAD.map(|spread| (spread * reach(runs, size)).hypot(LEAST_MEMORY_SPREAD));
    let range = range.widened(spreads);
    // A program that fills buffers of a fixed size stops when they are full. The interval allows that it enlarges them.
    let (value, law) = match fixed_allocation(runs).filter(|&most| most < range.value) {
        Some(most) => (most, format!("{law}, up to what it allocates")),
        None => (range.value, law.to_string()),
    };
    // A buffer or a heap can stop growing at any size beyond those recorded.
    (Range::holding(value, range.ends().into_iter().chain(seen)), law)
}
