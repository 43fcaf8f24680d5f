//! A process's table of descriptors: which open file each number stands for.

use std::collections::BTreeMap;
use std::os::fd::RawFd;

use serde::{Deserialize, Serialize};

use super::locks::Lock;
use super::open::{Description, OpenFiles, Reopened, events};
use crate::restart::error::{Doing, JobError, Result};
use crate::restart::inside::{attempt, call};
use crate::restart::rebuild::Blank;

#[derive(Debug, Serialize, Deserialize)]
pub struct Descriptor {
    pub fd: RawFd,
    /// An index into [`OpenFiles::descriptions`].
    pub description: usize,
    pub close_on_exec: bool,
    /// This is the first descriptor for it in the job, through which it is set up.
    pub first: bool,
    pub locks: Vec<Lock>,
}

/// Turns the descriptors that the blank inherited into `table`, which is in order, and closes the rest.
pub fn restore(
    blank: &mut Blank,
    table: &[Descriptor],
    open: &OpenFiles,
    reopened: &Reopened,
) -> Result<()> {
    let mut sources = BTreeMap::new();
    for &Descriptor { description: index, .. } in table {
        if sources.contains_key(&index) {
            continue;
        }
        let source = match (open.descriptions.get(index), reopened.inherited(index)) {
            (_, Some(fd)) => fd,
            (Some(Description::Proc(file)), None) => file.open_in(blank)?,
            _ => return Err(JobError::Unfit("the image names an open file that it lacks".into())),
        };
        sources.insert(index, source);
    }
    for descriptor in table {
        place(blank, descriptor, &mut sources)?;
    }
    let mut next = 0;
    for fd in table.iter().map(|descriptor| descriptor.fd).chain([RawFd::MAX]) {
        if next < fd {
            call!(blank, SYS_close_range, next, fd - 1, 0);
        }
        next = fd.saturating_add(1);
    }
    // Only now, since closing any descriptor of a file drops the process's locks on it.
    for descriptor in table {
        descriptor.locks.iter().try_for_each(|lock| lock.restore(blank, descriptor.fd))?;
        if let Description::Epoll { watches, .. } = &open.descriptions[descriptor.description]
            && descriptor.first
        {
            events::restore_watches(blank, descriptor.fd, watches)?;
        }
    }
    Ok(())
}

/// Puts one descriptor at its number, first moving aside any source that has that number.
fn place(blank: &mut Blank, to: &Descriptor, sources: &mut BTreeMap<usize, RawFd>) -> Result<()> {
    let fd = to.fd;
    if let Some(in_the_way) = sources.values_mut().find(|source| **source == fd) {
        *in_the_way = call!(blank, SYS_dup, fd) as RawFd;
    }
    let flags = if to.close_on_exec { libc::O_CLOEXEC } else { 0 };
    attempt!(blank, SYS_dup3, sources[&to.description], fd, flags)
        .map(drop)
        .doing(format_args!("give the job its descriptor {fd} (is `ulimit -Hn` too low?)"))
}
