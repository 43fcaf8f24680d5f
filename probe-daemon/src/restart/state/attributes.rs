//! The small settings of a whole process: its program, working directory, umask and limits.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::fs::PermissionsExt;

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::Context;
use super::contents::{FileSaver, Mappable, RestoredFiles};
use super::layout::Layout;
use super::open::removed_folder;
use super::privileges::Privileges;
use crate::arch::abi;
use crate::restart::error::{Doing, JobError, Result};
use crate::restart::paths::is_deleted;
use crate::restart::proc::{self, Fields};
use crate::restart::remote::{EmptyTask, Remote, attempt, call};

const MEMBARRIER_CMD_GET_REGISTRATIONS: u64 = 1 << 9;
/// The commands of `membarrier` that fail unless the process has registered, by the next higher one.
const PRIVATE_BARRIERS: [u64; 3] = [1 << 3, 1 << 5, 1 << 7];
/// The files under `/proc/PID` that hold a setting, and how a number that is read there must be written.
const SETTINGS: [(&str, &str); 2] = [("oom_score_adj", ""), ("coredump_filter", "0x")];

#[derive(Debug, Serialize, Deserialize)]
pub struct Attributes {
    program: OsString,
    /// The program among the saved files.
    #[serde(default)]
    pub program_file: Option<usize>,
    directory: OsString,
    #[serde(default)]
    directory_removed: bool,
    umask: u64,
    personality: u64,
    /// Soft and hard, by resource number.
    limits: Vec<[u64; 2]>,
    subreaper: bool,
    huge_pages_disabled: bool,
    tiles: bool,
    pub privileges: Privileges,
    /// The `membarrier` commands that it has registered with, one bit each.
    #[serde(default)]
    barriers: u64,
    /// What `PR_GET_MDWE` says: it may not make writable memory executable.
    #[serde(default)]
    write_or_execute: u64,
    #[serde(default)]
    dumpable: Option<bool>,
    /// In the order of [`SETTINGS`].
    #[serde(default)]
    settings: Vec<String>,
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

fn barriers(thread: &mut impl Remote) -> Result<u64> {
    if let Ok(registered) = attempt!(thread, SYS_membarrier, MEMBARRIER_CMD_GET_REGISTRATIONS) {
        return Ok(registered);
    }
    // Before Linux 6.3, only trying tells.
    let mut registered = 0;
    for command in PRIVATE_BARRIERS {
        registered |= attempt!(thread, SYS_membarrier, command).map_or(0, |_| command << 1);
    }
    Ok(registered)
}

impl Attributes {
    pub fn save(
        pid: Pid,
        status: &Fields,
        saver: &mut FileSaver,
        thread: &mut impl Remote,
    ) -> Result<Self> {
        let (program, directory) = (proc::link(pid, "exe")?, proc::link(pid, "cwd")?);
        if proc::link(pid, "root")? != "/" {
            return Err(JobError::unsupported(pid, "it has changed its root directory"));
        }
        call!(thread, SYS_prctl, libc::PR_GET_CHILD_SUBREAPER, thread.scratch());
        let subreaper = thread.answer::<1>()?[0] as u32 != 0;
        let (number, arguments) = abi::query_tiles(thread.scratch());
        let tiles = thread.attempt(number, &arguments)?.is_ok()
            && abi::allows_tiles(thread.answer::<1>()?[0]);
        Ok(Self {
            program_file: Some(saver.program(pid, &program)?),
            program,
            directory_removed: is_deleted(&directory),
            directory,
            umask: status.number("Umask", 8),
            personality: call!(thread, SYS_personality, u32::MAX),
            limits: limits(pid)?,
            subreaper,
            huge_pages_disabled: call!(thread, SYS_prctl, libc::PR_GET_THP_DISABLE) == 1,
            tiles,
            privileges: Privileges::save(status),
            barriers: barriers(thread)?,
            write_or_execute: attempt!(thread, SYS_prctl, libc::PR_GET_MDWE).unwrap_or(0),
            dumpable: Some(call!(thread, SYS_prctl, libc::PR_GET_DUMPABLE) == 1),
            settings: SETTINGS
                .iter()
                .map(|(name, _)| proc::text(pid, name).unwrap_or_default())
                .collect(),
        })
    }

    /// The file that `/proc/self/exe` is to lead to. An image of version 1 has no copy of a program that has changed.
    fn open_program(&self, files: &RestoredFiles, context: &Context) -> Result<File> {
        let opened = match self.program_file.map(|index| files.get(index)).transpose()? {
            Some(Mappable::File(copy)) => copy.try_clone(),
            Some(Mappable::Path(path)) => File::open(path),
            None => File::open(context.place(&self.program)),
        };
        let nothing = |_| memfd_create("missing", MFdFlags::MFD_CLOEXEC).map(File::from);
        opened.or_else(nothing).doing("open the job's program")
    }

