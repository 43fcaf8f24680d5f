//! A probe of format version 1, recorded from `version-1.c`, which every later Probe must read and run.

use super::*;
use crate::support::repository;

fn golden() -> PathBuf {
    repository().join("tests/e2e/files/version-1.probe")
}

#[test]
fn version_1_opens_whole() {
    let found = inspect(&golden());
    assert_eq!(found["format_version"], 1);
    assert_eq!(found["command"][0], "/tmp/version-1");
    assert_eq!(found["partial"], false);
    assert_eq!(found["bytes"], golden().metadata().unwrap().len());
    assert_eq!(found["files"][0]["path"], "/tmp/version-1");
}

#[test]
fn version_1_runs_and_verifies() {
    let prediction = json(probe().args(["run", "--json"]).arg(golden()));
    assert_eq!(prediction["phases"][0]["verification"], "exact");
    assert_eq!(prediction["quality"], inspect(&golden())["quality"]);
}
