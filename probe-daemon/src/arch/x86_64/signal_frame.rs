//! Signal frames that chain, so that a thread which was made to run a system call needs no tracer to finish.
//!
//! A thread at `syscall; ret`, with its stack at a frame, returns into the C library's signal restorer.
//! That makes `rt_sigreturn`, which loads every register and the signal mask from the frame.

use libc::user_regs_struct;

use super::{interrupted, xsave};
use crate::address::Address;

/// `syscall; ret`
pub const CALL_GADGET: &[u8] = b"\x0f\x05\xc3";
/// `mov $15, %rax; syscall`, and the same with `%eax`.
pub const RESTORER_GADGETS: [&[u8]; 2] =
    [b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05", b"\xb8\x0f\0\0\0\x0f\x05"];
/// The bytes below the stack pointer that a function may use without moving it.
pub const RED_ZONE: u64 = 128;
/// The code segment of a 64-bit process.
pub const USER_CODE_64: u64 = 0x33;
/// Room for an injected call's arguments and results.
pub const SCRATCH_BYTES: usize = 1024;
/// The most that [`Frames`] can take, even with AMX.
pub const FRAMES_LIMIT: u64 = 16 << 10;
/// As many as fit in that.
pub const MAX_ERRANDS: usize = 6;

/// A call that a thread makes on its way home, to undo an injected one: its number and arguments.
pub type Errand = (i64, [u64; 3]);

// Offsets from the lowest byte. `struct rt_sigframe` takes 440 bytes, and the XSAVE area is 64-byte aligned.
const FRAME_BYTES: usize = 448;
const WAIT: usize = SCRATCH_BYTES;
const EXIT: usize = WAIT + FRAME_BYTES;
const HOME: usize = EXIT + FRAME_BYTES;
const VECTORS: usize = HOME + (MAX_ERRANDS + 1) * FRAME_BYTES;
const RDI_IN_FRAME: usize = 112;

/// UC_FP_XSTATE, UC_SIGCONTEXT_SS and UC_STRICT_RESTORE_SS.
const CONTEXT_FLAGS: u64 = 7;
/// Not a valid `ss_flags`, so the kernel leaves the thread's alternate stack as it is.
const KEEP_ALTERNATE_STACK: u64 = 0x7777;
const TRAP_FLAG: u64 = 1 << 8;
const NO_SUCH_PID: u64 = i32::MAX as u64;

const SOFTWARE_BYTES: usize = 464;
const XSAVE_HEADER: usize = 512;
const XSAVE_HEADER_END: usize = 576;
const MAGIC_1: u32 = 0x4650_5853;
const MAGIC_2: u32 = 0x4650_5845;
/// AMX's tiles, for which the kernel makes room only once a thread uses them.
const TILE_DATA: u8 = 18;

/// Where a process's own code holds the two instruction sequences that injection borrows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Gadgets {
    pub call: Address,
    pub restorer: Address,
}

/// The frames and some scratch space, at a page-aligned address in the process.
#[derive(Debug, Clone, Copy)]
pub struct Frames {
    pub base: Address,
    pub gadgets: Gadgets,
}

impl Frames {
    pub fn scratch(&self) -> Address {
        self.base
    }

    /// Runs the errands, and resumes the thread where it was stopped.
    pub fn home(&self) -> Address {
        self.base + HOME as u64
    }

    /// Ends the thread.
    pub fn exit(&self) -> Address {
        self.base + EXIT as u64
    }

    /// Reaps the child whose id is at [`waited_pid`](Self::waited_pid), then goes home.
    pub fn wait(&self) -> Address {
        self.base + WAIT as u64
    }

    pub fn waited_pid(&self) -> Address {
        self.wait() + RDI_IN_FRAME as u64
    }

    /// The bytes to store at `base`, for a thread stopped with these registers, signal mask and XSAVE area.
    pub fn build(
        &self,
        stopped: &user_regs_struct,
        mask: u64,
        area: &[u8],
        errands: &[Errand],
    ) -> Vec<u8> {
        assert!(errands.len() <= MAX_ERRANDS);
        let reap = [NO_SUCH_PID, 0, libc::__WALL as u64];
        let wait = self.calling(stopped, libc::SYS_wait4, &reap, self.home());
        let exit = self.calling(stopped, libc::SYS_exit, &[], self.exit());
        let mut bytes = vec![0; SCRATCH_BYTES];
        bytes.extend(self.frame(&wait, u64::MAX, Address(0)));
        bytes.extend(self.frame(&exit, u64::MAX, Address(0)));
        for (number, arguments) in errands {
            let next = self.base + (bytes.len() + FRAME_BYTES) as u64;
            let errand = self.calling(stopped, *number, arguments, next);
            bytes.extend(self.frame(&errand, u64::MAX, Address(0)));
        }
        bytes.extend(self.frame(&interrupted::rewound(stopped), mask, self.base + VECTORS as u64));
        bytes.resize(VECTORS, 0);
        bytes.extend(vectors(area));
        bytes
    }

    /// Registers with which a thread makes one call and goes on to the frame `then`.
    pub fn calling(
        &self,
        stopped: &user_regs_struct,
        number: i64,
        arguments: &[u64],
        then: Address,
    ) -> user_regs_struct {
        let (rip, rsp, eflags) = (self.gadgets.call.0, then.0, stopped.eflags & !TRAP_FLAG);
        user_regs_struct { rip, rsp, eflags, ..interrupted::with_call(stopped, number, arguments) }
    }

    fn frame(&self, r: &user_regs_struct, mask: u64, vectors: Address) -> Vec<u8> {
        let head = [self.gadgets.restorer.0, CONTEXT_FLAGS, 0, 0, KEEP_ALTERNATE_STACK, 0];
        let general = [
            r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15, r.rdi, r.rsi, r.rbp, r.rbx,
            r.rdx, r.rax, r.rcx, r.rsp,
        ];
        let rest = [r.rip, r.eflags, r.cs | r.ss << 48, 0, 0, 0, 0, vectors.0];
        let words = head.into_iter().chain(general).chain(rest).chain([0; 8]).chain([mask]);
        let mut bytes: Vec<u8> = words.flat_map(u64::to_le_bytes).collect();
        bytes.resize(FRAME_BYTES, 0);
        bytes
    }
}

/// Turns ptrace's XSAVE area into a signal frame's. Without the magic numbers only SSE would be restored.
fn vectors(area: &[u8]) -> Vec<u8> {
    let mut bytes = area.to_vec();
    let Some(in_use) = area.get(XSAVE_HEADER..).and_then(|header| header.first_chunk()) else {
        return bytes;
    };
    let in_use = u64::from_le_bytes(*in_use);
    // A frame that claims more than the kernel keeps for the thread is not trusted.
    let kept =
        xsave::layout().iter().filter(|&(&n, _)| n != TILE_DATA || in_use >> TILE_DATA & 1 == 1);
    let size = kept.map(|(_, place)| place.end).max().unwrap_or(XSAVE_HEADER_END).min(area.len());
    let features = in_use | 0b11;
    let (low, high) = (features as u32, (features >> 32) as u32);
    let software =
        [MAGIC_1, size as u32 + 4, low, high, size as u32].map(u32::to_le_bytes).concat();
    bytes[SOFTWARE_BYTES..XSAVE_HEADER].fill(0);
    bytes[SOFTWARE_BYTES..][..software.len()].copy_from_slice(&software);
    // Some kernels look for the second number at the end of what they keep, not of what the frame claims.
    bytes.extend(MAGIC_2.to_le_bytes());
    bytes[size..][..4].copy_from_slice(&MAGIC_2.to_le_bytes());
    bytes
}
