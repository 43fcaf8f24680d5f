//! Finds Node.js's heap, which V8 keeps from forks with `MADV_DONTFORK`, so that one fork may have it after all.
//!
//! The mark is lifted and put back by ranges, which may take in a mapping that is newer than what is known of its
//! flags. That is harmless only where all that is mapped is V8's, so no other program's marks are touched.

use std::cmp::Reverse;

use super::maps::Mapping;
use crate::arch::signal_frame::MAX_ERRANDS;
use crate::model::{Address, RegionKind, Span};

/// V8 picks its addresses at random in here. A kernel that fills the address space from the top picks none.
const SCATTERED: Span = Span { start: Address(1 << 32), end: Address(1 << 46) };

fn is_node(mappings: &[Mapping]) -> bool {
    let names = || mappings.iter().filter_map(|mapping| mapping.path.file_name()?.to_str());
    let is_file_in_range = |mapping: &Mapping| {
        mapping.region.kind != RegionKind::Anonymous && SCATTERED.contains(mapping.span().start)
    };
    names().any(|name| ["node", "nodejs"].contains(&name)) && !mappings.iter().any(is_file_in_range)
}

/// The largest ranges that hold nothing but V8's marked memory, and gaps. None for any other program.
pub fn heap(mappings: &[Mapping]) -> Vec<Span> {
    if !is_node(mappings) {
        return Vec::new();
    }
    let is_heap = |mapping: &Mapping| {
        (mapping.details.may_be_revealed || mapping.details.is_new)
            && !mapping.region.shared
            && SCATTERED.intersection(mapping.span()) == Some(mapping.span())
    };
    let range = |run: &[Mapping]| {
        // A new mapping at either end may belong with its other neighbour.
        let known = || run.iter().filter(|mapping| !mapping.details.is_new).map(Mapping::span);
        let span = Span { start: known().next()?.start, end: known().next_back()?.end };
        Some((Reverse(run.iter().map(|mapping| mapping.details.private).sum::<u64>()), span))
    };
    let mut ranges: Vec<_> =
        mappings.split(|mapping| !is_heap(mapping)).filter_map(range).collect();
    ranges.sort_unstable();
    ranges.into_iter().take(MAX_ERRANDS).map(|(_, span)| span).collect()
}

pub fn holds(heap: &[Span], mapping: &Mapping) -> bool {
    heap.iter().any(|span| span.contains(mapping.span().start))
}
