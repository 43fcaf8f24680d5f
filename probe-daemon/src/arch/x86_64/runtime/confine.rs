//! Gives up everything that a replay could misuse, before any replayed code is loaded.
//!
//! The replayed code can jump into the runtime, so even the calls left to the runtime reach nothing outside
//! this process but the socket, whose other end trusts nothing.

use crate::kernel::{self, call, must, nr};
use crate::{memory, protocol};

const NOBODY: u64 = 65534;
const CPU_LIMIT_SECONDS: u64 = 300;
const SIGKILL: u64 = 9;
const PR_SET_PDEATHSIG: u64 = 1;
const PR_SET_DUMPABLE: u64 = 4;
const PR_SET_NO_NEW_PRIVS: u64 = 38;
const RLIMIT_CPU: u64 = 0;
const RLIMIT_CORE: u64 = 4;
const RLIMIT_AS: u64 = 9;
const ARCH_REQ_XCOMP_PERM: u64 = 0x1023;
const XFEATURE_XTILEDATA: u64 = 18;
const CAPABILITY_VERSION_3: u32 = 0x2008_0522;

/// Returns the userfaultfd, if one was wanted and the kernel gave it.
pub fn confine(address_space: u64, want_userfaultfd: bool) -> Option<u64> {
    close_inherited();
    drop_privileges();
    let userfaultfd = want_userfaultfd.then(open_userfaultfd).flatten();
    // SAFETY: each `limits` has the layout of an rlimit; the other calls take no pointer.
    unsafe {
        // A core limit of 1 also stops a dump to a pipe, which 0 does not.
        for (resource, limit) in
            [(RLIMIT_CORE, 1), (RLIMIT_CPU, CPU_LIMIT_SECONDS), (RLIMIT_AS, address_space)]
        {
            let limits = [limit, limit];
            // This fails only when the inherited limit is lower still.
            if call(nr::SETRLIMIT, [resource, limits.as_ptr() as u64]) < 0
                && resource == RLIMIT_CORE
            {
                must(nr::PRCTL, [PR_SET_DUMPABLE, 0]);
            }
        }
        // Fails where the CPU has no matrix registers to permit.
        call(nr::ARCH_PRCTL, [ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA]);
        // A change of user resets this, so it comes afterwards.
        must(nr::PRCTL, [PR_SET_PDEATHSIG, SIGKILL]);
        must(nr::PRCTL, [PR_SET_NO_NEW_PRIVS, 1]);
    }
    install_filter();
    userfaultfd
}

fn close_inherited() {
    // SAFETY: takes no pointer, and the runtime uses descriptor 0 alone.
    unsafe {
        // Before Linux 5.9. The filter keeps any higher descriptor from being used.
        if call(nr::CLOSE_RANGE, [1, u32::MAX.into(), 0]) < 0 {
            (1..1024).for_each(|fd| _ = call(nr::CLOSE, [fd]));
        }
    }
}

fn drop_privileges() {
    let (header, no_capabilities) = ([CAPABILITY_VERSION_3, 0], [0u32; 6]);
    // SAFETY: the two arrays have the layouts that capset reads.
    unsafe {
        // In a user namespace without that user these fail, and root's capabilities go all the same.
        if call(nr::GETEUID, []) == 0 {
            call(nr::SETGROUPS, [0, 0]);
            call(nr::SETRESGID, [NOBODY; 3]);
            call(nr::SETRESUID, [NOBODY; 3]);
            // Other processes of that user must not read root's probe.
            must(nr::PRCTL, [PR_SET_DUMPABLE, 0]);
        }
        must(nr::CAPSET, [header.as_ptr() as u64, no_capabilities.as_ptr() as u64]);
    }
}

