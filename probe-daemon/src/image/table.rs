//! A window's page table: where each page lies, where its contents come from, and whether later windows need it.

use super::error::{Error, ensure};
use crate::model::{PAGE_BYTES, PageNumber};

/// The pool of pages that windows share has this many slots: 64 MB at most.
pub const POOL_SLOTS: usize = 15_000;
pub const ENTRY_BYTES: usize = 13;
/// User addresses end here, even with five-level page tables.
const PAGE_NUMBER_END: u64 = (1 << 56) / PAGE_BYTES;

const LAYOUT: u8 = 0b11;
const HAS_BASE: u8 = 0b100;
const KEPT: u8 = 0b1000;

/// A place in the pool.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Slot(pub u16);

impl Slot {
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// Which streams a page's words go to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    Plain,
    /// One stream for each byte of a word, which suits numbers and pointers.
    Split,
    /// Split, and without the noise of thinned floats.
    Thinned,
}

impl Layout {
    pub const ALL: [Self; 3] = [Self::Plain, Self::Split, Self::Thinned];
}

/// With neither a layout nor a base, the page is zero. With a base alone, it equals the base.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Entry {
    pub number: PageNumber,
    pub layout: Option<Layout>,
    pub base: Option<Slot>,
    /// Where the page goes once the whole window has been read.
    pub keep: Option<Slot>,
}

/// Lays the entries out in columns of differences, so that a run of like pages is a run of like bytes.
pub fn encode(entries: &[Entry]) -> Vec<u8> {
    let mut columns: [Vec<u8>; 4] = Default::default();
    let [gaps, flags, bases, keeps] = &mut columns;
    let (mut next, mut last_base, mut last_keep) = (0, 0, 0);
    let step = |slot: Option<Slot>, last: &mut u16| {
        slot.map_or(0, |Slot(slot)| slot.wrapping_sub(std::mem::replace(last, slot))).to_le_bytes()
    };
    for entry in entries {
        gaps.extend((entry.number.0 - next).to_le_bytes());
        next = entry.number.0.wrapping_add(1);
        flags.push(
            entry.layout.map_or(0, |layout| layout as u8 + 1)
                | entry.base.map_or(0, |_| HAS_BASE)
                | entry.keep.map_or(0, |_| KEPT),
        );
        bases.extend(step(entry.base, &mut last_base));
        keeps.extend(step(entry.keep, &mut last_keep));
    }
    columns.concat()
}

pub fn decode(table: &[u8]) -> Result<Vec<Entry>, Error> {
    let count = table.len() / ENTRY_BYTES;
    let (gaps, rest) = table.split_at(8 * count);
    let (flags, rest) = rest.split_at(count);
    let (bases, keeps) = rest.as_chunks().0.split_at(count);
    let (mut next, mut last_base, mut last_keep) = (0u64, 0, 0);
    let slot = |present: bool, step: [u8; 2], last: &mut u16| {
        *last = last.wrapping_add(u16::from_le_bytes(step));
        ensure(usize::from(*last) < POOL_SLOTS, "a page lies outside the pool")?;
        Ok::<_, Error>(present.then_some(Slot(*last)))
    };
    let entry = |(i, (gap, &flags)): (usize, (&[u8; 8], &u8))| {
        let number = next.saturating_add(u64::from_le_bytes(*gap));
        ensure(number < PAGE_NUMBER_END, "a page lies outside the address space")?;
        ensure(flags & !(LAYOUT | HAS_BASE | KEPT) == 0, "a page has unknown flags")?;
        next = number + 1;
        Ok(Entry {
            number: PageNumber(number),
            layout: (flags & LAYOUT).checked_sub(1).map(|code| Layout::ALL[usize::from(code)]),
            base: slot(flags & HAS_BASE != 0, bases[i], &mut last_base)?,
            keep: slot(flags & KEPT != 0, keeps[i], &mut last_keep)?,
        })
    };
    gaps.as_chunks().0.iter().zip(flags).enumerate().map(entry).collect()
}
