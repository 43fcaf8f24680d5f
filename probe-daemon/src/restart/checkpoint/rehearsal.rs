//! Learns, while the job still runs, what is slow to learn or cannot be seen once it has stopped.

use std::collections::HashMap;

use nix::unistd::Pid;

use super::tree::Scope;
use crate::capture::{Forker, Hazard};
use crate::restart::error::Result;
use crate::restart::proc::Stat;
use crate::restart::state::maps::{self, Area};
use crate::sys::headroom::Headroom;
use crate::sys::ptrace::threads_of;

/// By default it has learnt nothing, and everything is looked up when it is asked for.
#[derive(Default)]
pub struct Rehearsal {
    areas: HashMap<Pid, Vec<Area>>,
    forkers: HashMap<Pid, Forker>,
    /// The limits on the job's memory.
    pub headroom: Option<Headroom>,
    /// How many of this process's cores the job leaves idle.
    pub spare_cores: usize,
    /// The threads that were running.
    pub busy: Vec<Pid>,
}

fn running_threads(pid: Pid) -> impl Iterator<Item = Pid> {
    let threads = threads_of(pid).unwrap_or_default().into_iter();
    threads.filter(|&tid| Stat::of(tid).is_ok_and(|stat| stat.is_running()))
}

/// Whether two listings show the same mapping, which may have grown or shrunk at one end.
fn is_same(then: &Area, now: &Area) -> bool {
    (then.span.start == now.span.start || then.span.end == now.span.end)
        && (then.protection, then.shared, then.inode, &then.path)
            == (now.protection, now.shared, now.inode, &now.path)
}

impl Rehearsal {
    pub fn of(scope: Scope) -> Self {
        let pids = scope.glance();
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let busy: Vec<_> = pids.iter().copied().flat_map(running_threads).collect();
        let mut rehearsal = Self {
            headroom: pids.first().copied().map(Headroom::of),
            spare_cores: cores.saturating_sub(busy.len()),
            busy,
            ..Self::default()
        };
        for pid in pids {
            rehearsal.forkers.extend(Forker::prepare(pid).map(|forker| (pid, forker)));
            rehearsal.areas.extend(maps::detailed(pid).map(|areas| (pid, areas)));
        }
        rehearsal
    }

    /// The mappings of a stopped process. Their flags may be a moment old.
    pub fn areas(&self, pid: Pid) -> Result<Vec<Area>> {
        if let Some(then) = self.areas.get(&pid) {
            let now = maps::outline(pid)?;
            if now.len() == then.len()
                && then.iter().zip(&now).all(|(then, now)| is_same(then, now))
            {
                let update = |(then, now): (&Area, Area)| Area {
                    flags: then.flags.clone(),
                    populated: true,
                    ..now
                };
                return Ok(then.iter().zip(now).map(update).collect());
            }
        }
        maps::detailed(pid)
    }

    pub fn forker(&mut self, pid: Pid) -> std::result::Result<Forker, Hazard> {
        self.forkers.remove(&pid).map_or_else(|| Forker::prepare(pid), Ok)
    }
}
