//! Gathers the kernel's state of a stopped job from the modules of `state`.

use std::fs::File;

use nix::unistd::Pid;

use super::rehearsal::Rehearsal;
use super::tree::{self, Found};
use crate::capture::{Hazard, Injection};
use crate::restart::error::{JobError, Result};
use crate::restart::inside::Inside;
use crate::restart::job::{Job, Life, Member, Process};
use crate::restart::proc::Fields;
use crate::restart::state::attributes::Attributes;
use crate::restart::state::clocks::Clocks;
use crate::restart::state::descriptors::Descriptor;
use crate::restart::state::identity::Identity;
use crate::restart::state::layout::Layout;
use crate::restart::state::maps::Area;
use crate::restart::state::saved_files::FileSaver;
use crate::restart::state::signals::Signals;
use crate::restart::state::thread::{Thread, leave_restartable_sequence};
use crate::restart::state::timers::Timers;
use crate::restart::state::{cpu, open};
use crate::sys::ptrace::{Injector, Queue, RemoteMemory, StoppedProcess};

impl Inside for Injector<'_> {
    fn raw_call(&mut self, number: i64, arguments: &[u64]) -> Result<i64> {
        Ok(self.call(number, arguments)?)
    }

    fn scratch(&self) -> u64 {
        Injector::scratch(self).0
    }

    fn memory(&self) -> &RemoteMemory {
        Injector::memory(self)
    }
}

fn refusal(pid: Pid) -> impl Fn(Hazard) -> JobError {
    move |hazard| match hazard {
        Hazard::Ptrace(error) => error.into(),
        hazard => JobError::unsupported(pid, hazard),
    }
}

struct Describer {
    saver: FileSaver,
    clocks: Clocks,
}

impl Describer {
    fn process(
        &mut self,
        pid: Pid,
        stopped: &mut StoppedProcess,
        areas: &[Area],
        descriptors: Vec<Descriptor>,
    ) -> Result<Process> {
        let suspended = stopped.is_suspended();
        let (injection, memory) =
            (Injection::prepare(pid).map_err(refusal(pid))?, RemoteMemory::open(pid)?);
        let mut threads = Vec::new();
        for thread in &mut stopped.threads {
            leave_restartable_sequence(thread, &memory)?;
            let mut saved = Thread::save(thread, &memory)?;
            let mut inside = injection.enter(thread).map_err(refusal(pid))?;
            saved.save_inside(&mut inside)?;
            inside.finish()?;
            threads.push(saved);
        }
        let status = Fields::status(pid)?;
        let mut main = injection.enter(&mut stopped.threads[0]).map_err(refusal(pid))?;
        let attributes = Attributes::save(pid, &status, &mut main)?;
        let layout = Layout::save(pid, areas, &mut self.saver, &mut main)?;
        let mut signals = Signals::save(&status, &mut main)?;
        // A timer that rings between these two steps rings twice in the restarted job; the other order would lose it.
        let timers = Timers::save(pid, &mut main)?;
        self.clocks = Clocks::save(&mut main)?;
        main.finish()?;
        signals.pending = stopped.threads[0].pending_signals(Queue::Process)?;
        for (saved, thread) in threads.iter_mut().zip(&stopped.threads) {
            saved.pending = thread.pending_signals(Queue::Thread)?;
        }
        Ok(Process { attributes, layout, descriptors, signals, timers, threads, suspended })
    }
}

/// Returns the job, and a copy of each of its saved files.
pub fn describe(
    found: &mut [tree::Member],
    rehearsal: &Rehearsal,
    largest_embedded: u64,
) -> Result<(Job, Vec<File>)> {
    let living: Vec<Pid> = found
        .iter()
        .filter(|member| matches!(member.found, Found::Stopped(_)))
        .map(|member| member.pid)
        .collect();
    let areas = living.iter().map(|&pid| rehearsal.areas(pid)).collect::<Result<Vec<_>>>()?;
    let mut describer =
        Describer { saver: FileSaver::new(largest_embedded), clocks: Clocks::default() };
    areas
        .iter()
        .flatten()
        .filter(|area| area.has("sh"))
        .for_each(|area| describer.saver.note_written(&area.path));
    let (open, tables) = open::save(&living, &mut describer.saver)?;

    let mut of_living = areas.iter().zip(tables);
    let mut members = Vec::new();
    for member in found {
        let identity = Identity::save(member.pid, member.role)?;
        let life = match &mut member.found {
            Found::Stopped(stopped) => {
                let (areas, table) =
                    of_living.next().map_or((&[][..], Vec::new()), |(areas, table)| (areas, table));
                Life::Alive(Box::new(describer.process(member.pid, stopped, areas, table)?))
            }
            &mut Found::Ended(status) => Life::Ended(status),
            Found::Omitted => {
                tell_of_exit(&mut members, &identity);
                Life::Ended(0)
            }
        };
        members.push(Member { identity, life });
    }
    lift_suspension(&mut members);
    let Describer { saver, clocks } = describer;
    Ok((Job { cpu_features: cpu::save(), clocks, members, open, files: saver.files }, saver.copies))
}

fn tell_of_exit(members: &mut [Member], child: &Identity) {
    let parent = members.iter_mut().find(|member| member.identity.pid == child.parent);
    if let Some(Member { life: Life::Alive(parent), .. }) = parent {
        parent.signals.add_exit_of(child.pid);
    }
}

/// A job whose root was suspended was suspended as a whole, and is restarted in order to run.
fn lift_suspension(members: &mut [Member]) {
    if matches!(members.first(), Some(Member { life: Life::Alive(root), .. }) if root.suspended) {
        for member in members {
            if let Life::Alive(process) = &mut member.life {
                process.suspended = false;
            }
        }
    }
}
