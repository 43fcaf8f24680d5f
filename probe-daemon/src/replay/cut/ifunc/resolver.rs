//! Asks an IFUNC resolver what it returns on this CPU, and on lesser ones.
//!
//! A resolver tests bits that glibc set at start-up. Where those lie and what they mean differs from one version to
//! the next, so they are found by experiment: clear each bit that it reads, and see what it returns then.

use std::collections::{BTreeMap, VecDeque};

use crate::arch::level::Level;
use crate::arch::pointers::Pointers;
use crate::arch::{abi, decode};
use crate::model::{Address, PAGE_BYTES, Span, WindowMetadata};
use crate::replay::player::{Halt, Player};
use crate::replay::{ReplayError, Result};

const MAX_STEPS: usize = 200;
const MAX_STATES: usize = 40;
const LIMIT_SECONDS: f64 = 0.05;

/// A byte's address, and a mask of one bit.
type Bit = (Address, u8);

/// `None` for a resolver that goes wrong.
fn unless_derailed<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error @ (ReplayError::Sandbox(_) | ReplayError::Lost(_))) => Err(error),
        outcome => Ok(outcome.ok()),
    }
}

/// Puts the first thread at the start of a call to `function`, and returns where that ends.
fn enter(player: &mut Player, script: &WindowMetadata, function: Address) -> Result<Address> {
    let thread = &script.process.threads[script.course.first_thread as usize];
    let stack = abi::return_slot(&thread.registers);
    let end = script.course.clock + (PAGE_BYTES - 1);
    player.memory.write(stack, &end.0.to_le_bytes())?;
    player.plant_breakpoint(end, 0)?;
    let registers = player.threads.registers();
    *registers = registers.entering(function, stack);
    Ok(end)
}

pub fn call(
    player: &mut Player,
    script: &WindowMetadata,
    resolver: Address,
) -> Result<Option<Address>> {
    let mut run = || {
        enter(player, script, resolver)?;
        let deadline = player.seconds() + LIMIT_SECONDS;
        loop {
            match player.advance(deadline)? {
                Halt::Breakpoint(_) => {
                    return Ok(Address(abi::return_value(player.threads.registers())));
                }
                Halt::Touched(_) => {}
                _ => return Err(ReplayError::MarkerMissed),
            }
        }
    };
    let is_code = |address: Address| {
        script.process.region_at(address).is_some_and(|region| region.executable)
    };
    Ok(if is_code(resolver) {
        unless_derailed(run())?.filter(|&entry| is_code(entry))
    } else {
        None
    })
}

/// The bits that are set in what the resolver reads, but for pointers and its stack.
fn bits_read(player: &mut Player, script: &WindowMetadata, resolver: Address) -> Result<Vec<Bit>> {
    let (end, mut bits) = (enter(player, script, resolver)?, Vec::new());
    for _ in 0..MAX_STEPS {
        let ip = player.instruction_pointer();
        if ip == end {
            break;
        }
        let code = player.memory.read(Span::at(ip, decode::MAX_INSTRUCTION_BYTES))?;
        let operand = decode::instructions(ip, &code)
            .next()
            .and_then(|instruction| decode::data_operand(&instruction, player.threads.registers()));
        if let Some(span) = operand {
            let bytes = player.memory.read(span)?;
            let pointer = bytes[..].try_into().ok().map(|word| Address(u64::from_le_bytes(word)));
            if pointer.is_none_or(|pointer| script.process.region_at(pointer).is_none()) {
                let all = bytes.iter().zip(0..).flat_map(|(&byte, offset)| {
                    (0..8).map(move |bit| (span.start + offset, byte & 1 << bit))
                });
                bits.extend(all.filter(|&(_, mask)| mask != 0));
            }
        }
        player.step()?;
    }
    bits.sort_unstable();
    bits.dedup();
    Ok(bits)
}

/// Runs `work` with `bits`, which are set, cleared.
fn without<T>(
    player: &mut Player,
    bits: &[Bit],
    work: impl FnOnce(&mut Player) -> Result<T>,
) -> Result<T> {
    let flip = |player: &mut Player| {
        bits.iter().try_for_each(|&(address, mask)| {
            let [byte] = player.memory.read_array(address)?;
            player.memory.write(address, &[byte ^ mask])
        })
    };
    flip(player)?;
    let outcome = work(player);
    flip(player)?;
    outcome
}

