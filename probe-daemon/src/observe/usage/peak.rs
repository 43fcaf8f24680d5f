//! The peak memory of a tree of processes, in which a page that several of them share counts once.
//!
//! Resident sizes are cheap to read, but count such a page for each process. Proportional sizes divide it among them,
//! but take a walk of the page tables. So those are read rarely, and follow the resident sizes in between.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::readings::proportional_bytes;
use crate::model::PAGE_BYTES;
use crate::sys::cpu_clock::thread_seconds;
use crate::sys::task_stat::stat_of;

/// After a walk, the next waits for this many times its CPU time,
const REST_FACTOR: f64 = 200.0;
/// but for so many that a new fork brings forward. What it has taken before it is first seen shows only in a walk.
const EARLY_WALKS: u32 = 4;

#[derive(Debug, Clone, Copy)]
pub struct Resident {
    pub pid: Pid,
    pub bytes: u64,
    /// It still runs the program of the process that forked it.
    pub forked: bool,
}

#[derive(Default)]
pub struct Peak {
    bytes: u64,
    /// How much of each process's resident size is counted elsewhere, until it ends or starts another program.
    duplicated: HashMap<(Pid, bool), u64>,
    next_walk: Option<Instant>,
    early_walks: u32,
}

impl Peak {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn note(&mut self, processes: &[Resident]) {
        let sizes = || processes.iter().map(|process| process.bytes);
        self.bytes = sizes().fold(self.bytes, u64::max);
        let is_new_fork =
            |it: &Resident| it.forked && !self.duplicated.contains_key(&(it.pid, true));
        let may_be_early = self.early_walks < EARLY_WALKS && processes.iter().any(is_new_fork);
        // A new fork has nothing of its own yet.
        let duplicated = |&Resident { pid, bytes, forked }: &Resident| {
            let known = self.duplicated.get(&(pid, forked)).copied();
            ((pid, forked), known.unwrap_or(if forked { bytes } else { 0 }))
        };
        self.duplicated = processes.iter().map(duplicated).collect();
        if sizes().sum::<u64>() <= self.bytes {
            return;
        }
        let started = Instant::now();
        let is_due = self.next_walk.is_none_or(|next| started >= next);
        if is_due || may_be_early {
            self.early_walks += u32::from(!is_due);
            let before = thread_seconds();
            self.duplicated.extend(walk(processes).unwrap_or_default());
            self.next_walk = Some(
                started
                    + Duration::from_secs_f64((thread_seconds() - before).max(0.0) * REST_FACTOR),
            );
        }
        let own = |p: &Resident| p.bytes.saturating_sub(self.duplicated[&(p.pid, p.forked)]);
        self.bytes = self.bytes.max(processes.iter().map(own).sum());
    }
}

/// `None` if a process has let go of its memory meanwhile, since its share would then count twice.
fn walk(processes: &[Resident]) -> Option<Vec<((Pid, bool), u64)>> {
    let living = || processes.iter().filter(|process| process.bytes > 0);
    let duplicated = |process: &Resident| {
        let (resident, proportional) = proportional_bytes(process.pid).unwrap_or_default();
        ((process.pid, process.forked), resident.saturating_sub(proportional))
    };
    let found = living().map(duplicated).collect();
    let holds_on = |process: &Resident| {
        stat_of(process.pid).is_some_and(|stat| 2 * stat.rss * PAGE_BYTES > process.bytes)
    };
    living().all(holds_on).then_some(found)
}
