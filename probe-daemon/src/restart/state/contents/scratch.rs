//! What a job keeps on the node's own storage, which a restart on another node would lack.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::sys::stat::Mode;
use nix::unistd::{Pid, mkfifo};
use serde::{Deserialize, Serialize};

use super::{FileIndex, make_folders};
use crate::image::Size;
use crate::restart::marker::start_of;
use crate::restart::paths::FileId;
use crate::restart::proc;

/// With the job's `$TMPDIR`, these are taken to be the node's own.
const ROOTS: [&str; 4] = ["/tmp", "/var/tmp", "/dev/shm", "/run/user"];
/// The limits on the folders that a job has made there.
const MOST_ENTRIES: usize = 10_000;
const MOST_BYTES: u64 = 256 << 20;

/// Something other than a regular file, in a folder that the job made.
#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    pub path: OsString,
    mode: u32,
    /// For a symbolic link.
    target: Option<OsString>,
}

impl Entry {
    /// Makes it at `path`, unless something is there.
    pub fn restore(&self, path: &Path) -> io::Result<()> {
        if path.symlink_metadata().is_ok() {
            return Ok(());
        }
        make_folders(path)?;
        match (&self.target, self.mode & libc::S_IFMT) {
            (Some(target), _) => return symlink(target, path),
            (None, libc::S_IFIFO) => mkfifo(path, Mode::empty())?,
            (None, _) => fs::create_dir(path)?,
        }
        fs::set_permissions(path, Permissions::from_mode(self.mode & 0o1777))
    }
}

pub(super) struct Scratch {
    roots: Vec<PathBuf>,
    working_directories: BTreeSet<PathBuf>,
    /// The earliest and the latest that the job can have started.
    started: [SystemTime; 2],
    /// The topmost folders that the job has made, and those that have been looked at for that.
    made: BTreeSet<PathBuf>,
    examined: HashSet<PathBuf>,
}

impl Scratch {
    pub fn of(job: &[Pid]) -> Self {
        let own = proc::variable(job[0], "TMPDIR").map(PathBuf::from).filter(|it| it.is_absolute());
        let folders = job.iter().filter_map(|&pid| proc::link(pid, "cwd").ok().map(PathBuf::from));
        let mut scratch = Self {
            roots: ROOTS.iter().map(PathBuf::from).chain(own).collect(),
            working_directories: folders.collect(),
            started: start_of(job[0]),
            made: BTreeSet::new(),
            examined: HashSet::new(),
        };
        for folder in scratch.working_directories.clone() {
            scratch.note(&folder.join("name"), &FileIndex::new(job[0]));
        }
        scratch
    }

    pub fn working_directories(&self) -> impl Iterator<Item = &Path> {
        self.working_directories.iter().map(PathBuf::as_path)
    }

    fn is_under_root(&self, path: &Path) -> bool {
        self.roots.iter().any(|root| path.starts_with(root) && path != root)
    }

    /// Whether `path` is on the node's own storage. A working directory that the job was given there is its user's to move.
    pub fn holds(&self, path: &Path) -> bool {
        let is_given =
            |folder: &Path| self.working_directories.contains(folder) && self.is_under_root(folder);
        let is_made = path.ancestors().any(|folder| self.made.contains(folder));
        self.is_under_root(path) && (is_made || !path.ancestors().any(is_given))
    }

    /// Notes the topmost folder above `path` that the job has made, if there is one.
    pub fn note(&mut self, path: &Path, index: &FileIndex) {
        let Some(folder) = path.parent().filter(|&folder| self.examined.insert(folder.into()))
        else {
            return;
        };
        let is_made = |folder: &&Path| {
            let is_worked_in = self.working_directories().any(|it| it.starts_with(folder));
            // A mount point is someone else's doing, such as the cover under which a wrapper shows a sandbox.
            let above = folder.parent().and_then(|it| index.metadata(it)).map(|it| it.dev());
            let own = index.metadata(folder).filter(|it| Some(it.dev()) == above);
            let born = own.and_then(|it| it.created().ok());
            self.is_under_root(folder) && born > Some(self.started[usize::from(is_worked_in)])
        };
        let top = folder.ancestors().take_while(is_made).last();
        self.made.extend(top.map(Path::to_owned));
    }

    /// All that is in the folders that the job has made: the regular files apart from the rest.
    pub fn list(
        &self,
        index: &FileIndex,
        warnings: &mut Vec<String>,
    ) -> (Vec<Entry>, Vec<(PathBuf, FileId)>) {
        let (mut entries, mut regular, mut bytes) = (Vec::new(), Vec::new(), 0);
        for top in &self.made {
            let (before, mut waiting) = ((entries.len(), regular.len(), bytes), vec![top.clone()]);
            while let Some(path) = waiting.pop() {
                let Some(metadata) = index.metadata(&path) else { continue };
                let (kind, reached) = (metadata.file_type(), index.reach(&path));
                if kind.is_file() {
                    bytes += metadata.blocks() * 512;
                    regular.push((path, FileId::of(&metadata)));
                } else if kind.is_dir() || kind.is_fifo() || kind.is_symlink() {
                    let below = kind
                        .is_dir()
                        .then(|| fs::read_dir(&reached))
                        .into_iter()
                        .flatten()
                        .flatten();
                    waiting.extend(
                        below
                            .flatten()
                            .take(MOST_ENTRIES)
                            .map(|entry| path.join(entry.file_name())),
                    );
                    let target = reached.read_link().ok().map(OsString::from);
                    entries.push(Entry { path: path.into(), mode: metadata.mode(), target });
                }
                if bytes > MOST_BYTES || entries.len() + regular.len() > MOST_ENTRIES {
                    warnings.push(format!(
                        "{} holds more than {} or {MOST_ENTRIES} files, so only those that the job has open \
                         will be there on another node",
                        top.display(),
                        Size(MOST_BYTES)
                    ));
                    entries.truncate(before.0);
                    regular.truncate(before.1);
                    bytes = before.2;
                    break;
                }
            }
        }
        (entries, regular)
    }
}
