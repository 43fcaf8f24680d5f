//! When a snapshot cannot be taken, the error says why.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::unistd::Pid;
use probe_daemon::capture::{self, CaptureError, Obstacle};
use probe_daemon::sys::ptrace::Running;
use probe_daemon::sys::task_status::TaskStatus;

use super::recorder;
use super::subject::{Subject, eventually, patient};
use crate::support::{is_root, program, text};

#[test]
fn a_process_that_has_ended_is_gone() {
    let mut subject = Subject::start(&mut Command::new("true"));
    eventually("its end", || TaskStatus::of_living(subject.pid()).is_none().then_some(()));
    assert!(matches!(capture::snapshot(subject.pid(), &patient()), Err(CaptureError::Gone)));
    assert!(subject.finish().0.success());
    assert!(matches!(
        capture::snapshot(Pid::from_raw(i32::MAX), &patient()),
        Err(CaptureError::Gone)
    ));
}

#[test]
fn another_tracer_is_named() {
    let subject = Subject::ready("survivor", &["asleep"]);
    let _traced = Running::seize(subject.pid()).unwrap();
    let said = text(&recorder::once(subject.pid()).output().unwrap().stderr);
    let name = TaskStatus::of(Pid::this()).unwrap().text("Name").to_owned();
    let expected = format!(
        "cannot watch PID {}: it is already traced by {name} (PID {})",
        subject.pid(),
        Pid::this()
    );
    assert!(said.contains(&expected), "{said}");
}

/// A memory cgroup for one test, inside the test's own where the hierarchy allows.
struct Limited(PathBuf);

impl Limited {
    fn new(bytes: u64) -> Option<Self> {
        let own = fs::read_to_string("/proc/self/cgroup").ok()?;
        let (parent, file) = match own.lines().find_map(|line| line.split_once(":memory:/")) {
            Some((_, path)) => {
                (Path::new("/sys/fs/cgroup/memory").join(path), "memory.limit_in_bytes")
            }
            None => ("/sys/fs/cgroup".into(), "memory.max"),
        };
        let group = Self(parent.join(format!("probe-test-{}", Pid::this())));
        fs::create_dir(&group.0)
            .and_then(|()| fs::write(group.0.join(file), bytes.to_string()))
            .ok()?;
        Some(group)
    }
}

impl Drop for Limited {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

#[test]
fn a_snapshot_is_skipped_near_a_memory_limit() {
    require!(is_root(), "root");
    let Some(group) = Limited::new(100 << 20) else {
        skip!("this machine has no memory cgroup to write to")
    };
    let script = r#"echo $$ > "$0/cgroup.procs" && exec "$1" 1000 64"#;
    let subject = Subject::start(
        Command::new("sh").args(["-c", script]).arg(&group.0).arg(program("capture/rewrite")),
    );
    eventually("its memory", || {
        (TaskStatus::of(subject.pid())?.bytes("RssAnon") >= 64 << 20).then_some(())
    });
    let refusal = capture::snapshot(subject.pid(), &patient()).err().unwrap();
    assert!(matches!(refusal, CaptureError::TryLater(Obstacle::MemoryLow { .. })), "{refusal}");
    assert!(TaskStatus::of_living(subject.pid()).is_some());
}
