//! Lists the flags, JSON keys and routes of this build, and compares them with each release's.

mod api;
mod flags;
mod keys;
mod outputs;

use std::fs;
use std::path::PathBuf;

use super::listing::Listing;
use super::releases;

/// The folder of the release that `cargo xtask compat --save` is making.
fn new_release() -> Option<PathBuf> {
    std::env::var_os("PROBE_TEST_SAVE_RELEASE").map(PathBuf::from)
}

/// Fails if `current` lacks anything that a release listed in `file`.
#[track_caller]
fn compare(file: &str, current: &Listing) {
    if let Some(folder) = new_release() {
        return fs::write(folder.join(file), current.to_string()).unwrap();
    }
    for path in releases().iter().map(|release| release.join(file)) {
        let lost = Listing::parse(&fs::read_to_string(&path).unwrap()).lost_in(current);
        assert!(lost.is_empty(), "since {}:\n{}", path.display(), lost.join("\n"));
    }
}
