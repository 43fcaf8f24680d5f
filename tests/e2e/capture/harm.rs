//! The first promise: whatever happens to the recorder, the program runs on unchanged.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use probe_daemon::capture::{self, CaptureError, Method, Obstacle, Options};
use probe_daemon::model::Address;
use probe_daemon::sys::ptrace::threads_of;
use probe_daemon::sys::task_status::TaskStatus;

use super::subject::{Subject, eventually, patient};
use super::{METHODS, recorder};
use crate::support::{program, repository, succeed, text};

/// Runs `attempt` with the recorder dying after its first step, then its second, until one gets through.
fn kill_at_every_step(mut attempt: impl FnMut(&[(&str, String)]) -> ExitStatus, method: &str) {
    let survived = (1..).find(|step: &u32| {
        let status = attempt(&[
            ("PROBE_FAULT_KILL_AFTER", step.to_string()),
            ("PROBE_SNAPSHOT", method.into()),
        ]);
        assert!(
            status.success() || status.signal() == Some(libc::SIGKILL),
            "step {step}: {status}"
        );
        status.success()
    });
    let fewest = if method == "copy" { 3 } else { 20 };
    assert!(survived > Some(fewest), "{method} took only {survived:?} steps");
}

pub fn assert_unharmed(subject: &mut Subject) {
    let (status, output) = subject.finish();
    assert!(status.success(), "{status}");
    assert_eq!(output, "unharmed\n");
}

#[test]
fn a_live_process_survives_its_recorders_death_at_every_step() {
    for (state, method) in [("busy", "copy"), ("deep", "fork"), ("asleep", "held-fork")] {
        let attempt = |faults: &[(&str, String)]| {
            let mut subject = Subject::ready("survivor", &[state]);
            let recorder =
                recorder::once(subject.pid()).envs(faults.iter().cloned()).output().unwrap();
            eventually("the copy to end", || (subject.processes() <= 1).then_some(()));
            assert_unharmed(&mut subject);
            recorder.status
        };
        kill_at_every_step(attempt, method);
    }
}

#[test]
fn nodes_heap_is_forked_and_hidden_again_whenever_the_recorder_dies() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let start = |name: &str| {
        let path = folder.path().join(name);
        let _ = std::fs::hard_link(program("capture/survivor"), &path);
        let mut subject = Subject::start(Command::new(path).arg("heap"));
        assert_eq!(subject.next_line(), "ready");
        subject
    };
    for (name, pieces_in_fork) in [("node", 9), ("other", 1)] {
        let mut subject = start(name);
        let snapshot = subject.snapshot(Method::HeldFork);
        let fork = subject.members().into_iter().find(|&pid| pid != subject.pid()).unwrap();
        let maps = std::fs::read_to_string(format!("/proc/{fork}/maps")).unwrap();
        let is_piece = |line: &&str| line.contains("0000000000-");
        assert_eq!(maps.lines().filter(is_piece).count(), pieces_in_fork, "{name}");
        for piece in 1..=9 {
            assert_eq!(snapshot.memory.page(Address(piece << 40).page()).unwrap()[0], piece as u8);
        }
        drop(snapshot);
        assert_unharmed(&mut subject);
    }
    let attempt = |faults: &[(&str, String)]| {
        let mut subject = start("node");
        let recorder = recorder::once(subject.pid()).envs(faults.iter().cloned()).output().unwrap();
        assert_unharmed(&mut subject);
        recorder.status
    };
    kill_at_every_step(attempt, "fork");
}

#[test]
fn a_launched_program_survives_its_recorders_death_at_every_step() {
    let attempt = |faults: &[(&str, String)]| {
        let mut command = recorder::once_of_child(program("capture/survivor"));
        let mut recorder =
            Subject::start(command.envs(faults.iter().cloned()).stderr(Stdio::null()));
        let status = recorder.status();
        eventually("the copy to end", || (recorder.processes() <= 1).then_some(()));
        assert!(recorder.finish().1.ends_with("unharmed\n"), "{faults:?}");
        status
    };
    kill_at_every_step(attempt, "fork");
}

/// Takes snapshots for the whole of a program's run, and returns their methods.
fn hammer(name: &str, scale: &str, environment: &[(&str, &str)]) -> Vec<String> {
    let plain = succeed(Command::new(program(name)).arg(scale));
    let mut subject = Subject::start(Command::new(program(name)).arg(scale));
    let recorder = succeed(recorder::repeatedly(subject.pid()).envs(environment.iter().copied()));
    let (status, output) = subject.finish();
    assert!(status.success(), "{name} ended with {status}");
    assert_eq!(output, text(&plain.stdout), "{name}");
    recorder::methods(&text(&recorder.stderr)).into_iter().map(String::from).collect()
}

#[test]
fn every_program_gives_the_same_output_under_a_stream_of_snapshots() {
    let mut methods = Vec::new();
    for entry in repository().join("tests/programs").read_dir().unwrap() {
        if let Some(name) = entry.unwrap().file_name().to_str().unwrap().strip_suffix(".c") {
            methods.extend(hammer(name, "0.05", &[("PROBE_SNAPSHOT", "fork")]));
        }
    }
    assert!(methods.iter().any(|method| method == "Fork"));
}

#[test]
fn threads_that_come_and_go_lose_no_signal() {
    for method in ["copy", "fork"] {
        hammer("capture/thread_storm", "0.5", &[("PROBE_SNAPSHOT", method)]);
    }
}

