//! Learns, while the job still runs, what is slow to learn or cannot be seen once it has stopped.

use std::collections::HashMap;

use nix::unistd::Pid;

use super::orphans::Elders;
use super::tree::Scope;
use crate::capture::{Forker, Hazard, Injection};
use crate::restart::error::Result;
use crate::restart::proc;
use crate::restart::state::maps::{self, Area};
use crate::sys::headroom::Headroom;
use crate::sys::ptrace::threads_of;

/// By default it has learnt nothing, and everything is looked up when it is asked for.
#[derive(Default)]
pub struct Prescan {
    areas: HashMap<Pid, Vec<Area>>,
    injections: HashMap<Pid, Injection>,
    forkers: HashMap<Pid, Forker>,
    pub elders: Elders,
    /// The limits on the job's memory.
    pub headroom: Option<Headroom>,
    /// How many of this process's cores the job leaves idle.
    pub spare_cores: usize,
    /// The threads that were running.
    pub busy: Vec<Pid>,
}

fn running_threads(pid: Pid) -> impl Iterator<Item = Pid> {
    let threads = threads_of(pid).unwrap_or_default().into_iter();
    threads.filter(|&tid| proc::stat(tid).is_ok_and(|stat| stat.state == 'R'))
}

/// Whether two listings show the same mapping, which may have grown or shrunk at one end.
fn is_same(then: &Area, now: &Area) -> bool {
    (then.span.start == now.span.start || then.span.end == now.span.end)
        && (then.protection, then.shared, then.file, &then.path)
            == (now.protection, now.shared, now.file, &now.path)
}

impl Prescan {
    pub fn of(scope: Scope) -> Self {
        let pids = scope.glance();
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let busy: Vec<_> = pids.iter().copied().flat_map(running_threads).collect();
        let mut prescan = Self {
            headroom: pids.first().copied().map(Headroom::of),
            spare_cores: cores.saturating_sub(busy.len()),
            busy,
            elders: pids.first().copied().map(Elders::of).unwrap_or_default(),
            ..Self::default()
        };
        for pid in pids {
            prescan.forkers.extend(Forker::prepare(pid).map(|forker| (pid, forker)));
            prescan.injections.extend(Injection::prepare(pid).map(|injection| (pid, injection)));
            prescan.areas.extend(maps::detailed(pid).map(|areas| (pid, areas)));
        }
        prescan
    }

    /// The mappings of a stopped process. Their flags and sizes may be a moment old.
    pub fn areas(&self, pid: Pid) -> Result<Vec<Area>> {
        if let Some(then) = self.areas.get(&pid) {
            let now = maps::outline(pid)?;
            if now.len() == then.len()
                && then.iter().zip(&now).all(|(then, now)| is_same(then, now))
            {
                let update = |(then, now): (&Area, Area)| Area {
                    span: now.span,
                    offset: now.offset,
                    populated: true,
                    ..then.clone()
                };
                return Ok(then.iter().zip(now).map(update).collect());
            }
        }
        maps::detailed(pid)
    }

    pub fn injection(&mut self, pid: Pid) -> std::result::Result<Injection, Hazard> {
        self.injections.remove(&pid).map_or_else(|| Injection::prepare(pid), Ok)
    }

    pub fn forker(&mut self, pid: Pid) -> std::result::Result<Forker, Hazard> {
        self.forkers.remove(&pid).map_or_else(|| Forker::prepare(pid), Ok)
    }
}
