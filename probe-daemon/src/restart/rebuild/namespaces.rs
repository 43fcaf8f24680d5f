//! Starts the namespaces that a job is rebuilt in, and the first tasks in them.

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;

use nix::unistd::{Pid, geteuid};

use crate::restart::error::{Doing, JobError, Result};
use crate::restart::job::Job;
use crate::restart::proc;
use crate::restart::remote::{Channel, EmptyTask, Tasks};
use crate::restart::state::Context;
use crate::restart::state::identity::Role;
use crate::restart::state::open::Network;
use crate::sys::fault;
use crate::sys::namespace_init::{self, NamespaceInit, Plan};

/// What stands in the way of user namespaces, on the systems that restrict them.
const REMEDY: &str = "`probe doctor` says how to allow them";

pub struct Namespaces {
    /// They are dropped before the init.
    pub tasks: Tasks,
    pub init: NamespaceInit,
    /// False where namespaces are denied.
    pub keeps_ids: bool,
}

/// Why the job cannot do without namespaces, if it cannot.
fn need(job: &Job, further: i32) -> Option<&'static str> {
    if job.members.len() > 1 {
        Some("its processes know each other by their ids")
    } else if job.processes().any(|(_, process)| process.threads.len() > 1) {
        Some("its threads know each other by their ids")
    } else {
        (further != 0).then_some("it has IPC objects, or its ports are taken")
    }
}

/// Returns the init, and whether it is in namespaces.
fn start_init(
    job: &Job,
    plan: Plan,
    further: i32,
    context: &Context,
) -> Result<(NamespaceInit, bool)> {
    let clock_offsets = job.clocks.offsets()?;
    let with = |user| {
        let namespaces =
            Some(namespace_init::Namespaces { user, clock_offsets: clock_offsets.clone() });
        match fault::without("namespaces") {
            true => Err(nix::Error::EPERM.into()),
            false => NamespaceInit::start_with(&Plan { namespaces, ..plan }, further),
        }
    };
    let denied = match with(!geteuid().is_root()).or_else(|_| with(true)) {
        Ok(init) => return Ok((init, true)),
        Err(error) => format!("namespaces are denied here ({error}; {REMEDY})"),
    };
    let backwards = job.clocks.are_ahead()?.then_some("its clock would go backwards");
    if let Some(need) = need(job, further).or(backwards) {
        return Err(JobError::Unfit(format!("it needs namespaces, since {need}, but {denied}")));
    }
    context
        .events
        .notice(format!("{denied}: the job gets a new process id, and its clocks jump ahead"));
    Ok((NamespaceInit::start(&plan).doing("start a process")?, false))
}

/// The tasks under an init, in the order of their making.
fn tasks_under(init: Pid) -> Result<Vec<Pid>> {
    let mut tasks = Vec::new();
    for child in proc::children(init)? {
        tasks.extend(if namespace_init::is_keeper(child) {
            tasks_under(child)?
        } else {
            vec![child]
        });
    }
    Ok(tasks)
}

impl Namespaces {
    /// Returns once there is a task for each of the job's roots, and a helper.
    pub fn start(job: &Job, network: Network, context: &Context) -> Result<Self> {
        let identities = || job.members.iter().map(|member| member.identity);
        let threads = job
            .processes()
            .flat_map(|(_, process)| process.threads.iter().map(|thread| thread.tid));
        let mut tasks = Tasks::new(
            identities()
                .flat_map(|it| [it.pid, it.parent, it.group, it.session])
                .chain(threads)
                .collect(),
        );
        let roots: Vec<i32> =
            identities().filter(|it| it.role == Role::Root).map(|it| it.pid).collect();
        let (sender, receiver) = UnixDatagram::pair().doing("make a pair of sockets")?;
        let (helper, parent) =
            ([tasks.helper_id()], identities().next().map_or(0, |first| first.parent));
        let channel = Channel { sender: sender.into(), fd: receiver.as_raw_fd() };
        let plan = Plan {
            namespaces: None,
            parent,
            roots: &roots,
            orphans: &helper,
            inherited: &[channel.fd],
        };
        let has_ipc = !job.system_v.is_empty() || job.open.has_message_queues();
        let further = if has_ipc { libc::CLONE_NEWIPC } else { 0 }
            | if network == Network::Own { libc::CLONE_NEWNET } else { 0 };

        let (init, keeps_ids) = start_init(job, plan, further, context)?;
        if keeps_ids && !init.has_own_clocks {
            if job.clocks.are_ahead()? {
                let why = "its clock would go backwards, and this kernel has no time namespaces; \
                           restart on a node that has been up for longer";
                return Err(JobError::Unfit(why.into()));
            }
            context.events.notice(
                "this kernel has no time namespaces, so the job's clocks jump ahead".into(),
            );
        }
        if !init.has_own_proc {
            context.events.notice(
                "a new /proc is denied here: the job must use /proc/self, not its process id"
                    .into(),
            );
        }
        tasks.root = (keeps_ids && init.has_own_proc).then(|| proc::in_root(init.pid(), "/"));
        let mut namespaces = Self { tasks, init, keeps_ids };
        for (pid, in_order) in
            tasks_under(namespaces.init.pid())?.into_iter().zip(helper.into_iter().chain(roots))
        {
            let id = if keeps_ids { proc::status(pid)?.own_id("NSpid") } else { in_order };
            namespaces.tasks.add(id, EmptyTask::seize(pid, Some(channel.clone()))?);
        }
        network.prepare(namespaces.tasks.helper()?)?;
        Ok(namespaces)
    }
}
