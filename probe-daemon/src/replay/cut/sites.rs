//! Finds an instruction whose passes can be counted, for a marker where the window has no event to offer.
//!
//! Breakpoints on the exits of the code seen so far lead outwards, from the innermost loop to its callers.
//! The last places that they find are the most rarely passed.

use std::collections::BTreeSet;

use super::CutError;
use super::ifunc::WholeCalls;
use super::source::Source;
use crate::arch::counter::{Displaced, MAX_DISPLACED};
use crate::arch::decode;
use crate::arch::decode::FlowControl;
use crate::model::{Address, Marker, Pass};
use crate::replay::ReplayError;
use crate::replay::player::{Halt, Player};

const MAX_BLOCKS: usize = 150;
const MAX_BLOCK_BYTES: u64 = 2048;
/// After running this long without meeting a breakpoint, the next block is rare enough.
const QUIET_SECONDS: f64 = 30e-6;
/// How long to look for a way out of a loop, as a share of the time being marked.
const SEARCH_SHARE: f64 = 0.15;
/// No wait is shorter: a timer is late by tens of microseconds, and a briefer one would not let the code run at all.
const SHORTEST_WAIT_SECONDS: f64 = 100e-6;
/// The wait for a pass goes on through this many calls that must not be split.
const MAX_LONG_CALLS: usize = 3;
const CANDIDATES: usize = 4;
/// A counter costs a few nanoseconds a pass. With this much time between passes, that is under 1 %.
const SPARSE_SECONDS: f64 = 400e-9;
/// A window may shrink this many times to end at registers that no earlier pass has.
const EARLIEST_MATCH: u64 = 6;
/// The time allowed to reach a marker that has been reached before.
const LIMIT_SECONDS: f64 = 5.0;

/// A counted site, and the player's clock when it is reached.
struct Counted {
    pass: Pass,
    ended: f64,
    seconds_per_pass: f64,
}

/// A marker about `seconds` after the snapshot, and when it is reached.
pub fn find_start(
    player: &mut Player,
    source: &Source,
    calls: Option<WholeCalls>,
    seconds: f64,
) -> Result<(Marker, f64), CutError> {
    let counted = find(player, source, calls, &Marker::Snapshot, seconds, 0.0)?;
    Ok((Marker::Pass(counted.pass), counted.ended))
}

/// A marker about `seconds` after `start` that does not change what is timed, and when it is reached.
pub fn find_end(
    player: &mut Player,
    source: &Source,
    calls: Option<WholeCalls>,
    start: &Marker,
    seconds: f64,
) -> Result<(Marker, f64), CutError> {
    let Counted { mut pass, ended, seconds_per_pass } =
        find(player, source, calls, start, seconds, SPARSE_SECONDS)?;
    if seconds_per_pass < SPARSE_SECONDS {
        pass = with_telling_registers(player, start, pass)?;
    }
    Ok((Marker::Pass(pass), ended))
}

/// Tries the candidates until one has `good_enough` seconds between passes, and returns the sparsest.
fn find(
    player: &mut Player,
    source: &Source,
    calls: Option<WholeCalls>,
    from: &Marker,
    seconds: f64,
    good_enough: f64,
) -> Result<Counted, CutError> {
    let started = go_to(player, from)?;
    player.run_until(started + seconds * (1.0 - SEARCH_SHARE))?;
    let mut best: Option<Counted> = None;
    calls.map(|calls| calls.finish(player)).transpose()?;
    let allowed = |site| calls.is_none_or(|calls| !calls.ifuncs.contains(site));
    for site in explore(player, allowed, (seconds * SEARCH_SHARE).max(SHORTEST_WAIT_SECONDS))? {
        let Some(pad) = source.pad_near(site) else { continue };
        let counted = match count(
            player,
            from,
            calls,
            Pass { site, count: u64::MAX, pad, registers: None },
            seconds,
        ) {
            Ok(counted) => counted,
            Err(error @ (ReplayError::Sandbox(_) | ReplayError::Lost(_))) => {
                return Err(error.into());
            }
            Err(_) => continue,
        };
        if counted.seconds_per_pass >= good_enough {
            return Ok(counted);
        }
        best = [best, Some(counted)].into_iter().flatten().min_by_key(|counted| counted.pass.count);
    }
    best.ok_or(CutError::NoSite)
}

fn go_to(player: &mut Player, marker: &Marker) -> Result<f64, ReplayError> {
    player.rewind()?;
    player.run_to(marker, LIMIT_SECONDS)?;
    Ok(player.seconds())
}

