//! The ids of a job's processes and threads: as this process sees them, and as the job does.

use std::collections::{HashMap, HashSet};

use nix::unistd::Pid;

use super::proc::Fields;

#[derive(Default)]
pub struct Ids {
    own: HashMap<Pid, i32>,
    groups: HashMap<Pid, i32>,
    known: HashSet<i32>,
}

impl Ids {
    /// Adds the task that has this `status`.
    pub fn add(&mut self, status: &Fields) {
        let outer = |key| Pid::from_raw(status.ids(key).first().copied().unwrap_or(0));
        self.own.insert(outer("NSpid"), status.own_id("NSpid"));
        self.groups.insert(outer("NSpgid"), status.own_id("NSpgid"));
        self.known.insert(status.own_id("NSpid"));
    }

    /// What the job calls one of its tasks.
    pub fn of_task(&self, outer: Pid) -> Option<i32> {
        self.own.get(&outer).copied()
    }

    pub fn of_group(&self, outer: Pid) -> Option<i32> {
        self.groups.get(&outer).copied()
    }

    /// Whether the job has a task that it calls `id`.
    pub fn has(&self, id: i32) -> bool {
        self.known.contains(&id)
    }
}
