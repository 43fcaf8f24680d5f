//! Makes a blank for each process of the job, with its id, parent, group and session.

use std::collections::BTreeMap;
use std::os::fd::RawFd;
use std::time::Duration;

use nix::unistd::{Pid, geteuid};

use super::{Blank, RestartOptions};
use crate::events::Subscriber;
use crate::restart::error::{Doing, JobError, Result};
use crate::restart::job::{Job, Life};
use crate::restart::proc::{self, Fields};
use crate::restart::state::identity::Role;
use crate::sys::fault;
use crate::sys::keeper::{self, Keeper, Namespaces, Plan};
use crate::sys::process_handle::ProcessHandle;

/// How long a process that was told to exit may take.
const EXIT_PATIENCE: Duration = Duration::from_secs(30);

pub struct Family {
    /// The living processes, by their saved ids. They are dropped before the keeper.
    pub blanks: BTreeMap<i32, Blank>,
    pub keeper: Keeper,
    /// Process ids and clocks are kept.
    pub in_namespaces: bool,
}

pub fn ids_with(job: &Job, role: Role) -> Vec<i32> {
    let identities = job.members.iter().map(|member| member.identity);
    identities.filter(|identity| identity.role == role).map(|identity| identity.pid).collect()
}

/// Why the job cannot do without namespaces, if it cannot.
fn need_for_namespaces(job: &Job) -> Result<Option<&'static str>> {
    Ok(if job.members.len() > 1 {
        Some("its processes know each other by their ids")
    } else if job.processes().any(|(_, process)| process.threads.len() > 1) {
        Some("its threads know each other by their ids")
    } else {
        job.clocks.are_ahead()?.then_some("its clock would go backwards")
    })
}

fn start_keeper(job: &Job, inherited: &[RawFd], events: &dyn Subscriber) -> Result<(Keeper, bool)> {
    let (roots, orphans) = (&ids_with(job, Role::Root), &ids_with(job, Role::Orphan));
    let parent = job.members.first().map_or(0, |member| member.identity.parent);
    let start = |namespaces| Keeper::start(&Plan { namespaces, parent, roots, orphans, inherited });
    let clock_offsets = job.clocks.offsets()?;
    let with = |user| match fault::without("namespaces") {
        true => Err(nix::Error::EPERM.into()),
        false => start(Some(Namespaces { user, clock_offsets: clock_offsets.clone() })),
    };
    let denied = match with(!geteuid().is_root()).or_else(|_| with(true)) {
        Ok(keeper) => return Ok((keeper, true)),
        Err(error) => {
            format!("namespaces are denied here ({error}; see the sysctl user.max_user_namespaces)")
        }
    };
    if let Some(need) = need_for_namespaces(job)? {
        return Err(JobError::Unfit(format!("it needs namespaces, since {need}, but {denied}")));
    }
    events.notice(format!("{denied}: the job gets a new process id, and its clocks jump ahead"));
    Ok((start(None).doing("start a process")?, false))
}

/// The blanks under a keeper, in the order of their making.
fn blanks_under(keeper: Pid) -> Result<Vec<Pid>> {
    let mut blanks = Vec::new();
    for child in proc::children(keeper)? {
        if keeper::is_keeper(child) {
            blanks.extend(blanks_under(child)?);
        } else {
            blanks.push(child);
        }
    }
    Ok(blanks)
}

impl Family {
    pub fn found(
        job: &Job,
        inherited: &[RawFd],
        options: &RestartOptions,
        events: &dyn Subscriber,
    ) -> Result<Self> {
        let (keeper, in_namespaces) = start_keeper(job, inherited, events)?;
        if !keeper.has_own_proc {
            events.notice(
                "a new /proc is denied here: the job must use /proc/self, not its process id"
                    .into(),
            );
        }
        let mut family = Self { blanks: BTreeMap::new(), keeper, in_namespaces };
        for pid in blanks_under(family.keeper.pid())? {
            let only =
                job.members.first().filter(|_| !in_namespaces).map(|member| member.identity.pid);
            family
                .blanks
                .insert(only.unwrap_or(Fields::status(pid)?.own_id("NSpid")), Blank::seize(pid)?);
        }
        for identity in job.members.iter().map(|member| member.identity) {
            if identity.role == Role::Child {
                let child = family.get(identity.parent)?.fork(identity.pid)?;
                family.blanks.insert(identity.pid, child);
            }
            identity.lead(family.get(identity.pid)?, options.leadership)?;
        }
        for member in job.members.iter().filter(|_| in_namespaces) {
            member.identity.join_group(family.get(member.identity.pid)?)?;
        }
        family.end_the_ended(job).map(|()| family)
    }

    pub fn get(&mut self, pid: i32) -> Result<&mut Blank> {
        self.blanks
            .get_mut(&pid)
            .ok_or_else(|| JobError::Unfit(format!("the image lacks process {pid}")))
    }

    fn end_the_ended(&mut self, job: &Job) -> Result<()> {
        for member in &job.members {
            if let Life::Ended(status) = member.life
                && let Some(blank) = self.blanks.remove(&member.identity.pid)
            {
                let handle = ProcessHandle::open(blank.tid()).doing("watch a process")?;
                blank.end(status)?;
                handle.has_ended_within(Some(EXIT_PATIENCE));
            }
        }
        Ok(())
    }
}
