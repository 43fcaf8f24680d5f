//! Makes the database's list agree with the folder at the daemon's start. The files are the truth, and no whole one is deleted.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, DirBuilder, Metadata};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;

use nix::unistd::geteuid;
use tracing::warn;

use super::name;
use crate::daemon::protocol::StoredProbe;
use crate::daemon::refusal::Refusal;
use crate::daemon::store::{self, Store};

/// Stands for the name of the rule that an adopted probe was recorded for.
const UNKNOWN_RULE: &str = "(unknown)";

/// The finished probes in a folder, by name.
pub type Files = BTreeMap<String, Metadata>;

/// Creates the folder if need be, and removes what a killed daemon was still writing.
pub fn scan(folder: &Path) -> io::Result<Files> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut files = Files::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let Some(name) = path.file_name().and_then(|name| name.to_str()) else { continue };
        match path.metadata().ok().filter(Metadata::is_file) {
            Some(_) if name.starts_with(name::UNFINISHED) => fs::remove_file(&path)?,
            Some(metadata) if name::is_kept(name) => drop(files.insert(name.into(), metadata)),
            _ => {}
        }
    }
    Ok(files)
}

pub fn reconcile(folder: &Path, mut files: Files, store: &Store) -> Result<(), store::Error> {
    let labels = files.keys().filter_map(|name| name::label(name));
    labels.for_each(|label| store.reserve_probe_id(label.id));
    let mut listed = store.probes(None)?;
    let mut ids: HashSet<_> = listed.iter().map(|probe| probe.id).collect();

    let intact = listed.extract_if(.., |probe| files.remove(&probe.file).is_some());
    for probe in intact.collect::<Vec<_>>() {
        if probe.file != name::of(&probe) {
            save(folder, probe, store);
        }
    }
    // A database may be older than the renaming of a file, which is then found by its key.
    let mut by_key: BTreeMap<_, _> =
        files.keys().map(|it| (name::key(it).to_owned(), it.clone())).collect();
    for probe in listed {
        match by_key.remove(name::key(&probe.file)).and_then(|name| files.remove_entry(&name)) {
            Some((file, _)) => save(folder, StoredProbe { file, ..probe }, store),
            None => {
                warn!(probe = probe.id, probe.owner, probe.file, "a kept probe's file is gone");
                if store.delete_probe(probe.id).is_ok() {
                    ids.remove(&probe.id);
                }
            }
        }
    }
    for (file, metadata) in files {
        let mut probe = described(file, &metadata, store);
        if !ids.insert(probe.id) {
            probe.id = store.new_probe_id();
        }
        warn!(
            probe = probe.id,
            probe.owner, probe.file, "adopting a probe that the database does not list"
        );
        save(folder, probe, store);
    }
    Ok(())
}

/// A probe of an unknown owner goes to the daemon's own user, who can read the whole folder anyway.
fn described(file: String, metadata: &Metadata, store: &Store) -> StoredProbe {
    let label = name::label(&file).unwrap_or_else(|| name::Label {
        id: store.new_probe_id(),
        owner: geteuid().as_raw(),
        by_rule: false,
    });
    StoredProbe {
        id: label.id,
        owner: label.owner,
        job: None,
        rule: label.by_rule.then(|| UNKNOWN_RULE.into()),
        bytes: metadata.len(),
        created: metadata.mtime() as f64,
        file,
    }
}

/// Gives the file the name that describes `probe`, and lists it. A full disk must not keep the daemon from starting,
/// so a failure leaves the file as it was, for the next start.
fn save(folder: &Path, probe: StoredProbe, store: &Store) {
    let renamed = StoredProbe { file: name::of(&probe), ..probe.clone() };
    let (old, new) = (folder.join(&probe.file), folder.join(&renamed.file));
    let save = || -> Result<(), Refusal> {
        if old != new && new.exists() {
            // It is a copy of another file, whose place it must not take.
            return Ok(store.save_probe(&probe)?);
        }
        fs::rename(&old, &new)?;
        store.save_probe(&renamed).or_else(|error| {
            fs::rename(&new, &old)?;
            Err(error.into())
        })
    };
    if let Err(error) = save() {
        warn!(probe.file, %error, "cannot update the list of probes");
    }
}
