//! Restartable sequences, which a thread must not leave and come back to. Before Linux 5.13, ptrace says nothing of them.

use crate::arch::pointers::Pointers;
use crate::model::{Address, PAGE_BYTES, PAGE_SIZE};
use crate::sys::ptrace::{PtraceError, RemoteMemory, Stopped};

/// The size and the alignment of both `struct rseq` and `struct rseq_cs`.
pub(crate) const AREA_BYTES: u64 = 32;
/// What glibc, librseq and TCMalloc all put before an abort handler.
pub(crate) const USUAL_SIGNATURE: u32 = 0x5305_3053;
/// The pages around the thread pointer that hold glibc's own data and the static thread-local variables, likeliest first.
const SEARCHED_PAGES: [i64; 6] = [0, 1, -1, -2, -3, -4];
const MOST_CORES: u32 = 8192;

/// Where the kernel is about to send the thread, if it has stopped within a sequence.
pub(crate) fn abort_handler(
    thread: &Stopped,
    memory: &RemoteMemory,
) -> Result<Option<u64>, PtraceError> {
    let registers = thread.registers()?;
    let word = |address: u64| memory.read_u64(Address(address)).unwrap_or(0);
    // `struct rseq` points at the current `struct rseq_cs`, which gives its start, its length and its handler.
    let handler_of = |section: u64| {
        let field = |offset: u64| word(section.wrapping_add(offset));
        (section != 0 && registers.instruction_pointer().0.wrapping_sub(field(8)) < field(16))
            .then(|| field(24))
    };
    if thread.tells_of_rseq() {
        return Ok(thread.rseq()?.and_then(|rseq| handler_of(word(rseq.address.0 + 8))));
    }
    let is_signed = |&handler: &u64| word(handler.wrapping_sub(4)) as u32 == USUAL_SIGNATURE;
    Ok(possible_areas(registers.thread_pointer(), memory)
        .into_iter()
        .find_map(|(_, section)| handler_of(section).filter(is_signed)))
}

/// The places that read as a `struct rseq` does, each with the section that it points at.
pub(crate) fn possible_areas(thread_pointer: u64, memory: &RemoteMemory) -> Vec<(Address, u64)> {
    let mut areas = Vec::new();
    for page in SEARCHED_PAGES {
        let start =
            (thread_pointer / PAGE_BYTES).wrapping_add_signed(page).wrapping_mul(PAGE_BYTES);
        let mut slots = [[0u64; 4]; PAGE_SIZE / AREA_BYTES as usize];
        if memory.read(Address(start), bytemuck::cast_slice_mut(&mut slots)).is_err() {
            continue;
        }
        for (index, [cores, section, ..]) in (0..).zip(slots) {
            let core = cores as u32;
            if core == (cores >> 32) as u32 && core < MOST_CORES && section % AREA_BYTES == 0 {
                areas.push((Address(start + index * AREA_BYTES), section));
            }
        }
    }
    areas
}
