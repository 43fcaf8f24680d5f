//! Performance events: sampling a process tree, and counting one thread's instructions.

mod cores;
mod counted;
mod records;
mod rings;
mod sampling;
pub(crate) mod self_test;

use std::io;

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

/// What a `level` above [`MOST_PARANOIA`] means, on the kernels that give it a meaning.
pub(crate) fn paranoia_remedy(level: i32) -> String {
    format!(
        "kernel.perf_event_paranoid is {level}, at which Debian's and Ubuntu's kernels ask for CAP_SYS_ADMIN, \
         and CAP_PERFMON is not enough; run `sysctl kernel.perf_event_paranoid={MOST_PARANOIA}`"
    )
}

/// Why an event could not be opened, and what to do.
pub(crate) fn why_denied(error: &io::Error) -> String {
    explain(error, paranoia())
}

fn explain(error: &io::Error, paranoia: Option<i32>) -> String {
    const POLICY: &str =
        "a security policy forbids performance events; in a container, add the PERFMON capability";
    let Some(level) = paranoia else { return "this kernel has no performance events".into() };
    match (error.raw_os_error(), level > MOST_PARANOIA) {
        (Some(libc::EACCES), true) => paranoia_remedy(level),
        (Some(libc::EPERM | libc::ENOSYS), true) => {
            format!("{POLICY}; also, on the host, {}", paranoia_remedy(level))
        }
        (Some(libc::EACCES | libc::EPERM | libc::ENOSYS), false) => POLICY.into(),
        (Some(libc::EMFILE), _) => {
            "it takes a descriptor for each thread on each core; raise `ulimit -Hn`".into()
        }
        _ => error.to_string(),
    }
}

#[test]
fn a_capability_is_advised_alone_only_where_it_is_enough() {
    let advice = |errno, level| explain(&io::Error::from_raw_os_error(errno), Some(level));
    let sysctl = "`sysctl kernel.perf_event_paranoid=2`";
    for level in [3, 4] {
        assert!(advice(libc::EACCES, level).ends_with(sysctl));
        assert!(!advice(libc::EACCES, level).contains("add the PERFMON"));
        let in_container = advice(libc::EPERM, level);
        assert!(in_container.contains("add the PERFMON") && in_container.ends_with(sysctl));
    }
    assert!(advice(libc::EPERM, 2).ends_with("add the PERFMON capability"));
}
