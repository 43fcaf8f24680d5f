//! The replay runtime: an empty, confined process that loads memory and runs it as Probe tells it to.
//!
//! `build.rs` compiles it on its own, without libc. It holds no policy. Every fault, system call and timer of the
//! replayed code arrives as a signal; the handler reports it, obeys requests, and resumes by returning.
#![no_std]
#![no_main]

mod confine;
mod frame;
#[allow(dead_code)]
#[path = "../../../../../probe-common/src/hash.rs"]
mod hash;
mod kernel;
mod link;
mod memory;
#[allow(dead_code)]
#[path = "../../../../../probe-common/src/replay.rs"]
mod protocol;

use core::arch::global_asm;

use frame::{Frame, SignalInfo};
use kernel::{call, must, nr};
use link::Link;

const STACK_BYTES: usize = 128 << 10;
/// ILL, TRAP, BUS, FPE, SEGV, ALRM, IO and SYS.
const HANDLED_SIGNALS: [u64; 8] = [4, 5, 7, 8, 11, 14, 29, 31];
/// SA_SIGINFO, SA_ONSTACK and SA_RESTORER.
const HANDLER_FLAGS: u64 = 0x4 | 0x0800_0000 | 0x0400_0000;

#[repr(align(64))]
struct Stack(#[allow(dead_code)] [u8; STACK_BYTES]);

struct State {
    link: Link,
    /// The CPU clock when the replayed code was last resumed; 0 before the first time.
    resumed_at: u64,
    userfaultfd: Option<u64>,
}

static mut START_STACK: Stack = Stack([0; STACK_BYTES]);
static mut SIGNAL_STACK: Stack = Stack([0; STACK_BYTES]);
static mut STATE: State = State { link: Link::new(), resumed_at: 0, userfaultfd: None };

global_asm!(
    ".globl _start, restore, memcpy, memset, rust_eh_personality",
    "_start: lea rsp, [rip + {stack} + {size}]",
    "  call {start}",
    "  int3", // The first signal: its handler waits for requests, and never returns here.
    "restore: mov eax, 15",
    "  syscall",
    "memcpy: mov rax, rdi",
    "  mov rcx, rdx",
    "  rep movsb",
    "  ret",
    "memset: mov r8, rdi",
    "  mov eax, esi",
    "  mov rcx, rdx",
    "  rep stosb",
    "  mov rax, r8",
    "rust_eh_personality: ret",
    stack = sym START_STACK,
    size = const STACK_BYTES,
    start = sym start,
);

unsafe extern "C" {
    fn restore();
}

extern "C" fn start() {
    let stack = [&raw mut SIGNAL_STACK as u64, 0, STACK_BYTES as u64];
    let action =
        [on_signal as *const () as u64, HANDLER_FLAGS, restore as *const () as u64, u64::MAX];
    let no_signals = 0u64;
    // SAFETY: the pointers are to live values of the layouts that the kernel reads. Nothing outside the reserved
    // range is in use: the stack has moved, and there is no libc to call the vDSO.
    unsafe {
        must(nr::SIGALTSTACK, [stack.as_ptr() as u64, 0]);
        for signal in HANDLED_SIGNALS {
            must(nr::RT_SIGACTION, [signal, action.as_ptr() as u64, 0, 8]);
        }
        must(nr::RT_SIGPROCMASK, [kernel::SIG_SETMASK, &raw const no_signals as u64, 0, 8]);
        // A kernel that seals its vDSO refuses. The first stack then stays too, until a window maps over it.
        call(nr::MUNMAP, [0, protocol::RESERVED_START]);
        call(nr::MUNMAP, [protocol::RESERVED_END, protocol::USER_END - protocol::RESERVED_END]);
    }
}

extern "C" fn on_signal(signal: i32, info: &SignalInfo, frame: &mut Frame) {
    let stopped_at = kernel::cpu_nanoseconds();
    let state = &raw mut STATE;
    // SAFETY: there is one thread, and every signal is blocked while the handler runs.
    let state = unsafe { &mut *state };
    if state.resumed_at != 0 {
        let used = stopped_at.wrapping_sub(state.resumed_at);
        state.link.send_words(&[
            signal as u64,
            info.code as u64,
            info.address,
            frame.error_code(),
            used,
        ]);
        state.link.send_words(&frame.registers());
    }
    // SAFETY: requests may wreck this process, which holds nothing of value, and cannot reach beyond it.
    unsafe { serve(state, frame) };
    state.resumed_at = kernel::cpu_nanoseconds().max(1);
}

/// Obeys requests until one says to resume.
///
/// # Safety
/// Reads and writes whatever addresses the requests name.
unsafe fn serve(state: &mut State, frame: &mut Frame) {
    loop {
        let link = &mut state.link;
        let [operation, address, length, value] = link.receive_words();
        // SAFETY: as the caller promises.
        unsafe {
            match operation {
                protocol::CONFINE => {
                    state.userfaultfd = confine::confine(length, value == 1);
                    link.send_words(&[state.userfaultfd.is_some().into()]);
                }
                protocol::MAP => memory::map(address, length, value, state.userfaultfd),
                protocol::PROTECT => memory::protect(address, length, value != 0),
                protocol::SUPPLY => memory::supply(link, address, state.userfaultfd),
                protocol::WRITE => link.receive(memory::bytes(address, length)),
                protocol::WRITE_COLD => memory::write_cold(link, address),
                protocol::ZERO => memory::bytes(address, length).fill(0),
                protocol::READ => link.send(memory::bytes(address, length)),
                protocol::HASH_PAGE => link.send_words(&[memory::hash_page(address)]),
                protocol::COUNT_RESIDENT => {
                    link.send_words(&[memory::count_resident(address, length)])
                }
                protocol::SET_VECTOR => frame.receive_vector(link, length as usize),
                protocol::GET_VECTOR => frame.send_vector(link),
                protocol::SET_BASES => kernel::set_bases(address, value),
                protocol::TRAP_TSC => kernel::trap_tsc(value == 1),
                protocol::RESUME => {
                    frame.set_registers(link.receive_words());
                    if value != 0 {
                        kernel::set_timer(value);
                    }
                    return;
                }
                _ => kernel::exit(kernel::EINVAL),
            }
        }
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    kernel::exit(kernel::EINVAL)
}
