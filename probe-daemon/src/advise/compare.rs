//! Compares two versions of a program, from their predictions on one machine.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;

use super::plan::Measure;
use super::profile::Profile;
use super::range::Range;
use super::text::{NAMES_WIDTH, duration};
use super::whole_job::{Length, NoEvidence};
use super::{Probe, drift};
use crate::image::Size;
use crate::model::is_about_ending;
use crate::predict::Prediction;
use crate::predict::text::names_within;

/// Two phases are the same if they spend this share of their time in the same functions.
const SAME_PHASE: f64 = 0.3;
/// A function below this share of both runs is not listed.
const LEAST_LISTED: f64 = 0.01;
const MOST_SHOWN: usize = 10;
const SAME_INPUT: f64 = 0.02;
/// Two predictions for one program, made in turns on one machine, share about half of their variance, which cancels.
const OWN_ERROR: f64 = std::f64::consts::FRAC_1_SQRT_2;
const NORMAL: f64 = 1.96;

#[derive(Debug, thiserror::Error)]
#[error(
    "{0} is of a part of a run, whose length says nothing of its speed, and the whole is unknown: {1}"
)]
pub(crate) struct Error(String, NoEvidence);

/// The document of `probe compare --json`.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Comparison {
    /// Above 0 when the new version is slower.
    pub change_percent: f64,
    pub interval_percent: [f64; 2],
    pub verdict: Verdict,
    pub old: Version,
    pub new: Version,
    /// Both have the largest increase first.
    pub phases: Vec<Change>,
    pub functions: Vec<Change>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Verdict {
    Slower,
    Faster,
    /// The interval holds 0.
    Unclear,
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Version {
    pub file: String,
    pub seconds: f64,
    pub peak_memory_bytes: u64,
}

/// Of one phase or function.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Change {
    /// For a phase, its hottest functions.
    pub name: String,
    pub old_seconds: f64,
    pub new_seconds: f64,
    pub change_seconds: f64,
    pub interval_seconds: [f64; 2],
}

/// Two probes that can be compared: the old one, then the new.
pub(crate) struct Pair<'a> {
    probes: [&'a Probe; 2],
    /// How many times its recorded length each job takes.
    lengths: [Range; 2],
}

type Mix = BTreeMap<String, f64>;

fn similarity(a: &Mix, b: &Mix) -> f64 {
    let (all_a, all_b) = (a.values().sum::<f64>(), b.values().sum::<f64>());
    a.iter().filter_map(|(name, part)| Some((part / all_a).min(b.get(name)? / all_b))).sum()
}

/// Numbers the phases of both runs so that each shares its number with the most similar of the other run.
fn match_phases(profiles: &[Profile; 2]) -> [Vec<usize>; 2] {
    let [old, new] = profiles.each_ref().map(|profile| profile.phases.len());
    let mut groups = [Vec::from_iter(0..old), Vec::from_iter(old..old + new)];
    for (side, other) in [(0, 1), (1, 0)] {
        for (phase, mix) in profiles[side].phases.iter().enumerate() {
            let likeness = profiles[other].phases.iter().map(|it| similarity(mix, it)).enumerate();
            let best = likeness.max_by(|a, b| a.1.total_cmp(&b.1)).filter(|it| it.1 >= SAME_PHASE);
            let Some((twin, _)) = best else { continue };
            let (from, into) = (groups[side][phase], groups[other][twin]);
            groups.iter_mut().flatten().filter(|group| **group == from).for_each(|it| *it = into);
        }
    }
    groups
}

