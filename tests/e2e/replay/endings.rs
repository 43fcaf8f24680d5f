//! How a recording ends when its program crashes or is killed, or when nobody listens any more.

use std::io::{BufRead, BufReader};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use probe_daemon::sys::task_status::TaskStatus;

use super::{inspect, number, record};
use crate::support::{PROBE, program, succeed, text};

#[test]
fn a_program_that_its_tracer_kills_was_cut_short() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("p.probe");
    let script = format!("{0} >&2; echo $$; exec {0} 100", program("tight_loop").display());
    let mut command = record(&file, &[], ["sh", "-c", &script]);
    command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut recorder = command.spawn().unwrap();
    let line = BufReader::new(recorder.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let pid = Pid::from_raw(line.parse().unwrap());
    std::thread::sleep(Duration::from_millis(500));
    while nix::sys::ptrace::seize(pid, nix::sys::ptrace::Options::empty()).is_err() {
        assert!(TaskStatus::of_living(pid).is_some());
    }
    kill(pid, Signal::SIGKILL).unwrap();
    // Until its tracer has looked, its parent sees that it has ended, but not how.
    std::thread::sleep(Duration::from_millis(500));
    waitpid(pid, Some(WaitPidFlag::__WALL)).unwrap();
    let output = recorder.wait_with_output().unwrap();
    assert_eq!(output.status.signal(), Some(libc::SIGKILL), "{}", text(&output.stderr));
    let facts = inspect(&file);
    assert_eq!(facts["scope"], "watched");
    assert_eq!(facts["notes"][0], "the recorded run was cut short by SIGKILL");
}

#[test]
fn a_closed_stderr_loses_no_probe() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("p.probe");
    let closed = || std::io::pipe().unwrap().1;
    succeed(record(&file, &[], [program("tight_loop")]).env("PROBE_TRACE", "1").stderr(closed()));
    assert_eq!(number(&inspect(&file)["quality"]), 100.0);
    let status = |arguments: &[&str]| {
        let mut command = Command::new(PROBE);
        command.args(arguments).current_dir(&folder).env("PROBE_TRACE", "1");
        command.stderr(closed()).output().unwrap().status.code()
    };
    assert_eq!(status(&["run", "p.probe"]), Some(0));
    assert_eq!(status(&["run", "missing.probe"]), Some(1));
    assert_eq!(status(&["run", "--no-such-flag"]), Some(2));
}

#[test]
fn only_the_program_dumps_core() {
    let folder = tempfile::tempdir().unwrap();
    let crash = |wrapper: &[&str]| {
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"ulimit -c unlimited; exec "$@""#, "sh"]).args(wrapper);
        let status =
            shell.arg(program("replay/crashes")).current_dir(&folder).output().unwrap().status;
        let left = folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
        let cores: Vec<_> = left.map(|path| (std::fs::read(&path).unwrap(), path)).collect();
        cores.iter().for_each(|(_, path)| std::fs::remove_file(path).unwrap());
        (status, cores)
    };
    let (plain, cores) = crash(&[]);
    if !plain.core_dumped() || cores.len() != 1 {
        skip!("this kernel writes no core file into a program's folder");
    }
    let (status, cores) = crash(&["env", "PROBE_SNAPSHOT=held-fork", PROBE, "record", "--"]);
    assert_eq!((status.signal(), status.core_dumped()), (Some(libc::SIGABRT), false));
    let [(core, _)] = &cores[..] else { panic!("{} files were left", cores.len()) };
    let holds = |words: &str| memchr::memmem::find(core, words.as_bytes()).is_some();
    assert!(holds("replay/crashes") && !holds("record\0--"));
}
