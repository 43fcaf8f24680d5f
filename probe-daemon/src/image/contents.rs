//! The head of a file: the manifest, and what each window takes.

use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::error::{Error, ensure};
use super::{Compression, limits};
use crate::arch::level::ARCHITECTURE;
use crate::model::{Manifest, PAGE_BYTES, RunFacts, WindowCode, WindowEntry};

/// The high bit and the line ends show up a transfer in text mode.
pub const MAGIC: [u8; 8] = *b"\x89PRB\r\n\x1a\n";
pub const FORMAT_VERSION: u32 = 1;
/// How far above 1 rounding may take the sum of the weights.
const WEIGHT_TOLERANCE: f64 = 1e-3;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Contents {
    pub manifest: Manifest,
    /// One for each of the manifest's windows.
    pub extents: Vec<Extent>,
    pub dropped: Dropped,
    pub compression: Compression,
}

/// The head's keys beside those of [`Contents`]. Files from before they existed lack them.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct CodeKeys {
    pub architecture: Option<String>,
    /// One for each of the manifest's windows.
    pub code: Vec<WindowCode>,
    pub run: Option<RunFacts>,
}

#[derive(Serialize)]
pub(super) struct Head<'a> {
    #[serde(flatten)]
    pub contents: &'a Contents,
    #[serde(flatten)]
    pub code: &'a CodeKeys,
}

impl CodeKeys {
    /// Read first, since another architecture's head may differ in any way.
    pub fn check_architecture(cbor: &[u8]) -> Result<(), Error> {
        #[derive(Deserialize)]
        struct Named {
            architecture: Option<String>,
        }
        match from_cbor::<Named>(cbor, "its manifest")?.architecture {
            Some(other) if other != ARCHITECTURE => Err(Error::Io(io::Error::other(format!(
                "it holds {other:.40} code, and this Probe replays {ARCHITECTURE}; run it on a machine of that architecture"
            )))),
            _ => Ok(()),
        }
    }

    /// The code of each of so many windows.
    pub fn into_code(mut self, windows: usize) -> Result<Vec<WindowCode>, Error> {
        ensure([0, windows].contains(&self.code.len()), "its lists of windows differ in length")?;
        let libraries = self.code.iter().flat_map(|code| &code.libraries);
        let above = self.code.iter().flat_map(|code| code.share_above.values().copied());
        let mut shares =
            libraries.flat_map(|library| [library.share, library.vector_share]).chain(above);
        ensure(
            shares.all(|share| (0.0..=1.0 + WEIGHT_TOLERANCE).contains(&share.into())),
            "a share of a window is not from 0 to 1",
        )?;
        self.code.resize_with(windows, WindowCode::default);
        Ok(self.code)
    }
}

/// What a window declares before it is read, and what storing it saved.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    /// In the file.
    pub bytes: u64,
    pub script_bytes: u64,
    pub pages: u64,
    pub mappings: u64,
    pub threads: u64,
    pub zero_bytes: u64,
    /// Pages, and words of pages, that come from earlier windows.
    pub shared_bytes: u64,
    /// Mantissa bits that are noise, which the reader makes again.
    pub thinned_bytes: u64,
}

/// What reductions have left out of the recording.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dropped {
    pub phases: u32,
    pub windows: u32,
    /// An estimate of what they would add to the file.
    pub bytes: u64,
}

/// The file's first `bytes` bytes are a probe of this many windows and this quality.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct CurvePoint {
    pub quality: f64,
    pub bytes: u64,
    pub windows: usize,
}

/// The percentage of the run that lies in the phases of `windows`.
pub fn quality_of(manifest: &Manifest, windows: &[WindowEntry]) -> f64 {
    let covered = |phase: &usize| windows.iter().any(|window| window.phase == *phase);
    let weights = (0..manifest.phases.len()).filter(covered).map(|p| manifest.phases[p].weight.0);
    // Rounded, so that weights which sum to 1 give exactly 100.
    ((weights.fold(0.0, |sum, weight| sum + weight) * 1e11).round() / 1e9).min(100.0)
}

pub(super) fn to_cbor(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes).map_err(io::Error::other)?;
    Ok(bytes)
}

pub(super) fn from_cbor<T: DeserializeOwned>(bytes: &[u8], what: &str) -> Result<T, Error> {
    ciborium::from_reader(bytes).map_err(|error| match error {
        ciborium::de::Error::Semantic(_, why) => {
            Error::Corrupt(format!("{what} is malformed ({why:.200})"))
        }
        _ => Error::Corrupt(format!("{what} is not CBOR")),
    })
}

impl Extent {
    pub fn unpacked_bytes(&self) -> u64 {
        self.pages.saturating_mul(PAGE_BYTES).saturating_add(self.script_bytes)
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        limits::MAPPINGS.check(self.mappings)?;
        limits::THREADS.check(self.threads)?;
        limits::SCRIPT_BYTES.check(self.script_bytes)?;
        limits::WINDOW_BYTES.check(self.unpacked_bytes())?;
        let savings = [self.zero_bytes, self.shared_bytes, self.thinned_bytes];
        ensure(
            savings.into_iter().fold(0, u64::saturating_add) <= self.unpacked_bytes()
                && self.bytes <= 2 * limits::WINDOW_BYTES.most,
            "a window's sizes contradict each other",
        )
    }
}

impl Contents {
    /// Checks the limits, and all that later stages rely on: indices in range, and numbers that are numbers.
    pub(super) fn check(&self) -> Result<(), Error> {
        let Manifest { windows, phases, timeline, .. } = &self.manifest;
        limits::WINDOWS.check(windows.len().max(self.extents.len()) as u64)?;
        limits::PHASES.check(phases.len() as u64)?;
        self.extents.iter().try_for_each(Extent::check)?;
        limits::TOTAL_BYTES.check(self.extents.iter().map(Extent::unpacked_bytes).sum())?;
        ensure(windows.len() == self.extents.len(), "its two lists of windows differ in length")?;
        let mut named =
            windows.iter().map(|w| w.phase).chain(timeline.iter().filter_map(|s| s.phase));
        ensure(named.all(|phase| phase < phases.len()), "it names a phase that it does not have")?;
        ensure(
            amounts(&self.manifest).all(|amount| amount.is_finite() && amount >= 0.0),
            "a time or a weight is negative or not a number",
        )?;
        let weight: f64 = phases.iter().map(|phase| phase.weight.0).sum();
        ensure(weight <= 1.0 + WEIGHT_TOLERANCE, "its weights sum to more than 1")
    }
}

fn amounts(manifest: &Manifest) -> impl Iterator<Item = f64> {
    let split = manifest.time_split;
    let other_times =
        |w: &WindowEntry| [w.shared_origin_seconds, w.counted_origin_seconds, w.in_place_seconds];
    [manifest.origin_seconds, split.user, split.kernel, split.waiting, manifest.origin_shared_time]
        .into_iter()
        .chain(manifest.phases.iter().map(|phase| phase.weight.0))
        .chain(manifest.timeline.iter().map(|stretch| stretch.seconds))
        .chain(manifest.concurrency.iter().flat_map(|c| [c.threads, c.cpu_seconds]))
        .chain(manifest.windows.iter().flat_map(|w| [w.position, w.origin_seconds, w.origin_error]))
        .chain(manifest.windows.iter().flat_map(other_times).flatten())
}
