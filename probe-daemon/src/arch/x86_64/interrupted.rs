//! What a stop does to the system call that a thread is in, and how the call is made again.

use libc::user_regs_struct;

/// The length of the `syscall` instruction.
pub const SYSCALL_BYTES: u64 = 2;

// Results that the kernel keeps to itself: on the way out it restarts the call, or makes them EINTR.
const ERESTARTSYS: i64 = -512;
const ERESTARTNOINTR: i64 = -513;
pub const ERESTARTNOHAND: i64 = -514;
/// The call goes on as `restart_syscall`, which knows how much of its timeout is left.
pub const ERESTART_RESTARTBLOCK: i64 = -516;

const SYS_IO_PGETEVENTS: i64 = 333;

/// Calls that a mere stop ends with EINTR, as signal(7) lists them. Those on sockets do when a timeout is set.
const FAIL_WHEN_STOPPED: &[i64] = &[
    libc::SYS_epoll_wait,
    libc::SYS_epoll_pwait,
    libc::SYS_epoll_pwait2,
    libc::SYS_rt_sigtimedwait,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_io_getevents,
    SYS_IO_PGETEVENTS,
    libc::SYS_io_uring_enter,
    libc::SYS_accept,
    libc::SYS_accept4,
    libc::SYS_connect,
    libc::SYS_read,
    libc::SYS_readv,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_recvmmsg,
    libc::SYS_write,
    libc::SYS_writev,
    libc::SYS_sendto,
    libc::SYS_sendmsg,
    libc::SYS_sendmmsg,
];

/// Whether a stop can make this call fail with EINTR, though it has done nothing and can be made again.
pub fn fails_when_stopped(number: u64) -> bool {
    FAIL_WHEN_STOPPED.contains(&(number as i64))
}

/// Turns such an EINTR into a request to restart unless a handler runs. Returns whether it did.
pub fn make_restartable(registers: &mut user_regs_struct) -> bool {
    let failed =
        registers.rax as i64 == -i64::from(libc::EINTR) && fails_when_stopped(registers.orig_rax);
    if failed {
        registers.rax = ERESTARTNOHAND as u64;
    }
    failed
}

/// Whether the thread is in a call that has not finished, and that the kernel will make again.
pub fn will_restart(registers: &user_regs_struct) -> bool {
    registers.orig_rax as i64 >= 0
        && matches!(
            registers.rax as i64,
            ERESTARTSYS | ERESTARTNOINTR | ERESTARTNOHAND | ERESTART_RESTARTBLOCK
        )
}

/// Registers that need no help from the kernel: an unfinished call is about to be made again.
///
/// After an earlier stop, that call may be `restart_syscall`; the kernel has then forgotten the original.
pub fn rewound(registers: &user_regs_struct) -> user_regs_struct {
    let mut rewound = user_regs_struct { orig_rax: u64::MAX, ..*registers };
    if will_restart(registers) {
        rewound.rax = registers.orig_rax;
        rewound.rip -= SYSCALL_BYTES;
    }
    rewound
}

/// The six arguments of the call that the thread is in.
pub fn arguments(r: &user_regs_struct) -> [u64; 6] {
    [r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9]
}

/// `base`, with a call's number and arguments where the `syscall` instruction takes them.
pub fn with_call(base: &user_regs_struct, number: i64, arguments: &[u64]) -> user_regs_struct {
    let [rdi, rsi, rdx, r10, r8, r9] =
        std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    user_regs_struct { rax: number as u64, orig_rax: u64::MAX, rdi, rsi, rdx, r10, r8, r9, ..*base }
}

/// The call that the thread is in, seeing through `restart_syscall`.
///
/// Four calls go on under that number. Their arguments stay in the registers, and nearly always tell them apart.
pub fn original_call(registers: &user_regs_struct) -> i64 {
    const LOWEST_POINTER: u64 = 1 << 16;
    /// FUTEX_WAIT and FUTEX_WAIT_BITSET, with their flags.
    const FUTEX_WAITS: [u64; 5] = [9, 128, 137, 265, 393];
    if registers.orig_rax as i64 != libc::SYS_restart_syscall {
        return registers.orig_rax as i64;
    }
    match arguments(registers) {
        [0, 0, timeout, ..] if timeout <= i32::MAX as u64 => libc::SYS_poll,
        [clock, ..] if clock < LOWEST_POINTER => libc::SYS_clock_nanosleep,
        [_, operation, ..] if FUTEX_WAITS.contains(&operation) => libc::SYS_futex,
        [_, 1..LOWEST_POINTER, ..] => libc::SYS_poll,
        _ => libc::SYS_nanosleep,
    }
}
