//! A snapshot leaves the program's memory as it was: locked, shared with its forks, or being filled by a device.

use std::process::Command;

use probe_daemon::capture::Method;
use probe_daemon::sys::task_status::TaskStatus;

use super::METHODS;
use super::harm::assert_unharmed;
use super::subject::{Subject, eventually};
use crate::cgroup::Limited;
use crate::support::{is_root, program};

#[test]
fn locked_memory_stays_locked_and_resident() {
    let mut subject = Subject::ready("holder", &["locked"]);
    for method in METHODS.into_iter().cycle().take(12) {
        assert_eq!(subject.snapshot(method).method, method);
    }
    assert_unharmed(&mut subject);
}

#[test]
fn a_program_with_reads_in_flight_is_copied_and_loses_none() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let mut subject =
        Subject::start(Command::new(program("capture/holder")).arg("direct").current_dir(&folder));
    assert_eq!(subject.next_line(), "ready");
    for method in METHODS.into_iter().cycle().take(12) {
        assert_eq!(subject.snapshot(method).method, Method::Copy);
    }
    assert_unharmed(&mut subject);
}

#[test]
fn pages_that_the_program_shares_with_its_fork_stay_shared() {
    let mut subject = Subject::ready("holder", &["shared"]);
    for method in METHODS {
        assert!(subject.snapshot(method).calls.iter().any(|call| call.output.is_some()));
        eventually("the copy to end", || (subject.processes() == 2).then_some(()));
        let sizes =
            std::fs::read_to_string(format!("/proc/{}/smaps_rollup", subject.pid())).unwrap();
        let private = sizes.lines().find_map(|line| line.strip_prefix("Private_Dirty:")).unwrap();
        let kib: u64 = private.trim_end_matches("kB").trim().parse().unwrap();
        assert!(kib < 1024, "{method:?} left {kib} KiB private");
    }
    assert_unharmed(&mut subject);
}

#[test]
fn a_held_fork_is_killed_before_the_programs_writes_exhaust_the_memory() {
    require!(is_root(), "root");
    let Some(group) = Limited::new(680 << 20) else {
        skip!("this machine has no memory cgroup to write to")
    };
    let mut rewriter = Command::new(program("capture/rewrite"));
    let subject = Subject::start(&mut group.around(rewriter.args(["1000", "368"])));
    let resident = || TaskStatus::of(subject.pid()).map(|status| status.bytes("RssAnon"));
    eventually("its memory", || (resident()? >= 368 << 20).then_some(()));
    let snapshot = subject.snapshot(Method::HeldFork);
    assert_eq!(snapshot.method, Method::HeldFork);
    eventually("the fork's end", || (subject.processes() == 1).then_some(()));
    assert_eq!(group.kills(), 0);
    assert!(resident() >= Some(368 << 20));
}
