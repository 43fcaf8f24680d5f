//! The files that a job has open. Each open file description is saved once, however many descriptors
//! in however many processes share it.

mod epoll;
mod events;
mod files;
mod inotify;
mod message_queues;
mod owner;
mod pipes;
mod process_files;
mod removed_folders;
mod ring;
mod save;
mod sockets;
mod streams;
mod survey;
mod terminals;

use std::collections::HashSet;
use std::fs::File;
use std::os::fd::{OwnedFd, RawFd};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::resource::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

pub use self::removed_folders::{RemovedFolders, removed_folder};
pub use self::save::{Holder, Saved, save};
pub use self::sockets::{Links, Network, abort_connections};
pub use self::terminals::RestoredTerminals;
use super::Context;
use super::contents::{Mappable, RestoredFiles};
use super::descriptors::Installer;
use crate::restart::error::{Doing, Result};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct OpenFiles {
    pub descriptions: Vec<Description>,
    pipes: Vec<pipes::Pipe>,
    /// Only in version 1.
    #[serde(default, skip_serializing)]
    socket_pairs: Vec<sockets::OldPair>,
    #[serde(default)]
    sockets: Vec<sockets::Socket>,
    #[serde(default)]
    terminals: Vec<terminals::Terminal>,
    #[serde(default)]
    queues: Vec<message_queues::Queue>,
    #[serde(default)]
    owners: Vec<owner::Owner>,
}

/// `flags` are those of `open`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Description {
    /// A terminal, pipe or socket that leads out of the job. The restart's own stream of this number replaces it.
    Stream(usize),
    /// A pipe or socket that whatever launched the job let it inherit, under this number. Any use of it fails.
    Stray(RawFd),
    Named(files::Named),
    /// A file without a name, whose contents are in the image.
    Saved {
        file: usize,
        flags: i32,
        position: u64,
    },
    RemovedFolder {
        path: std::ffi::OsString,
        flags: i32,
    },
    Proc(process_files::ProcFile),
    Pidfd(process_files::Pidfd),
    Pipe {
        pipe: usize,
        flags: i32,
    },
    /// One of [`OpenFiles::sockets`], which knows its description.
    Endpoint,
    /// Only in version 1, as is the next.
    #[serde(skip_serializing)]
    Socket {
        pair: usize,
        end: usize,
        flags: i32,
    },
    #[serde(skip_serializing)]
    Listener(sockets::OldListener),
    Event {
        source: events::Source,
        flags: i32,
    },
    Epoll {
        watches: Vec<epoll::Watch>,
        flags: i32,
    },
    Inotify(inotify::Inotify),
    Ring(ring::Ring),
    Terminal {
        terminal: usize,
        master: bool,
        flags: i32,
    },
    Queue {
        queue: usize,
        flags: i32,
    },
}

/// Signals are asked for later, by a process that holds the file.
fn with_flags(file: impl Into<OwnedFd>, flags: i32) -> Result<File> {
    let (file, flags) = (File::from(file.into()), OFlag::from_bits_retain(flags & !libc::O_ASYNC));
    fcntl(&file, FcntlArg::F_SETFL(flags)).doing("set a file's flags")?;
    Ok(file)
}

fn is_writable(flags: i32) -> bool {
    flags & libc::O_ACCMODE != libc::O_RDONLY
}

/// What descriptions are restored from, beside the image.
pub struct Materials<'a> {
    pub files: &'a RestoredFiles<'a>,
    pub terminals: RestoredTerminals,
    pub network: Network,
}

impl OpenFiles {
    /// Turns what version 1 says of sockets into today's terms.
    pub fn upgrade(&mut self) {
        self.sockets.extend(sockets::upgrade(&mut self.descriptions, &self.socket_pairs));
    }

    pub fn has_message_queues(&self) -> bool {
        !self.queues.is_empty()
    }

    pub fn reads_standard_input(&self) -> bool {
        self.descriptions.iter().any(|description| matches!(description, Description::Stream(0)))
    }

