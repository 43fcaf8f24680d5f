//! Carries a sleep or a timed wait over to another process, where the kernel's note of it is gone.

use libc::{SYS_clock_nanosleep, SYS_futex, SYS_nanosleep, SYS_poll, user_regs_struct};

use super::interrupted::{self, ERESTART_RESTARTBLOCK};

/// The calls that go on as `restart_syscall` after a stop.
const TIMED: [i64; 4] = [SYS_clock_nanosleep, SYS_futex, SYS_poll, SYS_nanosleep];
/// How far before its `syscall` instruction a call's number is looked for.
pub const LOOK_BACK_BYTES: usize = 24;
const MOV_EAX: u8 = 0xb8;

/// Whether the kernel alone knows how much of the thread's wait is left.
pub fn is_timed_wait(registers: &user_regs_struct) -> bool {
    registers.orig_rax as i64 >= 0 && registers.rax as i64 == ERESTART_RESTARTBLOCK
}

/// The call that a thread in `restart_syscall` first made. Its arguments can fit several calls, so the
/// `code` that ends at the instruction pointer decides, unless it is a wrapper that makes any call.
pub fn original_call(registers: &user_regs_struct, code: &[u8]) -> i64 {
    let loads = code.array_windows::<5>().rev().filter(|[opcode, ..]| *opcode == MOV_EAX);
    let mut numbers = loads.map(|&[_, number @ ..]| i64::from(u32::from_le_bytes(number)));
    numbers
        .find(|number| TIMED.contains(number))
        .unwrap_or_else(|| interrupted::original_call(registers))
}

/// For a relative sleep that was told where to store the time left: registers that sleep for that time.
pub fn for_time_left(r: &user_regs_struct) -> Option<user_regs_struct> {
    match r.orig_rax as i64 {
        libc::SYS_nanosleep if r.rsi != 0 => Some(user_regs_struct { rdi: r.rsi, ..*r }),
        libc::SYS_clock_nanosleep if r.r10 != 0 => Some(user_regs_struct { rdx: r.r10, ..*r }),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_code_decides_where_the_arguments_fit_several_calls() {
        // SAFETY: the structure is plain integers.
        let zero: user_regs_struct = unsafe { std::mem::zeroed() };
        let orig_rax = libc::SYS_restart_syscall as u64;
        let nine_descriptors =
            user_regs_struct { orig_rax, rdi: 1 << 40, rsi: 9, rdx: 500, ..zero };
        assert_eq!(original_call(&nine_descriptors, &[MOV_EAX, 7, 0, 0, 0, 0x0f, 0x05]), SYS_poll);
        assert_eq!(original_call(&nine_descriptors, &[0x0f, 0x05]), SYS_futex);
    }
}
