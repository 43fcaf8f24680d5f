//! Says on which CPUs a probe runs, and what keeps it off the others.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::coverage::{self, Covered};
use super::text::{percent, shell_words};
use crate::arch::level::switches::{GLIBC, Runtime};
use crate::arch::level::{ARCHITECTURE, Level};
use crate::image::quality_of;
use crate::model::{Library, Manifest, WindowCode};

/// A probe runs on a level where its quality is at least this.
const GOOD_QUALITY: f64 = 90.0;
/// A library that stops less of the run than this is not worth naming.
const LEAST_NAMED: f64 = 0.01;
const MOST_NAMED: usize = 3;

/// The keys that `probe inspect --json` prints about levels.
#[derive(Debug, Serialize)]
pub(crate) struct Portability {
    architecture: &'static str,
    /// The quality on a CPU of each level.
    pub levels: BTreeMap<Level, f64>,
    runs_on: Option<Level>,
    /// The highest level first, and within each the library that stops most.
    obstacles: Vec<Obstacle>,
    /// The quality where every window runs.
    #[serde(skip)]
    whole: f64,
}

/// A library that needs more than a level has.
#[derive(Debug, Serialize)]
struct Obstacle {
    level: Level,
    library: String,
    runtime: Option<String>,
    cpu_features: BTreeSet<String>,
    /// The share of the run that is spent in it, and the share whose windows it stops.
    weight: f64,
    stopped_weight: f64,
    /// Whether recording with this level would steer it.
    has_switch: bool,
}

/// The libraries that keep a window off a level. glibc is blamed only alone, since others keep it from getting a variant.
fn culprits(code: &WindowCode, missing: &[&str]) -> Vec<Library> {
    let is_missing = |feature: &String| missing.contains(&feature.as_str());
    let mut found = code.libraries.clone();
    found.iter_mut().for_each(|library| library.cpu_features.retain(is_missing));
    found.retain(|library| !library.cpu_features.is_empty());
    let is_other = |library: &Library| library.runtime.as_deref() != Some(GLIBC);
    if found.iter().any(is_other) {
        found.retain(is_other);
    }
    if found.is_empty() {
        let cpu_features = missing.iter().map(|name| name.to_string()).collect();
        found.push(Library { cpu_features, ..Library::default() });
    }
    found
}

impl Portability {
    /// Of the first windows of a probe, as many as `code` describes.
    pub fn of(manifest: &Manifest, code: &[WindowCode]) -> Self {
        // Rounded, so that weights which sum to 1 give exactly 100.
        let quality = |weight: f64| ((weight * 1e8).round() / 1e6).min(100.0);
        let (mut levels, mut obstacles) = (BTreeMap::new(), Vec::new());
        for level in Level::ALL.into_iter().rev() {
            let windows = coverage::of(manifest, code, Some(level), |feature| level.has(feature));
            let (mut covered, mut found) = (0.0, BTreeMap::new());
            for window @ Covered { code, weight, choice, .. } in &windows {
                let Some(missing) = choice.as_ref().err().filter(|_| window.is_lost()) else {
                    covered += weight;
                    continue;
                };
                for library in culprits(code, missing) {
                    let obstacle = found
                        .entry((library.name.clone(), library.runtime.clone()))
                        .or_insert_with(|| Obstacle::new(level, &library, code));
                    obstacle.cpu_features.extend(library.cpu_features);
                    obstacle.stopped_weight += weight;
                }
            }
            for Covered { code, weight, .. } in &windows {
                for Library { name, runtime, share, .. } in &code.libraries {
                    let obstacle = found.get_mut(&(name.clone(), runtime.clone()));
                    obstacle.into_iter().for_each(|o| o.weight += weight * f64::from(*share));
                }
            }
            let mut found = Vec::from_iter(found.into_values());
            found.sort_by(|a, b| b.stopped_weight.total_cmp(&a.stopped_weight));
            obstacles.extend(found);
            levels.insert(level, quality(covered));
        }
        let runs_on = Level::ALL.into_iter().find(|level| levels[level] >= GOOD_QUALITY);
        let whole = quality_of(manifest, &manifest.windows[..code.len()]);
        Self { architecture: ARCHITECTURE, levels, runs_on, obstacles, whole }
    }

    /// The lowest level that takes little from what the probe has, which in a reduced one may not be much.
    fn lowest(&self) -> Option<Level> {
        let enough = if self.whole < GOOD_QUALITY {
            self.whole * GOOD_QUALITY / 100.0
        } else {
            GOOD_QUALITY
        };
        Level::ALL.into_iter().find(|level| self.levels[level] >= enough)
    }

    /// What follows "runs on".
    pub fn cpus(&self) -> String {
        let Some(level) = self.lowest() else {
            let features: BTreeSet<_> = (self.obstacles.iter())
                .filter(|obstacle| obstacle.level == Level::V2)
                .flat_map(|obstacle| obstacle.cpu_features.iter().map(String::as_str))
                .collect();
            return format!("only those CPUs that have {}", Vec::from_iter(features).join(", "));
        };
        let cpus = format!("any CPU with {} ({level})", level.vectors());
        match self.levels[&level] {
            quality if quality.floor() < self.whole.floor() => {
                format!("{cpus}, with quality {:.0} % on the oldest", quality.floor())
            }
            _ => cpus,
        }
    }

