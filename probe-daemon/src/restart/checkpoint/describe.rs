//! Gathers the kernel's state of a stopped job from the modules of `state`.

use std::collections::HashMap;
use std::os::fd::RawFd;
use std::time::SystemTime;

use nix::unistd::Pid;

use super::prescan::Prescan;
use super::stop::Frozen;
use super::tree::{self, Found};
use super::{Policy, cloning};
use crate::restart::error::{Doing, JobError, Result};
use crate::restart::ids::Ids;
use crate::restart::job::{Job, Life, Member, Process};
use crate::restart::marker::start_of;
use crate::restart::proc::{self, Fields};
use crate::restart::remote::Agent;
use crate::restart::state::attributes::Attributes;
use crate::restart::state::clocks::Clocks;
use crate::restart::state::contents::{FileSaver, Sources};
use crate::restart::state::cpu_time::{self, Earlier};
use crate::restart::state::descriptors::Descriptor;
use crate::restart::state::identity::Identity;
use crate::restart::state::layout::Layout;
use crate::restart::state::maps::Area;
use crate::restart::state::privileges::Privileges;
use crate::restart::state::signals::Signals;
use crate::restart::state::thread::{Thread, leave_restartable_sequence};
use crate::restart::state::timers::Timers;
use crate::restart::state::{cpu, open, system_v};
use crate::sys::open_files::compare_resource;
use crate::sys::ptrace::{Queue, RemoteMemory};

pub struct Described {
    pub job: Job,
    /// Where the contents of each of its saved files are.
    pub sources: Vec<Sources>,
    /// Its living processes, by the ids that this process sees.
    pub pids: Vec<Pid>,
    /// Its private memory and page tables, with what its processes share counted once.
    pub own_bytes: u64,
    /// Its TCP connections to itself.
    pub connections: Vec<(Pid, RawFd)>,
    /// The System V segments are read through it.
    _agent: Option<Agent>,
}

/// A restart gives every thread of a process the same of these.
fn check_thread(pid: Pid, tid: Pid, own: &Fields, main: &Fields) -> Result<()> {
    for flag in [libc::CLONE_FILES, libc::CLONE_FS] {
        if compare_resource(flag, pid, tid).doing("compare two threads")?.is_ne() {
            return Err(JobError::unsupported(
                pid,
                "a thread of it has descriptors or a working directory of its own",
            ));
        }
    }
    if Privileges::save(own) != Privileges::save(main) {
        return Err(JobError::unsupported(pid, "its threads differ in their privileges"));
    }
    Ok(())
}

struct Describer {
    saver: FileSaver,
    clocks: Clocks,
}

impl Describer {
    /// `statuses` are those of its threads.
    fn process(
        &mut self,
        frozen: &mut Frozen,
        statuses: &[Fields],
        areas: &[Area],
        descriptors: Vec<Descriptor>,
    ) -> Result<Process> {
        let Frozen { process: stopped, entrance, .. } = frozen;
        let (pid, status, suspended) =
            (stopped.threads[0].tid(), &statuses[0], stopped.is_suspended());
        let (memory, mut threads) = (RemoteMemory::without_descriptor(pid), Vec::new());
        for (thread, own) in stopped.threads.iter_mut().zip(statuses) {
            leave_restartable_sequence(thread, &memory)?;
            threads.push(Thread::save(thread, own, &memory)?);
            if thread.tid() != pid {
                check_thread(pid, thread.tid(), own, status)?;
                let mut inside = entrance.enter(thread)?;
                threads.last_mut().map_or(Ok(()), |saved| saved.save_inside(&mut inside))?;
                inside.finish()?;
            }
        }
        let mut main = entrance.enter(&mut stopped.threads[0])?;
        threads[0].save_inside(&mut main)?;
        let attributes = Attributes::save(pid, status, &mut self.saver, &mut main)?;
        let layout = Layout::save(pid, areas, &mut self.saver, &mut main)?;
        let mut signals = Signals::save(status, &mut main)?;
        // A timer that rings between these two steps rings twice in the restarted job; the other order would lose it.
        let timers = Timers::save(pid, &mut main)?;
        self.clocks = Clocks::save(&mut main)?;
        let earlier = Earlier::of(&main, layout.vdso.as_ref().and_then(|vdso| vdso.shim))?;
        let cpu_time = cpu_time::read(&mut main, libc::CLOCK_PROCESS_CPUTIME_ID)?
            + earlier.of_process(threads[0].tid);
        main.finish()?;
        signals.pending = stopped.threads[0].pending_signals(Queue::Process)?;
        for (saved, thread) in threads.iter_mut().zip(&stopped.threads) {
            saved.pending = thread.pending_signals(Queue::Thread)?;
            saved.cpu_time += earlier.of_thread(saved.tid);
        }
        Ok(Process {
            attributes,
            layout,
            descriptors,
            signals,
            timers,
            threads,
            suspended,
            cpu_time,
        })
    }
}

