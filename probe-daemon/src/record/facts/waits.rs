//! Samples what the program waits for when none of its threads runs.

use std::collections::HashMap;
use std::fs;

use nix::unistd::Pid;

use crate::model::Waits;
use crate::sys::task_stat::state_of;

/// Only so many threads are looked at: those that ran last.
const MOST_THREADS: usize = 16;
/// A sync blocks its thread about so often: for the data, and for the journal or the device's cache.
const SWITCHES_PER_SYNC: u64 = 2;
/// It blocks once more for each request to the device, which is usually no larger than this.
const REQUEST_BYTES: u64 = 1280 << 10;
const SYNCS: [i64; 5] = [
    libc::SYS_fsync,
    libc::SYS_fdatasync,
    libc::SYS_msync,
    libc::SYS_sync_file_range,
    libc::SYS_syncfs,
];
/// These wait for the disk where a file is opened with `O_SYNC` or `O_DIRECT`.
const WRITES: [i64; 4] = [libc::SYS_write, libc::SYS_pwrite64, libc::SYS_writev, libc::SYS_pwritev];

/// In the order in which they are believed: a thread that sleeps is often a timer beside one that really waits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Wait {
    Unknown,
    Sleep,
    Network,
    Storage,
}

#[derive(Default)]
pub struct WaitMeter {
    /// The latest first, each with how often it has blocked and whether it was ever seen to sync.
    threads: Vec<(Pid, u64, bool)>,
    /// The switches of syncing threads that are no longer among those.
    earlier_switches: u64,
    seconds: HashMap<Wait, f64>,
    last_sample: f64,
}

/// From the text of `/proc/TID/syscall`.
fn call_and_wait(text: &str) -> (i64, Wait) {
    let mut words = text.split_whitespace();
    let number = words.next().and_then(|word| word.parse().ok()).unwrap_or(-1);
    let arguments = [words.next(), words.next()].map(|word| word == Some("0x0"));
    let wait = match (number, arguments) {
        (libc::SYS_nanosleep | libc::SYS_clock_nanosleep, _)
        | (libc::SYS_select | libc::SYS_pselect6, [true, _])
        | (libc::SYS_poll | libc::SYS_ppoll, [_, true]) => Wait::Sleep,
        (libc::SYS_connect | libc::SYS_recvfrom | libc::SYS_recvmsg | libc::SYS_sendto, _) => {
            Wait::Network
        }
        _ => Wait::Unknown,
    };
    (number, wait)
}

impl WaitMeter {
    /// Takes the threads that have lately been `active`, each with how often it blocked.
    pub fn follow(&mut self, active: &[(Pid, u64)]) {
        for &(tid, switches) in active.iter().take(MOST_THREADS).rev() {
            let known = self.threads.iter().position(|thread| thread.0 == tid);
            let (_, before, syncs) = known.map_or((tid, 0, false), |at| self.threads.remove(at));
            self.threads.insert(0, (tid, before + switches, syncs));
        }
        let dropped = self.threads.drain(MOST_THREADS.min(self.threads.len())..);
        self.earlier_switches += dropped.filter(|it| it.2).map(|it| it.1).sum::<u64>();
    }

    pub fn sample(&mut self, elapsed: f64) {
        let seconds = elapsed - std::mem::replace(&mut self.last_sample, elapsed);
        let mut states = Vec::new();
        for &(tid, ..) in &self.threads {
            match state_of(tid, tid) {
                Some('R' | 't' | 'T') => return,
                state => states.push(state),
            }
        }
        let mut wait = Wait::Unknown;
        for ((tid, _, syncs), state) in self.threads.iter_mut().zip(states) {
            let text = fs::read_to_string(format!("/proc/{tid}/syscall")).unwrap_or_default();
            let (call, own) = call_and_wait(&text);
            let is_stored = state == Some('D')
                && !matches!(call, libc::SYS_vfork | libc::SYS_clone | libc::SYS_clone3);
            *syncs |= SYNCS.contains(&call) || is_stored && WRITES.contains(&call);
            wait = wait.max(if is_stored { Wait::Storage } else { own });
        }
        *self.seconds.entry(wait).or_default() += seconds;
    }

    pub fn waits(&self) -> Waits {
        let total = self.seconds.values().sum::<f64>().max(f64::MIN_POSITIVE);
        let share = |wait| self.seconds.get(&wait).map_or(0.0, |seconds| seconds / total);
        Waits { sleep: share(Wait::Sleep), storage: share(Wait::Storage) }
    }

    /// `/proc` counts no syncs, so they are judged from how often the threads that make them blocked.
    pub fn syncs(&self, written_bytes: u64) -> u64 {
        let lately = self.threads.iter().filter(|it| it.2).map(|it| it.1).sum::<u64>();
        let switches = self.earlier_switches + lately;
        let syncs =
            switches.saturating_sub(written_bytes / REQUEST_BYTES).div_ceil(SWITCHES_PER_SYNC);
        syncs.max(switches.min(1))
    }
}

#[test]
fn the_waits_within_a_large_sync_are_not_further_syncs() {
    let syncs = |earlier_switches, requests| {
        WaitMeter { earlier_switches, ..WaitMeter::default() }.syncs(requests * REQUEST_BYTES)
    };
    assert_eq!([syncs(100, 0), syncs(100, 80), syncs(100, 500), syncs(0, 500)], [50, 10, 1, 0]);
}

#[test]
fn a_poll_of_no_descriptors_is_sleep() {
    let wait = |call: i64, arguments| call_and_wait(&format!("{call} {arguments} 0x1 0x7ffd")).1;
    assert_eq!(wait(libc::SYS_pselect6, "0x0 0x0"), Wait::Sleep);
    assert_eq!(wait(libc::SYS_poll, "0x55 0x0"), Wait::Sleep);
    assert_eq!(wait(libc::SYS_poll, "0x55 0x2"), Wait::Unknown);
    assert_eq!(call_and_wait("running"), (-1, Wait::Unknown));
}
