//! What a process may do. A restart never gives a job more than it had.

use nix::unistd::geteuid;
use serde::{Deserialize, Serialize};

use crate::restart::error::{JobError, Result};
use crate::restart::proc::{self, Fields};
use crate::restart::remote::{EmptyTask, attempt, call};
use crate::sys::namespace_init::CAPABILITY_VERSION;

const SETS: [&str; 3] = ["CapEff", "CapPrm", "CapInh"];

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Privileges {
    user: u32,
    /// In the order of [`SETS`].
    capabilities: [u64; 3],
    no_new_privileges: bool,
    #[serde(default)]
    credentials: Option<Credentials>,
}

/// What only root can restore. Any other user's job has the ids of its restart.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credentials {
    /// Real, effective, saved and file-system.
    pub users: Vec<u32>,
    pub groups: Vec<u32>,
    pub supplementary: Vec<u32>,
    bounding: u64,
    ambient: u64,
}

fn bits(set: u64) -> impl Iterator<Item = u64> {
    (0..64).filter(move |bit| set >> bit & 1 == 1)
}

impl Credentials {
    fn of(status: &Fields) -> Self {
        let ids =
            |key| status.get(key).split_whitespace().filter_map(|id| id.parse().ok()).collect();
        Self {
            users: ids("Uid"),
            groups: ids("Gid"),
            supplementary: ids("Groups"),
            bounding: status.number("CapBnd", 16),
            ambient: status.number("CapAmb", 16),
        }
    }

    fn restore(&self, thread: &mut EmptyTask, now: &Self) -> Result<()> {
        for bit in bits(now.bounding & !self.bounding) {
            call!(thread, SYS_prctl, libc::PR_CAPBSET_DROP, bit);
        }
        if self.supplementary != now.supplementary {
            call!(
                thread,
                SYS_setgroups,
                self.supplementary.len(),
                thread.put(&self.supplementary)?
            );
        }
        if let (&[real, effective, saved, file], true) =
            (&self.groups[..], self.groups != now.groups)
        {
            call!(thread, SYS_setresgid, real, effective, saved);
            call!(thread, SYS_setfsgid, file);
        }
        if let (&[real, effective, saved, file], true) = (&self.users[..], self.users != now.users)
        {
            call!(thread, SYS_prctl, libc::PR_SET_KEEPCAPS, 1);
            call!(thread, SYS_setresuid, real, effective, saved);
            call!(thread, SYS_setfsuid, file);
            call!(thread, SYS_prctl, libc::PR_SET_KEEPCAPS, 0);
        }
        Ok(())
    }
}

impl Privileges {
    pub fn save(status: &Fields) -> Self {
        let credentials = Credentials::of(status);
        Self {
            user: credentials.users.get(1).copied().unwrap_or(0),
            capabilities: SETS.map(|set| status.number(set, 16)),
            no_new_privileges: status.number("NoNewPrivs", 10) != 0,
            credentials: Some(credentials),
        }
    }

    /// Its credentials, if it belongs to another user than root and this process is root's.
    pub fn of_another_user(&self) -> Option<&Credentials> {
        self.credentials.as_ref().filter(|_| geteuid().is_root() && self.user != 0)
    }

    /// `is_first` for the job's first process. Root's job may have others that have given up root.
    pub fn check(&self, is_first: bool) -> Result<()> {
        if geteuid().is_root() && self.user != 0 && (is_first || self.credentials.is_none()) {
            let user = self.user;
            return Err(JobError::Unfit(format!(
                "it belongs to user {user}, and would run as root; restart it as that user"
            )));
        }
        Ok(())
    }

    /// Drops, in one thread, what the task was given in order to rebuild the job.
    pub fn restore(&self, thread: &mut EmptyTask) -> Result<()> {
        let now = Self::save(&proc::status(thread.tid())?);
        let credentials = self.credentials.as_ref().filter(|_| geteuid().is_root());
        if let Some((saved, now)) = credentials.zip(now.credentials.as_ref()) {
            saved.restore(thread, now)?;
        }
        let [_, permitted, inheritable] = now.capabilities;
        let held =
            [permitted, permitted, if credentials.is_some() { permitted } else { inheritable }];
        let sets: [u64; 3] = std::array::from_fn(|set| self.capabilities[set] & held[set]);
        let halves = [sets.map(|set| set as u32), sets.map(|set| (set >> 32) as u32)];
        call!(thread, SYS_capset, thread.put(&[CAPABILITY_VERSION, 0])?, thread.put(&halves)?);
        for bit in bits(credentials.map_or(0, |credentials| credentials.ambient)) {
            let _ =
                attempt!(thread, SYS_prctl, libc::PR_CAP_AMBIENT, libc::PR_CAP_AMBIENT_RAISE, bit);
        }
        if self.no_new_privileges {
            call!(thread, SYS_prctl, libc::PR_SET_NO_NEW_PRIVS, 1);
        }
        Ok(())
    }
}
