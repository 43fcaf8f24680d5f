//! Whom a file signals when it becomes ready, or when its lease is broken.

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::survey::Held;
use crate::restart::error::{Doing, Result};
use crate::restart::ids::Ids;
use crate::restart::remote::{attempt, call};
use crate::restart::state::descriptors::Installer;
use crate::sys::open_files::signal_owner;

const F_SETSIG: i32 = 10;
const F_SETOWN_EX: i32 = 15;
const F_OWNER_PGRP: i32 = 2;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Owner {
    description: usize,
    /// An `f_owner_ex`: whether it is a thread, a process or a group, and its id.
    owner: [i32; 2],
    signal: i32,
    flags: i32,
}

impl Owner {
    pub fn save(
        description: usize,
        held: &Held,
        ids: &Ids,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Self>> {
        let is_asynchronous = held.flags & libc::O_ASYNC != 0;
        let ([kind, outer], signal) = match held
            .borrow()
            .and_then(|file| signal_owner(&file).doing("ask whom a file signals"))
        {
            Ok(found) => found,
            Err(error) => return if is_asynchronous { Err(error) } else { Ok(None) },
        };
        let outer = Pid::from_raw(outer);
        let id = if kind == F_OWNER_PGRP { ids.of_group(outer) } else { ids.of_task(outer) };
        if id.is_none() && outer.as_raw() != 0 {
            warnings.push(format!(
                "descriptor {} will no longer signal PID {outer}, which is outside the job",
                held.fd
            ));
        }
        let id = id.unwrap_or(0);
        Ok((id != 0 || signal != 0 || is_asynchronous).then_some(Self {
            description,
            owner: [kind, id],
            signal,
            flags: held.flags,
        }))
    }

    pub fn restore(&self, installer: &mut Installer) -> Result<()> {
        let Some((task, fd)) = installer.first_holder(self.description)? else { return Ok(()) };
        // In a trial the descriptor may only name its file.
        if attempt!(task, SYS_fcntl, fd, F_SETSIG, self.signal).is_ok() {
            call!(task, SYS_fcntl, fd, libc::F_SETFL, self.flags);
            // A group that the job does not lead is now the restart's, which it cannot name.
            let _ = attempt!(task, SYS_fcntl, fd, F_SETOWN_EX, task.put(&self.owner)?);
        }
        Ok(())
    }
}
