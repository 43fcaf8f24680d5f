//! Chooses windows and orders them, so that every prefix of the file predicts as well as its size allows.

use super::costs::Costs;
use super::{DEFAULT_QUALITY, Options, worth};
use crate::model::Manifest;

/// Under a size bound, each of so many of the heaviest phases is tried as the first.
const OPENINGS: usize = 4;
/// At the default quality, no phase is dropped to save less than this.
const LEAST_SAVING_BYTES: f64 = 500e3;
const ROUNDING: f64 = 1e-9;

#[derive(Debug, PartialEq)]
pub struct Plan {
    /// Indices into the manifest's windows, most worth for their size first.
    pub order: Vec<usize>,
    /// So many of them are expected to fit. The others are worth trying if room is left.
    pub fitting: usize,
}

/// When to stop adding spare windows: those of a phase that has one already.
#[derive(Clone, Copy)]
struct Thrift {
    enough_variance: f64,
    least_gain_per_byte: f64,
}

impl Thrift {
    const NONE: Self = Self { enough_variance: 0.0, least_gain_per_byte: f64::NEG_INFINITY };
    /// At this quality, six equal windows are enough, and a third is worth 3 MB.
    const REFERENCE: (f64, Self) = (
        75.0,
        Self { enough_variance: 1.0 / 6.0, least_gain_per_byte: (1.0 / 2.0 - 1.0 / 3.0) / 3e6 },
    );

    /// Grows from nothing at the default quality.
    fn at(quality: f64) -> Self {
        if quality >= DEFAULT_QUALITY {
            return Self::NONE;
        }
        let (reference, thrift) = Self::REFERENCE;
        let scale = (DEFAULT_QUALITY - quality) / (DEFAULT_QUALITY - reference);
        Self {
            enough_variance: thrift.enough_variance * scale,
            least_gain_per_byte: thrift.least_gain_per_byte * scale * scale,
        }
    }
}

#[derive(Clone)]
struct Selection<'a> {
    manifest: &'a Manifest,
    costs: Costs,
    order: Vec<usize>,
    by_phase: Vec<Vec<usize>>,
    candidates: Vec<usize>,
    bytes: u64,
}

pub fn plan(manifest: &Manifest, costs: &Costs, options: &Options) -> Plan {
    let kept = kept_phases(manifest, costs, options.quality);
    let windows = 0..manifest.windows.len();
    let empty = Selection {
        manifest,
        costs: costs.clone(),
        order: Vec::new(),
        by_phase: vec![Vec::new(); manifest.phases.len()],
        candidates: windows.filter(|&w| kept.contains(&manifest.windows[w].phase)).collect(),
        bytes: 0,
    };
    let thrift = Thrift::at(options.quality);
    let room = options.max_size.unwrap_or(u64::MAX);
    let mut best = empty.clone().filled(room, thrift);
    // Cheap minor phases, taken first, can leave no room for a major one.
    for &phase in kept.iter().take(if options.max_size.is_some() { OPENINGS } else { 0 }) {
        let opening = cheapest(manifest, costs, phase).filter(|&w| costs.added_by(w) <= room);
        let mut other = empty.clone();
        opening.into_iter().for_each(|window| other.add(window));
        let other = other.filled(room, thrift);
        if other.loss() < best.loss() - ROUNDING {
            best = other;
        }
    }
    let fitting = best.order.len();
    Plan { order: best.filled(u64::MAX, thrift).order, fitting }
}

pub fn cheapest(manifest: &Manifest, costs: &Costs, phase: usize) -> Option<usize> {
    let windows = (0..manifest.windows.len()).filter(|&w| manifest.windows[w].phase == phase);
    windows.min_by_key(|&window| costs.added_by(window))
}

