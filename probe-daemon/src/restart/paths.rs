//! Finds a job's files again: where they have moved to, and whether they are the same.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use nix::unistd::AccessFlags;
use serde::{Deserialize, Serialize};

/// Says that what was under one folder is now under another.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Relocation {
    old: PathBuf,
    new: PathBuf,
}

impl Relocation {
    pub(crate) fn new(old: impl Into<PathBuf>, new: impl Into<PathBuf>) -> Self {
        Self { old: old.into(), new: new.into() }
    }
}

impl FromStr for Relocation {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let split = text.find("=/").filter(|_| text.starts_with('/'));
        let split = split.ok_or("expected two absolute paths, as in /old/folder=/new/folder")?;
        Ok(Self { old: text[..split].into(), new: text[split + 1..].into() })
    }
}

/// Applies the first relocation that matches whole leading components of `path`.
pub fn relocated(path: impl AsRef<Path>, relocations: &[Relocation]) -> PathBuf {
    let path = path.as_ref();
    let moved = relocations.iter().find_map(|Relocation { old, new }| {
        Some(new.components().chain(path.strip_prefix(old).ok()?.components()).collect())
    });
    moved.unwrap_or_else(|| path.into())
}

/// Enough to tell that a file has changed, and the same on every node that shares or installed it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub bytes: u64,
    modified: (i64, i64),
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        Self { bytes: metadata.len(), modified: (metadata.mtime(), metadata.mtime_nsec()) }
    }

    pub fn modified(self) -> SystemTime {
        SystemTime::UNIX_EPOCH
            + Duration::new(self.modified.0.max(0) as u64, self.modified.1 as u32)
    }

    pub fn at(path: impl AsRef<Path>) -> Option<Self> {
        path.as_ref().metadata().ok().map(|metadata| Self::of(&metadata))
    }
}

/// What tells one file from another on one machine, whatever its names.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct FileId {
    pub device: u64,
    pub inode: u64,
}

impl FileId {
    pub fn of(metadata: &Metadata) -> Self {
        Self { device: metadata.dev(), inode: metadata.ino() }
    }
}

/// The path that a file had, if `/proc` says that it has lost it.
pub(super) fn former_name(path: &Path) -> Option<&Path> {
    let name = path.as_os_str().as_bytes().strip_suffix(b" (deleted)")?;
    Some(Path::new(OsStr::from_bytes(name)))
}

/// Whether this is the name that an NFS client gives a file which is removed while it is open.
pub(super) fn is_nfs_placeholder(path: &Path) -> bool {
    let digits = path.file_name().and_then(|name| name.as_bytes().strip_prefix(b".nfs"));
    digits.is_some_and(|digits| digits.len() >= 16 && digits.iter().all(u8::is_ascii_hexdigit))
}

/// Whether a path from `/proc` is that of a file which has lost it.
pub(super) fn is_deleted(path: impl AsRef<Path>) -> bool {
    let path = path.as_ref();
    (former_name(path).is_some() && !path.exists()) || is_nfs_placeholder(path)
}

/// Fails unless this user may open `path` with these flags of `open`. It opens nothing, so no watcher is told.
pub(super) fn check_access(path: &Path, flags: i32) -> io::Result<()> {
    let wanted = match flags & (libc::O_ACCMODE | libc::O_PATH) {
        libc::O_RDONLY => AccessFlags::R_OK,
        libc::O_WRONLY => AccessFlags::W_OK,
        libc::O_RDWR => AccessFlags::R_OK | AccessFlags::W_OK,
        _ => return path.symlink_metadata().map(drop),
    };
    Ok(nix::unistd::access(path, wanted)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_match_of_whole_components_wins() {
        let rules = ["/a/b=/x", "/a=/y=z/", "/f=/g"].map(|rule| rule.parse().unwrap());
        let moved = |path| relocated(path, &rules).into_os_string();
        assert_eq!(moved("/a/b/c"), "/x/c");
        assert_eq!(moved("/a/bc"), "/y=z/bc");
        assert_eq!(moved("/f"), "/g");
        assert_eq!(moved("/ab"), "/ab");
    }

    #[test]
    fn what_nfs_keeps_of_a_removed_file_counts_as_deleted() {
        let names = ["/a/.nfs00000000004c0b3a00000012", "/a/b (deleted)", "/a/.nfsrc", "/a/b"];
        assert_eq!(names.map(is_deleted), [true, true, false, false]);
    }

    #[test]
    fn relative_paths_are_refused() {
        for rule in ["a=/b", "/a=b", "/a", ""] {
            assert!(rule.parse::<Relocation>().is_err(), "{rule}");
        }
    }
}
