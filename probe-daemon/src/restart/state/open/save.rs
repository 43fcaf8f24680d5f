//! Finds out what each open file of a stopped job is, and hands it to the module that knows that kind.

use std::collections::HashMap;
use std::os::fd::RawFd;
use std::path::Path;

use nix::unistd::Pid;

use super::survey::{Held, Survey};
use super::{Description, OpenFiles, epoll, events, files, inotify, is_writable};
use super::{message_queues, owner, pipes, process_files, ring, sockets, streams, terminals};
use crate::restart::error::Result;
use crate::restart::ids::Ids;
use crate::restart::state::contents::FileSaver;
use crate::restart::state::descriptors::Descriptor;
use crate::restart::state::kinds::{self, ProcMarker};
use crate::restart::state::locks::Lock;
use crate::restart::state::maps::Area;

/// A description, or what it is that leads out of the job.
pub(super) type Within = std::result::Result<Description, &'static str>;

pub struct Saved {
    pub open: OpenFiles,
    /// One for each process. It is empty for one that shares an earlier one's.
    pub tables: Vec<Vec<Descriptor>>,
    /// The job's TCP connections to itself.
    pub connections: Vec<(Pid, RawFd)>,
}

/// A stopped process: its mappings, and whether its descriptor table is its own.
pub type Holder<'a> = (Pid, &'a [Area], bool);

/// With `close_connections`, a connection that leaves the job is saved as closed rather than refused.
pub fn save(
    processes: &[Holder],
    ids: &Ids,
    saver: &mut FileSaver,
    close_connections: bool,
    warnings: &mut Vec<String>,
) -> Result<Saved> {
    let pids: Vec<Pid> = processes.iter().map(|process| process.0).collect();
    let mut survey = Survey::default();
    let table =
        |&(pid, _, is_own): &Holder| if is_own { survey.table(pid) } else { Ok(Vec::new()) };
    let mut tables = processes.iter().map(table).collect::<Result<Vec<_>>>()?;
    let mut sockets = sockets::Saver::examine(&mut survey, pids[0])?;
    note_files(&survey, &tables, saver);
    processes.iter().flat_map(|process| process.1).for_each(|area| saver.index.note_mapping(area));

    let mut open = OpenFiles::default();
    let (mut pipes, mut queues) = (HashMap::new(), HashMap::new());
    let terminals = terminals::Saver::new(&survey, &pids, ids)?;
    let mut within = Vec::new();
    for (index, held) in survey.held.iter().enumerate() {
        within.push(
            if held.object().is_some()
                || !Path::new(&held.path).is_absolute() && !held.is_pipe() && !held.is_socket()
            {
                Ok(object(index, &survey, processes, &tables, ids, saver)?)
            } else if held.is_pipe() {
                pipes::save(held, &survey, &mut pipes, &mut open.pipes, saver)?
            } else if held.is_socket() {
                sockets.save(index, &survey, saver)?
            } else if terminals::is_terminal(held) {
                terminals.describe(held)
            } else if message_queues::is_queue(held) {
                Ok(message_queues::save(held, &mut queues, &mut open.queues)?)
            } else if let Some(file) = process_files::ProcFile::save(held, ids) {
                Ok(Description::Proc(file))
            } else {
                Ok(files::save(held, saver)?)
            },
        );
    }
    let streams = streams::Streams::find(&survey, &within, &pids, &tables, warnings);
    for (index, (held, within)) in survey.held.iter().zip(within).enumerate() {
        open.descriptions.push(match (within, streams.description(index, held)) {
            (Ok(description), _) | (Err(_), Some(description)) => description,
            (Err(_), None) if held.is_socket() => {
                sockets.leaving(index, held, &pids, close_connections, warnings)?
            }
            (Err(what), None) => return Err(held.refusal(what)),
        });
        match open.descriptions[index] {
            Description::Stream(_) => {}
            Description::Stray(fd) => warnings.push(format!(
                "descriptor {fd}, which the job only inherited from its parent, will not work after a restart"
            )),
            _ => open.owners.extend(owner::Owner::save(index, held, ids, warnings)?),
        }
    }
    streams.part(&mut open.descriptions, &mut tables);
    ring::check_mappings(processes, &survey)?;
    open.terminals = terminals.finish(&survey)?;
    let connections;
    (open.sockets, connections) = sockets.finish(&survey, warnings);
    Ok(Saved { open, tables, connections })
}

fn note_files(survey: &Survey, tables: &[Vec<Descriptor>], saver: &mut FileSaver) {
    for held in &survey.held {
        if Path::new(&held.path).is_absolute() {
            saver.index.note_descriptor(
                (held.pid, held.fd),
                held.path.as_ref(),
                held.id(),
                is_writable(held.flags),
            );
        }
        inotify::watched_for_reading(held).for_each(|id| saver.index.note_watched(id));
    }
    for descriptor in tables.iter().flatten().filter(|it| it.locks.iter().any(Lock::is_lease)) {
        saver.index.note_watched(survey.held[descriptor.description].id());
    }
}

/// Saves one of the kernel's objects that have no path.
fn object(
    index: usize,
    survey: &Survey,
    processes: &[Holder],
    tables: &[Vec<Descriptor>],
    ids: &Ids,
    saver: &mut FileSaver,
) -> Result<Description> {
    let held: &Held = &survey.held[index];
    let path = held.path.to_string_lossy();
    let name = held.object().unwrap_or(path.split(':').next().unwrap_or_default());
    kinds::judge(ProcMarker::Object(name)).map_err(|what| held.refusal(what))?;
    Ok(match name {
        "[eventpoll]" => {
            let table = processes
                .iter()
                .position(|process| process.0 == held.pid)
                .map(|at| &tables[at][..]);
            Description::Epoll {
                watches: epoll::save(held, table.unwrap_or_default(), survey)?,
                flags: held.flags,
            }
        }
        "inotify" => Description::Inotify(inotify::Inotify::save(held, &mut saver.index)?),
        "[pidfd]" | "pidfd" => Description::Pidfd(process_files::Pidfd::save(held, ids)?),
        "[io_uring]" => Description::Ring(ring::Ring::save(held, processes, ids)?),
        _ => Description::Event { source: events::Source::save(held)?, flags: held.flags },
    })
}
