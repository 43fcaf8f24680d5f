//! A thread's integer registers.

use serde::{Deserialize, Serialize};

use super::decode::TRAP_FLAG;

/// The user-visible integer state of one thread.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registers {
    /// In the order of the instruction encoding: rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8 to r15.
    pub general: [u64; 16],
    pub rip: u64,
    pub rflags: u64,
    pub fs_base: u64,
    pub gs_base: u64,
}

impl Registers {
    pub const RAX: usize = 0;
    pub const RCX: usize = 1;
    pub const RDX: usize = 2;
    pub const RSP: usize = 4;
    const R11: usize = 11;
    /// rdi, rsi, rdx, r10, r8 and r9.
    const SYSTEM_CALL_ARGS: [usize; 6] = [7, 6, 2, 10, 8, 9];

    /// The number and arguments of the system call that these registers make.
    pub fn system_call(&self) -> (u64, [u64; 6]) {
        (self.general[Self::RAX], Self::SYSTEM_CALL_ARGS.map(|index| self.general[index]))
    }

    /// Leaves the registers as a system call does, but for the copy of the flags in r11: some differ between CPUs.
    pub fn finish_system_call(&mut self, result: i64) {
        self.general[Self::RAX] = result.cast_unsigned();
        self.general[Self::RCX] = self.rip;
        self.general[Self::R11] = 0;
    }

    /// Runs the `rdtsc`, or with `with_cpu` the `rdtscp`, at rip.
    pub fn finish_time_stamp(&mut self, value: u64, with_cpu: bool) {
        self.general[Self::RAX] = value & u64::from(u32::MAX);
        self.general[Self::RDX] = value >> 32;
        if with_cpu {
            self.general[Self::RCX] = 0;
        }
        self.rip = self.rip.wrapping_add(if with_cpu { 3 } else { 2 });
    }

    /// Whether the CPU is to trap after one instruction.
    pub(crate) fn set_stepping(&mut self, is_stepping: bool) {
        self.rflags = self.rflags & !TRAP_FLAG | if is_stepping { TRAP_FLAG } else { 0 };
    }

    /// A thread that is about to make this system call, and has no other state.
    pub(crate) fn for_call(number: i64) -> Self {
        let mut registers = Self::default();
        registers.general[Self::RAX] = number.cast_unsigned();
        registers
    }

    /// The registers that the replay runtime loads and stores each time that it resumes.
    pub(crate) fn words(&self) -> [u64; 18] {
        let mut words = [0; 18];
        words[..16].copy_from_slice(&self.general);
        words[16..].copy_from_slice(&[self.rip, self.rflags]);
        words
    }

    pub(crate) fn set_words(&mut self, [general @ .., rip, rflags]: [u64; 18]) {
        *self = Self { general, rip, rflags, ..*self };
    }

    /// The others, which it sets once for each thread.
    pub(crate) fn bases(&self) -> [u64; 2] {
        [self.fs_base, self.gs_base]
    }

    /// These registers as ptrace takes them, with the segments of `base`.
    pub fn onto(&self, base: libc::user_regs_struct) -> libc::user_regs_struct {
        let mut r = base;
        [r.rax, r.rcx, r.rdx, r.rbx, r.rsp, r.rbp, r.rsi, r.rdi, ..] = self.general;
        [.., r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15] = self.general;
        (r.rip, r.eflags, r.fs_base, r.gs_base) =
            (self.rip, self.rflags, self.fs_base, self.gs_base);
        r
    }
}

impl From<&libc::user_regs_struct> for Registers {
    fn from(r: &libc::user_regs_struct) -> Self {
        let general = [
            r.rax, r.rcx, r.rdx, r.rbx, r.rsp, r.rbp, r.rsi, r.rdi, r.r8, r.r9, r.r10, r.r11,
            r.r12, r.r13, r.r14, r.r15,
        ];
        Self { general, rip: r.rip, rflags: r.eflags, fs_base: r.fs_base, gs_base: r.gs_base }
    }
}
