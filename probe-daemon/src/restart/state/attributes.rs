//! The small settings of a whole process: its program, working directory, umask and limits.

use std::ffi::OsString;

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::privileges::Privileges;
use crate::restart::error::{Doing, JobError, Result};
use crate::restart::inside::{Inside, attempt, call};
use crate::restart::paths::{Relocation, Stamp, is_deleted, relocated};
use crate::restart::proc::{self, Fields};
use crate::restart::rebuild::Blank;

const ARCH_GET_XCOMP_PERM: u64 = 0x1022;
const ARCH_REQ_XCOMP_PERM: u64 = 0x1023;
/// The XSAVE component of AMX's tiles, which a process must ask for.
const TILE_DATA: u64 = 18;

#[derive(Debug, Serialize, Deserialize)]
pub struct Attributes {
    program: OsString,
    program_stamp: Option<Stamp>,
    directory: OsString,
    umask: u64,
    personality: u64,
    /// Soft and hard, by resource number.
    limits: Vec<[u64; 2]>,
    subreaper: bool,
    huge_pages_disabled: bool,
    tiles: bool,
    pub privileges: Privileges,
}

/// Reads `/proc/PID/limits`, whose rows are in the order of the resources' numbers.
fn limits(pid: Pid) -> Result<Vec<[u64; 2]>> {
    const NAME_COLUMNS: usize = 26;
    let row = |line: &str| {
        let mut words = line.get(NAME_COLUMNS..).unwrap_or_default().split_whitespace();
        [(); 2].map(|()| words.next().and_then(|w| w.parse().ok()).unwrap_or(libc::RLIM_INFINITY))
    };
    Ok(proc::text(pid, "limits")?.lines().skip(1).map(row).collect())
}

impl Attributes {
    pub fn save(pid: Pid, status: &Fields, thread: &mut impl Inside) -> Result<Self> {
        let (program, directory) = (proc::link(pid, "exe")?, proc::link(pid, "cwd")?);
        if is_deleted(&directory) {
            return Err(JobError::unsupported(pid, "its working directory has been removed"));
        }
        if proc::link(pid, "root")? != "/" {
            return Err(JobError::unsupported(pid, "it has changed its root directory"));
        }
        call!(thread, SYS_prctl, libc::PR_GET_CHILD_SUBREAPER, thread.scratch());
        let subreaper = thread.answer::<1>()?[0] as u32 != 0;
        let tiles = attempt!(thread, SYS_arch_prctl, ARCH_GET_XCOMP_PERM, thread.scratch()).is_ok()
            && thread.answer::<1>()?[0] >> TILE_DATA & 1 == 1;
        Ok(Self {
            program_stamp: Stamp::at(&program),
            program,
            directory,
            umask: status.number("Umask", 8),
            personality: call!(thread, SYS_personality, u32::MAX),
            limits: limits(pid)?,
            subreaper,
            huge_pages_disabled: call!(thread, SYS_prctl, libc::PR_GET_THP_DISABLE) == 1,
            tiles,
            privileges: Privileges::save(status),
        })
    }

    /// Gives the blank a fresh address space, and `/proc/self/exe` its old meaning if the program is unchanged.
    /// None of the program's code runs.
    pub fn exec(&self, blank: &mut Blank, relocations: &[Relocation]) -> Result<()> {
        // These two decide where the kernel puts later mappings.
        let _ = attempt!(blank, SYS_personality, self.personality);
        self.restore_limits(blank, |resource| resource == libc::RLIMIT_STACK as usize)?;
        let program = relocated(&self.program, relocations);
        let unchanged = self.program_stamp.is_some() && Stamp::at(&program) == self.program_stamp;
        if !unchanged || blank.exec(&program)?.is_err() {
            blank.exec("/proc/self/exe".as_ref())?.doing("start a blank process")?;
        }
        call!(blank, SYS_prctl, libc::PR_SET_THP_DISABLE, self.huge_pages_disabled);
        Ok(())
    }

    pub fn restore(&self, blank: &mut Blank, relocations: &[Relocation]) -> Result<()> {
        let directory = relocated(&self.directory, relocations);
        attempt!(blank, SYS_chdir, blank.put_text(&directory)?).doing(format_args!(
            "enter the job's working directory {} (if it has moved, use --relocate)",
            directory.display()
        ))?;
        call!(blank, SYS_umask, self.umask);
        call!(blank, SYS_prctl, libc::PR_SET_CHILD_SUBREAPER, self.subreaper);
        if self.tiles {
            // A processor without tiles is noticed if the registers hold any.
            let _ = attempt!(blank, SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, TILE_DATA);
        }
        Ok(())
    }

    /// Sets the `wanted` limits, as far as the hard limits here allow.
    pub fn restore_limits(&self, blank: &mut Blank, wanted: impl Fn(usize) -> bool) -> Result<()> {
        for (resource, (saved, here)) in self.limits.iter().zip(limits(blank.tid())?).enumerate() {
            let limit = saved.map(|value| value.min(here[1]));
            if wanted(resource) && limit != here {
                call!(blank, SYS_setrlimit, resource, blank.put(&limit)?);
            }
        }
        Ok(())
    }
}
