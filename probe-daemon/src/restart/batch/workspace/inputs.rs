//! The files that a job was started on. Its checkpoints are of use only while these are the same.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::tree::Version;
use crate::restart::error::{Doing, Result};
use crate::restart::paths::Stamp;

/// What parts the words of a shell's command, and an option from its value.
const SEPARATORS: &[u8] = b" \t\r\n;|&<>()'\"`=,";

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Input {
    digest: [u8; 32],
    version: Version,
    stamp: Stamp,
    pub source: Source,
}

/// Why a file counts as an input.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Source {
    /// The user said so, or a link in the sandbox leads to it.
    Declared,
    /// The command names it.
    Named,
    /// It came in the sandbox, where the job may change it.
    Delivered,
    /// The same, and the job has changed or removed it.
    Consumed,
}

/// By their paths, which are relative if they lie in the working directory.
pub(super) type Inputs = BTreeMap<OsString, Input>;

fn digest(path: &Path) -> Result<[u8; 32]> {
    let read =
        || Ok(*blake3::Hasher::new().update_reader(File::open(path)?)?.finalize().as_bytes());
    std::io::Result::doing(read(), format_args!("read the input {}", path.display()))
}

impl Input {
    pub fn read(path: &Path, file: &Metadata, source: Source) -> Result<Self> {
        let (version, stamp) = (Version::of(file), Stamp::of(file));
        Ok(Self { digest: digest(path)?, version, stamp, source })
    }

    /// Whether it is the very file that was last seen, and untouched since.
    pub fn is_untouched(&self, file: &Metadata) -> bool {
        self.version == Version::of(file)
    }

    /// Whether `path` has the contents that it had.
    pub fn is_at(&self, path: &Path) -> Result<bool> {
        let file = path.metadata().ok().filter(|it| it.is_file() && it.len() == self.stamp.bytes);
        file.map_or(Ok(false), |file| Ok(self.is_untouched(&file) || digest(path)? == self.digest))
    }

    /// Takes the fresh copy at `path` for this input. It gets the old time, which the job may have seen.
    /// Returns the time that it came with, if that was another.
    pub fn adopt(&mut self, path: &Path) -> Option<SystemTime> {
        let fresh = Stamp::at(path).filter(|&fresh| fresh != self.stamp);
        if fresh.is_some() {
            set_time(path, self.stamp.modified());
        }
        self.version = path.metadata().map_or(self.version, |file| Version::of(&file));
        fresh.map(|fresh| fresh.modified())
    }
}

pub(super) fn set_time(path: &Path, time: SystemTime) {
    let _ = File::open(path).and_then(|file| file.set_modified(time));
}

/// What in a command may be a file's name: its program, its arguments, and the words of a script among them.
pub(super) fn names_in(command: &[OsString]) -> Vec<PathBuf> {
    let program = command.first().filter(|name| !name.as_bytes().contains(&b'/'));
    let program = program.zip(std::env::var_os("PATH")).and_then(|(name, folders)| {
        std::env::split_paths(&folders).map(|folder| folder.join(name)).find(|it| it.is_file())
    });
    let mut names: Vec<PathBuf> = program.into_iter().collect();
    for argument in command.iter().map(|argument| argument.as_bytes()) {
        let quoted = shlex::bytes::split(argument).unwrap_or_default();
        let words = argument.split(|byte| SEPARATORS.contains(byte));
        let words = words.chain(quoted.iter().map(Vec::as_slice)).chain([argument]);
        names.extend(words.filter(|it| !it.is_empty()).map(|it| OsStr::from_bytes(it).into()));
    }
    names.retain(|name| !["/proc", "/sys", "/dev"].iter().any(|root| name.starts_with(root)));
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_found_in_options_and_scripts() {
        let command = ["./run", "--in=a", "b c", "x <d|y 'e f' /proc/stat"].map(OsString::from);
        let names = names_in(&command);
        assert!(["./run", "a", "b c", "d", "e f"].iter().all(|it| names.contains(&it.into())));
        assert!(!names.contains(&"/proc/stat".into()));
    }
}
