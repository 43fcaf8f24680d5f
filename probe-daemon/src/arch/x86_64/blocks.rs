//! Splits machine code into basic blocks.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction};

/// A basic block within a piece of code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BasicBlock {
    pub start: u32,
    pub end: u32,
    pub instructions: u32,
}

fn instructions(code: &[u8]) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(64, code, 0, DecoderOptions::NONE).into_iter()
}

fn ends_block(instruction: &Instruction) -> bool {
    instruction.flow_control() != FlowControl::Next
}

/// Where direct calls and jumps in `code`, which lies at `start`, would lead. Other bytes can look like one.
pub(crate) fn possible_calls(start: u64, code: &[u8]) -> impl Iterator<Item = u64> {
    const CALL: u8 = 0xe8;
    const JUMP: u8 = 0xe9;
    memchr::memchr2_iter(CALL, JUMP, code).filter_map(move |at| {
        let distance = i32::from_le_bytes(*code[at + 1..].first_chunk()?);
        (start + at as u64 + 5).checked_add_signed(distance.into())
    })
}

/// The blocks of a whole function, in order. One begins after each branch, and at each direct branch's target.
pub fn basic_blocks(function: &[u8]) -> Vec<BasicBlock> {
    let mut begins_block = vec![false; function.len() + 1];
    let mut ends = Vec::new();
    for instruction in instructions(function) {
        ends.push(instruction.next_ip32());
        if ends_block(&instruction) {
            begins_block[instruction.next_ip() as usize] = true;
            if let Some(target) = begins_block.get_mut(instruction.near_branch_target() as usize) {
                *target = true;
            }
        }
    }
    let mut start = 0;
    let block = |ends: &[u32]| {
        let end = ends[ends.len() - 1];
        BasicBlock {
            start: std::mem::replace(&mut start, end),
            end,
            instructions: ends.len() as u32,
        }
    };
    ends.split_inclusive(|&end| begins_block[end as usize]).map(block).collect()
}

/// The block that `code` begins with, as far as the first branch.
pub fn leading_block(code: &[u8]) -> BasicBlock {
    let mut block = BasicBlock { start: 0, end: 0, instructions: 0 };
    for instruction in instructions(code) {
        block.end = instruction.next_ip32();
        block.instructions += 1;
        if ends_block(&instruction) {
            break;
        }
    }
    block
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `xor eax, eax; top: inc eax; cmp eax, 9; jne top; ret`
    const LOOP: [u8; 10] = [0x31, 0xc0, 0xff, 0xc0, 0x83, 0xf8, 0x09, 0x75, 0xf9, 0xc3];

    #[test]
    fn blocks_begin_at_targets_and_after_branches() {
        let found: Vec<_> =
            basic_blocks(&LOOP).iter().map(|b| (b.start, b.end, b.instructions)).collect();
        assert_eq!(found, [(0, 2, 1), (2, 9, 3), (9, 10, 1)]);
        assert_eq!(leading_block(&LOOP[4..]), BasicBlock { start: 0, end: 5, instructions: 2 });
    }

    #[test]
    fn any_bytes_are_covered_without_gaps() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in 0..200 {
            let bytes: Vec<u8> = (0..length).map(|_| random.u8(..)).collect();
            let end = basic_blocks(&bytes).iter().fold(0, |end, block| {
                assert!(block.start == end && block.end > end);
                block.end
            });
            assert_eq!(end, length);
        }
    }
}
