//! Phases are named as their users know the code, also where it has no symbol.

use std::path::Path;
use std::process::Command;

use super::{inspect, record};
use crate::support::{program, succeed, text};

/// The hottest function of the heaviest phase, and what the program printed.
fn hottest(folder: &Path, command: &[&Path]) -> (String, String) {
    let file = folder.join("p.probe");
    let output =
        succeed(record(&file, &["--window", "2ms"], command).env("DEBUGINFOD_CACHE_PATH", folder));
    (inspect(&file)["phases"][0]["functions"][0].as_str().unwrap().into(), text(&output.stdout))
}

#[test]
fn generated_code_is_named_by_its_perf_map() {
    let (folder, binary) = (tempfile::tempdir().unwrap(), program("replay/unnamed"));
    let (name, map) = hottest(folder.path(), &[&binary, "generated".as_ref()]);
    std::fs::remove_file(map.trim()).unwrap();
    assert_eq!(name, "Solver::relax <hot>");
    assert_eq!(hottest(folder.path(), &[&binary, "unmapped".as_ref()]).0, "generated code");
}

#[test]
fn stripped_code_is_named_by_its_debug_file_or_its_caller_or_its_file() {
    let (folder, binary) = (tempfile::tempdir().unwrap(), program("replay/unnamed"));
    let stripped = folder.path().join("solver");
    succeed(Command::new("strip").arg(&binary).arg("-o").arg(&stripped));
    assert_eq!(hottest(folder.path(), &[&stripped]).0, "under exported_solver");

    let cached = folder.path().join("0123456789abcdef0123456789abcdef01234567");
    std::fs::create_dir(&cached).unwrap();
    succeed(
        Command::new("objcopy").arg("--only-keep-debug").arg(&binary).arg(cached.join("debuginfo")),
    );
    assert!(hottest(folder.path(), &[&stripped]).0.starts_with("churn"));

    succeed(Command::new("strip").arg(program("tight_loop")).arg("-o").arg(&stripped));
    assert_eq!(hottest(folder.path(), &[&stripped]).0, "solver");
}
