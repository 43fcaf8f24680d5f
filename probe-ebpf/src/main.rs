//! Counts samples in the kernel, by thread and address, so that a hot loop costs user space one entry.
#![no_std]
#![no_main]

use aya_ebpf::Global;
use aya_ebpf::bindings::{BPF_NOEXIST, bpf_perf_event_data, bpf_pidns_info};
use aya_ebpf::helpers::{
    bpf_get_current_pid_tgid, bpf_get_ns_current_pid_tgid, bpf_ktime_get_ns,
    bpf_read_branch_records,
};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{HashMap, PerCpuArray};
use aya_ebpf::programs::PerfEventContext;
use aya_log_ebpf::debug;
use probe_common::sample::{
    Branch, MAX_BRANCHES, MAX_SITES, SAMPLE_WEIGHT, Site, Tally, share_among_runs,
};

/// What a program on a performance event returns: the sample is dealt with, or goes on to the ring.
const COUNTED: u32 = 0;
const TO_THE_RING: u32 = 1;

#[map]
static TALLIES: HashMap<Site, Tally> = HashMap::with_max_entries(MAX_SITES, 0);

/// A branch stack is larger than a program's own stack.
#[map]
static STACK: PerCpuArray<[Branch; MAX_BRANCHES]> = PerCpuArray::with_max_entries(1, 0);

/// The device and inode of the loader's PID namespace; zeroes for the machine's first.
#[unsafe(no_mangle)]
static PID_NAMESPACE: Global<[u64; 2]> = Global::new([0; 2]);

// The `perf_event` attribute would discard the return value.
#[unsafe(no_mangle)]
#[unsafe(link_section = "perf_event")]
extern "C" fn count_sample(data: *mut bpf_perf_event_data) -> u32 {
    let Some((process, thread)) = current_thread() else { return TO_THE_RING };
    let site = |first, last| Site { process, thread, first, last };
    if let Some(stack) = STACK.get_ptr_mut(0) {
        // SAFETY: `data` is the kernel's context, and the buffer is this core's own, of the stated size.
        let (bytes, stack) = unsafe {
            let size = size_of::<[Branch; MAX_BRANCHES]>() as u32;
            (bpf_read_branch_records(data, stack.cast(), size, 0), &*stack)
        };
        let mut any_counted = false;
        if bytes > 0 {
            share_among_runs(stack, bytes as usize / size_of::<Branch>(), |first, last, weight| {
                any_counted |= count(&site(first, last), weight);
            });
        }
        if any_counted {
            return COUNTED;
        }
    }
    // SAFETY: `data` is the kernel's context.
    let address = unsafe { (*data).regs.rip };
    if count(&site(address, address), SAMPLE_WEIGHT) {
        return COUNTED;
    }
    debug!(&PerfEventContext::new(data), "the tallies are full; thread {} uses the ring", thread);
    TO_THE_RING
}

/// The process and thread as the loader numbers them. Only the ring can, in a namespace below a container's.
#[inline(always)]
fn current_thread() -> Option<(u32, u32)> {
    let [device, inode] = PID_NAMESPACE.load();
    if inode == 0 {
        let both = bpf_get_current_pid_tgid();
        return Some(((both >> 32) as u32, both as u32));
    }
    let mut ids = bpf_pidns_info { pid: 0, tgid: 0 };
    // SAFETY: the buffer has the stated size.
    let failed =
        unsafe { bpf_get_ns_current_pid_tgid(device, inode, &mut ids, size_of_val(&ids) as u32) };
    (failed == 0).then_some((ids.tgid, ids.pid))
}

/// Returns false if the map is full.
#[inline(always)]
fn count(site: &Site, weight: u64) -> bool {
    if let Some(tally) = TALLIES.get_ptr_mut(site) {
        // SAFETY: the pointer is to a live value of the map. A site names its thread, which runs on
        // one core at a time, so nothing else writes it.
        unsafe { (*tally).weight += weight };
        return true;
    }
    // SAFETY: the helper takes no arguments.
    let time = unsafe { bpf_ktime_get_ns() };
    TALLIES.insert(site, Tally { weight, time }, BPF_NOEXIST.into()).is_ok()
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier would refuse this loop, so a program that loads has no path to it.
    loop {}
}

/// The kernel lends `bpf_read_branch_records` only to programs under a licence compatible with its own.
#[unsafe(no_mangle)]
#[unsafe(link_section = "license")]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
