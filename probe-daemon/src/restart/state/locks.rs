//! Advisory locks and leases on files.

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::restart::error::{Doing, JobError, Result};
use crate::restart::proc::{self, Fields};
use crate::restart::remote::{EmptyTask, attempt};

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Flock,
    Process,
    Description,
    Lease,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Lock {
    kind: Kind,
    exclusive: bool,
    start: u64,
    /// 0 reaches to the end of the file, however it grows.
    length: u64,
}

impl Lock {
    /// Reads a line such as `1: POSIX ADVISORY WRITE 4312 fe:00:77 10 19`.
    fn parse(line: &str) -> Option<Self> {
        let words: Vec<&str> = line.split_whitespace().collect();
        let [_, kind, state, access, .., start, end] = words[..] else { return None };
        let kind = match kind {
            "FLOCK" => Kind::Flock,
            "POSIX" => Kind::Process,
            "OFDLCK" => Kind::Description,
            "LEASE" if state == "ACTIVE" => Kind::Lease,
            _ => return None,
        };
        let start = start.parse().ok()?;
        let length = end.parse().map_or(0, |end: u64| end + 1 - start);
        Some(Self { kind, exclusive: access == "WRITE", start, length })
    }

    pub fn save(pid: Pid, fd: i32, info: &Fields) -> Result<Vec<Self>> {
        let breaking = || {
            JobError::busy(pid, format_args!("the lease on its descriptor {fd} is being broken"))
        };
        info.all("lock").map(|line| Self::parse(line).ok_or_else(breaking)).collect()
    }

    pub fn is_lease(&self) -> bool {
        matches!(self.kind, Kind::Lease)
    }

    pub fn restore(&self, task: &mut EmptyTask, fd: i32) -> Result<()> {
        let (whole, range) = match self.exclusive {
            true => (libc::LOCK_EX, libc::F_WRLCK),
            false => (libc::LOCK_SH, libc::F_RDLCK),
        };
        let (access, range) = (range, task.put(&[range as u64, self.start, self.length, 0])?);
        let locked = match self.kind {
            Kind::Flock => attempt!(task, SYS_flock, fd, whole | libc::LOCK_NB),
            Kind::Process => attempt!(task, SYS_fcntl, fd, libc::F_SETLK, range),
            Kind::Description => attempt!(task, SYS_fcntl, fd, libc::F_OFD_SETLK, range),
            Kind::Lease => attempt!(task, SYS_fcntl, fd, libc::F_SETLEASE, access),
        };
        let path = proc::link(task.tid(), &format!("fd/{fd}"))?;
        locked.map(drop).doing(format_args!("lock {} (is the job still running?)", path.display()))
    }
}
