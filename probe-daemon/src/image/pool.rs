//! The writer's side of the pool: finds pages that the reader already has, and decides which it should hold on to.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use super::noise::{Words, words_of};
use super::table::{POOL_SLOTS, Slot};
use super::{PageSketch, Sketch};
use crate::model::{Page, PageNumber};

/// So many of the latest versions of a page are tried as its base.
const VERSIONS_TRIED: usize = 4;
/// A base must save at least so many words to pay for its bitmap and for breaking up the page.
const LEAST_SAVED_WORDS: usize = 64;

pub struct Held {
    pub sketch: PageSketch,
    pub page: Page,
}

#[derive(Default)]
pub struct Pool {
    slots: Vec<Held>,
    by_hash: HashMap<u64, Slot>,
    /// Oldest first.
    by_number: HashMap<PageNumber, Vec<Slot>>,
    /// How many of the pages still to be written have each hash, and lie at each address.
    wanted_hashes: HashMap<u64, u32>,
    wanted_numbers: HashMap<PageNumber, u32>,
}

/// The words that `base` supplies and that would not have compressed to nothing anyway.
fn saved_words(words: &Words, base: &Page) -> usize {
    let base = words_of(base);
    (1..words.len()).filter(|&i| (words[i] == base[i]) & (words[i] != words[i - 1])).count()
}

impl Pool {
    /// Notes that a window is still to be written.
    pub fn expect(&mut self, window: &Sketch) {
        for page in &window.pages {
            *self.wanted_hashes.entry(page.hash).or_default() += 1;
            *self.wanted_numbers.entry(page.number).or_default() += 1;
        }
    }

    /// Undoes [`expect`](Self::expect).
    pub fn stop_expecting(&mut self, window: &Sketch) {
        for page in &window.pages {
            self.wanted_hashes.entry(page.hash).and_modify(|n| *n = n.saturating_sub(1));
            self.wanted_numbers.entry(page.number).and_modify(|n| *n = n.saturating_sub(1));
        }
    }

    pub fn page(&self, slot: Slot) -> &Page {
        &self.slots[slot.index()].page
    }

    pub fn equal(&self, sketch: &PageSketch, page: &Page) -> Option<Slot> {
        self.by_hash.get(&sketch.hash).copied().filter(|&slot| self.page(slot) == page)
    }

    /// The earlier version of a page that it has most in common with, if that is enough.
    pub fn similar(&self, number: PageNumber, page: &Page) -> Option<Slot> {
        let versions = self.by_number.get(&number)?.iter().rev().take(VERSIONS_TRIED);
        let words = words_of(page);
        let scored = versions.map(|&slot| (saved_words(&words, self.page(slot)), slot));
        let (saved, slot) = scored.max_by_key(|&(saved, _)| saved)?;
        (saved >= LEAST_SAVED_WORDS).then_some(slot)
    }

    /// The bytes that holding a page may save, roughly. A page is likelier to help as itself than as a base.
    fn worth(&self, page: &PageSketch) -> u64 {
        let as_itself = self.wanted_hashes.get(&page.hash).map_or(0, |&n| u64::from(n));
        let as_base = self.wanted_numbers.get(&page.number).map_or(0, |&n| u64::from(n.min(1)));
        (4 * as_itself + as_base) * (u64::from(page.cost) + 1)
    }

    /// Finds slots for those of a window's pages that are worth more than what the slots hold.
    pub fn places(&self, window: &Sketch) -> HashMap<PageNumber, Slot> {
        let mut seen = HashSet::new();
        let mut offers: Vec<_> = (window.pages.iter())
            .filter(|page| !self.by_hash.contains_key(&page.hash) && seen.insert(page.hash))
            .map(|page| (self.worth(page), page.number))
            .collect();
        offers.sort_by_key(|&(worth, _)| Reverse(worth));
        let worth_of = |slot: usize| self.slots.get(slot).map_or(0, |h| self.worth(&h.sketch));
        let mut slots: Vec<_> = (0..POOL_SLOTS.min(self.slots.len() + offers.len()))
            .map(|slot| (worth_of(slot), slot as u16))
            .collect();
        slots.sort_unstable();
        let trades = offers.iter().zip(&slots).take_while(|(offer, slot)| offer.0 > slot.0);
        let (mut numbers, mut slots): (Vec<_>, Vec<_>) = trades.map(|(o, s)| (o.1, s.1)).unzip();
        // Neighbouring pages in neighbouring slots make the table compress.
        numbers.sort_unstable();
        slots.sort_unstable();
        numbers.into_iter().zip(slots.into_iter().map(Slot)).collect()
    }

    /// Fills a slot. Unused slots are filled in ascending order.
    pub fn hold(&mut self, slot: Slot, held: Held) {
        let PageSketch { hash, number, .. } = held.sketch;
        if let Some(old) = self.slots.get_mut(slot.index()) {
            let old = std::mem::replace(old, held).sketch;
            self.by_hash.remove(&old.hash);
            self.by_number.entry(old.number).or_default().retain(|&other| other != slot);
        } else {
            self.slots.push(held);
        }
        self.by_hash.insert(hash, slot);
        self.by_number.entry(number).or_default().push(slot);
    }
}
