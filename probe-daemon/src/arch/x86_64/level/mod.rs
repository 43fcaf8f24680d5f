//! The micro-architecture levels of x86-64, by which Probe says where code runs, and the [`switches`] that hold a
//! program to one.

pub mod switches;

use std::fmt;

use serde::{Deserialize, Serialize};

use super::cpu;

/// As a probe file names it.
pub const ARCHITECTURE: &str = "x86-64";

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum,
)]
pub enum Level {
    /// SSE4.2: Nehalem, Bulldozer and later
    #[serde(rename = "x86-64-v2")]
    #[value(name = "x86-64-v2", alias = "v2")]
    V2,
    /// AVX2: Haswell, Zen and later
    #[serde(rename = "x86-64-v3")]
    #[value(name = "x86-64-v3", alias = "v3")]
    V3,
    /// AVX-512: Skylake's servers, Zen 4 and later
    #[serde(rename = "x86-64-v4")]
    #[value(name = "x86-64-v4", alias = "v4")]
    V4,
}

/// What a level adds to the one below.
struct Row {
    /// By the psABI's definition.
    required: &'static [&'static str],
    /// No part of that, but every server of the level has them.
    usual: &'static [&'static str],
    vectors: &'static str,
    vector_bits: u32,
}

const ROWS: [Row; 3] = [
    Row {
        required: &["sse3", "ssse3", "sse4_1", "sse4_2", "popcnt", "cx16"],
        usual: &[],
        vectors: "SSE4.2",
        vector_bits: 128,
    },
    Row {
        required: &["avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "abm", "movbe", "xsave"],
        usual: &["aes", "pclmulqdq", "rdrand"],
        vectors: "AVX2",
        vector_bits: 256,
    },
    Row {
        required: &["avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"],
        usual: &["adx", "rdseed", "clflushopt"],
        vectors: "AVX-512",
        vector_bits: 512,
    },
];

#[derive(Debug, thiserror::Error)]
#[error(
    "this CPU lacks {missing}, so it cannot stand in for one of level {level}; choose a lower level, or another machine"
)]
pub struct AboveThisCpu {
    level: Level,
    missing: String,
}

impl Level {
    /// Lowest first.
    pub const ALL: [Self; 3] = [Self::V2, Self::V3, Self::V4];

    /// `None` on a CPU older than them all.
    pub fn here() -> Option<Self> {
        Self::ALL.into_iter().rfind(|level| level.check_here().is_ok())
    }

    pub fn check_here(self) -> Result<(), AboveThisCpu> {
        let required = self.rows().iter().flat_map(|row| row.required).copied();
        let missing: Vec<_> = required.filter(|feature| !cpu::has(feature)).collect();
        if missing.is_empty() {
            Ok(())
        } else {
            Err(AboveThisCpu { level: self, missing: missing.join(", ") })
        }
    }

    /// The lowest that has all of these features, which are as [`cpu::needs`] gives them.
    pub fn lowest_with(features: u64) -> Option<Self> {
        Self::ALL.into_iter().find(|level| level.lacks(features) == 0)
    }

    fn rows(self) -> &'static [Row] {
        &ROWS[..=self as usize]
    }

    pub fn has(self, feature: &str) -> bool {
        self.rows()
            .iter()
            .any(|row| row.required.contains(&feature) || row.usual.contains(&feature))
    }

    /// Those of `features` that it does not have.
    pub fn lacks(self, features: u64) -> u64 {
        let own = cpu::FEATURES.iter().zip(0..).filter(|(feature, _)| self.has(feature.name));
        own.fold(features, |left, (_, bit)| left & !(1 << bit))
    }

    /// The instruction set by which users know it.
    pub fn vectors(self) -> &'static str {
        ROWS[self as usize].vectors
    }

    pub fn vector_bits(self) -> u32 {
        ROWS[self as usize].vector_bits
    }

    /// Whether its CPUs have a feature that goes by its name in [`cpu::dispatched`].
    pub(crate) fn has_dispatched(self, feature: &str) -> bool {
        match feature {
            "lzcnt" => self.has("abm"),
            "xsavec" => self == Self::V4,
            _ => self.has(&feature.replace('.', "_")),
        }
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{ARCHITECTURE}-v{}", *self as usize + 2)
    }
}

/// The CPU that a prediction is for: this one, or this one with only the features of a level.
#[derive(Debug, Clone, Copy, Default)]
pub struct TargetCpu {
    pub held_to: Option<Level>,
}

impl TargetCpu {
    pub fn has(self, feature: &str) -> bool {
        cpu::has(feature) && self.held_to.is_none_or(|level| level.has(feature))
    }

    pub fn level(self) -> Option<Level> {
        self.held_to.or_else(Level::here)
    }
}

impl fmt::Display for TargetCpu {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.held_to {
            Some(level) => level.fmt(f),
            None => f.write_str("this CPU"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_feature_of_a_level_is_one_that_probe_knows() {
        for name in ROWS.iter().flat_map(|row| row.required.iter().chain(row.usual)) {
            assert!(cpu::FEATURES.iter().any(|feature| feature.name == *name), "{name}");
        }
    }

    #[test]
    fn features_belong_to_the_lowest_level_that_has_them() {
        let lowest = |name| {
            Level::lowest_with(1 << cpu::FEATURES.iter().position(|f| f.name == name).unwrap())
        };
        let expected = [Some(Level::V2), Some(Level::V3), Some(Level::V4), None];
        assert_eq!(["popcnt", "fma", "avx512vl", "sha_ni"].map(lowest), expected);
        assert_eq!(Level::here() >= Some(Level::V3), is_x86_feature_detected!("avx2"));
    }
}

#[test]
fn features_are_known_to_the_levels_by_either_name() {
    let lowest = |name| Level::ALL.into_iter().find(|level| level.has_dispatched(name));
    let expected = [Some(Level::V2), Some(Level::V3), Some(Level::V4), None];
    assert_eq!(["sse4.2", "lzcnt", "xsavec", "sha"].map(lowest), expected);
}
