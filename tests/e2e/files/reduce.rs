//! `probe reduce`.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::*;
use crate::support::{fail, succeed, text};

fn reduce(from: &Path, to: &Path, flags: &str) -> Command {
    let mut command = probe();
    command.arg("reduce").arg(from).arg("-o").arg(to).args(flags.split_whitespace());
    command
}

#[test]
fn a_quality_drops_the_costly_minor_phase_and_later_reductions_remember_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = made_probe(folder.path());
    succeed(&mut reduce(&path, &path, "--quality 75%"));
    let found = inspect(&path);
    assert_eq!(found["quality"], 90.0);
    assert_eq!(column(&found["phases"], "weight"), [0.6, 0.3, 0.1]);
    assert_eq!(found["phases"][2]["gap"], "dropped to make the probe smaller");
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let said = text(&succeed(&mut reduce(&path, &path, "--quality 99")).stderr);
    assert!(said.contains("the quality is 90 %"), "{said}");
    assert_eq!(inspect(&path)["dropped"], found["dropped"]);
}

#[test]
fn a_size_is_a_hard_bound() {
    let folder = tempfile::tempdir().unwrap();
    let (path, small) = (made_probe(folder.path()), folder.path().join("small.probe"));
    for (size, bytes, quality) in
        [("40k", 40_000, 60.0), ("0.06MiB", 62_915, 90.0), ("1GB", 1 << 30, 100.0)]
    {
        let written = json(&mut reduce(&path, &small, &format!("--json --max-size {size}")));
        assert_eq!(written["bytes"], small.metadata().unwrap().len());
        assert!(small.metadata().unwrap().len() <= bytes);
        assert_eq!(inspect(&small)["quality"], quality, "{size}");
    }
    let said = text(&succeed(&mut reduce(&path, &small, "--max-size 20k")).stderr);
    assert!(said.contains("too low for `probe run`"), "{said}");
}

#[test]
fn gzip_holds_the_same_windows() {
    let folder = tempfile::tempdir().unwrap();
    let (path, other) = (made_probe(folder.path()), folder.path().join("other.probe"));
    succeed(&mut reduce(&path, &other, "--compression gzip"));
    assert_eq!(inspect(&other)["compression"], "gzip");
    assert_eq!(inspect(&other)["sizes"], inspect(&path)["sizes"]);
}

#[test]
fn a_failure_leaves_the_output_as_it_was() {
    let folder = tempfile::tempdir().unwrap();
    let path = made_probe(folder.path());
    let before = std::fs::read(&path).unwrap();
    let said = fail(&mut reduce(&path, &path, "--max-size 1k"), 1);
    assert!(said.contains("the smallest probe takes 17."), "{said}");
    let said = fail(&mut reduce(&path, Path::new("/dev/full"), "--quality 90"), 1);
    assert!(said.contains("disk is full"), "{said}");
    let said = fail(reduce(&path, &path, "--quality 90").env("TMPDIR", "/nonexistent"), 1);
    assert!(said.contains("TMPDIR"), "{said}");
    for flags in
        ["", "--quality 0", "--quality 101", "--quality -5", "--quality NaN", "--max-size ten"]
    {
        fail(&mut reduce(&path, &path, flags), 2);
    }
    assert!(std::fs::read(&path).unwrap() == before);
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}
