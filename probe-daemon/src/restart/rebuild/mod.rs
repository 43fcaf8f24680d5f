//! Rebuilds a job from its image.
//!
//! This process starts an empty task for each of the job's processes, in new PID and time namespaces, and gives
//! each its state by making system calls in it through ptrace, which needs no privileges. Nothing of the job runs,
//! and no file that exists changes, until the whole image has proved sound.

mod family;
mod memory;
mod namespaces;
mod process;

use std::collections::HashMap;
use std::process::ExitStatus;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use self::family::Family;
use self::memory::Destinations;
use self::namespaces::Namespaces;
use self::process::Circumstances;
use super::error::{Doing, JobError, Result};
use super::format::{Loader, Reader};
use super::job::{Job, Member};
use super::paths::Relocation;
use super::proc;
use super::rebuilding::Rebuilding;
use super::remote::{Tasks, WorkArea};
use super::state::contents::RestoredFiles;
use super::state::descriptors::Installer;
use super::state::identity::{Leadership, Role};
use super::state::open::{Materials, Network, RestoredTerminals};
use super::state::{Context, cpu};
use crate::events::Subscriber;
use crate::sys::namespace_init::NamespaceInit;

#[derive(Debug, Clone, Default)]
pub struct RestartOptions {
    pub relocations: Vec<Relocation>,
    pub leadership: Leadership,
    /// Restart even on a processor that lacks features of the first.
    pub ignore_cpu: bool,
}

/// A job that has been rebuilt, and has yet to run. Dropping it discards it.
pub struct Ready {
    tasks: Tasks,
    /// Each process's id in the job and outside it, and whether job control had stopped it. Parents come first.
    processes: Vec<(i32, Pid, bool)>,
    reads_standard_input: bool,
    job: Restarted,
    _rebuilding: Rebuilding,
}

/// A running job. It is killed if it is dropped, or if the thread that restarted it ends.
pub struct Restarted {
    init: NamespaceInit,
    root: Pid,
}

/// How much of an image there is to check.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Extent {
    Whole,
    /// Only the job's description, of an image whose pages are yet to be written.
    Description,
}

/// The pages of an image, if it has them.
struct Pages {
    loader: Option<Loader>,
    has_sections: bool,
}

impl Pages {
    fn section(&mut self, to: &Destinations) -> Result<()> {
        let loader = self.loader.as_mut().filter(|_| self.has_sections);
        loader.map_or(Ok(()), |loader| {
            loader.section(|space, first, run| to.store(space, first, run))
        })
    }

    fn rest(self, to: &Destinations) -> Result<()> {
        self.loader.map_or(Ok(()), |loader| {
            loader.rest(|space, first, run| to.store(space, first, run)).map(drop)
        })
    }
}

fn check_machine(
    job: &Job,
    options: &RestartOptions,
    here: Circumstances,
    context: &Context,
) -> Result<()> {
    if !options.ignore_cpu {
        cpu::check(&job.cpu_features, job.cpu_level)?
            .into_iter()
            .for_each(|text| context.events.notice(text));
    }
    let frame_bytes = here.has_more_registers.then(cpu::signal_frame_bytes);
    job.processes().enumerate().try_for_each(|(index, (_, process))| {
        process.attributes.privileges.check(index == 0)?;
        process.threads.first().ok_or_else(|| JobError::lacking("a thread"))?;
        process.threads.iter().try_for_each(|thread| thread.check(frame_bytes))
    })
}

/// Makes every process with its memory. Each is filled before any is forked from it, so that they share its pages.
fn create_processes<'a>(
    job: &'a Job,
    (mut family, tasks): (Family, &mut Tasks),
    (mut pages, destinations): (Pages, &mut Destinations<'a>),
    area: WorkArea,
    context: &Context,
) -> Result<()> {
    family.is_lenient = !pages.has_sections;
    pages.section(destinations)?;
    destinations.files.publish()?;
    let by_id: HashMap<i32, &Member> =
        job.members.iter().map(|member| (member.identity.pid, member)).collect();
    for member in &job.members {
        family.create(member, tasks)?;
        if let (Some(process), pid) = (member.process(), member.identity.pid) {
            let template =
                member.cloning.template().and_then(|template| by_id.get(&template)?.process());
            let space = process::lay_out(
                (process, template),
                tasks.get(pid)?,
                (&destinations.files, area),
                context,
            )?;
            destinations.spaces.insert(pid, space);
            pages.section(destinations)?;
            destinations.spaces[&pid].discard(tasks.get(pid)?)?;
        }
        family.lead(member, tasks)?;
    }
    pages.rest(destinations)?;
    family.finish(tasks)
}

