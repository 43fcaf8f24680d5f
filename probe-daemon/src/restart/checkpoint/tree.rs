//! Finds the processes of a job and stops them all, parents first, so that none can start another unseen.

use std::time::Duration;

use nix::unistd::Pid;

use crate::model::{Address, Span};
use crate::restart::error::{JobError, Result};
use crate::restart::proc::{self, Stat};
use crate::restart::rebuild::Sign;
use crate::restart::state::identity::Role;
use crate::restart::state::maps;
use crate::sys::keeper::is_keeper;
use crate::sys::open_files::same_address_space;
use crate::sys::process_handle::ProcessHandle;
use crate::sys::ptrace::{PtraceError, Stop, Stopped, StoppedProcess};

/// A process with this in its environment is left out of checkpoints, with its descendants.
pub const OMIT_VARIABLE: &str = "PROBE_CHECKPOINT_OMIT";

const MOST_NUDGES: usize = 500;
const NUDGE: Duration = Duration::from_micros(20);
/// How long a process that has begun to exit may take to finish.
const EXIT_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// A process and its descendants.
    Tree(Pid),
    Process(Pid),
    Group(Pid),
    Session(Pid),
}

pub enum Found {
    Stopped(StoppedProcess),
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

fn is_omitted(pid: Pid) -> bool {
    let environment = proc::read(pid, "environ").unwrap_or_default();
    let marker = format!("{OMIT_VARIABLE}=");
    pid == Pid::this()
        || environment.split(|&byte| byte == 0).any(|entry| entry.starts_with(marker.as_bytes()))
}

/// The roots of a job that was restarted under `keeper`.
fn kept_by(keeper: Pid) -> Result<Vec<(Pid, Role)>> {
    let (second, mut others): (Vec<_>, _) =
        proc::children(keeper)?.into_iter().partition(|&pid| is_keeper(pid));
    let roots = match second.first() {
        Some(&second) => proc::children(second)?,
        None => others.drain(..others.len().min(1)).collect(),
    };
    let roots = roots.into_iter().map(|pid| (pid, Role::Root));
    Ok(roots.chain(others.into_iter().map(|pid| (pid, Role::Orphan))).collect())
}

impl Scope {
    fn id(self) -> Pid {
        let (Self::Tree(id) | Self::Process(id) | Self::Group(id) | Self::Session(id)) = self;
        id
    }

    fn holds(self, pid: Pid) -> bool {
        let is = |field, id: Pid| {
            Stat::of(pid).is_ok_and(|stat| stat.get(field) == i64::from(id.as_raw()))
        };
        match self {
            Self::Tree(_) => true,
            Self::Process(only) => pid == only,
            Self::Group(id) => is(Stat::GROUP, id),
            Self::Session(id) => is(Stat::SESSION, id),
        }
    }

