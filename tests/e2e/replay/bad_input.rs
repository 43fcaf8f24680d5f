//! Whatever goes wrong is named, the program runs to its end, and no partial file is left.

use std::path::Path;
use std::process::Command;

use probe_daemon::image::{Reader, Spool};
use probe_daemon::model::Manifest;
use probe_daemon::reduce;

use super::{LOOP_PROBE, number, record, run};
use crate::support::{fail, is_root, probe, program, text};

/// Records a command that gives no probe.
#[track_caller]
fn refused(command: &[&str], status: i32, cause: &str) {
    let folder = tempfile::tempdir().unwrap();
    let said = fail(&mut record(&folder.path().join("p.probe"), &[], command), status);
    assert!(said.contains(cause), "{said}");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_command_that_cannot_run_exits_as_env_does() {
    refused(&["no-such-program"], 127, "was not found");
    refused(&["/etc/passwd"], 126, "permission denied");
    fail(probe().arg("record"), 2);
}

#[test]
fn a_program_that_ends_too_soon_or_only_sleeps_is_named() {
    refused(&["true"], 125, "at least 1 s");
    refused(&["sh", "-c", "exit 7"], 7, "at least 1 s");
    refused(&["sleep", "1.2"], 125, "sleeps");
}

#[test]
fn a_crash_is_named_and_passed_on() {
    use std::os::unix::process::ExitStatusExt;
    let folder = tempfile::tempdir().unwrap();
    let script = format!("ulimit -c 0; {}; kill -SEGV $$", program("tight_loop").display());
    let output =
        record(&folder.path().join("p.probe"), &[], ["sh", "-c", &script]).output().unwrap();
    assert_eq!(output.status.signal(), Some(libc::SIGSEGV));
    assert!(text(&output.stderr).contains("crashed with SIGSEGV"));
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_limit_on_threads_is_named_and_the_program_runs_on() {
    use std::os::unix::{fs::PermissionsExt, process::CommandExt};
    require!(is_root(), "root");
    let folder = tempfile::tempdir().unwrap();
    std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o777)).unwrap();
    crate::support::succeed(Command::new("cp").arg(crate::support::PROBE).arg(folder.path()));
    // The limit counts all of a user's threads, so this is a user who has no others.
    let user = 70_000 + std::process::id();
    for limit in 3..=6 {
        let mut command = Command::new("prlimit");
        command.arg(format!("--nproc={limit}")).args(["./probe", "record", "--", "echo", "ran"]);
        let output = command.current_dir(&folder).uid(user).gid(user).output().unwrap();
        let said = text(&output.stderr);
        assert_eq!(
            (output.status.code(), &text(&output.stdout)[..]),
            (Some(125), "ran\n"),
            "{said}"
        );
        assert!(!said.contains("panicked"), "{said}");
    }
}

#[test]
fn the_program_runs_on_when_the_probe_cannot_be_written() {
    for (file, cause) in
        [("/no/such/folder/p.probe", "folder does not exist"), ("/dev/full", "disk is full")]
    {
        let output = record(Path::new(file), &[], [program("tight_loop")]).output().unwrap();
        assert_eq!(output.status.code(), Some(125));
        assert!(text(&output.stderr).contains(cause), "{}", text(&output.stderr));
        assert!(!output.stdout.is_empty());
    }
}

#[test]
fn a_full_disk_keeps_the_earlier_probe() {
    require!(is_root(), "root, to mount a small file system");
    let folder = tempfile::tempdir().unwrap();
    let script = r#"mount -t tmpfs -o size=4k none "$1" && cd "$1" && echo earlier > p.probe
        "$2" record -o p.probe -- "$3" > /dev/null; echo $?; ls -A; cat p.probe"#;
    let mut shell = Command::new("unshare");
    shell
        .args(["-m", "sh", "-c", script, "sh"])
        .arg(folder.path())
        .arg(crate::support::PROBE)
        .arg(program("tight_loop"));
    let output = shell.output().unwrap();
    assert_eq!(text(&output.stdout), "125\np.probe\nearlier\n");
    assert!(text(&output.stderr).contains("disk is full"));
}

#[test]
fn flags_out_of_range_are_usage_errors() {
    for flags in
        [["--window", "0ms"], ["--window", "1h"], ["--warmup", "soon"], ["--max-overhead", "-1"]]
    {
        fail(&mut record(Path::new("p.probe"), &flags, ["true"]), 2);
    }
}

#[test]
fn an_altered_probe_fails_and_one_that_ends_early_is_partial() {
    let (whole, folder) = (std::fs::read(&*LOOP_PROBE).unwrap(), tempfile::tempdir().unwrap());
    let file = folder.path().join("p.probe");
    let mut altered = whole.clone();
    altered[whole.len() - 20] ^= 1;
    for bytes in [&altered, &whole[..40], b"#!/bin/sh\necho this is no probe\n"] {
        std::fs::write(&file, bytes).unwrap();
        assert!(fail(probe().arg("run").arg(&file), 1).contains("p.probe"));
    }
    std::fs::write(&file, &whole[..whole.len() - 20]).unwrap();
    assert_eq!(run(&file)["partial"], true);
}

fn rewrite_manifest(to: &Path, change: impl FnOnce(&mut Manifest)) {
    let mut reader = Reader::open(std::fs::File::open(&*LOOP_PROBE).unwrap()).unwrap();
    let (mut manifest, spool) = (reader.manifest().clone(), Spool::new().unwrap());
    let windows: Vec<_> = std::iter::from_fn(|| reader.next_window().unwrap())
        .map(|(_, w)| spool.put(&w).unwrap())
        .collect();
    change(&mut manifest);
    reduce::write(
        &manifest,
        &spool,
        &windows,
        &reduce::Options::default(),
        std::fs::File::create(to).unwrap(),
    )
    .unwrap();
}

#[test]
fn a_feature_that_this_cpu_lacks_is_named_with_its_weight() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("p.probe");
    // No CPU has both.
    let lacking = || vec!["xop".to_owned(), "amx_tile".to_owned()];
    rewrite_manifest(&file, |manifest| {
        manifest.windows.iter_mut().for_each(|window| window.cpu_features = lacking())
    });
    let said = fail(probe().arg("run").arg(&file), 1);
    assert!(
        said.contains("this CPU lacks")
            && said.contains("% of the run")
            && said.contains("`probe inspect` advises"),
        "{said}"
    );

    rewrite_manifest(&file, |manifest| manifest.windows[0].cpu_features = lacking());
    let prediction = run(&file);
    assert!(number(&prediction["quality"]) >= 50.0);
    assert!(prediction["warnings"].to_string().contains("which this CPU lacks"), "{prediction:#}");
}
