//! Decodes the replayed code, and rewrites the few instructions that a replay cannot run as they are.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic};

use crate::model::Address;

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

/// Turns each `pause` in a page of code into [`YIELD`].
///
/// The same two bytes can be part of a longer instruction. Decoding falls into step within a few instructions,
/// so they count only when it reaches them from several places further up.
pub fn replace_pauses(page: &mut [u8]) {
    const RUN_UPS: [usize; 3] = [96, 67, 41];
    let starts_instruction = |offset: usize| {
        RUN_UPS.iter().map(|run_up| offset.saturating_sub(*run_up)).all(|from| {
            instructions(Address(from as u64), &page[from..offset + PAUSE.len()])
                .any(|i| i.ip() == offset as u64)
        })
    };
    let pauses: Vec<_> = memchr::memmem::find_iter(page, &PAUSE)
        .filter(|&offset| starts_instruction(offset))
        .collect();
    for offset in pauses {
        page[offset..offset + YIELD.len()].copy_from_slice(&YIELD);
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
