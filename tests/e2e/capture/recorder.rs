//! A bare recorder that only takes snapshots. It is this test binary, run again, so that it can be killed
//! or given faults of its own, and it starts far sooner than a recording does.

use std::env;
use std::ffi::OsStr;
use std::io::Write;
use std::process::Command;
use std::time::Duration;

use nix::unistd::Pid;
use probe_daemon::capture::{self, CaptureError, Options};
use probe_daemon::sys::task_status::TaskStatus;

use super::subject::eventually;

const TASK: &str = "SNAPSHOT_TASK";
const REPORT: &str = "snapshot by ";

/// Takes one snapshot of a running process.
pub fn once(pid: Pid) -> Command {
    recorder(&["attach", &pid.to_string()])
}

/// Starts a program, and takes one snapshot of it once it handles SIGTRAP.
pub fn once_of_child(program: impl AsRef<OsStr>) -> Command {
    recorder(&["launch", program.as_ref().to_str().unwrap()])
}

/// Takes snapshots of a running process until it ends.
pub fn repeatedly(pid: Pid) -> Command {
    recorder(&["hammer", &pid.to_string()])
}

/// The method of each snapshot that a recorder took.
pub fn methods(stderr: &str) -> Vec<&str> {
    stderr.lines().filter_map(|line| line.strip_prefix(REPORT)?.split(':').next()).collect()
}

fn recorder(task: &[&str]) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command
        .args(["--exact", "capture::recorder::main", "--ignored", "--nocapture"])
        .env(TASK, task.join(" "));
    command
}

#[test]
#[ignore = "other tests run it, as a process of its own"]
fn main() {
    let Ok(task) = env::var(TASK) else { return };
    let (verb, object) = task.split_once(' ').unwrap();
    let pid =
        Pid::from_raw(if verb == "launch" { launch(object) } else { object.parse().unwrap() });
    let (log_for, patience) = (Duration::from_millis(2), Duration::from_millis(20));
    loop {
        match capture::snapshot(pid, &Options { log_for, patience, ..Options::default() }) {
            Ok(taken) => {
                let (method, pause, cost, calls) =
                    (taken.method, taken.pause, taken.cost, taken.calls.len());
                let report = format!(
                    "{method:?}: paused {pause:?}, cost {cost:?}, {calls} calls, {}",
                    taken.log_end
                );
                writeln!(std::io::stderr(), "{REPORT}{report}").unwrap();
                if verb != "hammer" {
                    return;
                }
            }
            Err(CaptureError::TryLater(_)) => {}
            Err(CaptureError::Gone) => return,
            Err(error) => panic!("{error}"),
        }
        std::thread::sleep(Duration::from_millis(3));
    }
}

fn launch(program: &str) -> i32 {
    let pid = Command::new(program).spawn().unwrap().id() as i32;
    let status = || TaskStatus::of(Pid::from_raw(pid)).unwrap();
    eventually("a handler", || {
        (status().mask("SigCgt") >> (libc::SIGTRAP - 1) & 1 == 1).then_some(())
    });
    pid
}