    /// Gives the task a fresh address space. None of the program's code runs.
    /// Returns the program, if the task has yet to be [told](Self::name_program) that it is that.
    pub fn exec(
        &self,
        task: &mut EmptyTask,
        files: &RestoredFiles,
        context: &Context,
    ) -> Result<Option<File>> {
        // These two decide where the kernel puts later mappings.
        let _ = attempt!(task, SYS_personality, self.personality);
        self.restore_limits(task, |resource| resource == libc::RLIMIT_STACK as usize)?;
        let program = self.open_program(files, context)?;
        let is_set_id = program.metadata().is_ok_and(|it| it.permissions().mode() & 0o6000 != 0);
        let loaded = !is_set_id && task.with_file(&program, EmptyTask::exec)?.is_ok();
        if !loaded {
            // The program's interpreter may be missing. Any program gives an address space.
            let own = File::open("/proc/self/exe").doing("open Probe's own program")?;
            task.with_file(own, EmptyTask::exec)?.doing("start an empty process")?;
        }
        Ok((!loaded).then_some(program))
    }

    /// Has `/proc/self/exe` lead to `program`, in a task that maps nothing of the one that it has loaded.
    pub fn name_program(
        &self,
        task: &mut EmptyTask,
        program: File,
        layout: &Layout,
        context: &Context,
    ) -> Result<()> {
        if task.with_file(program, |task, fd| Ok(layout.set_bounds(task, &[], fd)))?.is_err() {
            let name = self.program.display();
            context.events.notice(format!(
                "{name} cannot be run here, so the job's /proc/self/exe will be Probe"
            ));
        }
        Ok(())
    }

    /// Restores what decides how memory is filled.
    pub fn restore_early(&self, task: &mut EmptyTask) -> Result<()> {
        call!(task, SYS_prctl, libc::PR_SET_THP_DISABLE, self.huge_pages_disabled);
        Ok(())
    }

    pub fn enter_directory(&self, task: &mut EmptyTask, context: &Context) -> Result<()> {
        let directory = context.place(&self.directory);
        if self.directory_removed {
            let folder = removed_folder(&directory, libc::O_RDONLY, context)?;
            return task.with_file(folder, |task, fd| Ok(_ = call!(task, SYS_fchdir, fd)));
        }
        let entered = attempt!(task, SYS_chdir, task.put_text(&directory)?).map(drop);
        entered
            .or_else(|errno| if context.would_make(&directory) { Ok(()) } else { Err(errno) })
            .doing(format_args!(
                "enter the job's working directory {} (if it has moved, use --relocate)",
                directory.display()
            ))
    }

    pub fn restore(&self, task: &mut EmptyTask) -> Result<()> {
        let _ = attempt!(task, SYS_personality, self.personality);
        call!(task, SYS_umask, self.umask);
        call!(task, SYS_prctl, libc::PR_SET_CHILD_SUBREAPER, self.subreaper);
        if self.tiles {
            // A processor without tiles is noticed if the registers hold any.
            let (number, arguments) = abi::REQUEST_TILES;
            let _ = task.attempt(number, &arguments)?;
        }
        for command in (0..64).map(|bit| self.barriers & 1 << bit).filter(|&command| command != 0) {
            attempt!(task, SYS_membarrier, command)
                .doing("register the job for memory barriers")?;
        }
        for ((name, prefix), value) in SETTINGS.iter().zip(&self.settings) {
            // A process may not make itself safer from the OOM killer than its restart is.
            let _ =
                std::fs::write(format!("/proc/{}/{name}", task.tid()), format!("{prefix}{value}"));
        }
        Ok(())
    }

    /// Restores what would get in the way of the rest.
    pub fn restore_last(&self, task: &mut EmptyTask) -> Result<()> {
        self.restore_limits(task, |_| true)?;
        if self.write_or_execute != 0 {
            attempt!(task, SYS_prctl, libc::PR_SET_MDWE, self.write_or_execute)
                .doing("forbid the job memory that is both writable and executable")?;
        }
        if let Some(dumpable) = self.dumpable {
            call!(task, SYS_prctl, libc::PR_SET_DUMPABLE, dumpable);
        }
        Ok(())
    }

    /// Sets the `wanted` limits, as far as the hard limits here allow.
    fn restore_limits(&self, task: &mut EmptyTask, wanted: impl Fn(usize) -> bool) -> Result<()> {
        for (resource, (saved, here)) in self.limits.iter().zip(limits(task.tid())?).enumerate() {
            let limit = saved.map(|value| value.min(here[1]));
            if wanted(resource) && limit != here {
                call!(task, SYS_setrlimit, resource, task.put(&limit)?);
            }
        }
        Ok(())
    }
}
