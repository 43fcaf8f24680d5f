//! Decodes the replayed code, and rewrites the few instructions that a replay cannot run as they are.

use std::collections::HashSet;

use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind, Register};
pub(crate) use iced_x86::{FlowControl, Instruction};

use super::registers::Registers;
use crate::address::{Address, Span};

pub const BREAKPOINT: u8 = 0xcc;
pub const SYSCALL: [u8; 2] = [0x0f, 0x05];
pub const MAX_INSTRUCTION_BYTES: u64 = 15;
/// With this flag set, the CPU traps after one instruction.
pub const TRAP_FLAG: u64 = 1 << 8;

const PAUSE: [u8; 2] = [0xf3, 0x90];
/// `int 0x81`, which faults in user mode. It stands for `pause`, so that a spinning thread makes way for another.
pub const YIELD: [u8; 2] = [0xcd, 0x81];
pub const RDTSC: [u8; 2] = [0x0f, 0x31];
pub const RDTSCP: [u8; 3] = [0x0f, 0x01, 0xf9];

/// Decodes `code` from its start. Bytes that are no instruction come out as invalid ones.
pub fn instructions(address: Address, code: &[u8]) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(64, code, address.0, DecoderOptions::NONE).into_iter()
}

pub fn reads_tsc(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Rdtsc | Mnemonic::Rdtscp)
}

/// If `code` begins by reading the time-stamp counter: whether that also reads the CPU's number.
pub(crate) fn time_stamp_with_cpu(code: &[u8]) -> Option<bool> {
    let with_cpu = code.starts_with(&RDTSCP);
    (with_cpu || code.starts_with(&RDTSC)).then_some(with_cpu)
}

/// What [`reachable`] does at a direct call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Calls {
    Stop,
    Pass,
    Enter,
}

/// The instructions that direct branches lead to from `entry`. `read` gives so many bytes at an address, or fewer.
pub(crate) fn reachable(
    entry: Address,
    calls: Calls,
    read: impl Fn(Address, u64) -> Vec<u8>,
) -> Vec<Instruction> {
    const PIECE_BYTES: u64 = 256;
    const MOST: usize = 8192;
    let (mut pending, mut seen, mut found) = (vec![entry], HashSet::new(), Vec::new());
    while let Some(start) = pending.pop().filter(|_| found.len() < MOST) {
        if seen.contains(&start.0) {
            continue;
        }
        let code = read(start, PIECE_BYTES + MAX_INSTRUCTION_BYTES);
        for instruction in instructions(start, &code) {
            if instruction.ip() >= start.0 + PIECE_BYTES {
                pending.push(Address(instruction.ip()));
                break;
            } else if instruction.is_invalid() || !seen.insert(instruction.ip()) {
                break;
            }
            found.push(instruction);
            let (goes_on, branches) = match instruction.flow_control() {
                FlowControl::Next => (true, false),
                FlowControl::ConditionalBranch => (true, true),
                FlowControl::UnconditionalBranch => (false, true),
                FlowControl::Call | FlowControl::IndirectCall => {
                    (calls != Calls::Stop, calls == Calls::Enter)
                }
                _ => (false, false),
            };
            pending.extend(
                Some(Address(instruction.near_branch_target())).filter(|to| branches && to.0 != 0),
            );
            if !goes_on {
                break;
            }
        }
    }
    found
}

/// The memory that an instruction names, unless that is the stack or a thread's own.
pub(crate) fn data_operand(instruction: &Instruction, registers: &Registers) -> Option<Span> {
    let operand =
        (0..instruction.op_count()).find(|&n| instruction.op_kind(n) == OpKind::Memory)?;
    let address = instruction.virtual_address(operand, 0, |register, _, _| match register {
        Register::RSP | Register::FS | Register::GS => None,
        _ if register.is_gpr64() => Some(registers.general[register.number()]),
        _ => register.is_segment_register().then_some(0),
    })?;
    Some(Span::at(Address(address), instruction.memory_size().size() as u64))
        .filter(|span| !span.is_empty())
}

/// Whether much of the next few instructions works on packed vectors.
pub(crate) fn is_vector_code(code: &[u8]) -> bool {
    let is_packed = |i: &Instruction| i.memory_size().is_packed() && i.memory_size().size() >= 16;
    next_few(code).filter(is_packed).count() >= 3
}

