//! A process's place among the others: its id, parent, group and session, as it sees them itself.

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::restart::error::{JobError, Result};
use crate::restart::proc;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Its parent is outside the job, and waits for it.
    Root,
    /// Its parent has ended, and nobody waits for it.
    Orphan,
    Child,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Identity {
    pub pid: i32,
    /// 0 for a parent, group or session outside the process's PID namespace.
    pub parent: i32,
    pub group: i32,
    pub session: i32,
    pub role: Role,
}

/// Which of a root's old ties are restored. Without them, it joins the group or session of the restart.
#[derive(Debug, Clone, Copy, Default)]
pub struct Leadership {
    pub group: bool,
    pub session: bool,
}

impl Identity {
    pub fn save(pid: Pid, role: Role) -> Result<Self> {
        let status = proc::status(pid)?;
        let depth = status.ids("NSpid").len().saturating_sub(1);
        let parent = proc::status(Pid::from_raw(status.own_id("PPid"))).ok();
        let identity = Self {
            pid: status.own_id("NSpid"),
            parent: parent.and_then(|parent| parent.ids("NSpid").get(depth).copied()).unwrap_or(0),
            group: status.own_id("NSpgid"),
            session: status.own_id("NSsid"),
            role,
        };
        if identity.pid == 1 {
            let why = "it is the first process of a container; checkpoint one that it started";
            return Err(JobError::unsupported(pid, why));
        }
        Ok(identity)
    }
}

/// How a restart makes a process, where a plain fork of its parent and a fresh address space will not do.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Cloning {
    /// The process that it is cloned from.
    pub source: Option<i32>,
    /// The source is its template: it keeps that one's memory, and the image has only what differs.
    pub keeps_memory: bool,
    /// Which of `CLONE_FILES` and `CLONE_FS` it shares with the source.
    pub shared: i32,
    /// What its parent is sent when it ends, if not SIGCHLD.
    pub exit_signal: Option<i32>,
}

impl Cloning {
    pub fn template(&self) -> Option<i32> {
        self.source.filter(|_| self.keeps_memory)
    }
}
