//! Finds the processes of a job and stops them all, parents first, so that none can start another unseen.

use std::collections::HashSet;
use std::time::Duration;

use nix::unistd::Pid;

use super::orphans;
use super::prescan::Prescan;
use super::stop::{self, Frozen};
use crate::restart::error::{JobError, Result};
use crate::restart::proc;
use crate::restart::rebuilding::Rebuilding;
use crate::restart::state::identity::Role;
use crate::sys::namespace_init::is_keeper;
use crate::sys::open_files::same_address_space;
use crate::sys::ptrace::PtraceError;

/// A process with this in its environment is left out of checkpoints, with its descendants.
pub const OMIT_VARIABLE: &str = "PROBE_CHECKPOINT_OMIT";

/// How long a process that has begun to exit may take to finish.
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);
/// A restart puts all the job's processes in one namespace of each of these kinds.
const NAMESPACES: [(&str, &str); 5] =
    [("pid", "PID"), ("mnt", "mount"), ("net", "network"), ("ipc", "IPC"), ("uts", "host-name")];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// A process and its descendants.
    Tree(Pid),
    Process(Pid),
    Group(Pid),
    Session(Pid),
}

pub enum Found {
    Stopped(Frozen),
    /// With this wait status.
    Ended(i32),
    /// It is this process, or has asked to be left out. Its parent is told that it exited with status 0.
    Omitted,
}

pub struct Member {
    pub pid: Pid,
    pub role: Role,
    pub found: Found,
}

impl Member {
    pub fn frozen(&mut self) -> Option<&mut Frozen> {
        if let Found::Stopped(frozen) = &mut self.found { Some(frozen) } else { None }
    }
}

fn is_omitted(pid: Pid) -> bool {
    pid == Pid::this() || proc::variable(pid, OMIT_VARIABLE).is_some()
}

/// The roots of a job that was restarted under `keeper`.
fn kept_by(keeper: Pid) -> Result<Vec<(Pid, Role)>> {
    let (second, mut others): (Vec<_>, _) = proc::children(keeper)?
        .into_iter()
        .filter(|&pid| !orphans::is_snapshot(pid))
        .partition(|&pid| is_keeper(pid));
    let roots = match second.first() {
        Some(&second) => proc::children(second)?,
        None => others.drain(..others.len().min(1)).collect(),
    };
    let roots = roots.into_iter().map(|pid| (pid, Role::Root));
    Ok(roots.chain(others.into_iter().map(|pid| (pid, Role::Orphan))).collect())
}

impl Scope {
    pub(super) fn id(self) -> Pid {
        let (Self::Tree(id) | Self::Process(id) | Self::Group(id) | Self::Session(id)) = self;
        id
    }

    fn holds(self, pid: Pid) -> bool {
        match self {
            Self::Tree(_) => true,
            Self::Process(only) => pid == only,
            Self::Group(id) => proc::stat(pid).is_ok_and(|stat| stat.pgrp == id.as_raw()),
            Self::Session(id) => proc::stat(pid).is_ok_and(|stat| stat.session == id.as_raw()),
        }
    }

    /// The processes of a group or session whose parents are outside it, oldest first.
    fn eldest(self) -> Result<Vec<(Pid, Role)>> {
        let all = proc::numbers_in("/proc")?.into_iter().map(Pid::from_raw);
        let facts = all
            .filter(|&pid| self.holds(pid) && !is_omitted(pid) && !orphans::is_snapshot(pid))
            .filter_map(|pid| {
                let stat = proc::stat(pid).ok().filter(|stat| stat.state != 'Z')?;
                Some((pid != self.id(), stat.starttime, pid, Pid::from_raw(stat.ppid)))
            });
        let mut eldest: Vec<_> = facts.filter(|&(.., parent)| !self.holds(parent)).collect();
        eldest.sort();
        let role = |parent| if parent == eldest[0].3 { Role::Root } else { Role::Orphan };
        Ok(eldest.iter().map(|&(.., pid, parent)| (pid, role(parent))).collect())
    }

    /// The processes as they are now, which is no promise of what a freeze will find.
    pub(super) fn glance(self) -> Vec<Pid> {
        let Ok((roots, scope)) = self.roots() else { return Vec::new() };
        let (mut waiting, mut seen): (Vec<_>, _) =
            (roots.into_iter().map(|(pid, _)| pid).collect(), Vec::new());
        while let Some(pid) = waiting.pop() {
            if scope.holds(pid) && !is_omitted(pid) {
                waiting.extend(proc::children(pid).unwrap_or_default());
                seen.push(pid);
            }
        }
        seen
    }

