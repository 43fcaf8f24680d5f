//! Makes a task for each process of the job, with its id, parent, group and session.

use std::collections::{BTreeSet, HashMap};

use super::namespaces::Namespaces;
use crate::restart::error::{JobError, Result};
use crate::restart::job::{Job, Life, Member};
use crate::restart::remote::{Tasks, attempt, call};
use crate::restart::state::identity::{Identity, Leadership, Role};
use crate::restart::state::open::RestoredTerminals;

/// Stands for the session or group of the restart itself, and as a parent for the namespace's init.
const OUTSIDE: i32 = 0;

pub struct Family<'a> {
    job: &'a Job,
    terminals: &'a RestoredTerminals,
    /// The sessions and groups of the job that are now the restart's own.
    outside_sessions: Vec<i32>,
    outside_groups: Vec<i32>,
    /// Each task's parent, unless that is the stand-in for the roots', and the session that it is in so far.
    parents: HashMap<i32, i32>,
    sessions: HashMap<i32, i32>,
    /// The session that a leader must start in, because descendants of it predate its own.
    births: HashMap<i32, i32>,
    /// For each such leader, a child that shares its memory and stays in that session.
    anchors: HashMap<i32, i32>,
    /// Those, and the tasks that stand in for leaders which had ended, each with its parent.
    stand_ins: Vec<(i32, i32)>,
    keeps_ids: bool,
    /// The image was not proved to restart, so a process that cannot have its session or group keeps its parent's.
    pub is_lenient: bool,
}

impl<'a> Family<'a> {
    /// The roots exist already.
    pub fn new(
        job: &'a Job,
        namespaces: &Namespaces,
        terminals: &'a RestoredTerminals,
        leadership: Leadership,
    ) -> Self {
        let roots =
            || job.members.iter().map(|member| member.identity).filter(|it| it.role == Role::Root);
        let outside = |tie: fn(&Identity) -> i32, is_kept: bool| {
            let is_led =
                |id: &i32| is_kept && job.members.iter().any(|member| member.identity.pid == *id);
            roots()
                .map(|root| tie(&root))
                .filter(|id| !is_led(id))
                .chain(roots().map(|root| root.parent))
                .collect()
        };
        let helper = namespaces.tasks.helper_id();
        let mut family = Self {
            job,
            terminals,
            outside_sessions: outside(|root| root.session, leadership.session),
            outside_groups: outside(
                |root| root.group,
                leadership.group || leadership.session && roots().any(|it| it.session == it.pid),
            ),
            parents: [(helper, OUTSIDE)].into(),
            sessions: roots()
                .map(|root| root.pid)
                .chain([helper])
                .map(|pid| (pid, OUTSIDE))
                .collect(),
            births: HashMap::new(),
            anchors: HashMap::new(),
            stand_ins: Vec::new(),
            keeps_ids: namespaces.keeps_ids,
            is_lenient: false,
        };
        family.births = family.find_births();
        family
    }

    fn find_births(&self) -> HashMap<i32, i32> {
        let identities = || self.job.members.iter().map(|member| member.identity);
        let by_id: HashMap<i32, Identity> = identities().map(|it| (it.pid, it)).collect();
        let parent =
            |it: &Identity| by_id.get(&it.parent).copied().filter(|_| it.role == Role::Child);
        let of_root = identities().next().map(|root| self.session_of(&root));
        let mut births = HashMap::new();
        for identity in identities().filter(|it| it.session != it.pid) {
            let session = self.session_of(&identity);
            let ancestors = || std::iter::successors(parent(&identity), parent);
            let between = || ancestors().take_while(|it| self.session_of(it) != session);
            if session == OUTSIDE
                || Some(session) == of_root
                || ancestors().nth(between().count()).is_some()
            {
                births.extend(
                    between().filter(|it| it.session == it.pid).map(|leader| (leader.pid, session)),
                );
            }
        }
        births
    }

