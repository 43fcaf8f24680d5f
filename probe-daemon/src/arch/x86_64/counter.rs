//! A patch that counts the passes of one instruction and traps at the last, without touching flags or stack.
//!
//! A jump replaces the instructions at the site, which move to a pad of two pages: code, then the counter.
//! They are apart because a store near running code clears the pipeline.

use iced_x86::{
    BlockEncoder, BlockEncoderOptions, Code, FlowControl, Instruction, InstructionBlock,
};

use super::decode;
use super::registers::Registers;
use crate::address::{Address, PAGE_BYTES, Span};

const JUMP_BYTES: u64 = 5;
/// The most that a patch can displace: four bytes, and one instruction of the greatest length.
pub const MAX_DISPLACED: u64 = JUMP_BYTES - 1 + 15;
pub const PAD_BYTES: u64 = 2 * PAGE_BYTES;
/// How far a pad may lie from its site, leaving room for the site's own RIP-relative operands.
pub const REACH: u64 = 1 << 30;

/// The instructions that a patch at one site moves.
pub struct Displaced {
    pub span: Span,
    pub instructions: Vec<Instruction>,
}

impl Displaced {
    /// Decodes `code`, which lies at `site`. `None` if those instructions would behave differently elsewhere.
    pub fn at(site: Address, code: &[u8]) -> Option<Self> {
        let mut instructions = Vec::new();
        for instruction in decode::instructions(site, code) {
            let span = Span { start: site, end: Address(instruction.next_ip()) };
            let last = span.len() >= JUMP_BYTES;
            match instruction.flow_control() {
                FlowControl::Next | FlowControl::ConditionalBranch
                    if !decode::reads_tsc(&instruction) => {}
                FlowControl::UnconditionalBranch
                | FlowControl::IndirectBranch
                | FlowControl::Return
                    if last => {}
                _ => return None,
            }
            instructions.push(instruction);
            if last {
                let displaced = Self { span, instructions };
                let enters_itself = displaced
                    .instructions
                    .iter()
                    .any(|i| displaced.splits(Address(i.near_branch_target())));
                return (!enters_itself).then_some(displaced);
            }
        }
        None
    }

    /// Whether code that arrives at `address` would land inside the jump.
    pub fn splits(&self, address: Address) -> bool {
        address != self.span.start && self.span.contains(address)
    }
}

pub struct Patch {
    /// Goes at the site.
    pub jump: Vec<u8>,
    /// Goes at the start of the pad.
    pub code: Vec<u8>,
    /// Where a trap leaves rip. The registers are then as they were at the site.
    pub after_trap: Address,
}

/// The word that holds the passes still to come.
pub fn remaining_at(pad: Address) -> Address {
    pad + PAGE_BYTES
}

struct Assembler {
    origin: Address,
    bytes: Vec<u8>,
}

impl Assembler {
    fn here(&self) -> Address {
        self.origin + self.bytes.len() as u64
    }

    fn emit(&mut self, bytes: &[u8]) {
        self.bytes.extend(bytes);
    }

    /// An instruction that ends in a 32-bit displacement to `target`.
    fn relative(&mut self, opcode: &[u8], target: Address) -> Option<()> {
        self.emit(opcode);
        let displacement = i32::try_from((target - (self.here() + 4)).cast_signed()).ok()?;
        self.emit(&displacement.to_le_bytes());
        Some(())
    }
}

const JMP: &[u8] = &[0xe9];
const LOAD_RCX: &[u8] = &[0x48, 0x8b, 0x0d];
const STORE_RCX: &[u8] = &[0x48, 0x89, 0x0d];
const LOAD_RCX_IMMEDIATE: &[u8] = &[0x48, 0xb9];
const DECREMENT_RCX: &[u8] = &[0x48, 0x8d, 0x49, 0xff];
const SKIP_JUMP_IF_RCX_ZERO: &[u8] = &[0xe3, JUMP_BYTES as u8];
/// Where in the pad's code page the rarely run parts lie.
const TRAP_OFFSET: u64 = 0x400;
const COMPARISON_OFFSET: u64 = 0x440;

