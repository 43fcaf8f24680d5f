//! Estimates what each window would add to a file, given those that are in it already.

use std::collections::HashMap;
use std::sync::Arc;

use crate::image::Sketch;

/// A window's entry in the head, and the framing of its sections.
const WINDOW_OVERHEAD: u64 = 300;

/// Pages that exactly these windows have. The first of them to be written pays for them.
#[derive(Debug, Clone)]
pub struct Share {
    pub windows: Vec<usize>,
    pub bytes: u64,
}

#[derive(Debug, Clone)]
pub struct Costs {
    unpaid: Vec<Share>,
    added: Vec<u64>,
}

impl Costs {
    pub fn new(windows: usize, shares: Vec<Share>) -> Self {
        let mut added = vec![0; windows];
        for share in &shares {
            share.windows.iter().for_each(|&window| added[window] += share.bytes);
        }
        Self { unpaid: shares, added }
    }

    pub fn of(sketches: &[Arc<Sketch>]) -> Self {
        let mut pages: HashMap<u64, Share> = HashMap::new();
        let mut shares: HashMap<Vec<usize>, u64> = HashMap::new();
        for (window, sketch) in sketches.iter().enumerate() {
            shares.insert(vec![window], sketch.script_cost + WINDOW_OVERHEAD);
            for page in &sketch.pages {
                let new = || Share { windows: Vec::new(), bytes: page.cost.into() };
                let share = pages.entry(page.hash).or_insert_with(new);
                if share.windows.last() != Some(&window) {
                    share.windows.push(window);
                }
            }
        }
        for share in pages.into_values() {
            *shares.entry(share.windows).or_default() += share.bytes;
        }
        let shares = shares.into_iter().map(|(windows, bytes)| Share { windows, bytes });
        Self::new(sketches.len(), shares.collect())
    }

    pub fn added_by(&self, window: usize) -> u64 {
        self.added[window]
    }

    /// What all the windows that have not been paid for would add.
    pub fn rest(&self) -> u64 {
        self.unpaid.iter().map(|share| share.bytes).sum()
    }

    /// Counts a window as written.
    pub fn pay(&mut self, window: usize) {
        for share in self.unpaid.extract_if(.., |share| share.windows.contains(&window)) {
            share.windows.iter().for_each(|&other| self.added[other] -= share.bytes);
        }
    }
}
