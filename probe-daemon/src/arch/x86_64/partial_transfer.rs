//! Finishes a read or write that a stop has cut short.
//!
//! The kernel restarts a call only if it has transferred nothing. Otherwise the call returns a short count,
//! which a program that blocks and handles no signals need not expect. So the thread is sent through a few
//! instructions that make the call for the rest, add the two counts, and return to the program.

use libc::user_regs_struct;

use super::interrupted::{self, ERESTARTNOHAND, SYSCALL_BYTES};
use super::jumps::SYSCALL;
use crate::address::Address;

/// `movabs` into each of a call's first four arguments: rdi, rsi, rdx and r10.
const LOAD_ARGUMENT: [[u8; 2]; 4] = [[0x48, 0xbf], [0x48, 0xbe], [0x48, 0xba], [0x49, 0xba]];
const LOAD_RCX: [u8; 2] = [0x48, 0xb9];
/// `mov rcx, rax; bswap rcx; movzx ecx, cl; jrcxz +5; mov eax, 0`, which turns an error into 0 and keeps the flags.
const ERROR_TO_ZERO: [u8; 16] =
    [0x48, 0x89, 0xc1, 0x48, 0x0f, 0xc9, 0x0f, 0xb6, 0xc9, 0xe3, 0x05, 0xb8, 0, 0, 0, 0];
/// `lea rax, [rax + rcx]`
const ADD_RCX: [u8; 4] = [0x48, 0x8d, 0x04, 0x08];
/// `syscall` leaves its return address in rcx, so a jump through it leaves every register as the call would have.
const JUMP_RCX: [u8; 2] = [0xff, 0xe1];

/// The call that a stopped thread is returning from, its arguments and its count, if it has transferred something.
pub fn finished_call(registers: &user_regs_struct) -> Option<(i64, [u64; 6], u64)> {
    let (number, count) = (registers.orig_rax as i64, registers.rax as i64);
    (number >= 0 && count > 0).then(|| (number, interrupted::arguments(registers), count as u64))
}

/// The code to put at `place`, and the registers with which the thread makes its call again with `rest` as arguments.
pub fn continuation(
    stopped: &user_regs_struct,
    rest: &[u64; 6],
    place: Address,
) -> (Vec<u8>, user_regs_struct) {
    let load = |opcode: [u8; 2], value: u64| [&opcode[..], &value.to_le_bytes()].concat();
    let mut code = [&SYSCALL[..], &ERROR_TO_ZERO, &load(LOAD_RCX, stopped.rax), &ADD_RCX].concat();
    for (opcode, value) in LOAD_ARGUMENT.into_iter().zip(interrupted::arguments(stopped)) {
        code.extend(load(opcode, value));
    }
    code.extend([&load(LOAD_RCX, stopped.rip)[..], &JUMP_RCX].concat());
    // As before the stop, a signal handler ends the call with the count so far.
    let registers = user_regs_struct {
        rip: place.0 + SYSCALL_BYTES,
        orig_rax: stopped.orig_rax,
        rax: ERESTARTNOHAND as u64,
        ..interrupted::with_call(stopped, 0, rest)
    };
    (code, registers)
}
