//! When a snapshot cannot be taken, the error says why.

use std::process::Command;

use nix::unistd::Pid;
use probe_daemon::capture::{self, CaptureError, Obstacle};
use probe_daemon::sys::ptrace::Running;
use probe_daemon::sys::task_status::TaskStatus;

use super::recorder;
use super::subject::{Subject, eventually, patient};
use crate::cgroup::Limited;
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

#[test]
fn a_snapshot_is_skipped_near_a_memory_limit() {
    require!(is_root(), "root");
    let Some(group) = Limited::new(100 << 20) else {
        skip!("this machine has no memory cgroup to write to")
    };
    let subject = Subject::start(
        &mut group.around(Command::new(program("capture/rewrite")).args(["1000", "64"])),
    );
    eventually("its memory", || {
        (TaskStatus::of(subject.pid())?.bytes("RssAnon") >= 64 << 20).then_some(())
    });
    let refusal = capture::snapshot(subject.pid(), &patient()).err().unwrap();
    assert!(matches!(refusal, CaptureError::TryLater(Obstacle::MemoryLow { .. })), "{refusal}");
    assert!(TaskStatus::of_living(subject.pid()).is_some());
}
