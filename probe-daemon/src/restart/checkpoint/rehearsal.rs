//! Learns, while the job still runs, what takes a walk over all its pages to learn.

use std::collections::HashMap;

use nix::unistd::Pid;

use super::tree::Scope;
use crate::capture::{Forker, Hazard};
use crate::restart::error::Result;
use crate::restart::state::maps::{self, Area};

/// By default it has learnt nothing, and everything is looked up when it is asked for.
#[derive(Default)]
pub struct Rehearsal {
    areas: HashMap<Pid, Vec<Area>>,
    forkers: HashMap<Pid, Forker>,
}

/// Whether two listings show the same mapping, which may have grown or shrunk at one end.
fn is_same(then: &Area, now: &Area) -> bool {
    (then.span.start == now.span.start || then.span.end == now.span.end)
        && (then.protection, then.shared, then.inode, &then.path)
            == (now.protection, now.shared, now.inode, &now.path)
}

impl Rehearsal {
    pub fn of(scope: Scope) -> Self {
        let mut rehearsal = Self::default();
        for pid in scope.glance() {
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
