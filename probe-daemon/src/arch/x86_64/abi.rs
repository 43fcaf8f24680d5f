//! What Linux, ELF and the calling convention say of this architecture.

use object::elf;

use super::registers::Registers;
use crate::address::Address;

/// As `uname -m` prints it, and as HTCondor names it.
pub const MACHINE: &str = "x86_64";
pub const HTCONDOR_ARCH: &str = "X86_64";
pub const ELF_MACHINE: u16 = 62;
/// The relocation whose value a resolver chooses.
pub const IRELATIVE: elf::RelocationType = elf::R_X86_64_IRELATIVE;

/// A field of `/proc/PID/status`, and the word in it for a thread whose returns are checked against a shadow stack.
pub const SHADOW_STACK: (&str, &str) = ("x86_Thread_features", "shstk");

/// Bits of the error code of a page fault.
pub const FAULT_WRITE: u64 = 1 << 1;
pub const FAULT_FETCH: u64 = 1 << 4;

/// A system call, and its first two arguments.
pub type Call = (i64, [u64; 2]);

const ARCH_GET_XCOMP_PERM: u64 = 0x1022;
const ARCH_REQ_XCOMP_PERM: u64 = 0x1023;
/// The XSAVE component of AMX's tiles.
const TILE_DATA: u64 = 18;

/// Asks for the use of the matrix registers, which no process has by default.
pub const REQUEST_TILES: Call = (libc::SYS_arch_prctl, [ARCH_REQ_XCOMP_PERM, TILE_DATA]);

/// Stores a word at `answer` that tells [`allows_tiles`] whether the process has asked for that.
pub fn query_tiles(answer: u64) -> Call {
    (libc::SYS_arch_prctl, [ARCH_GET_XCOMP_PERM, answer])
}

pub fn allows_tiles(answer: u64) -> bool {
    answer >> TILE_DATA & 1 == 1
}

/// Where the return address of a call goes that interrupts this thread: below the red zone, and aligned as after a call.
pub fn return_slot(registers: &Registers) -> Address {
    Address((registers.general[Registers::RSP].wrapping_sub(256) & !15).wrapping_sub(8))
}

pub fn return_value(registers: &Registers) -> u64 {
    registers.general[Registers::RAX]
}
