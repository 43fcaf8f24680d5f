//! Descriptors that stand for a process: its files under `/proc`, and pidfds.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::survey::Held;
use super::{files, with_flags};
use crate::restart::error::{Doing, Result};
use crate::restart::ids::Ids;
use crate::restart::paths::former_name;
use crate::restart::proc;
use crate::restart::remote::Tasks;
use crate::restart::state::descriptors::Installer;
use crate::sys::open_files::pidfd;

/// A file under `/proc` that describes a task of the job, or one that has gone.
#[derive(Debug, Serialize, Deserialize)]
pub struct ProcFile {
    /// With the ids that the job sees.
    path: OsString,
    flags: i32,
    position: u64,
    #[serde(default)]
    gone: bool,
}

/// Splits `/proc/PID/REST` or `/proc/PID/task/TID/REST`.
fn split(path: &Path) -> Option<(Vec<i32>, &Path)> {
    fn number(path: &Path) -> Option<(i32, &Path)> {
        let mut parts = path.components();
        Some((parts.next()?.as_os_str().to_str()?.parse().ok()?, parts.as_path()))
    }
    let (pid, rest) = number(path.strip_prefix("/proc").ok()?)?;
    let thread = rest.strip_prefix("task").ok().and_then(number);
    Some(thread.map_or((vec![pid], rest), |(tid, rest)| (vec![pid, tid], rest)))
}

fn join(ids: &[i32], rest: &Path) -> PathBuf {
    let ids: Vec<String> = ids.iter().map(i32::to_string).collect();
    Path::new("/proc").join(ids.join("/task/")).components().chain(rest.components()).collect()
}

impl ProcFile {
    pub(super) fn save(held: &Held, ids: &Ids) -> Option<Self> {
        let shown = Path::new(&held.path);
        let path = former_name(shown).unwrap_or(shown);
        let (named, rest) = split(path)?;
        // The path has our ids or the job's, depending on which `/proc` it was opened in.
        let is_ours =
            Path::new("/proc").metadata().is_ok_and(|ours| ours.dev() == held.metadata.dev());
        let now = if is_ours { path.into() } else { proc::in_root(held.pid, path) };
        let gone = !now.exists() || former_name(shown).is_some();
        let own = |&id: &i32| {
            if is_ours { ids.of_task(Pid::from_raw(id)) } else { ids.has(id).then_some(id) }
        };
        let named = if gone { named } else { named.iter().map(own).collect::<Option<_>>()? };
        Some(Self {
            path: join(&named, rest).into(),
            flags: held.flags,
            position: held.info.number("pos", 10),
            gone,
        })
    }

    pub(super) fn reopen(&self, tasks: &mut Tasks) -> Result<File> {
        let (ids, rest) = split(self.path.as_ref()).unwrap_or((Vec::new(), Path::new("")));
        let open = |tasks: &Tasks, ids: &[i32]| {
            let path = match &tasks.root {
                Some(root) => root.join(join(ids, rest).strip_prefix("/").unwrap_or(rest)),
                None => {
                    let outer = ids.iter().map(|&id| tasks.outer_id(id).map(Pid::as_raw));
                    join(&outer.collect::<Result<Vec<_>>>()?, rest)
                }
            };
            files::open(&path, self.flags)
                .doing(format_args!("open the job's file {}", self.path.display()))
        };
        let mut file = match self.gone {
            true => tasks.with_doomed(|tasks, id| open(tasks, &vec![id; ids.len()]))?,
            false => open(tasks, &ids)?,
        };
        let _ = file.seek(SeekFrom::Start(self.position));
        Ok(file)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Pidfd {
    /// `None` once the task has been reaped.
    task: Option<i32>,
    /// Two pidfds of one task have the same, which is how a program compares them.
    #[serde(default)]
    inode: u64,
    flags: i32,
}

impl Pidfd {
    pub(super) fn save(held: &Held, ids: &Ids) -> Result<Self> {
        let task = match held.info.own_id("Pid") {
            -1 => None,
            pid => Some(
                ids.of_task(Pid::from_raw(pid))
                    .ok_or_else(|| held.refusal("a pidfd of a process outside the job"))?,
            ),
        };
        Ok(Self { task, inode: held.metadata.ino(), flags: held.flags })
    }

    fn open(&self, tasks: &Tasks, id: i32) -> Result<File> {
        // `PIDFD_THREAD` is `O_EXCL`.
        let pidfd = pidfd(tasks.outer_id(id)?, self.flags & libc::O_EXCL).doing("open a pidfd")?;
        with_flags(pidfd, self.flags)
    }
}

/// Each comes with the index of its description.
pub(super) fn restore_pidfds(
    mut all: Vec<(usize, &Pidfd)>,
    installer: &mut Installer,
) -> Result<()> {
    let key = |(_, pidfd): &(usize, &Pidfd)| (pidfd.task, pidfd.inode);
    all.sort_by_key(key);
    for same in all.chunk_by(|one, other| key(one) == key(other)) {
        let open = |tasks: &Tasks, id| same.iter().map(|(_, it)| it.open(tasks, id)).collect();
        let files: Vec<File> = match same[0].1.task {
            Some(id) => open(installer.tasks, id)?,
            None => installer.tasks.with_doomed(open)?,
        };
        same.iter()
            .zip(files)
            .try_for_each(|(&(index, _), file)| installer.install(index, file))?;
    }
    Ok(())
}
