//! A launched program cannot tell that it was not run directly.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};

use nix::sys::signal::{Signal, killpg};
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::Pid;

use super::lab::{Lab, Running};
use crate::support::{installed, is_root, succeed, text};

#[test]
fn the_program_inherits_what_it_would_have() {
    let lab = Lab::new();
    let looks = [
        "grep -E '^Sig(Blk|Ign)' /proc/self/status",
        "cat /proc/self/limits",
        "ls /proc/self/fd",
        "env",
    ];
    let odd = "env --ignore-signal=PIPE,CHLD,INT --block-signal=USR1,TERM";
    for (wrapper, descriptors) in [("env --default-signal", ""), (odd, "7<steps <&-")] {
        for look in looks {
            let run = |watcher: &str| {
                let line = format!("exec {wrapper} {watcher} {look} {descriptors}");
                text(&lab.shell(&line).output().unwrap().stdout)
            };
            let direct = run("");
            assert!(!direct.is_empty());
            assert_eq!(run("$PROFILE --"), direct, "{wrapper} {look}");
        }
    }
}

#[test]
fn its_status_or_its_fatal_signal_becomes_ours() {
    let lab = Lab::new();
    let status = |line: &str| lab.shell(line).output().unwrap().status;
    assert_eq!(status("exec $PROFILE -- ./steps first:100 quit:42").code(), Some(42));
    assert_eq!(status("exec $PROFILE -- ./steps quit:3").code(), Some(3));
    let ignoring_children = "exec env --ignore-signal=CHLD $PROFILE -- ./steps first:100 quit:7";
    assert_eq!(status(ignoring_children).code(), Some(7));
    for signal in [libc::SIGSEGV, libc::SIGPIPE, libc::SIGKILL] {
        let line = format!("ulimit -c 0; exec $PROFILE -- ./steps first:100 die:{signal}");
        assert_eq!(status(&line).signal(), Some(signal));
    }
}

#[test]
fn signals_sent_to_us_reach_it() {
    let lab = Lab::new();
    let mut probe = Running::start(&mut lab.shell("exec $PROFILE -- ./steps first:100 signals"));
    assert_eq!(probe.line(), "ready");
    for signal in
        [Signal::SIGINT, Signal::SIGHUP, Signal::SIGUSR1, Signal::SIGQUIT, Signal::SIGTERM]
    {
        probe.signal(signal);
        assert_eq!(probe.line(), (signal as i32).to_string());
    }
    probe.succeed();
}

#[test]
fn ctrl_c_from_the_terminal_arrives_once() {
    require!(installed("setsid"), "setsid");
    let (lab, terminal) = (Lab::new(), nix::pty::openpty(None, None).unwrap());
    let mut command = lab.shell("exec setsid --ctty $PROFILE -- ./steps first:100 signals");
    let mut probe = Running::with_own_stdin(command.stdin(terminal.slave));
    assert_eq!(probe.line(), "ready");
    // While Probe is stopped the program takes its own signal, so a second could not merge with it.
    probe.signal(Signal::SIGSTOP);
    let mut keyboard = File::from(terminal.master);
    keyboard.write_all(b"\x03").unwrap();
    assert_eq!(probe.line(), "2");
    probe.signal(Signal::SIGCONT);
    probe.signal(Signal::SIGTERM);
    assert_eq!(probe.line(), "15");
    probe.succeed();
}

#[test]
fn a_signal_to_the_whole_group_arrives_once() {
    let lab = Lab::new();
    let mut command = lab.shell("exec $PROFILE -- ./steps first:100 signals");
    let mut probe = Running::start(command.process_group(0));
    assert_eq!(probe.line(), "ready");
    probe.signal(Signal::SIGSTOP);
    killpg(Pid::from_raw(probe.child.id().cast_signed()), Signal::SIGUSR1).unwrap();
    assert_eq!(probe.line(), "10");
    probe.signal(Signal::SIGCONT);
    succeed(&mut lab.shell(&format!("kill -40 {}", probe.child.id())));
    assert_eq!(probe.line(), "40");
    probe.signal(Signal::SIGTERM);
    assert_eq!(probe.line(), "15");
    probe.succeed();
}

#[test]
fn a_reader_sees_the_end_when_the_program_closes_its_output() {
    let lab = Lab::new();
    let talk = "mkfifo reply; $PROFILE -- sh -c './steps first:100; exec >&-; cat reply >got' | (cat; echo over >reply)";
    succeed(lab.shell("timeout 20 sh -c \"$TALK\"").env("TALK", talk));
    assert_eq!(fs::read_to_string(lab.path("got")).unwrap(), "over\n");
}

#[test]
fn a_child_of_the_shell_that_we_replaced_is_not_the_programs() {
    let lab = Lab::new();
    let line = "./steps first:1500 & exec $PROBE record -o out.probe -- sleep 1.5";
    let output = lab.shell(line).output().unwrap();
    assert!(text(&output.stderr).contains("mostly sleeps"), "{}", text(&output.stderr));
}

#[test]
fn it_runs_on_when_we_are_killed() {
    let lab = Lab::new();
    let mut probe =
        Running::start(&mut lab.shell("exec $PROFILE -- ./steps ready cue first:50 ready"));
    assert_eq!(probe.line(), "ready");
    probe.signal(Signal::SIGKILL);
    assert_eq!(probe.child.wait().unwrap().signal(), Some(libc::SIGKILL));
    assert_eq!(probe.line(), "ready");
    assert!(!lab.path("out.bb").exists());
}

#[test]
fn its_orphans_are_reaped_even_after_we_have_failed() {
    let lab = Lab::new();
    let output =
        lab.shell("$PROBE profile -o no/out.bb -- ./steps orphan:10 ready").output().unwrap();
    assert_eq!((output.status.code(), text(&output.stdout).as_str()), (Some(125), "ready\n"));
}

#[test]
fn a_set_uid_program_keeps_its_privilege() {
    let lab = Lab::unprivileged();
    let honoured = !statvfs(&lab.path("")).unwrap().flags().contains(FsFlags::ST_NOSUID)
        && !nix::sys::prctl::get_no_new_privs().unwrap();
    require!(is_root() && honoured, "root, and a temporary folder that honours set-uid");
    const OWNER: u32 = 65533;
    std::os::unix::fs::chown(lab.path("steps"), Some(OWNER), None).unwrap();
    fs::set_permissions(lab.path("steps"), Permissions::from_mode(0o4755)).unwrap();
    assert_eq!(text(&succeed(&mut lab.shell("./steps whoami")).stdout), format!("{OWNER}\n"));
    for tier in ["", "ptrace"] {
        let mut command = lab.shell("$PROFILE -- ./steps first:100 whoami");
        let output = command.env("PROBE_TIER", tier).output().unwrap();
        assert_eq!(text(&output.stdout), format!("{OWNER}\n"));
        assert!(text(&output.stderr).contains("set-uid"), "{}", text(&output.stderr));
    }
}
