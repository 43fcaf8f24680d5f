//! Finds the instruction sets that a window really executes, by a breakpoint on each stretch of code that needs one.

use std::collections::{BTreeMap, BTreeSet};

use super::libraries::Owners;
use crate::arch::counter::{Displaced, MAX_DISPLACED};
use crate::arch::decode::FlowControl;
use crate::arch::{cpu, decode};
use crate::model::{Address, Marker, PageNumber, Span, Window};
use crate::replay::memory::Memory;
use crate::replay::player::Player;
use crate::replay::{ReplayError, timing};

/// Decoding from an arbitrary byte has fallen into step after this many.
const RUN_UP_BYTES: u64 = 24;

#[derive(Clone, Copy)]
struct Site {
    first_byte: u8,
    /// As [`cpu::needs`] gives them; none for an instruction that is to be downgraded.
    needs: u64,
}

/// Returns what runs: an instruction for each set of features in each library.
///
/// On the way, it replaces the XSAVE instructions that run, which would tie the window to one CPU.
pub fn find(
    window: &mut Window,
    code_pages: &BTreeSet<PageNumber>,
    owners: &Owners,
) -> Result<Vec<(Address, u64)>, ReplayError> {
    let code_pages = Vec::from_iter(code_pages.iter().copied());
    let mut sites = BTreeMap::new();
    for run in code_pages.chunk_by(|a, b| a.0 + 1 == b.0) {
        let code: Vec<u8> =
            run.iter().flat_map(|page| window.pages[page].iter().copied()).collect();
        sweep(run[0].address(), &code, &mut sites);
    }

    // A counter moves instructions, which must not hold breakpoints. They certainly run.
    let mut needed = Vec::new();
    for marker in [&window.script.course.start, &window.script.course.end] {
        if let Marker::Pass(pass) = marker {
            sites.retain(|at, _| !Span::at(pass.site, MAX_DISPLACED).contains(*at));
            let code = window
                .pages
                .get(&pass.site.page())
                .map_or(&[][..], |page| &page[pass.site.offset_in_page()..]);
            let moved = Displaced::at(pass.site, code)
                .into_iter()
                .flat_map(|displaced| displaced.instructions);
            needed.extend(moved.map(|instruction| (pass.site, cpu::needs(&instruction))));
        }
    }

    let mut hit = Vec::new();
    // Data among the code can be taken for an instruction, and a breakpoint in it derails this one replay.
    // A feature that is missed that way is still named, by the fault that it raises on a CPU without it.
    if let Err(error @ ReplayError::Sandbox(_)) = visit(window, &sites, owners, &mut hit) {
        return Err(error);
    }
    for (at, site) in hit {
        needed.push((at, site.needs));
        if let (0, Some(page)) = (site.needs, window.pages.get_mut(&at.page())) {
            page.change(|code| decode::downgrade_xsave(&mut code[at.offset_in_page()..]));
        }
    }
    Ok(needed)
}

/// Of the instructions between two branches that need the same features, the last runs whenever any does.
fn sweep(start: Address, code: &[u8], sites: &mut BTreeMap<Address, Site>) {
    let mut since_branch: Vec<(u64, Address)> = Vec::new();
    for instruction in
        decode::instructions(start, code).skip_while(|i| i.ip() < start.0 + RUN_UP_BYTES)
    {
        let at = Address(instruction.ip());
        let first_byte = code[(at - start) as usize];
        let needs = cpu::needs(&instruction);
        if decode::saves_or_restores_extended_state(&instruction) {
            sites.insert(at, Site { first_byte, needs: 0 });
        } else if needs != 0 {
            for (_, earlier) in since_branch.extract_if(.., |(other, _)| *other == needs) {
                sites.remove(&earlier);
            }
            since_branch.push((needs, at));
            sites.insert(at, Site { first_byte, needs });
        }
        if instruction.flow_control() != FlowControl::Next {
            since_branch.clear();
        }
    }
}

/// Replays the window, and notes a site for each feature that it reaches in each library.
fn visit(
    window: &Window,
    sites: &BTreeMap<Address, Site>,
    owners: &Owners,
    hit: &mut Vec<(Address, Site)>,
) -> Result<(), ReplayError> {
    if sites.is_empty() {
        return Ok(());
    }
    let mut player = Player::new(Memory::of_window(window)?, &window.script)?;
    sites.iter().try_for_each(|(&at, site)| player.plant_breakpoint(at, site.first_byte))?;
    let mut note = |player: &mut Player, at: Address| {
        let needs = sites[&at].needs;
        hit.push((at, sites[&at]));
        let owner = |site| owners.of(&window.script.process, site);
        let own = owner(at);
        let mut alike = sites
            .iter()
            .filter(|&(&site, other)| needs != 0 && other.needs == needs && owner(site) == own);
        alike.try_for_each(|(&other, _)| player.remove_breakpoint(other))
    };
    let course = &window.script.course;
    [&course.start, &course.end]
        .into_iter()
        .try_for_each(|marker| player.run_through(marker, timing::time_limit(course), &mut note))
}
