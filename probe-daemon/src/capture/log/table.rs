//! What each system call does to the caller's memory, as rows of data.

use self::Access::*;
use self::Size::*;

/// How many bytes a buffer holds.
#[derive(Debug, Clone, Copy)]
pub enum Size {
    Fixed(u64),
    /// So many for each unit of the result, up to the capacity in this argument.
    Returned(u64, usize),
    /// So many for each unit of this argument.
    Counted(u64, usize),
    /// An `fd_set` for as many descriptors as argument 0 says.
    Descriptors,
    /// A byte for each page of the length in argument 1.
    PerPage,
}

/// One thing that a successful call does. A leading number is the argument that points at the memory.
#[derive(Debug, Clone, Copy)]
pub enum Access {
    Fills(usize, Size),
    /// As `Fills`, with the size in the `socklen_t` that the next argument points at, which it sets too.
    FillsSized(usize),
    /// Spreads the result's bytes over an array of `iovec`, whose length is the next argument.
    Scatters(usize),
    /// Sends as many bytes as the result says.
    Sends(usize),
    Gathers(usize),
    ReceivesMessage,
    SendsMessage,
    Maps,
    Remaps,
    MovesBreak,
    Advises,
    /// Depends on the command in this argument. One that is not listed is understood only when it fails.
    Commands(usize, &'static [Command]),
}

/// Commands, and the argument and number of bytes that each of them fills.
pub type Command = (&'static [u32], Option<(usize, u64)>);

#[derive(Debug, Clone, Copy)]
pub enum Treatment {
    /// Logged. The number's bits are the arguments that a replay must repeat: timeouts are not among them,
    /// because they derive from the clock.
    Logged(u8, &'static [Access]),
    /// A replay performs it itself.
    Emulated,
    /// Nothing after it can be replayed, which is known as soon as it starts.
    EndsLog,
    EndsProcess,
    /// It ends the log if it returns.
    Unknown,
}

// The sizes of the kernel's structures.
const STAT: Size = Fixed(144);
const STATFS: Size = Fixed(120);
const RUSAGE: Size = Fixed(144);
const PAIR: Size = Fixed(16);
const TIMER: Size = Fixed(32);
const SIGINFO: Size = Fixed(128);
const INT: Size = Fixed(4);
const LONG: Size = Fixed(8);

const IOCTL: &[Command] = &[
    // TCGETS and TCGETS2
    (&[0x5401], Some((2, 36))),
    (&[0x802c_542a], Some((2, 44))),
    // TIOCGWINSZ and BLKGETSIZE64
    (&[0x5413, 0x8008_1272], Some((2, 8))),
    // TIOCGPGRP, TIOCOUTQ and FIONREAD
    (&[0x540f, 0x5411, 0x541b], Some((2, 4))),
    // TCSETS, TCSETSW, TCSETSF, FIONBIO, FIONCLEX and FIOCLEX
    (&[0x5402, 0x5403, 0x5404, 0x5421, 0x5450, 0x5451], None),
];
const FCNTL: &[Command] = &[
    // F_GETLK and F_OFD_GETLK
    (&[5, 36], Some((2, 32))),
    // Duplicating, flags, setting locks, owners, pipe sizes and seals
    (&[0, 1, 2, 3, 4, 6, 7, 8, 9, 37, 38, 1030, 1031, 1032, 1033, 1034], None),
];
const PRCTL: &[Command] = &[
    // PR_GET_NAME
    (&[16], Some((1, 16))),
    // PR_GET_CHILD_SUBREAPER
    (&[37], Some((1, 4))),
    // Dumpability, PR_SET_NAME, capability bounds, timer slack and PR_SET_VMA
    (&[3, 4, 15, 23, 29, 30, 0x5356_4d41], None),
];

const fn logged(compared: u8, accesses: &'static [Access]) -> Treatment {
    Treatment::Logged(compared, accesses)
}

macro_rules! rows {
    ($($($call:ident)+ => $treatment:expr,)*) => {
        &[$($((libc::$call, stringify!($call), $treatment),)+)*]
    };
}

const ROWS: &[(i64, &str, Treatment)] = rows! {
    // Files and pipes
    SYS_read SYS_getdents SYS_getdents64 SYS_readlink => logged(0b111, &[Fills(1, Returned(1, 2))]),
    SYS_pread64 => logged(0b1111, &[Fills(1, Returned(1, 2))]),
    SYS_readv SYS_preadv SYS_preadv2 SYS_process_vm_readv => logged(0b111, &[Scatters(1)]),
    SYS_write => logged(0b111, &[Sends(1)]),
    SYS_pwrite64 => logged(0b1111, &[Sends(1)]),
    SYS_writev SYS_pwritev SYS_pwritev2 => logged(0b111, &[Gathers(1)]),
    SYS_sendfile => logged(0b1111, &[Fills(2, LONG)]),
    SYS_splice SYS_copy_file_range => logged(0b1_1111, &[Fills(1, LONG), Fills(3, LONG)]),
    SYS_pipe SYS_pipe2 => logged(0b1, &[Fills(0, LONG)]),
    SYS_stat SYS_fstat SYS_lstat => logged(0b11, &[Fills(1, STAT)]),
    SYS_newfstatat => logged(0b1111, &[Fills(2, STAT)]),
    SYS_statx => logged(0b1_1111, &[Fills(4, Fixed(256))]),
    SYS_statfs SYS_fstatfs => logged(0b11, &[Fills(1, STATFS)]),
    SYS_readlinkat SYS_getxattr SYS_lgetxattr SYS_fgetxattr => logged(0b1111, &[Fills(2, Returned(1, 3))]),
    SYS_listxattr SYS_llistxattr SYS_flistxattr => logged(0b111, &[Fills(1, Returned(1, 2))]),
    SYS_getcwd SYS_getrandom => logged(0b11, &[Fills(0, Returned(1, 1))]),
    SYS_ioctl => logged(0b11, &[Commands(1, IOCTL)]),
    SYS_fcntl => logged(0b11, &[Commands(1, FCNTL)]),
    SYS_close SYS_dup SYS_fsync SYS_fdatasync SYS_syncfs SYS_chdir SYS_fchdir SYS_rmdir SYS_unlink SYS_umask
        => logged(0b1, &[]),
    SYS_open SYS_creat SYS_access SYS_dup2 SYS_flock SYS_truncate SYS_ftruncate SYS_rename SYS_mkdir SYS_link
        SYS_symlink SYS_chmod SYS_fchmod SYS_utime SYS_utimes SYS_memfd_create => logged(0b11, &[]),
    SYS_openat SYS_openat2 SYS_lseek SYS_dup3 SYS_close_range SYS_faccessat SYS_faccessat2 SYS_mkdirat
        SYS_unlinkat SYS_renameat SYS_renameat2 SYS_linkat SYS_symlinkat SYS_fchmodat SYS_chown SYS_fchown
        SYS_lchown SYS_fchownat SYS_utimensat SYS_fallocate SYS_fadvise64 SYS_readahead SYS_sync_file_range
        SYS_inotify_add_watch => logged(0b111, &[]),

    // Sockets
    SYS_recvfrom => logged(0b1111, &[Fills(1, Returned(1, 2)), FillsSized(4)]),
    SYS_sendto => logged(0b1111, &[Sends(1)]),
    SYS_recvmsg => logged(0b111, &[ReceivesMessage]),
    SYS_sendmsg => logged(0b111, &[SendsMessage]),
    SYS_accept SYS_accept4 SYS_getsockname SYS_getpeername => logged(0b111, &[FillsSized(1)]),
    SYS_getsockopt => logged(0b1_1111, &[FillsSized(3)]),
    SYS_socketpair => logged(0b1111, &[Fills(3, LONG)]),
    SYS_socket SYS_connect SYS_bind SYS_setsockopt => logged(0b111, &[]),
    SYS_listen SYS_shutdown => logged(0b11, &[]),

    // Waiting
    SYS_poll => logged(0b11, &[Fills(0, Counted(8, 1))]),
    SYS_ppoll => logged(0b11, &[Fills(0, Counted(8, 1)), Fills(2, PAIR)]),
    SYS_select SYS_pselect6 => logged(
        0b1111,
        &[Fills(1, Descriptors), Fills(2, Descriptors), Fills(3, Descriptors), Fills(4, PAIR)]
    ),
    SYS_epoll_wait SYS_epoll_pwait SYS_epoll_pwait2 => logged(0b111, &[Fills(1, Returned(12, 2))]),
    SYS_epoll_ctl SYS_semop SYS_semtimedop => logged(0b111, &[]),
    SYS_epoll_create SYS_epoll_create1 SYS_eventfd SYS_eventfd2 SYS_signalfd4 SYS_inotify_init1 => logged(0b1, &[]),
    SYS_wait4 => logged(0b1111, &[Fills(1, INT), Fills(3, RUSAGE)]),
    SYS_waitid => logged(0b1111, &[Fills(2, SIGINFO), Fills(4, RUSAGE)]),

    // Memory
    SYS_mmap => logged(0b1111, &[Maps]),
    SYS_mremap => logged(0b1111, &[Remaps]),
    SYS_brk => logged(0b1, &[MovesBreak]),
    SYS_madvise => logged(0b111, &[Advises]),
    SYS_mincore => logged(0b111, &[Fills(2, PerPage)]),
    SYS_munmap SYS_mprotect SYS_pkey_mprotect SYS_msync SYS_mlock SYS_munlock SYS_mbind SYS_membarrier
        => logged(0b11, &[]),

    // Signals and timers
    SYS_rt_sigaction => logged(0b111, &[Fills(2, Fixed(32))]),
    SYS_rt_sigprocmask => logged(0b111, &[Fills(2, LONG)]),
    SYS_rt_sigpending => logged(0b1, &[Fills(0, LONG)]),
    SYS_rt_sigtimedwait => logged(0b11, &[Fills(1, SIGINFO)]),
    SYS_sigaltstack => logged(0b11, &[Fills(1, Fixed(24))]),
    SYS_kill SYS_tkill SYS_tgkill SYS_timerfd_create => logged(0b11, &[]),
    SYS_getitimer SYS_timer_gettime SYS_timerfd_gettime => logged(0b11, &[Fills(1, TIMER)]),
    SYS_setitimer => logged(0b111, &[Fills(2, TIMER)]),
    SYS_timer_settime SYS_timerfd_settime => logged(0b1111, &[Fills(3, TIMER)]),
    SYS_timer_create => logged(0b111, &[Fills(2, INT)]),
    SYS_timer_delete SYS_timer_getoverrun => logged(0b1, &[]),

    // The process and its machine
    SYS_getpid SYS_getppid SYS_gettid SYS_getuid SYS_geteuid SYS_getgid SYS_getegid SYS_getpgrp SYS_alarm
        => logged(0, &[]),
    SYS_getpgid SYS_getsid SYS_getpriority SYS_setpriority SYS_setrlimit SYS_sched_setaffinity
        SYS_sched_getscheduler SYS_sched_get_priority_max SYS_sched_get_priority_min => logged(0b1, &[]),
    SYS_getresuid SYS_getresgid => logged(0b111, &[Fills(0, INT), Fills(1, INT), Fills(2, INT)]),
    SYS_getgroups => logged(0b11, &[Fills(1, Returned(4, 0))]),
    SYS_getrusage => logged(0b11, &[Fills(1, RUSAGE)]),
    SYS_times => logged(0b1, &[Fills(0, Fixed(32))]),
    SYS_getrlimit SYS_clock_getres => logged(0b11, &[Fills(1, PAIR)]),
    SYS_prlimit64 => logged(0b1111, &[Fills(3, PAIR)]),
    SYS_sched_getaffinity => logged(0b111, &[Fills(2, Returned(1, 1))]),
    SYS_sched_getparam => logged(0b11, &[Fills(1, INT)]),
    SYS_uname => logged(0b1, &[Fills(0, Fixed(390))]),
    SYS_sysinfo => logged(0b1, &[Fills(0, Fixed(112))]),
    SYS_prctl => logged(0b1, &[Commands(0, PRCTL)]),

    SYS_futex SYS_sched_yield SYS_nanosleep SYS_clock_nanosleep SYS_clock_gettime SYS_gettimeofday SYS_time
        SYS_getcpu => Treatment::Emulated,
    SYS_clone SYS_clone3 SYS_fork SYS_vfork SYS_exit SYS_rt_sigreturn => Treatment::EndsLog,
    SYS_exit_group SYS_execve SYS_execveat => Treatment::EndsProcess,

    // Listed only for their names
    SYS_io_uring_enter SYS_io_submit SYS_io_getevents SYS_recvmmsg SYS_sendmmsg SYS_shmat SYS_shmget SYS_msgrcv
        SYS_msgsnd SYS_process_vm_writev SYS_arch_prctl SYS_ptrace SYS_seccomp
        SYS_get_mempolicy SYS_move_pages SYS_rseq SYS_set_robust_list => Treatment::Unknown,
};

fn row(number: i64) -> Option<&'static (i64, &'static str, Treatment)> {
    ROWS.iter().find(|row| row.0 == number)
}

pub fn treatment(number: i64) -> Treatment {
    row(number).map_or(Treatment::Unknown, |row| row.2)
}

pub fn name(number: i64) -> String {
    row(number)
        .map_or(format!("system call {number}"), |row| row.1.trim_start_matches("SYS_").into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_call_has_one_row() {
        for (number, listed, _) in ROWS {
            assert_eq!(format!("SYS_{}", name(*number)), *listed);
            assert_eq!(ROWS.iter().filter(|row| row.0 == *number).count(), 1, "{listed}");
        }
        assert_eq!(name(9999), "system call 9999");
    }
}