impl<'a> Pair<'a> {
    pub fn new(probes: [&'a Probe; 2]) -> Result<Self, Error> {
        let length = |probe: &Probe| match probe.is_watched() {
            true => Length::of(probe, None)
                .map(|it| it.stretches())
                .map_err(|why| Error(probe.name.clone(), why)),
            false => Ok(Range::exactly(1.0)),
        };
        Ok(Self { probes, lengths: [length(probes[0])?, length(probes[1])?] })
    }

    /// Each of the `rounds`, of which there is at least one, has a prediction from both probes, made side by side.
    pub fn compare(&self, rounds: &[[Prediction; 2]]) -> Comparison {
        let profiles = |round: &[Prediction; 2]| {
            [0, 1].map(|side| Profile::of(self.probes[side], self.probes[0], Some(&round[side])))
        };
        let ratio = |round: &[Prediction; 2]| {
            let [old, new] = profiles(round).map(|profile| profile.seconds());
            new / old
        };
        let mut rounds = Vec::from_iter(rounds);
        rounds.sort_by(|a, b| ratio(a).total_cmp(&ratio(b)));
        let median = rounds[rounds.len() / 2];
        let scatter = (ratio(rounds[rounds.len() - 1]) / ratio(rounds[0])).ln() / 2.0;

        let mut profiles = profiles(median);
        let [old, mut new] = [0, 1].map(|side| {
            let Prediction { predicted_seconds, interval_seconds, .. } = median[side];
            let spreads = Range::holding(predicted_seconds, interval_seconds)
                .spreads()
                .map(|spread| OWN_ERROR * spread);
            Range::exactly(profiles[side].seconds()).widened(spreads).times(self.lengths[side])
        });
        let [old_down, old_up] = old.spreads();
        let mut ratio =
            new.scaled(old.value.recip()).widened([old_up, old_down]).widened([scatter; 2]);
        let error = ratio.spreads().iter().sum::<f64>() / (2.0 * NORMAL);
        let mut least_spread = 0.0;
        let are_whole = self.older().is_none() && !self.probes.iter().any(|it| it.is_watched());
        if are_whole && let Some(drift) = drift::between(&profiles, error) {
            let without = |drift: f64| profiles[1].clone().slowed(drift.recip());
            let [value, low, high] =
                [drift.value, drift.high, drift.low].map(|it| without(it).seconds());
            (new, profiles[1]) = (Range { value, low, high }, without(drift.value));
            least_spread = NORMAL * drift::scatter(error);
            // The functions that changed felt the drift in their own way.
            let changed = (new.value - old.value).abs() / new.value.max(old.value);
            // They say nothing of the kernel's time or of waiting, which stay as uncertain as they were.
            let unsampled = |it: &Profile| 1.0 - it.user / it.seconds();
            let unsampled = unsampled(&profiles[0]).max(unsampled(&profiles[1]));
            let of_unsampled = ratio.spreads().map(|spread| unsampled * spread);
            ratio = new
                .scaled(old.value.recip())
                .widened([changed * least_spread; 2])
                .widened(of_unsampled);
        }
        let [down, up] = ratio.spreads().map(|spread| spread.max(least_spread));
        let change = |name: String, seconds: [f64; 2]| {
            let errors =
                [0, 1].map(|it| profiles[it].sampling_error(seconds[it]) * self.lengths[it].value);
            let [old_seconds, new_seconds] = [0, 1].map(|it| seconds[it] * self.lengths[it].value);
            let sampling = NORMAL * errors[0].hypot(errors[1]);
            let change_seconds = new_seconds - old_seconds;
            let half_width =
                |spread: f64| sampling.hypot(spread * old_seconds.midpoint(new_seconds));
            let interval_seconds =
                [change_seconds - half_width(down), change_seconds + half_width(up)];
            Change { name, old_seconds, new_seconds, change_seconds, interval_seconds }
        };
        let sorted = |parts: Vec<(String, [f64; 2])>| {
            let is_listed = |it: &(String, [f64; 2])| {
                (0..2).any(|side| it.1[side] >= LEAST_LISTED * profiles[side].seconds())
            };
            let mut changes: Vec<_> =
                parts.into_iter().filter(is_listed).map(|it| change(it.0, it.1)).collect();
            changes.sort_by(|a, b| b.change_seconds.total_cmp(&a.change_seconds));
            changes
        };
        let version = |probe: &Probe, seconds| Version {
            file: probe.name.clone(),
            seconds,
            peak_memory_bytes: probe.manifest.peak_memory_bytes,
        };
        Comparison {
            change_percent: 100.0 * (ratio.value - 1.0),
            interval_percent: ratio.ends().map(|end| 100.0 * (end - 1.0)),
            verdict: match ratio {
                _ if ratio.low > 1.0 => Verdict::Slower,
                _ if ratio.high < 1.0 => Verdict::Faster,
                _ => Verdict::Unclear,
            },
            old: version(self.probes[0], old.value),
            new: version(self.probes[1], new.value),
            phases: sorted(by_phase(&profiles)),
            functions: sorted(if self.older().is_some() {
                Vec::new()
            } else {
                by_function(&profiles)
            }),
            warnings: self.warnings(&profiles),
        }
    }

    fn older(&self) -> Option<&Probe> {
        self.probes.into_iter().find(|probe| probe.run.is_none())
    }

    /// The most important first.
    fn warnings(&self, profiles: &[Profile; 2]) -> Vec<String> {
        let mut warnings = Vec::new();
        if !profiles[0].is_related_to(&profiles[1]) {
            warnings.push(
                "the probes run hardly any of the same code; check that they are of one program"
                    .into(),
            );
        }
        for probe in self.probes {
            let endings = probe.manifest.notes.iter().filter(|note| is_about_ending(note));
            warnings.extend(endings.map(|note| format!("{}: {note}", probe.name)));
        }
        if let [Some(old), Some(new)] =
            self.probes.map(|probe| probe.run.as_ref().map(|run| run.input))
        {
            let (measure, [old, new]) = match (old.given, new.given) {
                (Some(old), Some(new)) => (Measure::Given, [old, new]),
                _ => (Measure::Files, [old, new].map(|input| input.file_bytes as f64)),
            };
            if (new - old).abs() > SAME_INPUT * old.max(new) {
                let (old, new) = (measure.show(old), measure.show(new));
                warnings.push(format!(
                    "the inputs differ in size, {old} against {new}, which may be all that changed"
                ));
            }
        }
        let [old_cores, new_cores] = self.probes.map(Probe::cores);
        if old_cores != new_cores {
            warnings.push(format!("the old run kept up to {old_cores} of its cores busy and the new one {new_cores}; each keeps its own here"));
        }
        if self.probes.iter().any(|probe| probe.is_watched()) {
            warnings.push("the time of a whole job is estimated from a stretch of it, and later phases are unseen".into());
        }
        warnings.extend(self.older().map(|probe| {
            format!("{} is from an older Probe, which did not note the time of each function; record it again for that", probe.name)
        }));
        warnings
    }
}

/// Kernel time and waiting, which belong to no phase or function.
fn unsampled(profiles: &[Profile; 2]) -> [(String, [f64; 2]); 2] {
    [
        ("kernel time".into(), profiles.each_ref().map(|profile| profile.kernel)),
        ("waiting".into(), profiles.each_ref().map(|profile| profile.waiting)),
    ]
}

fn by_function(profiles: &[Profile; 2]) -> Vec<(String, [f64; 2])> {
    let names: BTreeSet<_> = profiles.iter().flat_map(Profile::functions).collect();
    let times = |name: &str| (name.into(), profiles.each_ref().map(|it| it.in_function(name)));
    names.into_iter().map(times).chain(unsampled(profiles)).collect()
}

fn by_phase(profiles: &[Profile; 2]) -> Vec<(String, [f64; 2])> {
    let mut matched = BTreeMap::<usize, (Mix, [f64; 2])>::new();
    for (side, groups) in match_phases(profiles).into_iter().enumerate() {
        let profile = &profiles[side];
        // Time outside the hot functions is shared out in proportion.
        let scale = profile.user / profile.phases.iter().flat_map(Mix::values).sum::<f64>();
        for (group, mix) in groups.into_iter().zip(&profile.phases) {
            let (pooled, seconds) = matched.entry(group).or_default();
            for (name, part) in mix {
                *pooled.entry(name.clone()).or_default() += part;
                seconds[side] += part * scale;
            }
        }
    }
    let named = |(pooled, seconds): (Mix, [f64; 2])| {
        let mut hottest = Vec::from_iter(pooled);
        hottest.sort_by(|a, b| b.1.total_cmp(&a.1));
        (
            names_within(&Vec::from_iter(hottest.into_iter().map(|it| it.0).take(3)), NAMES_WIDTH),
            seconds,
        )
    };
    matched.into_values().map(named).chain(unsampled(profiles)).collect()
}

impl Comparison {
    /// Whether it is slower by more than `percent`, and by more than chance.
    pub fn exceeds(&self, percent: f64) -> bool {
        self.verdict == Verdict::Slower && self.change_percent > percent
    }
}

fn write_changes(f: &mut fmt::Formatter, heading: &str, changes: &[Change]) -> fmt::Result {
    let mut largest = Vec::from_iter(changes);
    largest.sort_by(|a, b| b.change_seconds.abs().total_cmp(&a.change_seconds.abs()));
    if !largest.is_empty() {
        writeln!(
            f,
            "\n{:>9}  {:>9}  {:>10}  {:<24}  {heading}",
            "old", "new", "change", "95 % interval"
        )?;
    }
    let signed =
        |time: f64| format!("{}{}", if time < 0.0 { '-' } else { '+' }, duration(time.abs()));
    for change in largest.into_iter().take(MOST_SHOWN) {
        let (old, new) = (duration(change.old_seconds), duration(change.new_seconds));
        let interval = change.interval_seconds.map(signed).join(" to ");
        let name = names_within(std::slice::from_ref(&change.name), NAMES_WIDTH);
        writeln!(
            f,
            "{old:>9}  {new:>9}  {:>10}  {interval:<24}  {name}",
            signed(change.change_seconds)
        )?;
    }
    Ok(())
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let verdict = match self.verdict {
            Verdict::Slower => "slower",
            Verdict::Faster => "faster",
            Verdict::Unclear => "no clear change",
        };
        let ([low, high], Self { old, new, .. }) = (self.interval_percent, self);
        writeln!(f, "{verdict}: {:+.1} % ({low:+.1} to {high:+.1} %)", self.change_percent)?;
        writeln!(
            f,
            "time on this machine: {}, then {}",
            duration(old.seconds),
            duration(new.seconds)
        )?;
        writeln!(
            f,
            "peak memory: {}, then {}",
            Size(old.peak_memory_bytes),
            Size(new.peak_memory_bytes)
        )?;
        for warning in &self.warnings {
            writeln!(f, "warning: {}", names_within(std::slice::from_ref(warning), usize::MAX))?;
        }
        write_changes(f, "phase", &self.phases)?;
        write_changes(f, "function", &self.functions)
    }
}
