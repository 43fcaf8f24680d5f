//! Code that stands in for the vDSO's clock functions in a replay, and reads a virtual clock.
//!
//! The stubs fill the first page of a pad. The second holds the clock: the nanoseconds that have passed since the
//! snapshot, then what each of the kernel's clocks read at the snapshot.

use std::arch::global_asm;

use crate::address::{Address, PAGE_BYTES};

/// Clock ids from 0 up to this have a starting value.
pub const CLOCKS: u64 = 12;
/// Each reading moves the clock on by this much: enough to be seen, too little to set off a timeout.
pub const STEP_NANOSECONDS: u64 = 100;

global_asm!(
    ".pushsection .rodata",
    ".globl probe_clock_stubs",
    ".hidden probe_clock_stubs",
    "probe_clock_stubs:",
    // clock_gettime(edi, rsi), at offset 0
    "2: cmp edi, {clocks}",
    "   jae 4f",
    "   mov edi, edi",
    "   call 8f",
    "   mov [rsi], rax",
    "   mov [rsi + 8], rdx",
    "3: xor eax, eax",
    "   ret",
    "4: mov eax, 228",
    "   syscall",
    "   ret",
    // gettimeofday(rdi, _)
    ".org 2b + 64",
    "   test rdi, rdi",
    "   jz 3b",
    "   mov rsi, rdi",
    "   xor edi, edi",
    "   call 8f",
    "   mov [rsi], rax",
    "   imul rdx, rdx, 274877907",
    "   shr rdx, 38",
    "   mov [rsi + 8], rdx",
    "   jmp 3b",
    // time(rdi)
    ".org 2b + 128",
    "   mov rsi, rdi",
    "   xor edi, edi",
    "   call 8f",
    "   test rsi, rsi",
    "   jz 5f",
    "   mov [rsi], rax",
    "5: ret",
    // getcpu(rdi, rsi)
    ".org 2b + 192",
    "   test rdi, rdi",
    "   jz 6f",
    "   and dword ptr [rdi], 0",
    "6: test rsi, rsi",
    "   jz 3b",
    "   and dword ptr [rsi], 0",
    "   jmp 3b",
    // Reads clock rdi as seconds in rax and nanoseconds in rdx.
    "8: lea rcx, [rip + 2b + {page}]",
    "   mov rax, [rcx]",
    "   add rax, {step}",
    "   mov [rcx], rax",
    "   add rax, [rcx + 8 * rdi + 8]",
    "   xor edx, edx",
    "   mov ecx, 1000000000",
    "   div rcx",
    "   ret",
    ".org 2b + {size}",
    ".popsection",
    clocks = const CLOCKS,
    step = const STEP_NANOSECONDS,
    page = const PAGE_BYTES,
    size = const SIZE,
);

const SIZE: usize = 320;

// SAFETY: the assembly above defines exactly this many constant bytes.
unsafe extern "C" {
    #[link_name = "probe_clock_stubs"]
    pub safe static CODE: [u8; SIZE];
}

/// The vDSO function that each stub replaces, and the stub's offset in [`CODE`].
pub const ENTRIES: [(&str, u64); 4] = [
    ("__vdso_clock_gettime", 0),
    ("__vdso_gettimeofday", 64),
    ("__vdso_time", 128),
    ("__vdso_getcpu", 192),
];

pub fn elapsed_at(pad: Address) -> Address {
    pad + PAGE_BYTES
}

pub fn start_at(pad: Address, clock: u64) -> Address {
    elapsed_at(pad) + 8 * (clock + 1)
}
