//! Sizes a window up before any file is written: which of its pages are alike, how each is best laid out, and at what cost.

use std::io;

use super::block::is_zero;
use super::group::{Saved, Stored, Streams};
use super::noise::{Thinning, words_of};
use super::table::Layout;
use crate::model::{PAGE_SIZE, Page, PageNumber, Pages};

/// Up to so many pages that lie near each other are taken to hold the same kind of data.
const RUN_PAGES: usize = 16;
const NEAR_PAGES: u64 = 256;
/// So many pages of a run are compressed on trial.
const TRIAL_PAGES: usize = 2;
/// Unsplit pages gain more from the rest of their group than a trial shows.
const PLAIN_ADVANTAGE: f64 = 0.9;
const TRIAL_LEVEL: i32 = 1;

#[derive(Debug, Clone, Default)]
pub struct Sketch {
    /// The pages that are not zero, in address order.
    pub pages: Vec<PageSketch>,
    /// An estimate of what all but the pages take in a file.
    pub script_cost: u64,
}

#[derive(Debug, Clone, Copy)]
pub struct PageSketch {
    pub number: PageNumber,
    /// Equal for equal pages.
    pub hash: u64,
    /// An estimate of what the page takes in a file.
    pub cost: u16,
    pub(super) layout: Layout,
}

struct Candidate<'a> {
    number: PageNumber,
    page: &'a Page,
    thinned: bool,
}

impl Sketch {
    pub(super) fn of(script: &[u8], pages: &Pages) -> io::Result<Self> {
        let mut trial = Trial(zstd::bulk::Compressor::new(TRIAL_LEVEL)?);
        let candidates: Vec<_> = (pages.iter().filter(|(_, page)| !is_zero(&page[..])))
            .map(|(&number, page)| {
                let thinned = Thinning::detect(number, &words_of(page)).is_some();
                Candidate { number, page, thinned }
            })
            .collect();
        let alike = |a: &Candidate, b: &Candidate| {
            a.thinned == b.thinned && b.number.0 - a.number.0 <= NEAR_PAGES
        };
        let mut sketches = Vec::with_capacity(candidates.len());
        for run in candidates.chunk_by(alike).flat_map(|run| run.chunks(RUN_PAGES)) {
            let (layout, cost) = trial.best_layout(run)?;
            sketches.extend(run.iter().map(|&Candidate { number, page, .. }| {
                let hash = xxhash_rust::xxh3::xxh3_64(&page[..]);
                PageSketch { number, hash, cost: cost.min(PAGE_SIZE as f64) as u16, layout }
            }));
        }
        Ok(Self { pages: sketches, script_cost: trial.compressed(script)? as u64 })
    }
}

struct Trial(zstd::bulk::Compressor<'static>);

impl Trial {
    fn compressed(&mut self, bytes: &[u8]) -> io::Result<f64> {
        Ok(self.0.compress(bytes)?.len() as f64)
    }

    /// The layout for a run of pages, and the bytes that each then takes.
    fn best_layout(&mut self, run: &[Candidate]) -> io::Result<(Layout, f64)> {
        let middle = &run[run.len().saturating_sub(TRIAL_PAGES) / 2..];
        let sample = &middle[..middle.len().min(TRIAL_PAGES)];
        if run[0].thinned {
            return Ok((Layout::Thinned, self.cost(sample, Layout::Thinned)?));
        }
        let plain = self.cost(sample, Layout::Plain)?;
        let split = self.cost(sample, Layout::Split)?;
        Ok(if split < PLAIN_ADVANTAGE * plain {
            (Layout::Split, split)
        } else {
            (Layout::Plain, plain)
        })
    }

    fn cost(&mut self, sample: &[Candidate], layout: Layout) -> io::Result<f64> {
        let mut streams = Streams::default();
        for &Candidate { number, page, .. } in sample {
            streams.push(Stored { number, layout, base: None }, page, &mut Saved::default());
        }
        let sections: Vec<&[u8]> = streams.sections().map(Vec::as_slice).collect();
        // In a file each stream gets a code table of its own, which so small a trial cannot afford.
        let coded: f64 = sections.iter().map(|section| entropy_bytes(section)).sum();
        Ok(coded.min(self.compressed(&sections.concat())?) / sample.len() as f64)
    }
}

/// What `bytes` take when each is coded by its frequency alone.
fn entropy_bytes(bytes: &[u8]) -> f64 {
    if bytes.is_empty() {
        return 0.0;
    }
    let mut counts = [0u32; 256];
    bytes.iter().for_each(|&byte| counts[usize::from(byte)] += 1);
    let total = bytes.len() as f32;
    let used = counts.iter().filter(|&&count| count > 0).map(|&count| count as f32);
    f64::from(used.map(|count| count * (total / count).log2()).sum::<f32>()) / 8.0
}
