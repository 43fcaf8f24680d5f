//! A process's table of descriptors: which open file each number stands for.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::RawFd;

use serde::{Deserialize, Serialize};

use super::locks::Lock;
use crate::restart::error::{Doing, JobError, Result};
use crate::restart::remote::{EmptyTask, Tasks, call};
use crate::sys::open_files::{borrow, can_borrow};

#[derive(Debug, Serialize, Deserialize)]
pub struct Descriptor {
    pub fd: RawFd,
    /// An index into [`OpenFiles::descriptions`](super::open::OpenFiles::descriptions).
    pub description: usize,
    pub close_on_exec: bool,
    pub locks: Vec<Lock>,
}

impl Descriptor {
    /// Makes `from`, which the task has just been given, this descriptor.
    pub fn place(&self, task: &mut EmptyTask, from: RawFd) -> Result<()> {
        task.renumber(from, self.fd)?;
        if self.close_on_exec {
            call!(task, SYS_fcntl, self.fd, libc::F_SETFD, libc::FD_CLOEXEC);
        }
        Ok(())
    }
}

/// The descriptors of one open file description, each with the id of its process.
pub type Holders<'a> = [(i32, &'a Descriptor)];

/// Hands each open file to the processes that hold it, and lets go of it.
pub struct Installer<'a> {
    pub tasks: &'a mut Tasks,
    holders: HashMap<usize, Vec<(i32, &'a Descriptor)>>,
    /// Those that are only on their way through a socket, and all of them where none can be borrowed back.
    kept: HashMap<usize, File>,
}

impl<'a> Installer<'a> {
    /// `tables` are those of the processes that do not share an earlier one's, each with its process's id.
    pub fn new(tasks: &'a mut Tasks, tables: &[(i32, &'a [Descriptor])]) -> Result<Self> {
        let mut holders: HashMap<usize, Vec<_>> = HashMap::new();
        for &(pid, table) in tables {
            let gap = (0..).zip(table).find(|(number, descriptor)| descriptor.fd != *number);
            tasks.get(pid)?.move_channel(gap.map_or(table.len() as RawFd, |(number, _)| number))?;
            for descriptor in table {
                holders.entry(descriptor.description).or_default().push((pid, descriptor));
            }
        }
        Ok(Self { tasks, holders, kept: HashMap::new() })
    }

    pub fn holders(&self, description: usize) -> &Holders<'a> {
        self.holders.get(&description).map_or(&[], Vec::as_slice)
    }

    /// The first process that holds a description, and the number that it has there.
    pub fn first_holder(&mut self, description: usize) -> Result<Option<(&mut EmptyTask, RawFd)>> {
        let first = self.holders(description).first().copied();
        first.map(|(pid, descriptor)| Ok((self.tasks.get(pid)?, descriptor.fd))).transpose()
    }

    pub fn install(&mut self, description: usize, file: File) -> Result<()> {
        let holders = self.holders.get(&description);
        for (pid, descriptor) in holders.into_iter().flatten() {
            let task = self.tasks.get(*pid)?;
            let received = task.receive(&file)?;
            descriptor.place(task, received)?;
        }
        if holders.is_none() || !can_borrow() {
            self.kept.insert(description, file);
        }
        Ok(())
    }

    /// A descriptor here for a description that has been installed.
    pub fn fetch(&self, description: usize) -> Result<File> {
        match (self.holders(description).first(), self.kept.get(&description)) {
            (_, Some(file)) => file.try_clone(),
            (Some((pid, descriptor)), None) => borrow(self.tasks.outer_id(*pid)?, descriptor.fd),
            (None, None) => return Err(JobError::lacking("an open file")),
        }
        .doing("borrow a descriptor of the job")
    }
}