    /// The processes of a group or session whose parents are outside it, oldest first.
    fn eldest(self) -> Result<Vec<(Pid, Role)>> {
        let all = proc::numbers_in("/proc")?.into_iter().map(Pid::from_raw);
        let facts = all.filter(|&pid| self.holds(pid) && !is_omitted(pid)).filter_map(|pid| {
            let stat = Stat::of(pid).ok().filter(|stat| !stat.is_zombie())?;
            Some((
                pid != self.id(),
                stat.get(Stat::START_TIME),
                pid,
                Pid::from_raw(stat.get(Stat::PARENT) as i32),
            ))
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
        if Sign::is_shown_by(pid) {
            return Err(JobError::unsupported(pid, "it is still being restarted, so try again"));
        }
        match [pid].into_iter().chain(proc::children(pid)?).find(|&pid| is_keeper(pid)) {
            Some(keeper) => Ok((kept_by(keeper)?, Self::Tree(keeper))),
            None => Ok((vec![(pid, Role::Root)], self)),
        }
    }
}

/// Lets a thread take the signal that it has already been handed, and leave the vDSO, which another
/// kernel replaces.
fn settle(mut thread: Stopped, vdso: Span) -> Result<Stopped> {
    for _ in 0..MOST_NUDGES {
        if matches!(thread.reason(), Stop::Signal(_)) {
            thread.interrupt_again()?;
            thread = thread.resume()?.wait()?;
        } else if thread.reason() == Stop::Interrupt
            && vdso.contains(Address(thread.registers()?.rip))
        {
            let running = thread.resume()?;
            std::thread::sleep(NUDGE);
            thread = running.stop()?;
        } else {
            break;
        }
    }
    Ok(thread)
}

fn seize(pid: Pid) -> Result<StoppedProcess> {
    loop {
        let mut process = StoppedProcess::seize(pid)?;
        let vdso =
            maps::outline(pid)?.into_iter().find(|area| area.path == "[vdso]").unwrap_or_default();
        for thread in std::mem::take(&mut process.threads) {
            match settle(thread, vdso.span) {
                Err(JobError::Ptrace(PtraceError::Gone(_))) => {}
                settled => process.threads.push(settled?),
            }
        }
        // A thread that ran on for a moment may have started another, or ended.
        let stat = Stat::of(pid)?;
        if stat.is_zombie() {
            return Err(PtraceError::Gone(pid).into());
        } else if stat.get(Stat::THREADS) == process.threads.len() as i64 {
            return Ok(process);
        }
    }
}

/// `None` for a process that has vanished, as those do whose parent ignores SIGCHLD.
fn stop(pid: Pid) -> Result<Option<Found>> {
    if is_omitted(pid) {
        return Ok(Some(Found::Omitted));
    }
    match seize(pid) {
        Err(JobError::Ptrace(PtraceError::Gone(_))) => {}
        stopped => return Ok(Some(Found::Stopped(stopped?))),
    }
    let ended = ProcessHandle::open(pid).map(|handle| handle.has_ended_within(Some(EXIT_PATIENCE)));
    match Stat::of(pid) {
        Err(_) => Ok(None),
        Ok(stat) if ended.unwrap_or(true) => {
            Ok(Some(Found::Ended(stat.get(Stat::EXIT_STATUS) as i32)))
        }
        Ok(_) => Err(JobError::unsupported(pid, "its main thread has ended before the others")),
    }
}

fn check_kinship(parent: Pid, child: Pid) -> Result<()> {
    if is_keeper(child) || Sign::is_shown_by(child) {
        let why = "it is a restart within the job; checkpoint it by its own process id";
        return Err(JobError::unsupported(parent, why));
    }
    if proc::link(parent, "ns/pid")? != proc::link(child, "ns/pid")? {
        return Err(JobError::unsupported(child, "it is in a PID namespace of its own"));
    }
    if same_address_space(parent, child).unwrap_or(false) {
        return Err(JobError::unsupported(child, "it shares all its memory with its parent"));
    }
    Ok(())
}

/// Parents come before their children.
pub fn freeze(scope: Scope) -> Result<Vec<Member>> {
    let gone = || JobError::from(PtraceError::Gone(scope.id()));
    let (roots, scope) = scope.roots()?;
    let mut members = Vec::new();
    for (pid, role) in roots {
        match stop(pid)? {
            Some(found @ Found::Stopped(_)) => members.push(Member { pid, role, found }),
            Some(Found::Omitted) if role == Role::Root => {
                return Err(JobError::unsupported(pid, "it was started with `cr_run --omit`"));
            }
            _ => {}
        }
    }
    members.first().filter(|first| first.role == Role::Root).ok_or_else(gone)?;
    let mut next = 0;
    while let Some(&Member { pid: parent, ref found, .. }) = members.get(next) {
        next += 1;
        let children =
            if matches!(found, Found::Stopped(_)) { proc::children(parent)? } else { Vec::new() };
        for pid in children.into_iter().filter(|&pid| scope.holds(pid)) {
            let Some(found) = stop(pid)? else { continue };
            if matches!(found, Found::Stopped(_)) {
                check_kinship(parent, pid)?;
            }
            members.push(Member { pid, role: Role::Child, found });
        }
    }
    Ok(members)
}
