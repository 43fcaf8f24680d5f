//! Fault injection, by which tests reach the paths that a healthy machine never takes.

use std::env;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use nix::sys::signal::{Signal, raise};

/// Counts one step that changes a tracee. With `PROBE_FAULT_KILL_AFTER=N`, this process dies after the Nth.
pub fn step() {
    static LAST: LazyLock<Option<u64>> =
        LazyLock::new(|| env::var("PROBE_FAULT_KILL_AFTER").ok()?.parse().ok());
    static STEPS: AtomicU64 = AtomicU64::new(1);
    if LAST.is_some_and(|last| STEPS.fetch_add(1, Ordering::Relaxed) == last) {
        let _ = raise(Signal::SIGKILL);
    }
}

/// Whether the comma-separated `PROBE_FAULT_WITHOUT` says to act as if `feature` were missing.
pub fn without(feature: &str) -> bool {
    env::var("PROBE_FAULT_WITHOUT").is_ok_and(|list| list.split(',').any(|name| name == feature))
}