/// Whether the `event` is still to come so many `seconds` after `start`.
/// A window whose end lies before its start would end at the page's next touch, or never.
pub fn comes_after(
    player: &mut Player,
    event: &Marker,
    start: &Marker,
    seconds: f64,
) -> Result<bool, ReplayError> {
    player.rewind()?;
    if let Marker::Touch(page) = event {
        player.memory.hide(*page)?;
    }
    player.run_to(start, LIMIT_SECONDS)?;
    let is_to_come = |player: &Player| match *event {
        Marker::Touch(page) => player.memory.is_hidden(page),
        Marker::Trap(count) => player.traps() < count,
        Marker::Snapshot | Marker::Pass(_) => false,
    };
    let deadline = player.seconds() + seconds;
    while is_to_come(player) && player.advance(deadline)? != Halt::Timer {}
    Ok(is_to_come(player))
}

/// Counts the passes of a site in `seconds`, and runs on to the next, so that the last one is known to lie there.
fn count(
    player: &mut Player,
    from: &Marker,
    calls: Option<WholeCalls>,
    mut pass: Pass,
    seconds: f64,
) -> Result<Counted, ReplayError> {
    let started = go_to(player, from)?;
    player.plant_counter(&pass)?;
    player.run_until(started + seconds * (1.0 - SEARCH_SHARE))?;
    pass.count = player.stop_at_next_pass(&pass)?;
    let deadline = started + seconds * (1.0 + 3.0 * SEARCH_SHARE);
    let mut waits = 0..MAX_LONG_CALLS;
    while player.run_until(deadline.max(player.seconds() + SHORTEST_WAIT_SECONDS))? != Halt::Counted
    {
        let calls = waits.next().and(calls).ok_or(ReplayError::MarkerMissed)?;
        if !calls.finish(player)? {
            return Err(ReplayError::MarkerMissed);
        }
    }
    let seconds_per_pass = (player.seconds() - started) / pass.count as f64;
    Ok(Counted { pass, ended: player.seconds(), seconds_per_pass })
}

/// Adds the registers at the last pass. If an earlier pass has the same, the marker moves there, unless that is too early.
pub fn with_telling_registers(
    player: &mut Player,
    start: &Marker,
    pass: Pass,
) -> Result<Pass, CutError> {
    let state = |player: &mut Player| -> Result<_, ReplayError> {
        Ok((
            player.threads.registers().general,
            player.memory.sandbox.vector_area()?,
            player.memory.hashes()?,
        ))
    };
    go_to(player, start)?;
    player.run_to(&Marker::Pass(pass.clone()), LIMIT_SECONDS)?;
    let at_end = state(player)?;
    // The player stands at the site, so the second pass from here is the next.
    let went_on = player.run_to(
        &Marker::Pass(Pass { count: 2, ..pass.clone() }),
        player.seconds() + QUIET_SECONDS * 10.0,
    );
    if went_on.is_ok() && state(player)? == at_end {
        return Err(CutError::Spinning);
    }

    let matching = Pass { registers: Some(at_end.0), ..pass.clone() };
    go_to(player, start)?;
    player.plant_counter(&matching)?;
    let matched = player.run_until(LIMIT_SECONDS)? == Halt::Counted
        && player.threads.registers().general == at_end.0;
    let count = player.passes(&pass)?;
    Ok(if matched && count >= pass.count / EARLIEST_MATCH {
        Pass { count, ..matching }
    } else {
        pass
    })
}

/// What has been seen of the code around the player.
#[derive(Default)]
struct Explored {
    /// The blocks that ran, in the order of their discovery.
    blocks: Vec<Address>,
    /// Every address that something is known to branch to.
    targets: BTreeSet<Address>,
    /// Returns and indirect branches that have a breakpoint: only a step shows where they lead.
    indirect: BTreeSet<Address>,
}

impl Explored {
    /// Puts breakpoints on the ways out of the block that starts at the player's next instruction.
    fn enter(&mut self, player: &mut Player) -> Result<(), ReplayError> {
        let start = player.instruction_pointer();
        self.blocks.push(start);
        let code = player.read_code(start, MAX_BLOCK_BYTES)?;
        let mut instructions = decode::instructions(start, &code);
        let Some(branch) = instructions
            .find(|i| !matches!(i.flow_control(), FlowControl::Next | FlowControl::Interrupt))
        else {
            return Ok(());
        };
        let (taken, next) = (Address(branch.near_branch_target()), Address(branch.next_ip()));
        let exits = match branch.flow_control() {
            FlowControl::ConditionalBranch => vec![taken, next],
            FlowControl::UnconditionalBranch => vec![taken],
            FlowControl::Call if taken.0 == 0 => vec![next],
            FlowControl::Call => vec![taken, next],
            FlowControl::Return | FlowControl::IndirectBranch | FlowControl::IndirectCall => {
                vec![Address(branch.ip())]
            }
            _ => vec![],
        };
        self.indirect.extend(exits.iter().filter(|exit| exit.0 == branch.ip() && **exit != taken));
        self.targets.insert(taken);
        for exit in exits {
            if (!self.blocks.contains(&exit) || self.indirect.contains(&exit))
                && let [original] = player.read_code(exit, 1)?[..]
            {
                player.plant_breakpoint(exit, original)?;
            }
        }
        Ok(())
    }

