//! Keeps a table of the processes that have executed a program and still live, for the daemon's watch rules.
//!
//! A process that ends before the daemon's next look takes itself out, and so costs the daemon nothing.
#![no_std]
#![no_main]

use aya_ebpf::helpers::{bpf_get_current_pid_tgid, bpf_ktime_get_boot_ns};
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::HashMap;
use aya_ebpf::programs::RawTracePointContext;

/// A process that finds the table full is left to the daemon's scan of `/proc`.
const MOST_ARRIVALS: u32 = 4096;

/// From PID to the time of its exec, in nanoseconds since boot.
#[map]
static ARRIVALS: HashMap<u32, u64> = HashMap::with_max_entries(MOST_ARRIVALS, 0);

#[raw_tracepoint]
fn sched_process_exec(_: RawTracePointContext) -> i32 {
    let process = (bpf_get_current_pid_tgid() >> 32) as u32;
    // SAFETY: the helper takes no arguments.
    let _ = ARRIVALS.insert(process, unsafe { bpf_ktime_get_boot_ns() }, 0);
    0
}

#[raw_tracepoint]
fn sched_process_exit(_: RawTracePointContext) -> i32 {
    let both = bpf_get_current_pid_tgid();
    let (process, thread) = ((both >> 32) as u32, both as u32);
    if thread == process {
        let _ = ARRIVALS.remove(process);
    }
    0
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier would refuse this loop, so a program that loads has no path to it.
    loop {}
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "license")]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
