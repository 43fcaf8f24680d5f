//! A thread's registers as the kernel's register sets hold them, in a core file and for ptrace.

use super::registers::Registers;
use super::xsave::{LEGACY_BYTES, VectorState};

const NT_FPREGSET: u32 = 2;
const NT_X86_XSTATE: u32 = 0x202;
const FXSAVE_BYTES: usize = 512;
const USER_CS: u64 = 0x33;
const USER_SS: u64 = 0x2b;
/// More than any CPU's XSAVE area, which is 11,008 bytes with AMX.
pub const MOST_VECTOR_BYTES: usize = 16 << 10;

/// The register set that holds all of this CPU's vector state.
pub fn vector_set() -> usize {
    (if is_x86_feature_detected!("xsave") { NT_X86_XSTATE } else { NT_FPREGSET }) as usize
}

/// The kernel's `elf_gregset_t`.
pub fn general_set(registers: Registers) -> Vec<u64> {
    let Registers { general, rip, rflags, fs_base, gs_base } = registers;
    let [rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15] = general;
    let no_call = u64::MAX;
    let saved = [r15, r14, r13, r12, rbp, rbx, r11, r10, r9, r8, rax, rcx, rdx, rsi, rdi, no_call];
    [&saved[..], &[rip, USER_CS, rflags, rsp, USER_SS, fs_base, gs_base, 0, 0, 0, 0]].concat()
}

/// The owner, the kind and the body of each note that holds vector registers.
pub fn vector_notes(vector: &VectorState) -> [(&'static str, u32, Vec<u8>); 2] {
    let area = xsave_area(vector);
    [("CORE", NT_FPREGSET, area[..FXSAVE_BYTES].to_vec()), ("LINUX", NT_X86_XSTATE, area)]
}

/// The XSAVE area in Intel's layout, which every gdb reads, whatever the CPU that it runs on.
fn xsave_area(vector: &VectorState) -> Vec<u8> {
    /// Each component's number, offset and size.
    const AVX: [(u8, usize, usize); 1] = [(2, 576, 256)];
    const AVX_512: [(u8, usize, usize); 4] =
        [AVX[0], (5, 1088, 64), (6, 1152, 512), (7, 1664, 1024)];
    const X87_AND_SSE: u64 = 0b11;
    /// Where Linux says which components there are. The header after the FXSAVE area says which are in use.
    const ENABLED_AT: usize = 464;
    let wide = AVX_512[1..].iter().any(|(number, ..)| vector.components.contains_key(number));
    let layout = if wide { &AVX_512[..] } else { &AVX[..] };
    let mut area = vector.legacy[..vector.legacy.len().min(LEGACY_BYTES)].to_vec();
    let mut components = X87_AND_SSE;
    for &(number, offset, bytes) in layout {
        area.resize(offset, 0);
        area.extend(vector.components.get(&number).into_iter().flatten());
        area.resize(offset + bytes, 0);
        components |= 1 << number;
    }
    for offset in [ENABLED_AT, FXSAVE_BYTES] {
        area[offset..offset + 8].copy_from_slice(&components.to_le_bytes());
    }
    area
}