#[test]
fn blocked_writes_stay_whole_and_timeouts_expire() {
    let mut subject = Subject::ready("undisturbed", &[]);
    let pid = subject.pid();
    let writing = |tid| {
        std::fs::read_to_string(format!("/proc/{tid}/syscall"))
            .is_ok_and(|call| call.starts_with("1 "))
    };
    let settled = || {
        TaskStatus::of_living(pid).is_none() && threads_of(pid).unwrap().into_iter().any(writing)
    };
    eventually("the write to block", || settled().then_some(()));
    // Were each snapshot to start the timeout afresh, the thread that waits for it would never end.
    let mut methods = METHODS.into_iter().cycle();
    eventually("the timeout", || {
        subject.snapshot(methods.next()?);
        (threads_of(pid).unwrap().len() == 3).then_some(())
    });
    assert_eq!(subject.next_line(), "timed out");
    assert_unharmed(&mut subject);
}

#[test]
fn a_program_that_would_notice_a_fork_is_copied() {
    for name in ["seccomp", "subreaper"] {
        let methods = hammer(name, "0.3", &[("PROBE_SNAPSHOT", "fork")]);
        assert_eq!(methods.last().unwrap(), "Copy", "{name}");
    }
}

#[test]
fn a_suspended_program_stays_suspended() {
    let mut subject = Subject::ready("survivor", &[]);
    let suspended =
        || TaskStatus::of(subject.pid()).unwrap().text("State").starts_with('T').then_some(());
    kill(subject.pid(), Signal::SIGSTOP).unwrap();
    eventually("the stop", suspended);
    let refusal = capture::snapshot(subject.pid(), &patient()).err();
    assert!(matches!(refusal, Some(CaptureError::TryLater(Obstacle::Suspended))), "{refusal:?}");
    eventually("the stop to hold", suspended);
    kill(subject.pid(), Signal::SIGCONT).unwrap();
    assert_unharmed(&mut subject);
}

#[test]
fn job_control_during_a_snapshot_takes_effect() {
    let mut subject = Subject::ready("survivor", &[]);
    let mut recorder = Subject::start(
        recorder::repeatedly(subject.pid()).env("PROBE_SNAPSHOT", "fork").stderr(Stdio::null()),
    );
    let suspended =
        || TaskStatus::of(subject.pid()).unwrap().text("State").starts_with('T').then_some(());
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..150 {
        std::thread::sleep(std::time::Duration::from_micros(random.u64(..6000)));
        kill(subject.pid(), Signal::SIGSTOP).unwrap();
        eventually("the stop", suspended);
        kill(subject.pid(), Signal::SIGCONT).unwrap();
    }
    // The recorder goes first: this process must not wait for a program while another traces it.
    kill(recorder.pid(), Signal::SIGKILL).unwrap();
    assert_eq!(recorder.status().signal(), Some(libc::SIGKILL));
    assert_unharmed(&mut subject);
}

#[test]
fn a_fork_lives_no_longer_than_its_snapshot() {
    let mut subject = Subject::ready("survivor", &[]);
    let first = subject.snapshot(Method::HeldFork);
    let second = subject.snapshot(Method::HeldFork);
    assert_eq!(subject.processes(), 3);
    drop((first, second));
    eventually("the forks to end", || (subject.processes() == 1).then_some(()));
    assert_unharmed(&mut subject);
}

#[test]
fn a_child_that_dies_during_a_snapshot_keeps_its_status() {
    for method in METHODS {
        let mut subject = Subject::ready("calls", &[]);
        let pid = subject.pid();
        let endless = Options {
            log_for: std::time::Duration::from_secs(60),
            method: Some(method),
            max_calls: usize::MAX,
            ..patient()
        };
        let recorder =
            std::thread::spawn(move || capture::snapshot(pid, &endless).map(|s| s.log_end));
        eventually("tracing", || {
            (TaskStatus::of(pid).unwrap().number("TracerPid") != 0).then_some(())
        });
        kill(pid, Signal::SIGKILL).unwrap();
        let outcome = recorder.join().unwrap();
        assert!(
            matches!(outcome, Ok(capture::LogEnd::Exited) | Err(CaptureError::Gone)),
            "{outcome:?}"
        );
        assert_eq!(subject.finish().0.signal(), Some(libc::SIGKILL));
    }
}

#[test]
fn a_containers_filter_is_tried_before_the_program_is_forked() {
    for (forbidden, method) in [(libc::SYS_reboot, "Fork"), (libc::SYS_clone, "Copy")] {
        let inner = recorder::once_of_child(program("capture/survivor"));
        let mut command = Command::new(program("capture/container"));
        command.arg(forbidden.to_string()).arg(inner.get_program()).args(inner.get_args());
        command.envs(inner.get_envs().map(|(name, value)| (name, value.unwrap())));
        let mut log = tempfile::NamedTempFile::new().unwrap();
        let mut recorder =
            Subject::start(command.env("PROBE_SNAPSHOT", "fork").stderr(log.reopen().unwrap()));
        assert!(recorder.status().success());
        assert!(recorder.finish().1.ends_with("unharmed\n"));
        assert_eq!(recorder::methods(&std::io::read_to_string(&mut log).unwrap()), [method]);
    }
}

#[test]
fn a_recording_that_is_killed_leaves_its_program_running() {
    let folder = tempfile::tempdir().unwrap();
    // Before the thread is parked, around the fork, while calls are logged, and in a later snapshot.
    for step in [2, 5, 11, 16, 30, 70] {
        let mut command = crate::support::probe();
        command
            .args(["record", "--max-overhead", "50", "-o"])
            .arg(folder.path().join("killed.probe"));
        command.arg("--").arg(program("capture/survivor")).stderr(Stdio::null());
        command.env("PROBE_SNAPSHOT", "fork").env("PROBE_FAULT_KILL_AFTER", step.to_string());
        let mut recorder = Subject::start(&mut command);
        recorder.status();
        assert_eq!(recorder.finish().1, "ready\nunharmed\n", "step {step}");
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
}
