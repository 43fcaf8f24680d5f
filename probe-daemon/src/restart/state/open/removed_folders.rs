//! Stands in for the folders that were removed while the job had them open, or was working in them.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use super::files::open;
use crate::files::path_of;
use crate::restart::error::{Doing, Result};
use crate::restart::paths::former_name;
use crate::restart::state::Context;

/// Those made so far, by the paths that the kernel showed for them.
#[derive(Default)]
pub struct RemovedFolders(Mutex<HashMap<PathBuf, File>>);

/// Makes a folder, under its old name if that is free, and removes it.
fn make(shown: &Path, trial: bool) -> io::Result<File> {
    match former_name(shown).filter(|name| !trial && fs::create_dir(name).is_ok()) {
        Some(name) => File::open(name).and_then(|folder| fs::remove_dir(name).map(|()| folder)),
        None => File::open(tempfile::tempdir()?),
    }
}

pub fn removed_folder(shown: &Path, flags: i32, context: &Context) -> Result<File> {
    let mut made = context.removed_folders.0.lock().unwrap_or_else(PoisonError::into_inner);
    let folder = match made.entry(shown.into()) {
        Entry::Occupied(entry) => Ok(entry.into_mut()),
        Entry::Vacant(entry) => make(shown, context.trial).map(|folder| entry.insert(folder)),
    };
    folder
        .and_then(|folder| open(&path_of(folder), flags & !libc::O_NOFOLLOW))
        .doing("stand in for a folder that was removed")
}
