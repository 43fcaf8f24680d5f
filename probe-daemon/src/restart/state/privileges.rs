//! What a process may do. A restart never gives a job more than it had.

use nix::unistd::geteuid;
use serde::{Deserialize, Serialize};

use crate::restart::error::{JobError, Result};
use crate::restart::inside::call;
use crate::restart::proc::Fields;
use crate::restart::rebuild::Blank;
use crate::sys::keeper::CAPABILITY_VERSION;

const SETS: [&str; 3] = ["CapEff", "CapPrm", "CapInh"];

#[derive(Debug, Serialize, Deserialize)]
pub struct Privileges {
    user: u32,
    /// In the order of [`SETS`].
    capabilities: [u64; 3],
    no_new_privileges: bool,
}

impl Privileges {
    pub fn save(status: &Fields) -> Self {
        Self {
            user: status.ids("Uid").get(1).map_or(0, |&uid| uid as u32),
            capabilities: SETS.map(|set| status.number(set, 16)),
            no_new_privileges: status.number("NoNewPrivs", 10) != 0,
        }
    }

    pub fn check(&self) -> Result<()> {
        if geteuid().is_root() && self.user != 0 {
            let user = self.user;
            return Err(JobError::Unfit(format!(
                "it belongs to user {user}, and would run as root; restart it as that user"
            )));
        }
        Ok(())
    }

    /// Drops, in one thread, what the blank was given in order to rebuild the job.
    pub fn restore(&self, thread: &mut Blank) -> Result<()> {
        let held = Self::save(&Fields::status(thread.tid())?).capabilities;
        let sets: [u64; 3] = std::array::from_fn(|set| self.capabilities[set] & held[set]);
        let halves = [sets.map(|set| set as u32), sets.map(|set| (set >> 32) as u32)];
        call!(thread, SYS_capset, thread.put(&[CAPABILITY_VERSION, 0])?, thread.put(&halves)?);
        if self.no_new_privileges {
            call!(thread, SYS_prctl, libc::PR_SET_NO_NEW_PRIVS, 1);
        }
        Ok(())
    }
}