/// The instructions that a sample at the start of `code` stands for.
pub(crate) fn next_few(code: &[u8]) -> impl Iterator<Item = Instruction> {
    instructions(Address(0), code).take(8)
}

/// Turns each `pause` in a page of code into [`YIELD`].
pub fn replace_pauses(page: &mut [u8]) {
    replace(page, &PAUSE, &YIELD);
}

/// Makes a page of code do without protection keys, as its program would on a CPU that has none.
///
/// JIT compilers guard their code with them. A replay's memory has no keys, so every access is allowed already.
pub(crate) fn replace_protection_keys(page: &mut [u8]) {
    const RDPKRU: [u8; 3] = [0x0f, 0x01, 0xee];
    const WRPKRU: [u8; 3] = [0x0f, 0x01, 0xef];
    // mov eax, ecx; cdq. The instruction requires ecx to be zero.
    const NO_RESTRICTIONS: [u8; 3] = [0x89, 0xc8, 0x99];
    const NOP: [u8; 3] = [0x0f, 0x1f, 0x00];
    replace(page, &RDPKRU, &NO_RESTRICTIONS);
    replace(page, &WRPKRU, &NOP);
}

/// The bytes of `old` can be part of a longer instruction. Decoding falls into step within a few instructions,
/// so they count only when it reaches them from several places further up.
fn replace<const N: usize>(page: &mut [u8], old: &[u8; N], new: &[u8; N]) {
    const RUN_UPS: [usize; 3] = [96, 67, 41];
    let starts_instruction = |offset: usize| {
        RUN_UPS.iter().map(|run_up| offset.saturating_sub(*run_up)).all(|from| {
            instructions(Address(from as u64), &page[from..offset + N])
                .any(|i| i.ip() == offset as u64)
        })
    };
    let found: Vec<_> =
        memchr::memmem::find_iter(page, old).filter(|&offset| starts_instruction(offset)).collect();
    for offset in found {
        page[offset..offset + N].copy_from_slice(new);
    }
}

pub fn saves_or_restores_extended_state(instruction: &Instruction) -> bool {
    use Mnemonic::{Xrstor, Xrstor64, Xsave, Xsave64, Xsavec, Xsavec64, Xsaveopt, Xsaveopt64};
    matches!(
        instruction.mnemonic(),
        Xsave | Xsave64 | Xsavec | Xsavec64 | Xsaveopt | Xsaveopt64 | Xrstor | Xrstor64
    )
}

/// Turns the XSAVE or XRSTOR at the start of `code` into FXSAVE or FXRSTOR, which are as long.
///
/// The dynamic linker runs them to bind a symbol, on a buffer sized for the origin's CPU. The older pair writes the
/// same bytes on every CPU.
pub fn downgrade_xsave(code: &mut [u8]) {
    const OPERATION_BITS: u8 = 0b0011_1000;
    const XRSTOR: u8 = 5 << 3;
    const FXRSTOR: u8 = 1 << 3;
    let Some(escape) = code.iter().position(|&byte| byte == 0x0f) else { return };
    if let Some([opcode, operands]) = code.get_mut(escape + 1..escape + 3) {
        *opcode = 0xae;
        *operands = *operands & !OPERATION_BITS
            | if *operands & OPERATION_BITS == XRSTOR { FXRSTOR } else { 0 };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_is_replaced_but_not_the_same_bytes_in_a_constant() {
        let mut code = [&[0x90; 100][..], &[0xb8, 0xf3, 0x90, 0, 0], &PAUSE].concat();
        replace_pauses(&mut code);
        assert_eq!(code[100..], [0xb8, 0xf3, 0x90, 0, 0, YIELD[0], YIELD[1]]);
    }

    #[test]
    fn xsave_and_xrstor_become_their_older_forms() {
        for (mut code, older) in [
            ([0x0f, 0xc7, 0x64, 0x24, 0x40], Mnemonic::Fxsave),
            ([0x0f, 0xae, 0x6c, 0x24, 0x40], Mnemonic::Fxrstor),
        ] {
            downgrade_xsave(&mut code);
            let instruction = instructions(Address(0), &code).next().unwrap();
            assert_eq!(
                (instruction.mnemonic(), instruction.memory_displacement64()),
                (older, 0x40)
            );
        }
    }
}
