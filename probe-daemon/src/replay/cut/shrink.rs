//! Takes out of a window what it can do without. Each change stays only if a replay shows that the work is the same.

use std::collections::BTreeSet;

use super::ifunc::Ifuncs;
use crate::model::{Marker, PageNumber, Pages, Window, zero_page};
use crate::reduce;
use crate::replay::memory::Access;
use crate::replay::timing::{Outcome, replay};

/// Fewer overwritten pages than this are not worth two more replays.
const WORTHWHILE_PAGES: usize = 32;
/// The boldest first.
const MANTISSA_BITS: [u32; 2] = [4, 12];
/// Floating-point values pass through general registers too, so a few may differ after thinning.
const CHANGED_REGISTERS: usize = 3;
/// How far the best timings of a thinned window and of the original may be apart.
const SAME_TIME: f64 = 0.05;
const TIMING_ROUNDS: usize = 3;

/// Replays `window` with other pages, and leaves it as it was.
fn replay_with(window: &mut Window, pages: &mut Pages) -> Option<Outcome> {
    std::mem::swap(&mut window.pages, pages);
    let outcome = replay(window).ok();
    std::mem::swap(&mut window.pages, pages);
    outcome
}

/// The pages that two replays of `window` left different.
fn differences(window: &Window, a: &Outcome, b: &Outcome) -> BTreeSet<PageNumber> {
    window
        .pages
        .keys()
        .zip(a.hashes.iter().zip(&b.hashes))
        .filter(|(_, (a, b))| a != b)
        .map(|(page, _)| *page)
        .collect()
}

/// Blanks the environment, which often holds secrets, unless the window's work depends on it.
pub fn blank_environment(window: &mut Window, outcome: &mut Outcome) {
    let environment = window.script.process.environment;
    let touched: BTreeSet<_> =
        environment.pages().filter(|page| window.pages.contains_key(page)).collect();
    if touched.is_empty() {
        return;
    }
    let mut pages = window.pages.clone();
    for (page, contents) in pages.iter_mut().filter(|(page, _)| touched.contains(page)) {
        if let Some(span) = environment.intersection(page.span()) {
            contents.change(|bytes| {
                bytes[span.start.offset_in_page()..][..span.len() as usize].fill(0)
            });
        }
    }
    let Some(trial) = replay_with(window, &mut pages) else { return };
    let same = |other: &Outcome| {
        other.registers == outcome.registers
            && differences(window, outcome, other).is_subset(&touched)
    };
    // A window that ends differently each time gives no sign of needing it.
    if same(&trial) || replay(window).is_ok_and(|again| !same(&again)) {
        (window.pages, *outcome) = (pages, trial);
    }
}

/// Zeroes the pages that the window overwrites wholly before it reads them, or never reaches.
pub fn drop_overwritten(
    window: &mut Window,
    order: &[(PageNumber, Access)],
    outcome: &mut Outcome,
) {
    let written_first = order
        .iter()
        .filter(|(page, access)| *access == Access::Write && window.pages[page] != zero_page());
    let mut candidates: BTreeSet<_> = written_first.map(|(page, _)| *page).collect();
    // The first replay shows which of them keep some of their old contents; the second checks the rest.
    for _ in 0..2 {
        if candidates.len() < WORTHWHILE_PAGES {
            return;
        }
        let mut pages = window.pages.clone();
        pages.extend(candidates.iter().map(|&page| (page, zero_page())));
        let Some(trial) = replay_with(window, &mut pages) else { return };
        if trial.digest() == outcome.digest() && trial.faithful == outcome.faithful {
            (window.pages, *outcome) = (pages, trial);
            return;
        }
        candidates = &candidates - &differences(window, outcome, &trial);
    }
}

/// Thins the floating-point data as far as leaves the work and its time the same.
pub fn thin(window: &mut Window, ifuncs: &Ifuncs, outcome: &mut Outcome) {
    for bits in MANTISSA_BITS {
        let Some(mut pages) = reduce::thin(&window.pages, bits) else { return };
        // The window's variants read glibc's tables and constants in other ways.
        let tables = window
            .pages
            .iter()
            .filter(|(page, _)| ifuncs.is_of_library(&window.script.process, **page));
        pages.extend(tables.map(|(&number, page)| (number, page.clone())));
        if pages == window.pages {
            return;
        }
        if let Some(trial) = same_work_in_same_time(window, &mut pages, outcome) {
            (window.pages, *outcome) = (pages, trial);
            return;
        }
    }
}

fn same_work_in_same_time(
    window: &mut Window,
    pages: &mut Pages,
    outcome: &Outcome,
) -> Option<Outcome> {
    // A loop that is timed unpatched knows its end by all of its registers.
    let by_registers =
        matches!(&window.script.course.end, Marker::Pass(pass) if pass.registers.is_some());
    let allowed = if by_registers { 0 } else { CHANGED_REGISTERS };
    let (mut original_best, mut thinned_best) = (outcome.seconds, f64::INFINITY);
    for round in 0..TIMING_ROUNDS {
        if round > 0 {
            original_best = original_best.min(replay(window).ok()?.seconds);
        }
        let trial = replay_with(window, pages)?;
        let changed =
            trial.registers.iter().zip(outcome.registers).filter(|(a, b)| **a != *b).count();
        tracing::debug!(changed, trial.seconds, original_best, "thinned");
        // Other data can look like floats, and a window that writes them out must still write the program's bytes.
        if changed > allowed
            || (trial.calls_used, trial.faithful) != (outcome.calls_used, outcome.faithful)
        {
            return None;
        }
        thinned_best = thinned_best.min(trial.seconds);
        if (thinned_best / original_best - 1.0).abs() <= SAME_TIME {
            return Some(trial);
        }
    }
    None
}
