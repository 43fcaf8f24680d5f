//! Machine code that sends a function's callers somewhere else.

use crate::address::Address;

pub const SYSCALL: [u8; 2] = [0x0f, 0x05];

/// A jump that lies at `from`, to an address within 2 GiB.
pub fn near(from: Address, to: Address) -> [u8; 5] {
    let [a, b, c, d, ..] = (to - (from + 5)).to_le_bytes();
    [0xe9, a, b, c, d]
}

/// A jump to any address, by way of `rax`.
pub fn far(to: Address) -> Vec<u8> {
    [&[0x48, 0xb8][..], &to.0.to_le_bytes(), &[0xff, 0xe0]].concat()
}

/// A function that makes system call `number` with its first three arguments.
pub fn system_call(number: i64) -> Vec<u8> {
    [&[0xb8][..], &(number as u32).to_le_bytes(), &SYSCALL, &[0xc3]].concat()
}
