//! A loop whose instructions and branches are known, to check counters against.

use std::ops::RangeInclusive;

pub(crate) const INSTRUCTIONS_PER_ROUND: u64 = 7;
pub(crate) const TAKEN_BRANCHES_PER_ROUND: u64 = 2;

/// The loop's two straight runs, each from its first instruction to the branch that ends it.
pub(crate) type Runs = [RangeInclusive<u64>; 2];

#[inline(never)]
pub(crate) fn run(rounds: u64) -> Runs {
    let (top, jump, bottom, back);
    // SAFETY: it changes only the registers that it names, and the flags.
    unsafe {
        std::arch::asm!(
            "lea {top}, [rip + 2f]", "lea {jump}, [rip + 3f]", "lea {bottom}, [rip + 4f]", "lea {back}, [rip + 5f]",
            ".p2align 6",
            "2: add {sum}, {n}", "xor {sum}, {n}", "add {sum}, {n}",
            "3: jmp 4f",
            ".p2align 5",
            "4: xor {sum}, {n}", "dec {n}",
            "5: jnz 2b",
            n = inout(reg) rounds.max(1) => _,
            sum = inout(reg) 0u64 => _,
            top = out(reg) top, jump = out(reg) jump, bottom = out(reg) bottom, back = out(reg) back,
            options(nomem, nostack),
        );
    }
    [top..=jump, bottom..=back]
}

#[test]
fn it_holds_as_many_instructions_and_branches_as_it_says() {
    use iced_x86::{Decoder, DecoderOptions, FlowControl};
    let (mut instructions, mut targets) = (0, Vec::new());
    let runs = run(1);
    for run in &runs {
        let length = (run.end() - run.start()) as usize + 2;
        // SAFETY: this is code of this program, and each run ends in a branch of two bytes.
        let code = unsafe { std::slice::from_raw_parts(*run.start() as *const u8, length) };
        for instruction in Decoder::with_ip(64, code, *run.start(), DecoderOptions::NONE) {
            instructions += 1;
            if instruction.flow_control() != FlowControl::Next {
                targets.push(instruction.near_branch_target());
            }
        }
    }
    assert_eq!(instructions, INSTRUCTIONS_PER_ROUND);
    assert_eq!(targets, [*runs[1].start(), *runs[0].start()]);
    assert_eq!(targets.len() as u64, TAKEN_BRANCHES_PER_ROUND);
}