    /// The first place in a block where a counter fits.
    fn site_in(&self, player: &mut Player, block: Address) -> Result<Option<Address>, ReplayError> {
        let code = player.read_code(block, MAX_BLOCK_BYTES / 8 + MAX_DISPLACED)?;
        let mut places = Vec::new();
        for instruction in decode::instructions(block, &code) {
            let site = Address(instruction.ip());
            let displaced = Displaced::at(site, &code[(site - block) as usize..]);
            places.extend(displaced.filter(|displaced| {
                let last = Address(displaced.span.end.0 - 1);
                last.page() == site.page()
                    && self.targets.range(site + 1..displaced.span.end).next().is_none()
            }));
            if instruction.flow_control() != FlowControl::Next {
                break;
            }
        }
        // Nothing can branch into the middle of one instruction.
        Ok(places
            .iter()
            .min_by_key(|displaced| displaced.instructions.len())
            .map(|displaced| displaced.span.start))
    }
}

/// Sites that the code passes from here on, the most promising first.
fn explore(
    player: &mut Player,
    allowed: impl Fn(Address) -> bool,
    timeout: f64,
) -> Result<Vec<Address>, ReplayError> {
    let mut explored = Explored::default();
    explored.enter(player)?;
    let mut rare = false;
    while explored.blocks.len() < MAX_BLOCKS {
        let before = player.seconds();
        let at = loop {
            match player.advance(before + timeout) {
                Ok(Halt::Breakpoint(at)) => break Some(at),
                Ok(Halt::Timer) | Err(_) => break None,
                Ok(_) => {}
            }
        };
        let Some(at) = at else { break };
        rare |= player.seconds() - before > QUIET_SECONDS;
        if explored.indirect.remove(&at) {
            while matches!(player.step()?, Halt::Touched(_) | Halt::Timer)
                && player.instruction_pointer() == at
            {}
            explored.targets.insert(player.instruction_pointer());
        }
        if !explored.blocks.contains(&player.instruction_pointer()) {
            explored.enter(player)?;
            let block = player.instruction_pointer();
            if rare && allowed(block) && explored.site_in(player, block)?.is_some() {
                break;
            }
        }
    }
    let mut sites = Vec::new();
    for &block in explored.blocks.iter().rev() {
        sites.extend(
            explored.site_in(player, block)?.filter(|site| allowed(*site) && !sites.contains(site)),
        );
    }
    // Neighbours in the order of discovery are passed about equally often, and the innermost is sure to be passed.
    let stride = sites.len().div_ceil(CANDIDATES * CANDIDATES).max(1);
    let mut chosen: Vec<_> = sites
        .iter()
        .copied()
        .step_by(stride)
        .take(CANDIDATES - 1)
        .chain(sites.last().copied())
        .collect();
    chosen.dedup();
    Ok(chosen)
}

#[test]
fn an_event_before_the_start_or_just_after_it_does_not_end_a_window() {
    use crate::model::{Page, PageNumber, zero_page};
    use crate::replay::memory::Memory;

    let [entry, first, second] = [0x40_0000, 0x40_1000, 0x40_2000].map(Address);
    // mov cl, [first]; mov cl, [second]; jmp back to the first
    let code = [0x8a, 0x0c, 0x25, 0, 0x10, 0x40, 0, 0x8a, 0x0c, 0x25, 0, 0x20, 0x40, 0, 0xeb, 0xf0];
    let serve = |number: PageNumber, _| match number.address() == entry {
        true => Some(Page::new(std::array::from_fn(|at| code.get(at).copied().unwrap_or(0)))),
        false => Some(zero_page()),
    };
    let script = crate::replay::script_from(entry);
    let mut player = Player::new(Memory::on_demand(&serve).unwrap(), &script).unwrap();
    let [first, second] = [first, second].map(|address| Marker::Touch(address.page()));
    assert!(comes_after(&mut player, &second, &first, 0.0).unwrap());
    assert!(!comes_after(&mut player, &second, &first, 1.0).unwrap());
    assert!(!comes_after(&mut player, &first, &second, 0.0).unwrap());
}
