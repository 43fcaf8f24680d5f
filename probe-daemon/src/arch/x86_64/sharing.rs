//! Short loops of known work, which show whether a core's other hyperthread is in use.

use std::arch::x86_64::__cpuid;

use super::cpu;

const ZEN_5_FAMILY: u32 = 0x1a;
/// What a round of [`saturate`] takes with four integer units, and the most that is read then.
const SATURATE_CYCLES: f64 = 2.0;
const MOST_SATURATE_CYCLES: f64 = 2.1;
/// The most that is read of a round of [`dispatch`] on a core that is six wide, and has that width to itself.
const MOST_DISPATCH_CYCLES: f64 = 4.1;

/// A loop that slows when the core is shared.
#[derive(Clone, Copy)]
pub struct SharingDetector {
    pub run: fn(rounds: u64),
    /// The most that a round takes on a core of its own, so that sharing shows even if it never lets up.
    pub cycles_alone: f64,
}

impl SharingDetector {
    pub fn for_this_cpu() -> Self {
        let signature = __cpuid(1).eax;
        if (signature >> 8 & 0xf) + (signature >> 20 & 0xff) == ZEN_5_FAMILY {
            // Its six integer units leave `saturate` nearly all that it needs, while a program loses a third.
            // It takes two jumps a cycle alone, and at most one when shared.
            Self { run: leap, cycles_alone: 4.3 }
        } else {
            // Any core with AVX2 has four integer units.
            let cycles_alone = if cpu::has("avx2") { MOST_SATURATE_CYCLES } else { f64::INFINITY };
            Self { run: saturate, cycles_alone }
        }
    }

    /// A reading of so many `cycles`, or that of a core of its own if a round of [`dispatch`] shows no sharing.
    pub(crate) fn without_throttling(&self, cycles: f64, dispatch: impl FnOnce() -> f64) -> f64 {
        let seems_shared = self.cycles_alone == MOST_SATURATE_CYCLES && cycles > self.cycles_alone;
        if seems_shared && dispatch() <= MOST_DISPATCH_CYCLES { SATURATE_CYCLES } else { cycles }
    }
}

/// Takes eight jumps a round.
fn leap(rounds: u64) {
    // SAFETY: it changes only the register that it names, and the flags.
    unsafe {
        std::arch::asm!(
            ".p2align 6",
            "2:", ".rept 7", "jmp 3f", ".p2align 5", "3:", ".endr",
            "dec {n}",
            "jnz 2b",
            n = inout(reg) rounds.max(1) => _,
            options(nomem, nostack),
        );
    }
}

/// Keeps the integer units busy without touching memory, so that it slows only when they are shared.
fn saturate(rounds: u64) {
    // SAFETY: it changes only the registers that it names, and the flags.
    unsafe {
        std::arch::asm!(
            ".p2align 6",
            "2: add {a}, {n}", "xor {b}, {n}", "sub {c}, {n}", "add {d}, {n}", "xor {e}, {n}", "sub {f}, {n}", "add {g}, {n}",
            "dec {n}",
            "jnz 2b",
            n = inout(reg) rounds.max(1) => _,
            a = out(reg) _, b = out(reg) _, c = out(reg) _, d = out(reg) _, e = out(reg) _, f = out(reg) _, g = out(reg) _,
            options(nomem, nostack),
        );
    }
}

/// Sends 24 instructions a round through the front end, of which only the last needs an integer unit.
///
/// For a few milliseconds after a quiet stretch, such as one of waiting for memory, a Zen core rations its integer
/// units. That slows a [`SharingDetector`] by up to half, and leaves this loop at its full speed.
pub(crate) fn dispatch(rounds: u64) {
    // SAFETY: it changes only the registers that it names, and the flags.
    unsafe {
        std::arch::asm!(
            ".p2align 6",
            "2:", ".rept 23", "xor eax, eax", ".endr",
            "dec {n}",
            "jnz 2b",
            n = inout(reg) rounds.max(1) => _,
            out("eax") _,
            options(nomem, nostack),
        );
    }
}

/// Takes three cycles a round, whether or not the core is shared, since each multiplication waits for the last.
pub fn multiply_in_turn(rounds: u64) {
    // SAFETY: it changes only the registers that it names, and the flags.
    unsafe {
        std::arch::asm!(
            ".p2align 6",
            "2: imul {a}, {a}", "imul {a}, {a}",
            "dec {n}",
            "jnz 2b",
            n = inout(reg) (rounds / 2).max(1) => _,
            a = inout(reg) 3u64 => _,
            options(nomem, nostack),
        );
    }
}

#[doc(hidden)]
#[deprecated = "use `SharingDetector`"]
pub type Pulse = SharingDetector;

#[test]
fn a_core_that_only_rations_its_units_is_not_shared() {
    let detector = SharingDetector { run: saturate, cycles_alone: MOST_SATURATE_CYCLES };
    let read = |cycles, dispatch| detector.without_throttling(cycles, || dispatch);
    assert_eq!([read(3.0, 4.01), read(2.2, 3.98)], [2.0; 2]);
    assert_eq!([read(2.6, 4.65), read(3.4, 7.9), read(1.7, 4.0)], [2.6, 3.4, 1.7]);
}