/// What the resolver returns at each level: of the functions that fit it, one of the highest level, and of those
/// the one that takes the fewest cleared bits. `needs` gives a function's features.
pub fn fallbacks(
    player: &mut Player,
    script: &WindowMetadata,
    resolver: Address,
    needs: impl Fn(Address) -> u64,
) -> Result<BTreeMap<Level, Address>> {
    let Some(own) = call(player, script, resolver)? else { return Ok(BTreeMap::new()) };
    // In the order of a search by breadth, each with the lowest level that it fits.
    let mut choices = vec![(own, Level::lowest_with(needs(own)))];
    let mut pending = VecDeque::from([(Vec::new(), choices[0])]);
    for _ in 0..MAX_STATES {
        let Some((cleared, (before, level_before))) = pending.pop_front() else { break };
        without(player, &cleared, |player| {
            for bit in unless_derailed(bits_read(player, script, resolver))?.unwrap_or_default() {
                let entry = without(player, &[bit], |player| call(player, script, resolver))?;
                let Some(entry) = entry.filter(|&entry| entry != before) else { continue };
                let choice = (entry, Level::lowest_with(needs(entry)));
                let is_new = !choices.contains(&choice);
                choices.extend(is_new.then_some(choice));
                // With a feature of no level, such as RTM, comes a preference against the next best function.
                let leads_on =
                    if choice.1 == Some(Level::V2) { level_before.is_none() } else { is_new };
                if leads_on {
                    pending.push_back(([&cleared[..], &[bit]].concat(), choice));
                }
            }
            Ok(())
        })?;
    }
    let best = |level: Level| {
        let fitting =
            choices.iter().filter(|(_, lowest)| lowest.is_some_and(|lowest| lowest <= level));
        Some((level, fitting.rev().max_by_key(|(_, lowest)| *lowest)?.0))
    };
    Ok(Level::ALL.into_iter().filter_map(best).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::VectorState;
    use crate::arch::cpu::FEATURES;
    use crate::arch::registers::Registers;
    use crate::model::{
        Page, PageNumber, Process, Region, RegionKind, ReplayPlan, Thread, zero_page,
    };
    use crate::replay::memory::Memory;

    const CODE: Address = Address(0x40_0000);
    const WORD: Address = Address(0x40_1000);
    const ERMS: u8 = 1;
    const AVX2: u8 = 2;
    const RTM: u8 = 4;
    const AVX512: u8 = 8;
    const AVOID_AVX2: u8 = 16;
    /// As glibc has them: the first is chosen for which some bits are set, and others are clear.
    const CHOICES: [(u8, u8, &[&str]); 7] = [
        (AVX2 | AVX512, 0, &["avx512vl"]),
        (AVX2 | RTM | ERMS, 0, &["avx2", "rtm"]),
        (AVX2 | RTM, 0, &["avx2", "rtm"]),
        (AVX2 | ERMS, AVOID_AVX2, &["avx2"]),
        (AVX2, AVOID_AVX2, &["avx2"]),
        (ERMS, 0, &[]),
        (0, 0, &[]),
    ];

    /// The numbers of the choices at each level, lowest first, on a CPU with these bits.
    fn chosen(bits: u8) -> Vec<u64> {
        let mut code = Vec::new();
        for (number, (set, clear, _)) in (0..).zip(CHOICES) {
            // mov cl, [WORD]; xor cl, set; mov eax, the function; test cl, both; jnz past; ret
            code.extend([0x8a, 0x0c, 0x25, 0x00, 0x10, 0x40, 0x00, 0x80, 0xf1, set]);
            code.extend([
                0xb8,
                number,
                0x08,
                0x40,
                0x00,
                0xf6,
                0xc1,
                set | clear,
                0x75,
                0x01,
                0xc3,
            ]);
        }
        let page =
            |bytes: &[u8]| Page::new(std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0)));
        let serve = |number: PageNumber, _| match number.address() {
            CODE => Some(page(&code)),
            WORD => Some(page(&[bits])),
            _ => Some(zero_page()),
        };
        let (span, kind) = (CODE.page().span(), RegionKind::Anonymous);
        let region = Region {
            span,
            readable: true,
            writable: false,
            executable: true,
            shared: false,
            huge: false,
            kind,
        };
        let mut registers = Registers::default();
        registers.general[Registers::RSP] = 0x60_0000;
        let thread = Thread { tid: 1, registers, vector: VectorState::default(), running: true };
        let script = WindowMetadata {
            process: Process { regions: vec![region], threads: vec![thread], ..Process::default() },
            course: ReplayPlan { clock: Address(0x50_0000), ..ReplayPlan::default() },
            ..WindowMetadata::default()
        };
        let needs = |entry: Address| {
            let names = CHOICES[(entry.0 & 0xff) as usize].2;
            FEATURES
                .iter()
                .zip(0..)
                .filter(|(f, _)| names.contains(&f.name))
                .map(|(_, bit)| 1 << bit)
                .sum()
        };
        let mut player = Player::new(Memory::on_demand(&serve).unwrap(), &script).unwrap();
        fallbacks(&mut player, &script, CODE, needs)
            .unwrap()
            .values()
            .map(|entry| entry.0 & 0xff)
            .collect()
    }

    #[test]
    fn each_level_gets_its_best_function_and_keeps_the_bits_that_it_has() {
        assert_eq!(chosen(AVX512 | RTM | AVOID_AVX2 | AVX2 | ERMS), [5, 3, 0]);
        assert_eq!(chosen(RTM | AVX2 | ERMS), [5, 3, 3]);
        assert_eq!(chosen(AVX512 | AVX2), [6, 4, 0]);
    }
}