    fn each(&self) -> impl Iterator<Item = (usize, &Description)> {
        self.descriptions.iter().enumerate()
    }

    /// Opens everything and hands it to the job's tasks. No regular file that has a name is changed.
    pub fn restore(
        &self,
        installer: &mut Installer,
        materials: Materials,
        context: &Context,
    ) -> Result<()> {
        let Materials { files, terminals, network } = materials;
        let mut ends = vec![Vec::new(); self.pipes.len()];
        let (mut taken_over, mut pidfds) = (HashSet::new(), Vec::new());
        let mut queues = message_queues::Maker::new(&self.queues);
        for (index, description) in self.each() {
            let file = match *description {
                Description::Stream(number) => streams::own(number)?,
                // A number above the limit is as unusable, and no other file can get it.
                Description::Stray(fd)
                    if getrlimit(Resource::RLIMIT_NOFILE).is_ok_and(|it| fd as u64 >= it.1) =>
                {
                    continue;
                }
                Description::Stray(_) => files::unusable()?,
                Description::Named(ref named) => named.reopen(files, context)?,
                Description::Saved { file, flags, position } => match files.get(file)? {
                    Mappable::File(made)
                        if flags & (libc::O_ACCMODE | libc::O_SYNC) == libc::O_RDWR
                            && taken_over.insert(file) =>
                    {
                        files::take_over(made, flags, position)?
                    }
                    other => files::reopen_saved(other, flags, position)?,
                },
                Description::RemovedFolder { ref path, flags } => {
                    removed_folder(&context.place(path), flags, context)?
                }
                Description::Proc(ref file) => file.reopen(installer.tasks)?,
                Description::Pidfd(ref pidfd) => {
                    pidfds.push((index, pidfd));
                    continue;
                }
                Description::Event { ref source, flags } => with_flags(source.restore()?, flags)?,
                Description::Epoll { flags, .. } => with_flags(epoll::new()?, flags)?,
                Description::Inotify(ref inotify) => inotify.restore(context)?,
                Description::Terminal { terminal, master, flags } => {
                    terminals.open(terminal, master, flags)?
                }
                Description::Queue { queue, flags } => {
                    queues.open(queue, flags, installer.tasks.helper()?)?
                }
                Description::Pipe { pipe, flags } => {
                    ends.get_mut(pipe).into_iter().for_each(|ends| ends.push((index, flags)));
                    continue;
                }
                Description::Ring(ref ring) => {
                    ring.restore(index, installer)?;
                    continue;
                }
                Description::Endpoint | Description::Socket { .. } | Description::Listener(_) => {
                    continue;
                }
            };
            installer.install(index, file)?;
        }
        process_files::restore_pidfds(pidfds, installer)?;
        for (pipe, ends) in self.pipes.iter().zip(&ends) {
            pipe.restore(ends, installer, context)?;
        }
        sockets::restore(&self.sockets, network, installer, context)?;
        for (index, description) in self.each() {
            if let Description::Epoll { watches, .. } = description {
                watches
                    .iter()
                    .try_for_each(|watch| watch.restore(index, installer, context.trial))?;
            }
        }
        terminals.finish(&self.terminals, installer.tasks)
    }

    /// Cuts each output file back to its length at the checkpoint.
    pub fn cut_back(&self, context: &Context) -> Result<()> {
        self.descriptions.iter().try_for_each(|description| match description {
            Description::Named(named) => named.cut_back(context),
            _ => Ok(()),
        })
    }

    /// Has files send their signals and events again, now that the restart has done with them.
    pub fn finish(&self, installer: &mut Installer) -> Result<()> {
        for (index, description) in self.each() {
            if let Description::Inotify(_) = description {
                inotify::discard_events(&installer.fetch(index)?)?;
            }
        }
        self.owners.iter().try_for_each(|owner| owner.restore(installer))
    }
}