fn rebuild(
    job: &Job,
    pages: Pages,
    options: &RestartOptions,
    context: &Context,
) -> Result<Namespaces> {
    let used: Vec<_> = job.processes().flat_map(|(_, process)| process.layout.spans()).collect();
    let has_more_registers = cpu::may_have_more_registers(job);
    let mut here =
        Circumstances { area: WorkArea::clear_of(&used)?, keeps_ids: true, has_more_registers };
    check_machine(job, options, here, context)?;
    // A job's descriptors may have any number below the hard limit.
    crate::sys::descriptor::allow_many();
    let network = Network::choose(&job.open, context);
    let mut namespaces = Namespaces::start(job, network, context)?;
    here.keeps_ids = namespaces.keeps_ids;
    for entry in job.scratch.iter().filter(|_| !context.trial) {
        let path = context.place(&entry.path);
        entry.restore(&path).doing(format_args!("make {} again", path.display()))?;
    }
    let segments = job.system_v.restore(namespaces.tasks.helper()?)?;
    let files = RestoredFiles::create(&job.files, segments, context)?;
    let terminals = RestoredTerminals::create(&job.open, &mut namespaces.tasks, context)?;
    let family = Family::new(job, &namespaces, &terminals, options.leadership);
    let (tasks, mut destinations) = (
        &mut namespaces.tasks,
        Destinations { spaces: HashMap::new(), files, trial: context.trial },
    );
    create_processes(job, (family, tasks), (pages, &mut destinations), here.area, context)?;
    job.system_v.finish(tasks.helper()?)?;

    let each = || job.processes().map(|(member, process)| (member.identity.pid, process));
    for (pid, process) in each() {
        let guards =
            destinations.spaces.remove(&pid).map(|space| space.guards()).unwrap_or_default();
        process::prepare(process, tasks.get(pid)?, &guards, here, context)?;
        process.threads.iter().skip(1).try_for_each(|thread| tasks.add_thread(pid, thread.tid))?;
    }
    let owners =
        job.processes().filter(|(member, _)| member.cloning.shared & libc::CLONE_FILES == 0);
    let tables: Vec<_> =
        owners.map(|(member, process)| (member.identity.pid, &process.descriptors[..])).collect();
    let mut installer = Installer::new(tasks, &tables)?;
    job.open.restore(
        &mut installer,
        Materials { files: &destinations.files, terminals, network },
        context,
    )?;
    tables.iter().try_for_each(|&(pid, _)| installer.tasks.get(pid)?.close_channel())?;
    for (pid, process) in each() {
        if !context.trial {
            process::lock(process, installer.tasks.get(pid)?, false)?;
        }
        process::finish(process, installer.tasks.threads(pid)?, here, context)?;
    }

    destinations.files.commit()?;
    drop(destinations);
    if !context.trial {
        job.open.cut_back(context)?;
        each().try_for_each(|(pid, process)| {
            process::lock(process, installer.tasks.get(pid)?, true)
        })?;
    }
    job.open.finish(&mut installer)?;
    tasks.dismiss(tasks.helper_id(), None)?;
    each().try_for_each(|(pid, process)| process::load(process, tasks.threads(pid)?))?;
    Ok(namespaces)
}

pub fn restart(image: Reader, options: &RestartOptions, events: &dyn Subscriber) -> Result<Ready> {
    let _rebuilding = Rebuilding::announce();
    let job = Job::of(&image)?;
    let root = job
        .members
        .iter()
        .rfind(|member| member.identity.role == Role::Root)
        .ok_or_else(|| JobError::lacking("a process"))?;
    let context = Context::new(&options.relocations, false, events);
    let pages = Pages { has_sections: image.has_sections(), loader: Some(Loader::new(image)) };
    let Namespaces { tasks, init, .. } = rebuild(&job, pages, options, &context)?;
    let processes = job.processes().map(|(member, process)| {
        Ok((member.identity.pid, tasks.outer_id(member.identity.pid)?, process.suspended))
    });
    Ok(Ready {
        processes: processes.collect::<Result<_>>()?,
        reads_standard_input: job.open.reads_standard_input(),
        job: Restarted { init, root: tasks.outer_id(root.identity.pid)? },
        tasks,
        _rebuilding,
    })
}

/// Proves that the image restarts, for this user on this machine. The job is rebuilt in namespaces that are then
/// thrown away. None of its code runs, no file changes, and its pages are checked but not kept.
pub(crate) fn check(
    image: Reader,
    extent: Extent,
    options: &RestartOptions,
    events: &dyn Subscriber,
) -> Result<()> {
    let job = Job::of(&image)?;
    let mut context = Context::new(&options.relocations, true, events);
    let folders =
        job.scratch.iter().map(|entry| context.place(&entry.path)).filter(|path| !path.exists());
    context.unmade =
        job.files.iter().flat_map(|file| file.missing_names(&context)).chain(folders).collect();
    let pages = Pages {
        has_sections: image.has_sections(),
        loader: (extent == Extent::Whole).then(|| Loader::new(image)),
    };
    rebuild(&job, pages, options, &context).map(drop)
}

impl Ready {
    /// The process whose exit status is the job's, by its id outside the job.
    pub fn root(&self) -> Pid {
        self.job.root
    }

    /// The processes, by their ids outside the job.
    pub fn pids(&self) -> impl Iterator<Item = Pid> {
        self.processes.iter().map(|process| process.1)
    }

    /// The job's process group, unless it is this process's.
    pub(crate) fn own_group(&self) -> Option<Pid> {
        nix::unistd::getpgid(Some(self.job.root))
            .ok()
            .filter(|&group| group != nix::unistd::getpgrp())
    }

    pub(crate) fn reads_standard_input(&self) -> bool {
        self.reads_standard_input
    }

    pub fn run(mut self) -> Restarted {
        for &(id, pid, suspended) in self.processes.iter().rev() {
            if suspended {
                let _ = kill(pid, Signal::SIGSTOP);
            }
            self.tasks.release(id);
        }
        self.job
    }
}

impl Restarted {
    /// The process to name in order to checkpoint the job again.
    pub fn keeper(&self) -> Pid {
        self.init.pid()
    }

    /// A signal ends the wait early.
    pub(crate) fn has_ended_within(&self, limit: Duration) -> bool {
        self.init.has_ended_within(limit)
    }

    /// Whether job control has stopped its first process.
    pub(crate) fn is_suspended(&self) -> bool {
        proc::stat(self.root).is_ok_and(|stat| stat.state == 'T')
    }

    /// Leaves it to run on its own, even after this process has ended.
    pub(crate) fn detach(self) {
        self.init.detach();
    }

    pub fn wait(self) -> Result<ExitStatus> {
        self.init.wait().doing("wait for the job")
    }
}
