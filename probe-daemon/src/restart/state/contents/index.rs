//! Which files a job holds, under which names, and which of them it can write.
//!
//! `/proc` shows the name that a file was opened by. That name may be gone while another remains.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::os::fd::RawFd;
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

use nix::unistd::Pid;

use crate::restart::paths::{FileId, is_deleted, is_nfs_placeholder};
use crate::restart::proc;
use crate::restart::state::maps::Area;

/// How many names are looked at, in all, to find the files that are known only by their inodes.
const MOST_SEARCHED: usize = 100_000;

/// A file, with a name that leads to it if there is one.
#[derive(Clone)]
pub struct Located {
    pub id: FileId,
    pub name: Option<PathBuf>,
}

pub struct FileIndex {
    /// A process of the job, whose view of the file system counts.
    viewer: Pid,
    names: HashMap<FileId, Vec<PathBuf>>,
    /// By the path and inode that `/proc` shows. On some file systems, `maps` gives another device than `stat`.
    listed: HashMap<(OsString, u64), FileId>,
    descriptors: HashMap<FileId, (Pid, RawFd)>,
    written: HashSet<FileId>,
    mapped_writable: HashSet<FileId>,
    watched: HashSet<FileId>,
    /// The folders that a search has yet to list, those that it has listed, and the names that it has seen.
    unsearched: VecDeque<PathBuf>,
    searched: HashSet<PathBuf>,
    seen: HashMap<u64, Vec<PathBuf>>,
}

impl FileIndex {
    pub fn new(viewer: Pid) -> Self {
        let (names, listed, descriptors, written, mapped_writable, watched) = Default::default();
        let (unsearched, searched, seen) = Default::default();
        Self {
            viewer,
            names,
            listed,
            descriptors,
            written,
            mapped_writable,
            watched,
            unsearched,
            searched,
            seen,
        }
    }

    /// The path by which this process reaches what the job calls `path`.
    pub fn reach(&self, path: impl AsRef<Path>) -> PathBuf {
        proc::in_root(self.viewer, path)
    }

    pub fn metadata(&self, path: impl AsRef<Path>) -> Option<Metadata> {
        self.reach(path).symlink_metadata().ok()
    }

    /// Notes a folder in which the job's other files are likely to be.
    pub fn note_folder(&mut self, folder: &Path) {
        if self.unsearched.front().is_none_or(|first| first != folder) {
            self.unsearched.push_front(folder.into());
        }
    }

    fn note_name(&mut self, id: FileId, path: &Path) {
        let names = self.names.entry(id).or_default();
        if !names.iter().any(|name| name == path) {
            names.push(path.into());
        }
    }

    pub fn note_descriptor(&mut self, holder: (Pid, RawFd), path: &Path, id: FileId, writes: bool) {
        self.locate_listed(path.as_os_str(), id);
        self.descriptors.entry(id).or_insert(holder);
        self.written.extend(writes.then_some(id));
        path.parent().into_iter().for_each(|folder| self.note_folder(folder));
    }

    /// Notes that the job would be told if this file were opened: it holds a lease on it, or an inotify watch.
    pub fn note_watched(&mut self, id: FileId) {
        self.watched.insert(id);
    }

    pub fn is_watched(&self, id: FileId) -> bool {
        self.watched.contains(&id)
    }

    pub fn note_mapping(&mut self, area: &Area) {
        let id = self.id_of(area);
        if area.has("sh") {
            self.written.insert(id);
            self.mapped_writable.insert(id);
        }
    }

    fn id_of(&mut self, area: &Area) -> FileId {
        let key = (area.path.clone(), area.file.inode);
        if let Some(&id) = self.listed.get(&key) {
            return id;
        }
        let path = Path::new(&area.path);
        let named = self.metadata(path).filter(|_| path.is_absolute() && !is_deleted(path));
        let id = named.as_ref().map_or(area.file, FileId::of);
        if named.is_some() {
            self.note_name(id, path);
        }
        self.listed.insert(key, id);
        id
    }

    /// The file `id`, which a link in `/proc` shows as `path`.
    pub fn locate_listed(&mut self, path: &OsStr, id: FileId) -> Located {
        self.listed.insert((path.into(), id.inode), id);
        if !is_deleted(path) {
            self.note_name(id, path.as_ref());
        }
        Located { id, name: self.names(id).first().cloned() }
    }

    /// What a mapping shows. How many names that has cannot be asked, so only its old folder is searched.
    pub fn locate(&mut self, area: &Area) -> Located {
        let id = self.id_of(area);
        if let Some(folder) = Path::new(&area.path).parent()
            && area.shared
            && !area.is_memory()
            && self.names(id).is_empty()
        {
            self.list(folder);
            self.recall(id);
        }
        Located { id, name: self.names(id).first().cloned() }
    }

    /// Searches the folders that the job uses, and those under them, for a name of the file.
    pub fn search(&mut self, id: FileId) -> Option<PathBuf> {
        loop {
            if let Some(name) = self.recall(id) {
                return Some(name);
            }
            let folder = self.unsearched.pop_front().filter(|_| self.seen.len() < MOST_SEARCHED)?;
            let is_it = |path: &&Path| self.metadata(path).is_some_and(|it| FileId::of(&it) == id);
            folder.ancestors().find(is_it).into_iter().for_each(|name| self.note_name(id, name));
            self.list(&folder);
        }
    }

    /// Notes the names in a folder, and its subfolders as ones to search.
    fn list(&mut self, folder: &Path) {
        let is_of_kernel = ["/proc", "/sys"].iter().any(|root| folder.starts_with(root));
        if is_of_kernel || !self.searched.insert(folder.into()) {
            return;
        }
        for entry in
            fs::read_dir(self.reach(folder)).into_iter().flatten().flatten().take(MOST_SEARCHED)
        {
            let path = folder.join(entry.file_name());
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                self.unsearched.push_back(path.clone());
            }
            self.seen.entry(entry.ino()).or_default().push(path);
        }
    }

    fn recall(&mut self, id: FileId) -> Option<PathBuf> {
        let leads_there = |path: &&PathBuf| {
            !is_nfs_placeholder(path) && self.metadata(path).is_some_and(|it| FileId::of(&it) == id)
        };
        let found = self.seen.get(&id.inode).into_iter().flatten().find(leads_there).cloned();
        found.into_iter().for_each(|name| self.note_name(id, &name));
        self.names(id).first().cloned()
    }

    pub fn names(&self, id: FileId) -> &[PathBuf] {
        self.names.get(&id).map_or(&[], Vec::as_slice)
    }

    pub fn descriptor(&self, id: FileId) -> Option<(Pid, RawFd)> {
        self.descriptors.get(&id).copied()
    }

    pub fn is_written(&self, id: FileId) -> bool {
        self.written.contains(&id)
    }

    pub fn is_mapped_writable(&self, id: FileId) -> bool {
        self.mapped_writable.contains(&id)
    }
}