    /// A sentence for each library that keeps the probe off the next level down, and one on recording `command` again.
    pub fn advice(&self, command: &[String]) -> Vec<String> {
        let level = match self.lowest() {
            Some(Level::V2) => return Vec::new(),
            Some(Level::V3) => Level::V2,
            Some(Level::V4) | None => Level::V3,
        };
        let named = (self.obstacles.iter())
            .filter(|obstacle| obstacle.level == level && obstacle.stopped_weight >= LEAST_NAMED);
        let named = Vec::from_iter(named.take(MOST_NAMED));
        let mut sentences = Vec::from_iter(named.iter().map(|obstacle| obstacle.sentence()));
        if named.iter().any(|obstacle| obstacle.has_switch) {
            let command = shell_words(command.iter().map(String::as_str));
            sentences.push(format!(
                "for CPUs with only {}, use: probe record --level {level} -- {command}",
                level.vectors()
            ));
        }
        sentences
    }
}

impl Obstacle {
    fn new(level: Level, library: &Library, code: &WindowCode) -> Self {
        let runtime = library.runtime.as_deref().and_then(Runtime::named);
        let was_held =
            code.chosen_for.is_some_and(|chosen| chosen < level || chosen == level && code.held);
        Self {
            level,
            library: library.name.clone(),
            runtime: library.runtime.clone(),
            cpu_features: BTreeSet::new(),
            weight: 0.0,
            stopped_weight: 0.0,
            // An older probe does not say whose code it is, and most often it is glibc's.
            has_switch: code.libraries.is_empty()
                || !was_held && runtime.is_some_and(Runtime::has_switch),
        }
    }

    fn sentence(&self) -> String {
        let features = Vec::from_iter(self.cpu_features.iter().map(String::as_str)).join(", ");
        let runtime = self.runtime.as_ref().map(|name| format!("{name}, ")).unwrap_or_default();
        let subject = match &*self.library {
            "" => "its code".into(),
            name => format!("{name} ({runtime}{} of the run)", percent(self.weight)),
        };
        let (stopped, level) = (percent(self.stopped_weight), self.level);
        let way_out = if self.has_switch {
            ""
        } else {
            "; no switch that Probe knows steers it, so use a build for that level, or record on such a CPU"
        };
        format!("{subject} needs {features}, which keeps {stopped} of the run off {level}{way_out}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::image::samples;
    use crate::model::{Marker, Variant};

    fn library(name: &str, runtime: Option<&str>, feature: &str, share: f32) -> Library {
        let (name, runtime) = (name.into(), runtime.map(String::from));
        Library { name, runtime, cpu_features: vec![feature.into()], share, vector_share: 0.0 }
    }

    /// Four windows of one phase, with these libraries. Those with only glibc have its variant for x86-64-v2.
    fn judged(windows: [&[Library]; 4]) -> Portability {
        let mut manifest = samples::manifest(&[1.0], &[0; 4]);
        let code = manifest.windows.iter_mut().zip(windows).map(|(entry, libraries)| {
            entry.cpu_features = libraries.iter().flat_map(|l| l.cpu_features.clone()).collect();
            let (cpu_features, patches) = (Vec::new(), Vec::new());
            let variant = Variant {
                level: Level::V2,
                cpu_features,
                patches,
                end: Marker::Snapshot,
                digest: 0,
            };
            let alone = libraries.iter().all(|library| library.runtime.as_deref() == Some(GLIBC));
            let variants = Vec::from_iter(alone.then_some(variant));
            let share_above =
                Level::ALL.map(|level| (level, libraries.iter().map(|l| l.share).sum())).into();
            WindowCode {
                libraries: libraries.into(),
                share_above,
                variants,
                ..WindowCode::default()
            }
        });
        let code: Vec<_> = code.collect();
        Portability::of(&manifest, &code)
    }

    #[test]
    fn a_window_that_cannot_run_takes_its_part_of_the_phase_with_it() {
        let glibc = || library("libc.so.6", Some(GLIBC), "avx2", 0.1);
        let blas = [glibc(), library("libopenblas.so", Some("OpenBLAS"), "fma", 0.8)];
        let found = judged([&blas, &blas, &blas, &[glibc()]]);
        assert_eq!(Vec::from_iter(found.levels.values().copied()), [25.0, 100.0, 100.0]);
        assert_eq!(
            (found.runs_on, &*found.cpus()),
            (Some(Level::V3), "any CPU with AVX2 (x86-64-v3)")
        );
        let expected = [
            "libopenblas.so (OpenBLAS, 60 % of the run) needs fma, which keeps 75 % of the run off x86-64-v2",
            "for CPUs with only SSE4.2, use: probe record --level x86-64-v2 -- solve 'a b'",
        ];
        assert_eq!(found.advice(&["solve".into(), "a b".into()]), expected);
    }

    #[test]
    fn others_speak_for_a_window_that_hardly_uses_what_is_missing() {
        let checksum = [library("liblzma.so", None, "pclmulqdq", 0.01)];
        assert_eq!(judged([&checksum, &checksum, &[], &[]]).levels[&Level::V2], 100.0);
        assert_eq!(judged([&checksum; 4].map(|l| &l[..])).levels[&Level::V2], 0.0);
    }

    #[test]
    fn a_feature_of_no_level_leaves_none_and_no_command_is_offered_in_vain() {
        let found = judged([&[library("hasher", None, "sha_ni", 1.0)]; 4].map(|l| &l[..]));
        assert_eq!((found.runs_on, &*found.cpus()), (None, "only those CPUs that have sha_ni"));
        let [sentence] = &found.advice(&[])[..] else { panic!() };
        assert!(
            sentence.starts_with("hasher (100 % of the run) needs sha_ni")
                && sentence.contains("no switch")
        );
    }
}
