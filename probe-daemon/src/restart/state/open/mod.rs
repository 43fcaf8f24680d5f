//! The files that a job has open. Each open file description is saved once, however many descriptors
//! in however many processes share it.

mod channels;
pub mod events;
mod files;
mod pipes;
mod sockets;
mod survey;

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use serde::{Deserialize, Serialize};

pub use survey::save;

use super::saved_files::RestoredFiles;
use crate::events::Subscriber;
use crate::restart::error::{Doing, Result};
use crate::restart::paths::Relocation;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct OpenFiles {
    pub descriptions: Vec<Description>,
    pipes: Vec<pipes::Pipe>,
    socket_pairs: Vec<sockets::Pair>,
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
    Proc(files::ProcFile),
    Pipe {
        pipe: usize,
        flags: i32,
    },
    Socket {
        pair: usize,
        end: usize,
        flags: i32,
    },
    Listener(sockets::Listener),
    Event {
        source: events::Source,
        flags: i32,
    },
    Epoll {
        watches: Vec<events::Watch>,
        flags: i32,
    },
}

/// The job's open files, opened again in this process for the blanks to inherit.
pub struct Reopened(Vec<Option<File>>);

impl Reopened {
    pub fn inherited(&self, description: usize) -> Option<RawFd> {
        self.0.get(description)?.as_ref().map(File::as_raw_fd)
    }

    pub fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        self.0.iter().flatten().map(File::as_raw_fd)
    }
}

fn with_flags(file: impl Into<OwnedFd>, flags: i32) -> Result<File> {
    let file = File::from(file.into());
    fcntl(&file, FcntlArg::F_SETFL(OFlag::from_bits_retain(flags))).doing("set a file's flags")?;
    Ok(file)
}

fn is_writable(flags: i32) -> bool {
    flags & libc::O_ACCMODE != libc::O_RDONLY
}

fn stream(number: usize) -> Result<File> {
    let stream = match number {
        0 => std::io::stdin().as_fd().try_clone_to_owned(),
        1 => std::io::stdout().as_fd().try_clone_to_owned(),
        _ => std::io::stderr().as_fd().try_clone_to_owned(),
    };
    stream.map(File::from).doing("pass a standard stream to the job")
}

impl OpenFiles {
    pub fn warn_of_strays(&self, events: &dyn Subscriber) {
        for description in &self.descriptions {
            if let Description::Stray(fd) = description {
                events.notice(format!("descriptor {fd}, which the job only inherited from its parent, will not work after a restart"));
            }
        }
    }

    /// Opens everything, and changes no file that has a name.
    pub fn reopen(
        &self,
        saved: &RestoredFiles,
        relocations: &[Relocation],
        events: &dyn Subscriber,
    ) -> Result<Reopened> {
        let pipes = self.pipes.iter().map(|pipe| pipe.restore(relocations));
        let mut pipes = pipes.collect::<Result<Vec<_>>>()?;
        let pairs = self.socket_pairs.iter().map(sockets::Pair::restore);
        let mut pairs = pairs.collect::<Result<Vec<_>>>()?;
        let mut reopen = |description: &Description| -> Result<Option<File>> {
            Ok(match *description {
                Description::Stream(number) => Some(stream(number)?),
                Description::Named(ref named) => Some(named.reopen(saved, relocations, events)?),
                Description::Saved { file, flags, position } => {
                    Some(files::reopen_saved(saved.get(file)?, flags, position)?)
                }
                Description::Stray(_) => Some(files::unusable()?),
                Description::Proc(_) => None,
                Description::Pipe { pipe, flags } => {
                    pipes.get_mut(pipe).map(|pipe| pipe.end(flags)).transpose()?
                }
                Description::Socket { pair, end, flags } => {
                    let end = pairs.get_mut(pair).and_then(|pair| pair.get_mut(end)?.take());
                    end.map(|end| with_flags(end, flags)).transpose()?
                }
                Description::Listener(ref listener) => Some(listener.restore()?),
                Description::Event { ref source, flags } => {
                    Some(with_flags(source.restore()?, flags)?)
                }
                Description::Epoll { flags, .. } => Some(with_flags(events::new_epoll()?, flags)?),
            })
        };
        self.descriptions.iter().map(&mut reopen).collect::<Result<_>>().map(Reopened)
    }

    /// Cuts each output file back to its length at the checkpoint.
    pub fn cut_back(&self, reopened: &Reopened) -> Result<()> {
        self.descriptions.iter().zip(&reopened.0).try_for_each(|pair| match pair {
            (Description::Named(named), Some(file)) => named.cut_back(file),
            _ => Ok(()),
        })
    }
}
