//! Walks a job's folders, and tells whether a file is the one that it was.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::restart::error::{Doing, Result};
use crate::restart::paths::FileId;

/// While this is the same, so are the file's contents: no program can set the time of its last change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Version {
    inode: u64,
    bytes: u64,
    changed: (i64, i64),
}

impl Version {
    pub fn of(file: &Metadata) -> Self {
        Self { inode: file.ino(), bytes: file.len(), changed: (file.ctime(), file.ctime_nsec()) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Links {
    Follow,
    Keep,
}

/// `root` and all under it, parents first, but for what `skips` and what lies under that. A missing root gives nothing.
pub(super) fn walk(
    root: &Path,
    links: Links,
    skips: &dyn Fn(&Path, &Metadata) -> bool,
) -> Result<Vec<(PathBuf, Metadata)>> {
    let (mut found, mut waiting) = (Vec::new(), vec![(root.to_owned(), Vec::new())]);
    while let Some((path, mut above)) = waiting.pop() {
        let examined =
            if links == Links::Follow { path.metadata() } else { path.symlink_metadata() };
        let metadata = match examined {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            examined => examined.doing(format_args!("examine {}", path.display()))?,
        };
        // A link may lead back to a folder above it.
        if skips(&path, &metadata) || above.contains(&FileId::of(&metadata)) {
            continue;
        }
        if metadata.is_dir() {
            above.push(FileId::of(&metadata));
            let entries = fs::read_dir(&path).and_then(Iterator::collect::<io::Result<Vec<_>>>);
            let entries = entries.doing(format_args!("list {}", path.display()))?;
            waiting.extend(entries.iter().map(|entry| (tidy(&entry.path()), above.clone())));
        }
        found.push((path, metadata));
    }
    Ok(found)
}

/// Without a leading `./`, so that one file has one name.
pub(super) fn tidy(path: &Path) -> PathBuf {
    let rest = path.strip_prefix(".").unwrap_or(path);
    if rest.as_os_str().is_empty() { ".".into() } else { rest.components().collect() }
}
