//! Reads a whole probe and sums it up: what it covers, what it needs, what it holds and why it is the size that it is.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use serde::Serialize;

use super::block::is_zero;
use super::pages_in;
use super::{Compression, Contents, CurvePoint, Dropped, Error, Extent, Reader};
use crate::model::{
    Machine, Overhead, PAGE_BYTES, PAGE_SIZE, PageNumber, RegionKind, Scope, TimeSplit, Window,
};

/// The document that `probe inspect --json` prints. Of a file that ends early, it counts the windows that arrived.
#[derive(Debug, Clone, Serialize)]
pub struct Inspection {
    pub format_version: u32,
    pub command: Vec<String>,
    pub scope: Scope,
    pub origin: Machine,
    pub origin_seconds: f64,
    pub time_split: TimeSplit,
    pub overhead: Overhead,
    pub peak_memory_bytes: u64,
    pub partial: bool,
    pub quality: f64,
    pub bytes: u64,
    /// The resident memory of the same snapshots.
    pub full_bytes: u64,
    pub compression: Compression,
    pub cpu_features: BTreeSet<String>,
    pub phases: Vec<PhaseFacts>,
    pub windows: Vec<WindowFacts>,
    pub curve: Vec<CurvePoint>,
    pub sizes: Sizes,
    pub dropped: Dropped,
    /// Whether any window holds text of the program's environment.
    pub holds_environment: bool,
    pub files: Vec<FileFacts>,
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct PhaseFacts {
    pub weight: f64,
    /// Pages that windows share count for the first of them in the file.
    pub bytes: u64,
    pub windows: usize,
    pub functions: Vec<String>,
    pub gap: Option<String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct WindowFacts {
    pub phase: usize,
    pub position: f64,
    pub origin_seconds: f64,
    pub bytes: u64,
    pub touched_bytes: u64,
    pub in_place_seconds: Option<f64>,
    pub threads: u64,
    pub calls: usize,
    pub thinned: bool,
}

/// What is left of the file's windows after each technique in turn. Compression then gives the file's size.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Sizes {
    pub whole_snapshots: u64,
    /// With the registers and the logged calls.
    pub touched_set: u64,
    pub without_zero_pages: u64,
    pub without_shared_pages: u64,
    pub thinned: u64,
}

/// A mapped file that some of the probe's pages came from.
#[derive(Debug, Clone, Serialize)]
pub struct FileFacts {
    pub path: String,
    pub bytes: u64,
}

impl Sizes {
    fn of(whole_snapshots: u64, extents: &[Extent]) -> Self {
        let sum = |field: fn(&Extent) -> u64| extents.iter().map(field).sum::<u64>();
        let touched_set = sum(Extent::unpacked_bytes);
        let without_zero_pages = touched_set - sum(|extent| extent.zero_bytes);
        let without_shared_pages = without_zero_pages - sum(|extent| extent.shared_bytes);
        let thinned = without_shared_pages - sum(|extent| extent.thinned_bytes);
        Self { whole_snapshots, touched_set, without_zero_pages, without_shared_pages, thinned }
    }
}

/// What only the windows themselves can tell.
#[derive(Default)]
struct Seen {
    calls: Vec<usize>,
    environment: bool,
    /// The offsets of each file's pages.
    files: BTreeMap<String, BTreeSet<u64>>,
}

impl Seen {
    fn add(&mut self, window: &Window) {
        let process = &window.script.process;
        self.calls.push(window.script.calls.len());
        self.environment |= pages_in(&window.pages, process.environment).any(|(number, page)| {
            let part = process.environment.intersection(number.span()).unwrap_or_default();
            let start = part.start.offset_in_page();
            !is_zero(&page[start..PAGE_SIZE.min(start + part.len() as usize)])
        });
        for region in &process.regions {
            let RegionKind::File { path, offset } = &region.kind else { continue };
            let place = |page: PageNumber| offset.wrapping_add(page.address() - region.span.start);
            let mut offsets =
                pages_in(&window.pages, region.span).map(|(page, _)| place(page)).peekable();
            if offsets.peek().is_some() {
                self.files.entry(path.clone()).or_default().extend(offsets);
            }
        }
    }

    fn files(&self) -> Vec<FileFacts> {
        let facts = |(path, offsets): (&String, &BTreeSet<u64>)| FileFacts {
            path: path.clone(),
            bytes: offsets.len() as u64 * PAGE_BYTES,
        };
        self.files.iter().map(facts).collect()
    }
}

fn window_facts(contents: &Contents, calls: &[usize]) -> Vec<WindowFacts> {
    let listed = contents.manifest.windows.iter().zip(&contents.extents);
    (listed.zip(calls))
        .map(|((entry, extent), &calls)| WindowFacts {
            phase: entry.phase,
            position: entry.position,
            origin_seconds: entry.origin_seconds,
            bytes: extent.bytes,
            touched_bytes: extent.pages * PAGE_BYTES,
            in_place_seconds: entry.in_place_seconds,
            threads: extent.threads,
            calls,
            thinned: extent.thinned_bytes > 0,
        })
        .collect()
}

fn phase_facts(contents: &Contents, windows: &[WindowFacts]) -> Vec<PhaseFacts> {
    (contents.manifest.phases.iter().enumerate())
        .map(|(index, phase)| {
            let own = || windows.iter().filter(|window| window.phase == index);
            let cut_off = || own().next().is_none().then(|| "the file ends early".into());
            PhaseFacts {
                weight: phase.weight.0,
                bytes: own().map(|window| window.bytes).sum(),
                windows: own().count(),
                functions: phase.functions.clone(),
                gap: phase.gap.clone().or_else(cut_off),
            }
        })
        .collect()
}

impl Inspection {
    /// Reads, and so checks, every window of a probe that has just been opened.
    pub fn of(reader: &mut Reader<impl Read>) -> Result<Self, Error> {
        let mut seen = Seen::default();
        while let Some((_, window)) = reader.next_window()? {
            seen.add(&window);
        }
        let arrived = seen.calls.len();
        let contents = reader.contents();
        let manifest = &contents.manifest;
        let entries = &manifest.windows[..arrived];
        let full_bytes = entries.iter().map(|w| w.resident_bytes).fold(0, u64::saturating_add);
        let windows = window_facts(contents, &seen.calls);
        let curve = reader.curve()[..arrived].to_vec();
        Ok(Self {
            format_version: reader.format_version(),
            command: manifest.command.clone(),
            scope: manifest.scope,
            origin: manifest.origin.clone(),
            origin_seconds: manifest.origin_seconds,
            time_split: manifest.time_split,
            overhead: manifest.overhead,
            peak_memory_bytes: manifest.peak_memory_bytes,
            partial: reader.is_partial(),
            quality: curve.last().map_or(0.0, |point| point.quality),
            bytes: curve.last().map_or(reader.head_bytes(), |point| point.bytes),
            full_bytes,
            compression: contents.compression,
            cpu_features: entries.iter().flat_map(|w| w.cpu_features.iter().cloned()).collect(),
            phases: phase_facts(contents, &windows),
            windows,
            curve,
            sizes: Sizes::of(full_bytes, &contents.extents[..arrived]),
            dropped: contents.dropped,
            holds_environment: seen.environment,
            files: seen.files(),
            notes: manifest.notes.clone(),
        })
    }
}