pub fn describe(
    found: &mut [tree::Member],
    prescan: &Prescan,
    (largest_embedded, policy): (u64, Policy),
    warnings: &mut Vec<String>,
) -> Result<Described> {
    let (mut ids, mut pids, mut statuses) = (Ids::default(), Vec::new(), Vec::new());
    for member in &mut *found {
        let pid = member.pid;
        let tids = member
            .frozen()
            .map_or(vec![pid], |it| it.process.threads.iter().map(|thread| thread.tid()).collect());
        let own = tids.into_iter().map(proc::status).collect::<Result<Vec<_>>>()?;
        own.iter().for_each(|status| ids.add(status));
        if member.frozen().is_some() {
            pids.push(pid);
            statuses.push(own);
        }
    }
    let areas = pids.iter().map(|&pid| prescan.areas(pid)).collect::<Result<Vec<_>>>()?;
    let mut clonings = cloning::find_sharing(&pids, &ids)?;
    let holders: Vec<open::Holder> = (0..pids.len())
        .map(|at| (pids[at], &areas[at][..], clonings[at].shared & libc::CLONE_FILES == 0))
        .collect();
    let mut saver = FileSaver::new(&pids, largest_embedded);
    let open::Saved { open, tables, connections } =
        open::save(&holders, &ids, &mut saver, policy.close_connections, warnings)?;
    let started = start_of(pids[0])[0].duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let mut ipc = system_v::Saver::new(&pids, &areas, started.as_secs() as i64)?;
    let system_v = ipc.save(&mut saver)?;
    if system_v.has_semaphores() {
        warnings.push("after a restart, SEM_UNDO will not undo what the job has done to its semaphores so far".into());
    }

    let mut describer = Describer { saver, clocks: Clocks::default() };
    let mut living = statuses.iter().zip(&areas).zip(tables).zip(clonings.drain(..));
    let (mut members, mut omitted) = (Vec::new(), HashMap::<i32, Vec<i32>>::new());
    for member in found {
        let identity = Identity::save(member.pid, member.role)?;
        let (life, cloning) = match (&mut member.found, living.by_ref()) {
            (Found::Stopped(frozen), living) => {
                let Some((((statuses, areas), table), cloning)) = living.next() else { break };
                (Life::Alive(Box::new(describer.process(frozen, statuses, areas, table)?)), cloning)
            }
            (&mut Found::Ended(status), _) => (Life::Ended(status), Default::default()),
            (Found::Omitted, _) => {
                omitted.entry(identity.parent).or_default().push(identity.pid);
                (Life::Ended(0), Default::default())
            }
        };
        members.push(Member { identity, life, cloning });
    }
    tell_of_exits(&mut members, &omitted);
    lift_suspension(&mut members);
    cloning::choose_templates(&mut members, &pids)?;

    let Describer { saver, clocks } = describer;
    let (files, sources, scratch) = saver.finish(warnings);
    let page_tables = statuses.iter().map(|own| own[0].number("VmPTE", 10) << 10);
    let own_bytes = areas.iter().flatten().map(Area::own_bytes).chain(page_tables).sum();
    let job = Job {
        cpu_features: cpu::save(),
        cpu_level: cpu::level_of(&pids),
        register_bytes: Some(cpu::register_bytes()),
        clocks,
        members,
        open,
        files,
        scratch,
        system_v,
    };
    let _agent = ipc.agent;
    Ok(Described { job, sources, pids, own_bytes, connections, _agent })
}

/// `omitted` has the children that each parent will find to have exited.
fn tell_of_exits(members: &mut [Member], omitted: &HashMap<i32, Vec<i32>>) {
    for member in members {
        if let Some((children, parent)) =
            omitted.get(&member.identity.pid).zip(member.process_mut())
        {
            children.iter().for_each(|&child| parent.signals.add_exit_of(child));
        }
    }
}

/// A job whose root was suspended was suspended as a whole, and is restarted in order to run.
fn lift_suspension(members: &mut [Member]) {
    if members.first().and_then(Member::process).is_some_and(|root| root.suspended) {
        members
            .iter_mut()
            .filter_map(Member::process_mut)
            .for_each(|process| process.suspended = false);
    }
}