    /// Where to start, and the scope from there. The id of a restart stands for the job that it restarted.
    fn roots(self) -> Result<(Vec<(Pid, Role)>, Self)> {
        let (Self::Tree(pid) | Self::Process(pid)) = self else {
            return Ok((self.eldest()?, self));
        };
        if Rebuilding::is_announced_by(pid) {
            return Err(JobError::busy(pid, "it is still being restarted"));
        }
        match [pid].into_iter().chain(proc::children(pid)?).find(|&pid| is_keeper(pid)) {
            Some(keeper) => Ok((kept_by(keeper)?, Self::Tree(keeper))),
            None => Ok((vec![(pid, Role::Root)], self)),
        }
    }
}

/// `None` for a process that has vanished, as those do whose parent ignores SIGCHLD.
fn stop(pid: Pid, prescan: &mut Prescan) -> Result<Option<Found>> {
    if is_omitted(pid) {
        return Ok(Some(Found::Omitted));
    }
    match stop::seize(pid, prescan.injection(pid)) {
        Err(JobError::Ptrace(PtraceError::Gone(_))) => {}
        stopped => return Ok(Some(Found::Stopped(stopped?))),
    }
    let started = std::time::Instant::now();
    while started.elapsed() < EXIT_TIMEOUT {
        match proc::stat(pid) {
            Err(_) => return Ok(None),
            Ok(stat) if stat.state == 'Z' && stat.num_threads <= 1 => {
                return Ok(Some(Found::Ended(stat.exit_code.unwrap_or(0))));
            }
            Ok(_) => std::thread::sleep(Duration::from_micros(200)),
        }
    }
    Err(JobError::unsupported(pid, "its main thread has ended before the others"))
}

fn check_kinship(parent: Pid, child: Pid) -> Result<()> {
    if is_keeper(child) || Rebuilding::is_announced_by(child) {
        let why = "it is a restart within the job; checkpoint it by its own process id";
        return Err(JobError::unsupported(parent, why));
    }
    if let Some((_, name)) =
        NAMESPACES.iter().find(|(kind, _)| !proc::shares_namespace(parent, child, kind))
    {
        return Err(JobError::unsupported(
            child,
            format_args!("it is in a {name} namespace of its own"),
        ));
    }
    if same_address_space(parent, child).unwrap_or(false) {
        return Err(JobError::unsupported(child, "it shares all its memory with its parent"));
    }
    Ok(())
}

/// Stops the descendants of the members from `next` on.
fn descend(
    members: &mut Vec<Member>,
    mut next: usize,
    scope: Scope,
    prescan: &mut Prescan,
) -> Result<()> {
    while let Some(member) = members.get_mut(next) {
        next += 1;
        let parent = member.pid;
        let children = if member.frozen().is_some() { proc::children(parent)? } else { Vec::new() };
        for pid in
            children.into_iter().filter(|&pid| scope.holds(pid) && !orphans::is_snapshot(pid))
        {
            let Some(found) = stop(pid, prescan)? else { continue };
            if matches!(found, Found::Stopped(_)) {
                check_kinship(parent, pid)?;
            }
            members.push(Member { pid, role: Role::Child, found });
        }
    }
    Ok(())
}

/// Parents come before their children.
pub fn freeze(
    asked: Scope,
    prescan: &mut Prescan,
    warnings: &mut Vec<String>,
) -> Result<Vec<Member>> {
    let (mut tops, scope) = asked.roots()?;
    let (mut members, mut seen, mut uncertain) = (Vec::<Member>::new(), HashSet::new(), Vec::new());
    // Until its parent is stopped, any process can become an orphan.
    while !tops.is_empty() {
        let first = members.len();
        for (pid, role) in tops {
            seen.insert(pid);
            match stop(pid, prescan)? {
                Some(found @ Found::Stopped(_)) => {
                    members.first().map_or(Ok(()), |first| check_kinship(first.pid, pid))?;
                    members.push(Member { pid, role, found });
                }
                Some(Found::Omitted) if role == Role::Root => {
                    return Err(JobError::unsupported(pid, "it was started with `cr_run --omit`"));
                }
                _ => {}
            }
        }
        let Some(root) =
            members.first().filter(|first| first.role == Role::Root).map(|first| first.pid)
        else {
            break;
        };
        descend(&mut members, first, scope, prescan)?;
        seen.extend(members[first..].iter().map(|member| member.pid));
        let found = match scope {
            Scope::Tree(pid) if pid == root => {
                orphans::find(root, &seen, &mut prescan.elders, &mut uncertain)?
            }
            _ => asked
                .roots()?
                .0
                .into_iter()
                .map(|(pid, _)| pid)
                .filter(|pid| !seen.contains(pid))
                .collect(),
        };
        tops = found.into_iter().map(|pid| (pid, Role::Orphan)).collect();
    }
    members
        .first()
        .filter(|first| first.role == Role::Root)
        .ok_or(PtraceError::Gone(asked.id()))?;
    warnings.extend(uncertain.into_iter().map(|pid| {
        let name = proc::name(pid).unwrap_or_default();
        format!(
            "PID {pid} ({}) has lost its parent and shares the job's files, but is left out; \
             if the job started it, start the job under cr_run",
            name.display()
        )
    }));
    Ok(members)
}
