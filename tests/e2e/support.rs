//! What every end-to-end test needs: the command, the small programs, and a way to say that it cannot run.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::SystemTime;

/// Ends a test that this machine's hardware cannot run, saying why.
#[macro_export]
macro_rules! skip {
    ($($why:tt)*) => {{
        use std::io::Write;
        // Written past the harness's capture, so that it shows in a passing run.
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        let line = format!("SKIPPED {test}: {}\n", format_args!($($why)*));
        std::io::stderr().write_all(line.as_bytes()).unwrap();
        return;
    }};
}

/// Skips a test that lacks a privilege or a program. In CI, root then runs it, and fails if it still lacks one.
#[macro_export]
macro_rules! require {
    ($condition:expr, $what:expr) => {
        if !$condition {
            if $crate::support::run_again_as_root() {
                $crate::skip!("needs {}, and is left to root", $what);
            }
            assert!(std::env::var_os("CI").is_none(), "CI must provide {}", $what);
            $crate::skip!("needs {}", $what);
        }
    };
}

/// Skips a test that counts on processes starting quickly, in the guest of `cargo xtask vm`.
#[macro_export]
macro_rules! require_quick_starts {
    () => {
        if std::env::var_os("PROBE_TEST_EMULATED").is_some() {
            $crate::skip!("an emulated CPU spends as long starting these programs as running them");
        }
    };
}

/// CI runs the suite as an ordinary user, and then, as root, the tests that have called this. False elsewhere.
pub fn run_again_as_root() -> bool {
    let Some(path) = std::env::var_os("PROBE_TEST_ROOT_LIST") else { return false };
    let line =
        format!("{}\n", std::thread::current().name().expect("call it on the test's thread"));
    let mut list = std::fs::File::options().append(true).open(path).unwrap();
    std::io::Write::write_all(&mut list, line.as_bytes()).unwrap();
    true
}

/// A test that asks does more as root, so CI runs it both ways.
pub fn is_root() -> bool {
    run_again_as_root();
    nix::unistd::geteuid().is_root()
}

/// The user that a command must become to have no privileges, unless it has none already.
pub fn unprivileged_user() -> Option<u32> {
    const NOBODY: u32 = 65534;
    nix::unistd::geteuid().is_root().then_some(NOBODY)
}

pub fn installed(program: &str) -> bool {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .any(|folder| folder.join(program).exists())
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

pub const PROBE: &str = env!("CARGO_BIN_EXE_probe");

pub fn probe() -> Command {
    let mut command = Command::new(PROBE);
    command.env_remove("PROBE_SOCKET");
    command
}

/// A path for a file that tests share. Those that another test runs, as on another host, have their own.
pub fn shared_file(name: &str) -> PathBuf {
    let prefix = std::env::var("PROBE_TEST_PREFIX").unwrap_or_default();
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(prefix + name)
}

/// When `source` last changed, or a header that it includes in quotes, however indirectly.
fn last_change(source: &Path, seen: &mut HashSet<PathBuf>) -> Option<SystemTime> {
    let source = source.canonicalize().ok().filter(|path| seen.insert(path.clone()))?;
    let text = std::fs::read_to_string(&source).unwrap();
    let headers =
        text.lines().filter_map(|line| line.trim().strip_prefix("#include \"")?.split('"').next());
    let changes = headers.map(|header| last_change(&source.with_file_name(header), seen));
    changes.chain([modified(&source)]).max()?
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|file| file.modified()).ok()
}

fn is_stale(binary: &Path, source: &Path) -> bool {
    modified(binary) < last_change(source, &mut HashSet::new())
}

#[test]
fn a_changed_header_makes_a_program_stale() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str, second: u64| {
        let path = folder.path().join(name);
        std::fs::write(&path, text).unwrap();
        let time = SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(second);
        std::fs::File::open(&path).unwrap().set_modified(time).unwrap();
        path
    };
    let source = write("main.c", "#include <stdio.h>\n#include \"outer.h\"", 1);
    write("outer.h", "#include \"./inner.h\"", 1);
    write("inner.h", "#include \"outer.h\"", 1);
    let binary = write("main", "", 2);
    write("unrelated.h", "", 3);
    assert!(!is_stale(&binary, &source));
    write("inner.h", "", 3);
    assert!(is_stale(&binary, &source));
}

/// Builds `tests/programs/NAME.c` if it or one of its headers has changed. A line `// flags: …` in it adds compiler flags.
pub fn program(name: &str) -> PathBuf {
    let source = repository().join("tests/programs").join(format!("{name}.c"));
    let text = std::fs::read_to_string(&source).unwrap();
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("programs");
    let binary = folder.join(name);
    if is_stale(&binary, &source) {
        std::fs::create_dir_all(binary.parent().unwrap()).unwrap();
        let building = tempfile::tempdir_in(&folder).unwrap();
        let built = building.path().join("program");
        let flags = text
            .lines()
            .filter_map(|line| line.strip_prefix("// flags:"))
            .flat_map(str::split_whitespace);
        succeed(
            Command::new("cc")
                .args(["-O2", "-Wall", "-pthread", "-o"])
                .arg(&built)
                .arg(&source)
                .args(flags),
        );
        std::fs::rename(built, &binary).unwrap();
    }
    binary
}

/// Runs a command that must succeed.
#[track_caller]
pub fn succeed(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{command:?} ended with {}:\n{}",
        output.status,
        text(&output.stderr)
    );
    output
}

/// Runs a command that must exit with `code`, and returns its stderr.
#[track_caller]
pub fn fail(command: &mut Command, code: i32) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(code), "{command:?} said:\n{}", text(&output.stderr));
    text(&output.stderr)
}

/// Runs a command that must succeed and print one JSON document.
#[track_caller]
pub fn json(command: &mut Command) -> serde_json::Value {
    serde_json::from_slice(&succeed(command).stdout).unwrap()
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