    fn session_of(&self, identity: &Identity) -> i32 {
        if self.outside_sessions.contains(&identity.session) { OUTSIDE } else { identity.session }
    }

    fn is_member(&self, pid: i32) -> bool {
        self.job.members.iter().any(|member| member.identity.pid == pid)
    }

    fn found_session(&mut self, leader: i32, tasks: &mut Tasks) -> Result<()> {
        if self.births.contains_key(&leader) {
            let anchor = tasks.spare_id();
            self.add_stand_in((leader, leader), anchor, tasks)?;
            self.anchors.insert(leader, anchor);
        }
        call!(tasks.get(leader)?, SYS_setsid);
        self.sessions.insert(leader, leader);
        self.terminals.control(leader, tasks.get(leader)?)
    }

    fn add_stand_in(
        &mut self,
        (source, parent): (i32, i32),
        pid: i32,
        tasks: &mut Tasks,
    ) -> Result<()> {
        self.stand_ins.push((pid, parent));
        self.spawn((source, parent), (libc::CLONE_VM, libc::SIGCHLD), pid, tasks)
    }

    /// Has a member that led its session found it. It must have its memory by now, and no children yet.
    pub fn lead(&mut self, member: &Member, tasks: &mut Tasks) -> Result<()> {
        let pid = member.identity.pid;
        if self.session_of(&member.identity) == pid {
            self.found_session(pid, tasks)
        } else {
            Ok(())
        }
    }

    /// Clones `source` so that the child is `parent`'s, which must be `source`, its parent, or a further ancestor.
    fn spawn(
        &mut self,
        (source, parent): (i32, i32),
        (flags, signal): (i32, i32),
        pid: i32,
        tasks: &mut Tasks,
    ) -> Result<()> {
        let task = if source == parent {
            tasks.get(source)?.spawn(flags, signal, pid)?
        } else if self.parents.get(&source) == Some(&parent) {
            tasks.get(source)?.spawn(flags | libc::CLONE_PARENT, signal, pid)?
        } else {
            // The nearest subreaper adopts the child of a go-between that ends.
            let between = tasks.spare_id();
            let mut first =
                tasks.get(source)?.spawn(flags | libc::CLONE_VM, libc::SIGCHLD, between)?;
            let task = first.spawn(flags, signal, pid)?;
            tasks.add(between, first);
            let adopt = |tasks: &mut Tasks, on: bool| match parent {
                OUTSIDE => Ok(()),
                _ => Ok::<_, JobError>(
                    _ = call!(tasks.get(parent)?, SYS_prctl, libc::PR_SET_CHILD_SUBREAPER, on),
                ),
            };
            adopt(tasks, true)?;
            tasks.dismiss(between, Some(source))?;
            adopt(tasks, false)?;
            task
        };
        tasks.add(pid, task);
        self.parents.insert(pid, parent);
        self.sessions.insert(pid, self.sessions.get(&source).copied().unwrap_or(OUTSIDE));
        Ok(())
    }

    fn descends_from(&self, pid: i32, ancestor: i32) -> bool {
        ancestor == OUTSIDE
            || std::iter::successors(Some(pid), |pid| self.parents.get(pid).copied())
                .any(|it| it == ancestor)
    }

    /// The task itself or its anchor, whichever is in `session`.
    fn itself_in(&self, session: i32, pid: i32) -> Option<i32> {
        [pid]
            .into_iter()
            .chain(self.anchors.get(&pid).copied())
            .find(|it| self.sessions.get(it) == Some(&session))
    }

    /// A task in `session` that can give `parent` a child, if there is one or one can be had.
    fn source_in(
        &mut self,
        session: i32,
        (nearest, parent): (i32, i32),
        tasks: &mut Tasks,
    ) -> Result<Option<i32>> {
        if let Some(source) = self.itself_in(session, nearest) {
            return Ok(Some(source));
        } else if session != OUTSIDE
            && !self.sessions.contains_key(&session)
            && !self.is_member(session)
        {
            self.add_stand_in((nearest, parent), session, tasks)?;
            self.found_session(session, tasks)?;
        }
        let mut candidates = [session].into_iter().chain(self.sessions.keys().copied());
        Ok(candidates.find(|pid| {
            self.sessions.get(pid) == Some(&session) && self.descends_from(*pid, parent)
        }))
    }

