//! Puts performance events on every thread of a tree that may be growing meanwhile.

use std::collections::HashSet;
use std::io;
use std::os::fd::BorrowedFd;

use nix::unistd::Pid;

use super::{Subject, Trigger};
use crate::observe::usage::{threads_in_tree, threads_of};
use crate::sys::descriptor;
use crate::sys::perf::{Events, Record, What, why_denied};

/// A thread that starts during a pass is found by the next, unless it has inherited the events.
const MAX_PASSES: usize = 8;
/// Opening more events than this would cost more than a lower rate saves.
const MOST_NEW_EVENTS: usize = 4096;

/// Records that arrive meanwhile are appended to `records`.
pub fn follow_tree(
    subject: Subject,
    trigger: Trigger,
    filter: Option<BorrowedFd>,
    records: &mut Vec<Record>,
) -> Result<Events, String> {
    // It takes a descriptor for each thread on each core. A launched program has been forked, and keeps its own limit.
    descriptor::allow_many();
    let explain = |error| why_denied(&error);
    let mut events = Events::open(trigger.source, trigger.period).map_err(explain)?;
    if subject.held {
        events.follow(subject.pid, true, filter).map_err(explain)?;
    } else {
        follow(&mut events, &[subject.pid], filter, records).map_err(explain)?;
    }
    Ok(events)
}

/// New events for running `processes`, since inherited ones cannot be given another period. `None` if that fails.
pub fn follow_afresh(
    processes: &[Pid],
    trigger: Trigger,
    filter: Option<BorrowedFd>,
) -> Option<(Events, Vec<Record>)> {
    let threads = processes.iter().map(|&process| threads_of(process).len()).sum::<usize>();
    let mut events = Events::open(trigger.source, trigger.period).ok()?;
    let mut records = Vec::new();
    (threads * events.cores() <= MOST_NEW_EVENTS
        && follow(&mut events, processes, filter, &mut records).is_ok())
    .then_some((events, records))
}

fn follow(
    events: &mut Events,
    roots: &[Pid],
    filter: Option<BorrowedFd>,
    records: &mut Vec<Record>,
) -> io::Result<()> {
    let mut followed = HashSet::new();
    for _ in 0..MAX_PASSES {
        let mut threads: Vec<_> = roots.iter().flat_map(|&root| threads_in_tree(root)).collect();
        events.drain(records);
        let heirs = records.iter().filter(|record| matches!(record.what, What::Started { .. }));
        followed.extend(heirs.map(|record| record.thread));
        threads.retain(|&thread| followed.insert(thread));
        if threads.is_empty() {
            break;
        }
        for thread in threads {
            let Err(error) = events.follow(thread, false, filter) else { continue };
            let ended = error.raw_os_error() == Some(libc::ESRCH);
            let privileged_child =
                error.kind() == io::ErrorKind::PermissionDenied && roots.first() != Some(&thread);
            if !ended && !privileged_child {
                return Err(error);
            }
        }
    }
    Ok(())
}
