//! All the tasks of a job that is being rebuilt, by the ids that the job knows.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;

use nix::unistd::Pid;

use super::{EmptyTask, call};
use crate::restart::error::{JobError, Result};

/// Dropping it kills them.
pub struct Tasks {
    /// The threads of each process, the main thread first.
    processes: BTreeMap<i32, Vec<EmptyTask>>,
    /// The id that this process sees for each task, even one that has ended.
    outer_ids: HashMap<i32, Pid>,
    /// The ids that the job knows, and that helpers have had.
    taken: HashSet<i32>,
    last_spare: i32,
    /// A task that has every capability in the job's namespaces, and is not part of the job.
    helper: i32,
    /// The root directory of the job's mount namespace, if that has a `/proc` of its own.
    pub root: Option<PathBuf>,
}

fn missing(pid: i32) -> JobError {
    JobError::Unfit(format!("the image lacks process {pid}"))
}

impl Tasks {
    /// `taken` holds every id that the job knows.
    pub fn new(taken: HashSet<i32>) -> Self {
        let (processes, outer_ids) = Default::default();
        let mut tasks = Self { processes, outer_ids, taken, last_spare: 1, helper: 0, root: None };
        tasks.helper = tasks.spare_id();
        tasks
    }

    /// An id that means nothing to the job.
    pub fn spare_id(&mut self) -> i32 {
        loop {
            self.last_spare += 1;
            if self.taken.insert(self.last_spare) {
                return self.last_spare;
            }
        }
    }

    pub fn helper_id(&self) -> i32 {
        self.helper
    }

    pub fn helper(&mut self) -> Result<&mut EmptyTask> {
        self.get(self.helper)
    }

    pub fn add(&mut self, pid: i32, task: EmptyTask) {
        self.outer_ids.insert(pid, task.tid());
        self.processes.insert(pid, vec![task]);
    }

    pub fn add_thread(&mut self, pid: i32, tid: i32) -> Result<()> {
        let thread = self.get(pid)?.new_thread(tid)?;
        self.outer_ids.insert(tid, thread.tid());
        self.processes.entry(pid).or_default().push(thread);
        Ok(())
    }

    /// The main thread of a process.
    pub fn get(&mut self, pid: i32) -> Result<&mut EmptyTask> {
        Ok(&mut self.threads(pid)?[0])
    }

    pub fn threads(&mut self, pid: i32) -> Result<&mut [EmptyTask]> {
        self.processes.get_mut(&pid).map(Vec::as_mut_slice).ok_or_else(|| missing(pid))
    }

    pub fn outer_id(&self, id: i32) -> Result<Pid> {
        self.outer_ids.get(&id).copied().ok_or_else(|| missing(id))
    }

    /// Takes out a process that has no further threads.
    pub fn remove(&mut self, pid: i32) -> Result<EmptyTask> {
        self.processes
            .remove(&pid)
            .and_then(|mut threads| threads.pop())
            .ok_or_else(|| missing(pid))
    }

    /// Ends a process that was only a means, and has its `parent` reap it, if that is a task too.
    pub fn dismiss(&mut self, pid: i32, parent: Option<i32>) -> Result<()> {
        self.remove(pid)?.end(0)?;
        if let Some(parent) = parent {
            call!(self.get(parent)?, SYS_wait4, pid, 0, libc::__WALL);
        }
        Ok(())
    }

    /// Runs `work` on the id of a process that has ended, and been reaped, by the time that this returns.
    pub fn with_doomed<T>(&mut self, work: impl FnOnce(&Self, i32) -> Result<T>) -> Result<T> {
        let id = self.spare_id();
        let task = self.helper()?.spawn(libc::CLONE_VM, libc::SIGCHLD, id)?;
        self.add(id, task);
        let result = work(self, id)?;
        self.dismiss(id, Some(self.helper)).map(|()| result)
    }

    /// Lets a process run.
    pub fn release(&mut self, pid: i32) {
        self.processes.remove(&pid).into_iter().flatten().rev().for_each(EmptyTask::release);
    }
}

impl Drop for Tasks {
    fn drop(&mut self) {
        // A main thread's death can be collected only after the others'.
        self.processes.values_mut().for_each(|threads| while threads.pop().is_some() {});
    }
}
