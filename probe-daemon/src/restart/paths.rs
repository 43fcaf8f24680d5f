//! Finds a job's files again: where they have moved to, and whether they are the same.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Says that what was under one folder is now under another.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Relocation {
    old: PathBuf,
    new: PathBuf,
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

    pub fn at(path: impl AsRef<Path>) -> Option<Self> {
        path.as_ref().metadata().ok().map(|metadata| Self::of(&metadata))
    }
}

/// What `/proc` adds to the path of a file that has lost its name.
pub const DELETED: &[u8] = b" (deleted)";

pub fn is_deleted(path: impl AsRef<Path>) -> bool {
    let path = path.as_ref();
    path.as_os_str().as_encoded_bytes().ends_with(DELETED) && !path.exists()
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
    fn relative_paths_are_refused() {
        for rule in ["a=/b", "/a=b", "/a", ""] {
            assert!(rule.parse::<Relocation>().is_err(), "{rule}");
        }
    }
}