/// Builds the patch. With `stop_at`, it also traps at any pass where the general registers have those values.
pub fn patch(displaced: &Displaced, pad: Address, stop_at: Option<&[u64; 16]>) -> Option<Patch> {
    let (remaining, saved_rcx) = (remaining_at(pad), remaining_at(pad) + 8);
    let mut code = Assembler { origin: pad, bytes: Vec::new() };
    code.relative(STORE_RCX, saved_rcx)?;
    code.relative(LOAD_RCX, remaining)?;
    code.emit(DECREMENT_RCX);
    code.relative(STORE_RCX, remaining)?;
    code.emit(SKIP_JUMP_IF_RCX_ZERO);
    let carry_on = code.here() + 2 * JUMP_BYTES;
    code.relative(JMP, if stop_at.is_some() { pad + COMPARISON_OFFSET } else { carry_on })?;
    code.relative(JMP, pad + TRAP_OFFSET)?;

    code.relative(LOAD_RCX, saved_rcx)?;
    let moved = relocate(displaced, code.here())?;
    code.emit(&moved);

    code.bytes.resize(TRAP_OFFSET as usize, decode::BREAKPOINT);
    code.relative(LOAD_RCX, saved_rcx)?;
    code.emit(&[decode::BREAKPOINT]);
    let after_trap = code.here();

    if let Some(registers) = stop_at {
        code.bytes.resize(COMPARISON_OFFSET as usize, decode::BREAKPOINT);
        for (number, value) in (0u8..).zip(registers) {
            let negated = value.wrapping_neg().to_le_bytes();
            if usize::from(number) == Registers::RCX {
                // With no second scratch register, only its low half can be compared: lea ecx, [rcx + negated]
                code.relative(LOAD_RCX, saved_rcx)?;
                code.emit(&[0x8d, 0x89]);
                code.emit(&negated[..4]);
            } else {
                code.emit(LOAD_RCX_IMMEDIATE);
                code.emit(&negated);
                // lea rcx, [register + rcx + 0]
                code.emit(&[0x48 | number >> 3, 0x8d, 0x4c, 0x08 | number & 7, 0]);
            }
            code.emit(SKIP_JUMP_IF_RCX_ZERO);
            code.relative(JMP, carry_on)?;
        }
        code.relative(JMP, pad + TRAP_OFFSET)?;
    }

    let mut jump = Assembler { origin: displaced.span.start, bytes: Vec::new() };
    jump.relative(JMP, pad)?;
    jump.bytes.resize(displaced.span.len() as usize, decode::BREAKPOINT);
    Some(Patch { jump: jump.bytes, code: code.bytes, after_trap })
}

/// The displaced instructions as they must be at `address`, and a jump back.
fn relocate(displaced: &Displaced, address: Address) -> Option<Vec<u8>> {
    let mut instructions = displaced.instructions.clone();
    // The encoder would point a branch to the site at its moved copy, and so past the counter.
    instructions.iter_mut().for_each(|instruction| instruction.set_ip(0));
    instructions.push(Instruction::with_branch(Code::Jmp_rel32_64, displaced.span.end.0).ok()?);
    let block = InstructionBlock::new(&instructions, address.0);
    Some(BlockEncoder::encode(64, block, BlockEncoderOptions::NONE).ok()?.code_buffer)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SITE: Address = Address(0x40_1000);

    #[test]
    fn a_loop_shorter_than_a_jump_moves_whole_and_still_passes_the_counter() {
        // dec ecx; jnz back; nop
        let displaced = Displaced::at(SITE, &[0xff, 0xc9, 0x75, 0xfc, 0x90, 0xc3]).unwrap();
        assert_eq!(displaced.span.len(), 5);
        let moved = relocate(&displaced, Address(0x50_0000)).unwrap();
        let targets: Vec<_> = decode::instructions(Address(0x50_0000), &moved)
            .map(|i| i.near_branch_target())
            .collect();
        assert_eq!(targets, [0, SITE.0, 0, SITE.0 + 5]);
    }

    #[test]
    fn calls_early_returns_and_branches_into_the_patch_are_refused() {
        assert!(Displaced::at(SITE, &[0xe8, 0, 0, 0, 0]).is_none());
        assert!(Displaced::at(SITE, &[0xc3, 0x90, 0x90, 0x90, 0x90]).is_none());
        assert!(Displaced::at(SITE, &[0x90, 0xff, 0xc9, 0x75, 0xfc]).is_none());
    }
}
