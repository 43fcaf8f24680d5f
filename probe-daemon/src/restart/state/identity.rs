//! A process's place among the others: its id, parent, group and session, as it sees them itself.

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::restart::error::{JobError, Result};
use crate::restart::inside::{attempt, call};
use crate::restart::proc::Fields;
use crate::restart::rebuild::Blank;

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
        let status = Fields::status(pid)?;
        let depth = status.ids("NSpid").len().saturating_sub(1);
        let parent = Fields::status(Pid::from_raw(status.own_id("PPid"))).ok();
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

    /// Founds the session or group that the process led. Its children, made afterwards, inherit them.
    pub fn lead(&self, blank: &mut Blank, of_roots: Leadership) -> Result<()> {
        let all = Leadership { group: true, session: true };
        let wanted = if self.role == Role::Root { of_roots } else { all };
        if self.session == self.pid && wanted.session {
            call!(blank, SYS_setsid);
        } else if self.group == self.pid && wanted.group {
            call!(blank, SYS_setpgid, 0, 0);
        }
        Ok(())
    }

    /// Joins the group that another process led, once all have been made.
    pub fn join_group(&self, blank: &mut Blank) -> Result<()> {
        if self.group != self.pid && self.group != 0 {
            // The group is missing when its leader is not in the job: the parent's then serves.
            let _ = attempt!(blank, SYS_setpgid, 0, self.group);
        }
        Ok(())
    }
}
