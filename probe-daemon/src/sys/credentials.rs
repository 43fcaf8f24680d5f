//! A socket peer's groups, and this process's capabilities, priority and speculation mode.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;

use nix::errno::Errno;
use nix::unistd::Pid;

use super::perf::{MOST_PARANOIA, paranoia};
use super::task_status::TaskStatus;

pub(crate) const CAP_SYS_ADMIN: u64 = 1 << 21;
/// What sampling with eBPF takes.
pub const CAP_PERFMON_AND_BPF: u64 = 1 << 38 | 1 << 39;
/// The kernel gives the machine's first PID namespace this inode number.
const FIRST_PID_NAMESPACE: u64 = 0xefff_fffc;

const CAPABILITY_VERSION_3: u32 = 0x2008_0522;

pub fn own_capabilities() -> u64 {
    TaskStatus::of(Pid::this()).map_or(0, |status| status.mask("CapEff"))
}

/// Worth asking first, since an eBPF loader does much work before the kernel can refuse it.
pub fn check_ebpf_rights() -> io::Result<()> {
    let held = own_capabilities();
    if held & CAP_SYS_ADMIN != 0 || held & CAP_PERFMON_AND_BPF == CAP_PERFMON_AND_BPF {
        return Ok(());
    }
    Err(io::Error::other(match paranoia() > Some(MOST_PARANOIA) {
        true => format!(
            "it takes root; or CAP_BPF, CAP_PERFMON and `sysctl kernel.perf_event_paranoid={MOST_PARANOIA}`"
        ),
        false => "it takes root, or CAP_BPF and CAP_PERFMON".into(),
    }))
}

/// Whether this process numbers others as the kernel's eBPF helpers do.
pub fn in_first_pid_namespace() -> io::Result<bool> {
    Ok(std::fs::metadata("/proc/self/ns/pid")?.ino() == FIRST_PID_NAMESPACE)
}

/// The supplementary groups that the peer of a Unix socket had when it connected.
pub fn peer_groups(socket: BorrowedFd) -> io::Result<Vec<u32>> {
    let mut groups = Vec::<u32>::new();
    loop {
        let mut bytes = size_of_val(groups.as_slice()) as libc::socklen_t;
        // SAFETY: the kernel writes at most `bytes` bytes, which is the size of `groups`.
        let result = Errno::result(unsafe {
            let buffer = groups.as_mut_ptr().cast();
            let fd = socket.as_raw_fd();
            libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERGROUPS, buffer, &mut bytes)
        });
        groups.resize(bytes as usize / size_of::<u32>(), 0);
        if result != Err(Errno::ERANGE) {
            return Ok(result.map(|_| groups)?);
        }
    }
}

/// Makes `permitted` all that this process holds or may pass on, and `effective` what it uses now.
pub fn set_capabilities(permitted: u64, effective: u64) -> io::Result<()> {
    let header = [CAPABILITY_VERSION_3, 0];
    let halves =
        [0, 32].map(|shift| [effective, permitted, permitted].map(|set| (set >> shift) as u32));
    // SAFETY: version 3 reads a header of two words, and two triples of effective, permitted and inheritable bits.
    Errno::result(unsafe { libc::syscall(libc::SYS_capset, header.as_ptr(), halves.as_ptr()) })?;
    Ok(())
}

/// Lets `capabilities`, which must be permitted and inheritable, survive an exec.
pub fn raise_ambient(capabilities: u64) -> io::Result<()> {
    for bit in (0..u64::from(u64::BITS)).filter(|bit| capabilities >> bit & 1 == 1) {
        prctl(libc::PR_CAP_AMBIENT, libc::PR_CAP_AMBIENT_RAISE as u64, bit)?;
    }
    Ok(())
}

/// Keeps this process's capabilities from every program that it executes.
pub fn clear_ambient() -> io::Result<()> {
    prctl(libc::PR_CAP_AMBIENT, libc::PR_CAP_AMBIENT_CLEAR_ALL as u64, 0)
}

/// Turns speculative store bypass off, for this process and its children.
pub fn disable_store_bypass() -> io::Result<()> {
    let (feature, mode) = (libc::PR_SPEC_STORE_BYPASS as u64, libc::PR_SPEC_DISABLE.into());
    prctl(libc::PR_SET_SPECULATION_CTRL, feature, mode)
}

pub fn set_niceness(nice: i32) -> io::Result<()> {
    // SAFETY: setpriority takes three integers and touches no memory.
    Errno::result(unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, nice) })?;
    Ok(())
}

fn prctl(option: i32, first: u64, second: u64) -> io::Result<()> {
    // SAFETY: the options that this file passes take integers and touch no memory.
    Errno::result(unsafe { libc::prctl(option, first, second, 0u64, 0u64) })?;
    Ok(())
}
