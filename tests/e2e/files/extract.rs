//! `probe extract`.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use super::*;
use crate::support::{fail, installed, succeed, text};

fn extract(from: &Path, window: &str, to: &Path) -> Command {
    let mut command = probe();
    command.arg("extract").arg(from).args(["--window", window, "-o"]).arg(to);
    command
}

#[test]
fn gdb_finds_the_threads_registers_and_memory() {
    require!(installed("gdb"), "gdb");
    let folder = tempfile::tempdir().unwrap();
    let core = folder.path().join("core");
    succeed(&mut extract(&made_probe(folder.path()), "1", &core));
    let questions = [
        ("p/x $rbx", "= 0x4103"),
        ("p/x $r15", "= 0x410f"),
        ("x/i $pc", "0x400000:\tnop"),
        ("p $ymm0.v4_double", "= {2.5, 0, 7.25, 7.25}"),
        ("x/2xb 0x14000fff", "0x5a\t0x00"),
        ("x/xb 0x7ffd00000000", ":\t0x01"),
        ("info proc mappings", "/opt/solver"),
        ("thread 2", "LWP 66"),
        ("p/x $rsi", "= 0x4206"),
    ];
    let mut gdb = Command::new("gdb");
    gdb.args(["-nx", "-batch", "-c"]).arg(&core).env_remove("DEBUGINFOD_URLS");
    gdb.args(questions.iter().flat_map(|(question, _)| ["-ex", question]));
    let said = text(&succeed(&mut gdb).stdout);
    assert!(said.contains("solver two words"), "{said}");
    for (question, answer) in questions {
        assert!(said.contains(answer), "{question} should give {answer}:\n{said}");
    }
}

#[test]
fn untouched_pages_are_holes_or_zeros_in_a_pipe() {
    let folder = tempfile::tempdir().unwrap();
    let (path, core) = (made_probe(folder.path()), folder.path().join("core"));
    succeed(&mut extract(&path, "0", &core));
    let facts = core.metadata().unwrap();
    assert!(
        (64 << 20..65 << 20).contains(&facts.len()) && facts.blocks() * 512 < 8 << 20,
        "{facts:?}"
    );
    assert_eq!(facts.mode() & 0o777, 0o600);
    let piped = succeed(&mut extract(&path, "0", Path::new("/dev/stdout"))).stdout;
    assert!(piped == std::fs::read(core).unwrap());
}

#[test]
fn a_window_that_is_not_there_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let (path, core) = (made_probe(folder.path()), folder.path().join("core"));
    assert!(fail(&mut extract(&path, "5", &core), 1).contains("has 5, numbered from 0"));
    assert!(fail(&mut extract(&path, "0", &path), 1).contains("would replace the probe"));
    let file = std::fs::read(&path).unwrap();
    std::fs::write(&path, &file[..file.len() - 1]).unwrap();
    assert!(fail(&mut extract(&path, "4", &core), 1).contains("ends early"));
    assert!(!core.exists());
}
