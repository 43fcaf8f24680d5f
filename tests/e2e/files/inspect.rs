//! `probe inspect`.

use std::fs;
use std::process::Command;

use serde_json::json;

use super::*;
use crate::support::{fail, succeed, text};

#[test]
fn json_describes_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = made_probe(folder.path());
    let found = inspect(&path);
    let bytes = path.metadata().unwrap().len();
    for (key, expected) in [
        ("format_version", json!(1)),
        ("command", json!(["solver", "two words"])),
        ("origin_seconds", json!(60.0)),
        ("time_split", json!({"user": 50.0, "kernel": 4.0, "waiting": 6.0})),
        ("quality", json!(100.0)),
        ("bytes", json!(bytes)),
        ("full_bytes", json!(5 * RESIDENT_BYTES)),
        ("cpu_features", json!(["avx2", "fma"])),
        ("files", json!([{"path": "/opt/solver", "bytes": 4096}])),
        ("holds_environment", json!(false)),
        ("partial", json!(false)),
    ] {
        assert_eq!(found[key], expected, "{key}");
    }
    assert_eq!(column(&found["phases"], "weight"), [0.6, 0.3, 0.1]);
    assert_eq!(column(&found["phases"], "windows"), [3.0, 1.0, 1.0]);
    assert_eq!(column(&found["curve"], "bytes").last(), Some(&(bytes as f64)));
    let size = |key: &str| found["sizes"][key].as_u64().unwrap();
    assert_eq!(size("touched_set") - size("without_zero_pages"), 5 * PAGE_BYTES);
    assert_eq!(size("without_zero_pages") - size("without_shared_pages"), 4 * 3 * PAGE_BYTES);
}

#[test]
fn each_point_of_the_curve_is_a_prefix_of_that_quality() {
    let folder = tempfile::tempdir().unwrap();
    let path = made_probe(folder.path());
    let (file, whole) = (fs::read(&path).unwrap(), inspect(&path));
    for point in whole["curve"].as_array().unwrap() {
        let bytes = point["bytes"].as_u64().unwrap() as usize;
        fs::write(&path, &file[..bytes]).unwrap();
        let found = inspect(&path);
        assert_eq!(found["quality"], point["quality"]);
        assert_eq!(found["partial"], bytes < file.len());
    }
}

#[test]
fn a_gzipped_probe_and_one_on_stdin_read_the_same() {
    let folder = tempfile::tempdir().unwrap();
    let path = made_probe(folder.path());
    let expected = inspect(&path);
    succeed(Command::new("gzip").arg(&path));
    let gzipped = fs::File::open(path.with_extension("probe.gz")).unwrap();
    assert_eq!(json(probe().args(["inspect", "--json", "-"]).stdin(gzipped)), expected);
}

#[test]
fn text_names_what_is_private_and_cannot_steer_the_terminal() {
    let folder = tempfile::tempdir().unwrap();
    let path = changed_probe(folder.path(), |manifest, windows| {
        manifest.command.push("\x1b[2J\nforged".into());
        manifest.phases[0].functions.push("\x1b[2J\nforged".into());
        windows[3].pages.get_mut(&STACK.page()).unwrap().change(|bytes| bytes[4090] = b'=');
    });
    let said = text(&succeed(probe().arg("inspect").arg(path)).stdout);
    for part in ["solver 'two words'", "memory and code", "holds environment", "/opt/solver"] {
        assert!(said.contains(part), "{part} is missing from:\n{said}");
    }
    assert!(!said.contains('\x1b') && !said.contains("\nforged"), "{said}");
}

#[test]
fn each_command_names_what_is_wrong_with_a_file_and_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let path = made_probe(folder.path());
    let file = fs::read(&path).unwrap();
    let altered = |place: usize| [&file[..place], &[file[place] ^ 2], &file[place + 1..]].concat();
    for (bytes, cause) in [
        (Vec::new(), "empty"),
        (b"\x7fELF and so on".into(), "not a probe"),
        (altered(8), "newer format version 3"),
        (altered(file.len() / 2), "checksum"),
        (file[..40].into(), "truncated"),
    ] {
        fs::write(&path, bytes).unwrap();
        for command in ["inspect", "reduce --quality 80 -o out", "extract --window 4 -o out"] {
            let said = fail(probe().args(command.split(' ')).arg(&path).current_dir(&folder), 1);
            assert!(said.contains(cause) && said.contains("made.probe"), "{command}: {said}");
        }
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    assert!(fail(probe().arg("inspect").arg(folder.path()), 1).contains("folder"));
}
