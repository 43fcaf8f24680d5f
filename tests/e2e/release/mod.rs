//! What a release offered or stored still works. `versions/` has a folder for each, which `cargo xtask compat --save` wrote.

mod checkpoints;
mod databases;
mod interface;
#[path = "../../../xtask/src/compat/listing.rs"]
mod listing;

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{repository, succeed};

pub fn releases() -> Vec<PathBuf> {
    let mut releases = listing::releases(repository()).unwrap();
    releases.sort();
    assert!(!releases.is_empty());
    releases
}

/// Copies what `from` holds, with the private modes that git does not keep, for the owner of `to`.
pub fn copy_contents(from: &Path, to: &Path) {
    let script =
        r#"umask 077 && cp -r --no-preserve=mode "$0/." "$1" && chown -R --reference="$1" "$1""#;
    succeed(Command::new("sh").args(["-c", script]).args([from, to]));
}