    /// Makes the task of a member that is no root. Its parent and its source must have been made.
    pub fn create(&mut self, member: &Member, tasks: &mut Tasks) -> Result<()> {
        let (identity, cloning) = (member.identity, member.cloning);
        let (nearest, parent) = match identity.role {
            Role::Root => return Ok(()),
            Role::Child => (identity.parent, identity.parent),
            Role::Orphan => (tasks.helper_id(), OUTSIDE),
        };
        let session = self.births.get(&identity.pid).copied().unwrap_or(self.session_of(&identity));
        let source = match cloning.source {
            _ if session == identity.pid => Some(cloning.source.unwrap_or(nearest)),
            Some(source) => self.itself_in(session, source),
            None => self.source_in(session, (nearest, parent), tasks)?,
        };
        let source = source.or(self.is_lenient.then_some(nearest)).ok_or_else(|| {
            JobError::Unfit(format!(
                "its process {} cannot be put in session {session}",
                identity.pid
            ))
        })?;
        // One that is about to load a program needs no copy of its source's page tables.
        let loads_program = member.process().is_some() && !cloning.keeps_memory;
        let flags = cloning.shared | if loads_program { libc::CLONE_VM } else { 0 };
        self.spawn(
            (source, parent),
            (flags, cloning.exit_signal.unwrap_or(libc::SIGCHLD)),
            identity.pid,
            tasks,
        )
    }

    fn join_groups(&mut self, tasks: &mut Tasks) -> Result<()> {
        let identities = self.job.members.iter().map(|member| member.identity);
        let joining: Vec<_> = identities
            .filter(|it| it.group != OUTSIDE && !self.outside_groups.contains(&it.group))
            .collect();
        let mut founded = BTreeSet::new();
        for identity in joining.iter().filter(|it| founded.insert(it.group)) {
            let group = identity.group;
            if !self.sessions.contains_key(&group) {
                self.add_stand_in((identity.pid, identity.pid), group, tasks)?;
            }
            // A session's leader has its group already.
            let _ = attempt!(tasks.get(group)?, SYS_setpgid, 0, 0);
        }
        // A leader that has moved on leaves its group last, or the group would be gone.
        let (leaders, others): (Vec<_>, Vec<_>) =
            joining.iter().partition(|it| founded.contains(&it.pid));
        for identity in
            others.into_iter().chain(leaders).filter(|it: &&Identity| it.group != it.pid)
        {
            let joined = attempt!(tasks.get(identity.pid)?, SYS_setpgid, 0, identity.group);
            if joined.is_err() && identity.role != Role::Root && !self.is_lenient {
                return Err(JobError::Unfit(format!(
                    "its process {} cannot be put in group {}",
                    identity.pid, identity.group
                )));
            }
        }
        Ok(())
    }

    /// Once every task exists: forms the groups, and ends those that had ended.
    pub fn finish(mut self, tasks: &mut Tasks) -> Result<()> {
        for identity in self.job.members.iter().map(|member| member.identity) {
            // Without its old id, a process can still lead a group.
            if !self.keeps_ids
                && identity.group == identity.pid
                && !self.outside_groups.contains(&identity.group)
            {
                let _ = attempt!(tasks.get(identity.pid)?, SYS_setpgid, 0, 0);
            }
        }
        if self.keeps_ids {
            self.join_groups(tasks)?;
        }
        for (pid, parent) in self.stand_ins {
            tasks.dismiss(pid, Some(parent).filter(|&parent| parent != OUTSIDE))?;
        }
        self.job.members.iter().try_for_each(|member| match member.life {
            Life::Ended(status) => tasks.remove(member.identity.pid)?.end(status),
            Life::Alive(_) => Ok(()),
        })
    }
}
