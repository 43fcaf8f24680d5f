//! Raw system calls.

use core::arch::asm;

pub mod nr {
    pub const READ: u64 = 0;
    pub const WRITE: u64 = 1;
    pub const CLOSE: u64 = 3;
    pub const MMAP: u64 = 9;
    pub const MPROTECT: u64 = 10;
    pub const MUNMAP: u64 = 11;
    pub const RT_SIGACTION: u64 = 13;
    pub const RT_SIGPROCMASK: u64 = 14;
    pub const RT_SIGRETURN: u64 = 15;
    pub const IOCTL: u64 = 16;
    pub const MINCORE: u64 = 27;
    pub const MADVISE: u64 = 28;
    pub const SETITIMER: u64 = 38;
    pub const GETEUID: u64 = 107;
    pub const SETGROUPS: u64 = 116;
    pub const SETRESUID: u64 = 117;
    pub const SETRESGID: u64 = 119;
    pub const CAPSET: u64 = 126;
    pub const SIGALTSTACK: u64 = 131;
    pub const PRCTL: u64 = 157;
    pub const ARCH_PRCTL: u64 = 158;
    pub const SETRLIMIT: u64 = 160;
    pub const CLOCK_GETTIME: u64 = 228;
    pub const EXIT_GROUP: u64 = 231;
    pub const SECCOMP: u64 = 317;
    pub const USERFAULTFD: u64 = 323;
    pub const CLOSE_RANGE: u64 = 436;
}

pub const EINVAL: u64 = 22;
pub const SIG_SETMASK: u64 = 2;
pub const PR_SET_TSC: u64 = 26;
pub const ARCH_SET_GS: u64 = 0x1001;
pub const ARCH_SET_FS: u64 = 0x1002;
pub const CLOCK_THREAD_CPUTIME_ID: u64 = 3;

/// Makes a system call, and returns its result or a negative errno.
///
/// # Safety
/// Whatever the call itself requires.
pub unsafe fn call<const N: usize>(number: u64, args: [u64; N]) -> i64 {
    let arg = |index: usize| args.get(index).copied().unwrap_or(0);
    let result;
    // SAFETY: as the caller promises; the kernel changes only rax, rcx and r11.
    unsafe {
        asm!("syscall", inlateout("rax") number => result, in("rdi") arg(0), in("rsi") arg(1), in("rdx") arg(2),
            in("r10") arg(3), in("r8") arg(4), in("r9") arg(5), out("rcx") _, out("r11") _, options(nostack));
    }
    result
}

/// Makes a system call, and exits with its errno if it fails.
///
/// # Safety
/// Whatever the call itself requires.
pub unsafe fn must<const N: usize>(number: u64, args: [u64; N]) -> u64 {
    // SAFETY: as the caller promises.
    let result = unsafe { call(number, args) };
    if result < 0 { exit(result.unsigned_abs()) } else { result as u64 }
}

pub fn exit(status: u64) -> ! {
    loop {
        // SAFETY: takes no pointer.
        unsafe { call(nr::EXIT_GROUP, [status]) };
    }
}

pub fn cpu_nanoseconds() -> u64 {
    let mut time = [0u64; 2];
    // SAFETY: `time` has the layout of a timespec.
    unsafe { must(nr::CLOCK_GETTIME, [CLOCK_THREAD_CPUTIME_ID, time.as_mut_ptr() as u64]) };
    time[0] * 1_000_000_000 + time[1]
}

/// Raises SIGALRM after this much elapsed time. A CPU-time timer would fire only on a tick.
pub fn set_timer(microseconds: u64) {
    let timer = [0, 0, microseconds / 1_000_000, microseconds % 1_000_000];
    // SAFETY: `timer` has the layout of an itimerval.
    unsafe { must(nr::SETITIMER, [0, timer.as_ptr() as u64, 0]) };
}

pub fn set_bases(fs: u64, gs: u64) {
    // SAFETY: the runtime has no thread-local storage.
    unsafe {
        must(nr::ARCH_PRCTL, [ARCH_SET_FS, fs]);
        must(nr::ARCH_PRCTL, [ARCH_SET_GS, gs]);
    }
}

pub fn trap_tsc(trap: bool) {
    const PR_TSC_ENABLE: u64 = 1;
    const PR_TSC_SIGSEGV: u64 = 2;
    // SAFETY: takes no pointer, and the runtime never reads the counter.
    unsafe { must(nr::PRCTL, [PR_SET_TSC, if trap { PR_TSC_SIGSEGV } else { PR_TSC_ENABLE }]) };
}
