//! Puts performance events on every thread of a tree that may be growing meanwhile.

use std::collections::HashSet;
use std::io;
use std::os::fd::BorrowedFd;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::observe::Target;
use crate::observe::usage::threads_in_tree;
use crate::sys::perf::{Events, Record, What};

/// A thread that starts during a pass is found by the next, unless it has inherited the events.
const MAX_PASSES: usize = 8;

/// Records that arrive meanwhile are appended to `records`.
pub fn follow_tree(
    events: &mut Events,
    target: &Target,
    filter: Option<BorrowedFd>,
    records: &mut Vec<Record>,
) -> io::Result<()> {
    if target.is_held() {
        return events.follow(target.pid(), true, filter);
    }
    // It takes a descriptor for each thread on each core.
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard)?;
    let mut followed = HashSet::new();
    for _ in 0..MAX_PASSES {
        let mut threads = threads_in_tree(target.pid());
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
                error.kind() == io::ErrorKind::PermissionDenied && thread != target.pid();
            if !ended && !privileged_child {
                return Err(error);
            }
        }
    }
    Ok(())
}
