//! Rebuilds a job from its image.
//!
//! This process opens the job's files, then starts a blank process for each of the job's, in new PID and time
//! namespaces. It gives each its state by making system calls in it through ptrace, which needs no privileges.
//! Nothing of the job runs, and no file with a name changes, until the whole image has proved sound.

mod blank;
mod family;
mod memory;
mod process;
mod sign;

use std::collections::HashMap;
use std::process::ExitStatus;

use nix::unistd::Pid;

pub(super) use blank::Blank;
pub(super) use sign::Sign;

use self::family::Family;
use self::memory::Destinations;
use self::process::Rebuilt;
use super::error::{Doing, JobError, Result};
use super::format::{self, Reader};
use super::job::Job;
use super::paths::Relocation;
use super::state::cpu;
use super::state::identity::{Leadership, Role};
use super::state::saved_files::RestoredFiles;
use crate::events::Subscriber;
use crate::sys::keeper::Keeper;

#[derive(Debug, Clone, Default)]
pub struct RestartOptions {
    pub relocations: Vec<Relocation>,
    pub leadership: Leadership,
    /// Restart even on a processor that lacks features of the first.
    pub ignore_cpu: bool,
}

/// A job that has been rebuilt, and has yet to run. Dropping it discards it.
pub struct Ready {
    processes: Vec<Rebuilt>,
    job: Restarted,
    _sign: Sign,
}

/// A running job. It is killed if it is dropped, or if the thread that restarted it ends.
pub struct Restarted {
    keeper: Keeper,
    root: Pid,
}

fn check(job: &Job, options: &RestartOptions) -> Result<()> {
    if !options.ignore_cpu {
        cpu::check(&job.cpu_features)?;
    }
    job.processes().try_for_each(|(_, process)| {
        process.attributes.privileges.check()?;
        process.threads.iter().try_for_each(|thread| thread.check())
    })
}

pub fn restart(image: Reader, options: &RestartOptions, events: &dyn Subscriber) -> Result<Ready> {
    let _sign = Sign::put_up();
    let job: Job = image.job()?;
    check(&job, options)?;
    let &root = family::ids_with(&job, Role::Root)
        .last()
        .ok_or_else(|| JobError::Unfit("the image holds no process".into()))?;
    super::allow_many_descriptors();
    let restored = RestoredFiles::create(&job.files, &options.relocations)?;
    let reopened = job.open.reopen(&restored, &options.relocations, events)?;
    let inherited: Vec<_> = restored.descriptors().chain(reopened.descriptors()).collect();
    let mut family = Family::found(&job, &inherited, options, events)?;
    let root = family.get(root)?.tid();

    let mut spaces = HashMap::new();
    for (identity, process) in job.processes() {
        spaces.insert(
            identity.pid,
            process::lay_out(process, family.get(identity.pid)?, &restored, options)?,
        );
    }
    let destinations = Destinations { spaces, files: &job.files, restored: &restored };
    format::load(image, |space, first, bytes| destinations.store(space, first, bytes))?;

    let mut processes = Vec::new();
    for (identity, process) in job.processes() {
        let Some(main) = family.blanks.remove(&identity.pid) else { continue };
        processes.push(Rebuilt::finish(
            process,
            main,
            (&job.open, &reopened),
            options,
            family.in_namespaces,
        )?);
    }
    restored.finish(&job.files)?;
    job.open.cut_back(&reopened)?;
    Ok(Ready { processes, job: Restarted { keeper: family.keeper, root }, _sign })
}

impl Ready {
    /// The process whose exit status is the job's, by its id outside the job.
    pub fn root(&self) -> Pid {
        self.job.root
    }

    /// The processes, by their ids outside the job.
    pub fn pids(&self) -> impl Iterator<Item = Pid> {
        self.processes.iter().map(Rebuilt::pid)
    }

    pub fn run(self) -> Restarted {
        self.processes.into_iter().rev().for_each(Rebuilt::release);
        self.job
    }
}

impl Restarted {
    /// The process to name in order to checkpoint the job again.
    pub fn keeper(&self) -> Pid {
        self.keeper.pid()
    }

    pub fn wait(self) -> Result<ExitStatus> {
        self.keeper.wait().doing("wait for the job")
    }
}
