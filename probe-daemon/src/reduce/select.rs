//! Chooses windows and orders them, so that every prefix of the file predicts as well as its size allows.

use super::costs::Costs;
use super::{DEFAULT_QUALITY, Options, worth};
use crate::model::Manifest;

/// Below the default quality, spare windows are kept until the run is sampled as by this many equal windows,
/// divided by the percentage that may be dropped: six at a quality of 75.
const SAMPLING_BUDGET: f64 = 150.0;
/// Under a size bound, each of so many of the heaviest phases is tried as the first.
const OPENINGS: usize = 4;
const ROUNDING: f64 = 1e-9;

#[derive(Debug, PartialEq)]
pub struct Plan {
    /// Indices into the manifest's windows, most worth for their size first.
    pub order: Vec<usize>,
    /// So many of them are expected to fit. The others are worth trying if room is left.
    pub fitting: usize,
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
    let enough =
        (options.quality < DEFAULT_QUALITY).then_some((100.0 - options.quality) / SAMPLING_BUDGET);
    let room = options.max_size.unwrap_or(u64::MAX);
    let mut best = empty.clone().filled(room, enough);
    // Cheap minor phases, taken first, can leave no room for a major one.
    for &phase in kept.iter().take(if options.max_size.is_some() { OPENINGS } else { 0 }) {
        let opening = cheapest(manifest, costs, phase).filter(|&w| costs.added_by(w) <= room);
        let mut other = empty.clone();
        opening.into_iter().for_each(|window| other.add(window));
        let other = other.filled(room, enough);
        if other.loss() < best.loss() - ROUNDING {
            best = other;
        }
    }
    let fitting = best.order.len();
    Plan { order: best.filled(u64::MAX, enough).order, fitting }
}

fn cheapest(manifest: &Manifest, costs: &Costs, phase: usize) -> Option<usize> {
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
    let mut kept: Vec<usize> = phases.into_iter().map(|(phase, _)| phase).collect();
    let mut slack = kept.iter().map(|&phase| weight(phase)).sum::<f64>() - quality / 100.0;
    kept.retain(|&phase| {
        let goes = slack > ROUNDING && weight(phase) <= slack + ROUNDING.min(quality / 200.0);
        slack -= if goes { weight(phase) } else { 0.0 };
        !goes
    });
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

    /// Adds the best window that fits in `room`, again and again. Spare ones stop once the variance is down to `enough`.
    fn filled(mut self, room: u64, enough: Option<f64>) -> Self {
        loop {
            let sated = enough.is_some_and(|enough| self.variance() <= enough);
            let spare = |w: usize| !self.by_phase[self.manifest.windows[w].phase].is_empty();
            let best = (self.candidates.iter().rev().copied())
                .filter(|&w| self.bytes + self.costs.added_by(w) <= room && !(sated && spare(w)))
                .map(|window| (window, self.gain_per_byte(window)))
                .max_by(|a, b| a.1.total_cmp(&b.1));
            let Some((window, _)) = best else { return self };
            self.add(window);
        }
    }
}
