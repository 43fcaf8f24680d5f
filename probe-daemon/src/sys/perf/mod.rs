//! Performance events: sampling a process tree, and counting one thread's instructions.

mod cores;
mod counted;
mod records;
mod sampling;

pub use counted::{CountedEvent, Cycles, Overflow, instructions_count_here};
#[cfg(test)]
pub use records::sample_records;
pub use records::{Mapping, Record, What};
pub use sampling::{Events, Source};

/// The strictest [`paranoia`] that lets users sample their own programs.
pub const MOST_PARANOIA: i32 = 2;

/// `kernel.perf_event_paranoid`, if this kernel has performance events.
pub fn paranoia() -> Option<i32> {
    std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").ok()?.trim().parse().ok()
}