fn open_userfaultfd() -> Option<u64> {
    const USER_MODE_ONLY: u64 = 1;
    const UFFDIO_API: u64 = 0xc018_aa3f;
    const VERSION: u64 = 0xaa;
    const FEATURE_SIGBUS: u64 = 1 << 7;
    let mut api = [VERSION, FEATURE_SIGBUS, 0];
    // SAFETY: `api` has the layout of a uffdio_api.
    unsafe {
        let fd = [USER_MODE_ONLY, 0]
            .into_iter()
            .find_map(|flags| u64::try_from(call(nr::USERFAULTFD, [flags])).ok())?;
        (call(nr::IOCTL, [fd, UFFDIO_API, api.as_mut_ptr() as u64]) == 0).then_some(fd)
    }
}

/// The calls that the runtime may make: a number, and for some the one value that one argument must have.
const ALLOWED: [(u64, Option<(u32, u64)>); 16] = [
    (nr::CLOCK_GETTIME, Some((0, kernel::CLOCK_THREAD_CPUTIME_ID))),
    (nr::RT_SIGRETURN, None),
    (nr::READ, Some((0, 0))),
    (nr::WRITE, Some((0, 0))),
    (nr::SETITIMER, None),
    (nr::IOCTL, Some((1, memory::UFFDIO_COPY))),
    (nr::IOCTL, Some((1, memory::UFFDIO_REGISTER))),
    (nr::MMAP, Some((3, memory::MAP_FLAGS))),
    (nr::MPROTECT, None),
    (nr::MADVISE, Some((2, memory::MADV_HUGEPAGE))),
    (nr::MADVISE, Some((2, memory::MADV_NOHUGEPAGE))),
    (nr::MINCORE, None),
    (nr::ARCH_PRCTL, Some((0, kernel::ARCH_SET_FS))),
    (nr::ARCH_PRCTL, Some((0, kernel::ARCH_SET_GS))),
    (nr::PRCTL, Some((0, kernel::PR_SET_TSC))),
    (nr::EXIT_GROUP, None),
];

/// One classic BPF instruction.
#[repr(C)]
#[derive(Clone, Copy)]
struct Step {
    code: u16,
    if_true: u8,
    if_false: u8,
    operand: u32,
}

const fn load(offset: u32) -> Step {
    Step { code: 0x20, if_true: 0, if_false: 0, operand: offset }
}

const fn equals(operand: u64, if_true: u8, if_false: u8) -> Step {
    Step { code: 0x15, if_true, if_false, operand: operand as u32 }
}

const fn verdict(operand: u32) -> Step {
    Step { code: 0x06, if_true: 0, if_false: 0, operand }
}

/// Every call from outside the runtime's code, and every other one from inside, raises SIGSYS instead of running.
fn install_filter() {
    // Offsets in seccomp_data.
    const NUMBER: u32 = 0;
    const ARCH: u32 = 4;
    const CALLER_HIGH: u32 = 12;
    const ARGS: u32 = 16;
    const X86_64: u64 = 0xc000_003e;
    const TRAP: Step = verdict(0x0003_0000);
    const ALLOW: Step = verdict(0x7fff_0000);
    const SET_MODE_FILTER: u64 = 1;
    /// Without it, older kernels turn store bypass off, and the replay would time a different CPU.
    const SPEC_ALLOW: u64 = 4;

    let mut filter = [[TRAP; 5]; ALLOWED.len() + 2];
    let from_runtime = equals(protocol::RESERVED_START >> 32, 1, 0);
    filter[0] = [load(ARCH), equals(X86_64, 0, 2), load(CALLER_HIGH), from_runtime, TRAP];
    for (steps, (number, condition)) in filter[1..].iter_mut().zip(ALLOWED) {
        let (offset, value) =
            condition.map_or((NUMBER, number), |(arg, value)| (ARGS + 8 * arg, value));
        *steps = [load(NUMBER), equals(number, 0, 3), load(offset), equals(value, 0, 1), ALLOW];
    }
    let program = [filter.as_flattened().len() as u64, filter.as_ptr() as u64];
    // SAFETY: `program` has the layout of a sock_fprog, and points at the filter.
    unsafe { must(nr::SECCOMP, [SET_MODE_FILTER, SPEC_ALLOW, program.as_ptr() as u64]) };
}
