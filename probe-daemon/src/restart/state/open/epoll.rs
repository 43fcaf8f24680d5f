//! What an epoll instance watches.

use std::collections::HashMap;
use std::io;
use std::os::fd::{OwnedFd, RawFd};

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags};
use serde::{Deserialize, Serialize};

use super::survey::{Held, Survey};
use crate::restart::error::{Doing, Result};
use crate::restart::remote::{EmptyTask, attempt, call};
use crate::restart::state::descriptors::{Descriptor, Installer};
use crate::sys::open_files::is_epoll_target;

/// A watch is known by its file and by the number that the file had when it was added.
#[derive(Debug, Serialize, Deserialize)]
pub struct Watch {
    fd: RawFd,
    events: u32,
    data: u64,
    /// Its description, if the instance's first holder no longer has that under this number.
    #[serde(default)]
    moved: Option<usize>,
}

/// `table` is that of the process which holds the instance.
pub(super) fn save(held: &Held, table: &[Descriptor], survey: &Survey) -> Result<Vec<Watch>> {
    let mut times_listed = HashMap::new();
    // A line is such as `5 events: 19 data: 7f00 pos:0 ino:61af sdev:7`.
    let mut watch = |line: &str| {
        let hex =
            |key| u64::from_str_radix(line.split_once(key)?.1.split_whitespace().next()?, 16).ok();
        let (fd, inode) = (line.split_whitespace().next()?.parse().ok()?, hex("ino:")?);
        let nth = *times_listed.entry(fd).and_modify(|times| *times += 1).or_insert(0);
        let own = table
            .binary_search_by_key(&fd, |it| it.fd)
            .ok()
            .map(|at| &survey.held[table[at].description]);
        let is_target = |it: &Held| {
            it.id().inode == inode
                && is_epoll_target((it.pid, it.fd), (held.pid, held.fd), (fd, nth))
        };
        // Asking the kernel costs a pass over the instance, and an inode of its own already tells a pipe or a socket.
        let is_alone = |it: &Held| it.id().inode == inode && survey.of_file(it.id()).len() == 1;
        let moved = match own.is_some_and(|it| is_alone(it) || is_target(it)) {
            true => None,
            false => Some(survey.held.iter().position(is_target)?),
        };
        Some(Watch { fd, events: hex("events:")? as u32, data: hex("data:")?, moved })
    };
    let foreign = || {
        held.refusal(
            "an epoll instance that watches a file which only processes outside the job hold",
        )
    };
    held.info.all("tfd").map(|line| watch(line).ok_or_else(foreign)).collect()
}

pub(super) fn new() -> Result<OwnedFd> {
    Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).map(|epoll| epoll.0).doing("make an epoll instance")
}

impl Watch {
    fn add(&self, task: &mut EmptyTask, epoll: RawFd) -> Result<nix::Result<u64>> {
        let event = task.put(&[self.events, self.data as u32, (self.data >> 32) as u32])?;
        Ok(attempt!(task, SYS_epoll_ctl, epoll, libc::EPOLL_CTL_ADD, self.fd, event))
    }

    /// A helper gives the file its old number for a moment.
    fn add_moved(
        &self,
        instance: usize,
        target: usize,
        installer: &mut Installer,
    ) -> Result<nix::Result<u64>> {
        let (epoll, target) = (installer.fetch(instance)?, installer.fetch(target)?);
        let helper = installer.tasks.helper()?;
        let [channel, aside] = if self.fd < 8 { [8, 9] } else { [6, 7] };
        helper.move_channel(channel)?;
        let received = helper.receive(epoll)?;
        helper.renumber(received, aside)?;
        let received = helper.receive(target)?;
        helper.renumber(received, self.fd)?;
        let added = self.add(helper, aside)?;
        call!(helper, SYS_close, self.fd);
        call!(helper, SYS_close, aside);
        Ok(added)
    }

    pub(super) fn restore(
        &self,
        instance: usize,
        installer: &mut Installer,
        trial: bool,
    ) -> Result<()> {
        let added = match (self.moved, installer.first_holder(instance)?) {
            (None, Some((task, epoll))) => self.add(task, epoll)?,
            (moved, _) => self.add_moved(instance, moved.unwrap_or(usize::MAX), installer)?,
        };
        match added {
            Ok(_) => Ok(()),
            // In a trial, streams and named files are stand-ins.
            Err(Errno::EPERM | Errno::EBADF) if trial => Ok(()),
            Err(Errno::EPERM) => {
                Err(io::Error::other("it is a file now; give the restart a pipe there"))
            }
            Err(errno) => Err(errno.into()),
        }
        .doing(format_args!("have the job wait for its descriptor {}", self.fd))
    }
}
