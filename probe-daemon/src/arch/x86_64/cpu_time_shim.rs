//! Code that stands in front of the vDSO's `clock_gettime`, and adds a fixed amount to each CPU-time clock.

use std::time::Duration;

use iced_x86::{
    BlockEncoder, BlockEncoderOptions, Code, Decoder, DecoderOptions, Instruction, InstructionBlock,
};

use crate::address::{Address, PAGE_BYTES};

/// Where the table of amounts lies, from the start of the code.
pub const TABLE: u64 = PAGE_BYTES;
/// The length of the jump that replaces the function's first instructions.
pub const DISPLACED_BYTES: usize = 5;

// A clock is looked up by the id that `clock_getcpuclockid` or `pthread_getcpuclockid` gives it: the complement of
// the task's id, times eight, plus 2 for a process or 6 for a thread. A child that inherits the table is not in it.
// Every other clock goes on to whatever follows this code. It uses no stack.
std::arch::global_asm!(
    ".pushsection .rodata.probe_cpu_time_shim, \"a\"",
    ".hidden probe_cpu_time_shim, probe_cpu_time_shim_end",
    ".globl probe_cpu_time_shim, probe_cpu_time_shim_end",
    "probe_cpu_time_shim:",
    "2:  cmp edi, 2",
    "    je 3f",
    "    cmp edi, 3",
    "    je 4f",
    "    test edi, edi",
    "    jns 9f",
    "    mov r8d, edi",
    "    cmp edi, -2",
    "    je 4f",
    "    cmp edi, -6",
    "    jne 5f",
    "3:  mov eax, {getpid}",
    "    syscall",
    "    not eax",
    "    lea r8d, [rax * 8 + 2]",
    "    jmp 5f",
    "4:  mov eax, {gettid}",
    "    syscall",
    "    not eax",
    "    lea r8d, [rax * 8 + 6]",
    "5:  mov eax, {clock_gettime}",
    "    syscall",
    "    test eax, eax",
    "    jnz 8f",
    "    lea rdx, [rip + 2b + {table} - 24]",
    "6:  add rdx, 24",
    "    cmp dword ptr [rdx], 0",
    "    je 8f",
    "    cmp [rdx], r8d",
    "    jne 6b",
    "    mov r8, [rdx + 8]",
    "    mov rcx, [rdx + 16]",
    "    add rcx, [rsi + 8]",
    "    cmp rcx, 1000000000",
    "    jb 7f",
    "    sub rcx, 1000000000",
    "    inc r8",
    "7:  add [rsi], r8",
    "    mov [rsi + 8], rcx",
    "8:  ret",
    "9:",
    "probe_cpu_time_shim_end:",
    ".popsection",
    getpid = const libc::SYS_getpid,
    gettid = const libc::SYS_gettid,
    clock_gettime = const libc::SYS_clock_gettime,
    table = const TABLE,
);

unsafe extern "C" {
    static probe_cpu_time_shim: u8;
    static probe_cpu_time_shim_end: u8;
}

/// One row of the table: the clock's id, then seconds and nanoseconds. A row of zeros ends it.
pub type Row = [u64; 3];

pub fn process_clock(pid: i32) -> i32 {
    !pid << 3 | 2
}

pub fn thread_clock(tid: i32) -> i32 {
    !tid << 3 | 6
}

pub fn row(clock: i32, amount: Duration) -> Row {
    [clock as u64, amount.as_secs(), amount.subsec_nanos().into()]
}

/// The code to put at `place`, for the `function` that lies at `entry`. `None` if its start cannot be moved.
pub fn code(place: Address, entry: Address, function: &[u8]) -> Option<Vec<u8>> {
    let (start, end) = (&raw const probe_cpu_time_shim, &raw const probe_cpu_time_shim_end);
    // SAFETY: the two symbols bound the read-only bytes that are assembled above.
    let shim = unsafe { std::slice::from_raw_parts(start, end as usize - start as usize) };
    let mut decoder = Decoder::with_ip(64, function, entry.0, DecoderOptions::NONE);
    let mut moved = Vec::new();
    while decoder.position() < DISPLACED_BYTES {
        moved.push(Some(decoder.decode()).filter(|instruction| !instruction.is_invalid())?);
    }
    moved.push(Instruction::with_branch(Code::Jmp_rel32_64, decoder.ip()).ok()?);
    let block = InstructionBlock::new(&moved, place.0 + shim.len() as u64);
    let moved = BlockEncoder::encode(64, block, BlockEncoderOptions::NONE).ok()?.code_buffer;
    Some([shim, &moved].concat())
}