/// The phases that remain, heaviest first, once those that cost most for their weight have gone, as far as `quality` allows.
fn kept_phases(manifest: &Manifest, costs: &Costs, quality: f64) -> Vec<usize> {
    let weight = |phase: usize| manifest.phases[phase].weight.0;
    let mut phases: Vec<(usize, f64)> = (0..manifest.phases.len())
        .filter_map(|phase| Some((phase, cheapest(manifest, costs, phase)?)))
        .map(|(phase, window)| (phase, costs.added_by(window) as f64 / weight(phase)))
        .collect();
    phases.sort_by(|a, b| b.1.total_cmp(&a.1));
    let available: f64 = phases.iter().map(|&(phase, _)| weight(phase)).sum();
    let mut slack = available - quality / 100.0;
    // At the default quality accuracy comes first: a phase goes only if it takes more than its share of the file.
    let fair_cost = if quality < DEFAULT_QUALITY { 0.0 } else { costs.rest() as f64 / available };
    phases.retain(|&(phase, cost)| {
        let fits = slack > ROUNDING && weight(phase) <= slack + ROUNDING.min(quality / 200.0);
        let is_small = quality >= DEFAULT_QUALITY && cost * weight(phase) < LEAST_SAVING_BYTES;
        let goes = fits && cost >= fair_cost && !is_small;
        slack -= if goes { weight(phase) } else { 0.0 };
        !goes
    });
    let mut kept: Vec<usize> = phases.into_iter().map(|(phase, _)| phase).collect();
    kept.sort_by(|&a, &b| weight(b).total_cmp(&weight(a)));
    kept
}

impl Selection<'_> {
    fn loss(&self) -> f64 {
        let phases = self.by_phase.iter().enumerate();
        phases.map(|(phase, windows)| worth::loss(self.manifest, phase, windows)).sum()
    }

    fn variance(&self) -> f64 {
        let phases = self.by_phase.iter().enumerate();
        phases.map(|(phase, windows)| worth::variance(self.manifest, phase, windows)).sum()
    }

    fn gain_per_byte(&self, window: usize) -> f64 {
        let phase = self.manifest.windows[window].phase;
        let before = &self.by_phase[phase];
        let after = [before, &[window][..]].concat();
        let gain =
            worth::loss(self.manifest, phase, before) - worth::loss(self.manifest, phase, &after);
        gain / self.costs.added_by(window).max(1) as f64
    }

    fn add(&mut self, window: usize) {
        self.bytes += self.costs.added_by(window);
        self.costs.pay(window);
        self.order.push(window);
        self.by_phase[self.manifest.windows[window].phase].push(window);
        self.candidates.retain(|&other| other != window);
    }

    /// Adds the best window that fits in `room`, again and again, and spare ones as far as `thrift` lets it.
    fn filled(mut self, room: u64, thrift: Thrift) -> Self {
        loop {
            let sated = self.variance() < thrift.enough_variance;
            let wanted = |&(window, gain): &(usize, f64)| {
                let first = self.by_phase[self.manifest.windows[window].phase].is_empty();
                first || !sated && gain >= thrift.least_gain_per_byte
            };
            let best = (self.candidates.iter().rev().copied())
                .filter(|&window| self.bytes + self.costs.added_by(window) <= room)
                .map(|window| (window, self.gain_per_byte(window)))
                .filter(wanted)
                .max_by(|a, b| a.1.total_cmp(&b.1));
            let Some((window, _)) = best else { return self };
            self.add(window);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::image::samples;
    use crate::reduce::costs::Share;

    #[test]
    fn costly_spare_windows_go_sooner_than_cheap_ones() {
        let kept = |quality, bytes| {
            let shares = (0..24).map(|window| Share { windows: vec![window], bytes });
            let (manifest, costs) =
                (samples::manifest(&[1.0], &[0; 24]), Costs::new(24, shares.collect()));
            plan(&manifest, &costs, &Options { quality, ..Options::default() }).order.len()
        };
        assert_eq!([kept(95.0, 4_000_000), kept(75.0, 4_000_000)], [24, 2]);
        assert!((6..=8).contains(&kept(75.0, 1000)));
    }
}
