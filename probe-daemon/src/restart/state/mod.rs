//! One module for each kind of kernel state, with the code that saves it beside the code that restores it.
//! [`kinds`] lists them all.

mod aio;
pub mod attributes;
pub mod clocks;
pub mod contents;
pub mod cpu;
pub mod cpu_time;
pub mod descriptors;
pub mod identity;
pub mod kinds;
pub mod layout;
pub mod locks;
pub mod maps;
pub mod open;
pub mod privileges;
mod rseq;
pub mod signals;
pub mod system_v;
pub mod thread;
pub mod timers;
pub mod vdso;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::paths::{Relocation, relocated};
use crate::events::Subscriber;

/// The circumstances in which state is restored.
pub struct Context<'a> {
    pub relocations: &'a [Relocation],
    /// The job is rebuilt only to see that it can be. Its original may still hold its locks, ports and names,
    /// so none of those is taken, and no file is changed.
    pub trial: bool,
    /// In a trial, the missing files and folders that a real restart would make.
    pub unmade: HashSet<PathBuf>,
    removed_folders: open::RemovedFolders,
    pub events: &'a dyn Subscriber,
}

impl<'a> Context<'a> {
    pub fn new(relocations: &'a [Relocation], trial: bool, events: &'a dyn Subscriber) -> Self {
        let (unmade, removed_folders) = Default::default();
        Self { relocations, trial, unmade, removed_folders, events }
    }

    /// Where what the job had at `path` is now.
    pub fn place(&self, path: impl AsRef<Path>) -> PathBuf {
        relocated(path, self.relocations)
    }

    pub fn would_make(&self, path: &Path) -> bool {
        self.unmade.contains(path)
    }
}
