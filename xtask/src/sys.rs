//! The few system calls that have no safe wrapper.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};

use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;

/// Makes the command and its children run without speculative store bypass.
pub fn disable_store_bypass(command: &mut Command) {
    let disable = || {
        let (feature, mode) = (libc::PR_SPEC_STORE_BYPASS, libc::PR_SPEC_DISABLE);
        // SAFETY: this prctl takes integers only.
        let result = unsafe {
            libc::prctl(libc::PR_SET_SPECULATION_CTRL, feature as u64, mode as u64, 0u64, 0u64)
        };
        if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    };
    // SAFETY: between fork and exec the closure makes one system call, and does not allocate.
    unsafe { command.pre_exec(disable) };
}

/// Makes the command and its children run without transparent huge pages.
pub fn disable_huge_pages(command: &mut Command) {
    // SAFETY: between fork and exec the closure makes one system call, and does not allocate.
    unsafe { command.pre_exec(|| Ok(nix::sys::prctl::set_thp_disable(true)?)) };
}

pub fn keep_to_cores(command: &mut Command, cores: &[usize]) -> nix::Result<()> {
    let mut set = CpuSet::new();
    cores.iter().try_for_each(|&core| set.set(core))?;
    // SAFETY: between fork and exec the closure makes one system call, and does not allocate.
    unsafe { command.pre_exec(move || Ok(sched_setaffinity(Pid::from_raw(0), &set)?)) };
    Ok(())
}

/// Puts the command under a long seccomp filter that allows everything.
pub fn slow_system_calls(command: &mut Command) {
    const FIRST_ARGUMENT: u32 = 16;
    const STEPS: usize = 1500;
    let instruction = |code: u32, k| libc::sock_filter { code: code as u16, jt: 0, jf: 0, k };
    // The kernel skips a filter whose answer does not depend on the arguments.
    let mut filter = vec![instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, FIRST_ARGUMENT)];
    filter.extend([instruction(libc::BPF_ALU | libc::BPF_MUL | libc::BPF_K, 77); STEPS]);
    filter.push(instruction(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ALLOW));
    let install = move || {
        nix::sys::prctl::set_no_new_privs()?;
        let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
        // SAFETY: the program and its instructions outlive the call, which copies them.
        let result =
            unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) };
        if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    };
    // SAFETY: between fork and exec the closure makes two system calls, and does not allocate.
    unsafe { command.pre_exec(install) };
}

/// Makes the command start in the cgroup whose `cgroup.procs` is open as `members`.
pub fn join_cgroup(command: &mut Command, members: File) {
    // SAFETY: between fork and exec the closure makes one system call, and does not allocate.
    unsafe { command.pre_exec(move || (&members).write_all(b"0")) };
}

/// Waits for a child, and returns what it and the children that it waited for have used.
pub fn wait_with_usage(child: Child) -> io::Result<(ExitStatus, libc::rusage)> {
    let mut status = 0;
    // SAFETY: `rusage` is plain integers, for which zero is valid.
    let mut usage = unsafe { std::mem::zeroed() };
    // SAFETY: both pointers are to live locals of the types that the call writes.
    if unsafe { libc::wait4(child.id().cast_signed(), &mut status, 0, &mut usage) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok((ExitStatus::from_raw(status), usage))
}

/// A descriptor that becomes readable when the process ends.
pub fn pidfd_open(pid: u32) -> io::Result<OwnedFd> {
    // SAFETY: this call takes integers only.
    let descriptor = unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) };
    if descriptor < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the kernel has just opened it, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor as i32) })
}
