//! A restarted job's standard streams, and its terminal.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use super::sandbox::{AWAIT_GO, Job, Sandbox, eventually};
use crate::support::{succeed, text};

/// Saves `script` while it waits, with two pipes for its output, and returns what its restart writes to each.
fn restarted(launcher: &str, shell: &str, script: &str) -> [String; 2] {
    let sandbox = Sandbox::new();
    sandbox.write("script", script.replace("WAIT", AWAIT_GO));
    let mut command = sandbox.command(&format!("{launcher} {shell} script"));
    let job = sandbox.when_ready(Job(command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()));
    sandbox.checkpoint_and_kill(job, "image");
    sandbox.write("go", "");
    let output = succeed(&mut sandbox.command("./probe restart image"));
    [text(&output.stdout), text(&output.stderr)]
}

#[test]
fn streams_that_a_script_has_set_aside_stay_apart() {
    let unmistakable = [
        "WAIT 2>log; echo out; echo err >&2",
        "WAIT >log; echo out; echo err >&2",
        "{ WAIT; } >log 2>&1; echo out; echo err >&2",
        "{ WAIT; } 2>&1; echo out; echo err >&2",
        "exec 3>&1 >log; WAIT; echo out >&3; echo err >&2",
        "exec 3>&1 4>&2 >log 2>&1; WAIT; echo out >&3; echo err >&4",
    ];
    let told_by_the_mark = [
        "{ WAIT; echo err; } >&2; echo out",
        "exec 3>&2 4>&1 >log 2>&1; WAIT; echo out >&4; echo err >&3",
    ];
    let cases = unmistakable
        .map(|script| ("env", script))
        .into_iter()
        .chain(told_by_the_mark.map(|script| ("./cr_run", script)));
    for (launcher, script) in cases {
        for shell in ["sh", "bash"] {
            assert_eq!(restarted(launcher, shell, script), ["out\n", "err\n"], "{shell}: {script}");
        }
    }
}

/// Restarts a job that led its group from a script on a terminal, on which `typed` is typed. Returns what the script wrote.
fn on_terminal(job: &str, typed: &str) -> String {
    let sandbox = Sandbox::new();
    sandbox.write("job", job.replace("WAIT", AWAIT_GO));
    // A shell ignores SIGINT in what it starts in the background, which these tests may be.
    let mut job = sandbox.command("env --default-signal=INT ./cr_run sh job");
    let job = sandbox.when_ready(sandbox.spawn(job.stdin(Stdio::piped()).process_group(0)));
    sandbox.checkpoint_and_kill(job, "image");
    sandbox.write("go", "");
    sandbox.write("caller", "trap : INT; ./probe restart image; echo \"status $?\" >>out");
    let mut terminal = sandbox.command("env --default-signal=INT script -qec");
    terminal
        .args(["exec sh caller", "/dev/null"])
        .env("SHELL", "/bin/sh")
        .stdin(Stdio::piped())
        .stdout(Stdio::null());
    let mut terminal = Job(terminal.spawn().unwrap());
    eventually("the job runs", || sandbox.path("running").exists() || terminal.has_ended());
    let _ = terminal.0.stdin.as_mut().unwrap().write_all(typed.as_bytes());
    assert!(terminal.wait().success());
    sandbox.read("out")
}

#[test]
fn a_job_that_signals_its_group_spares_the_script_that_restarted_it() {
    assert_eq!(on_terminal("WAIT; trap 'exit 7' TERM; kill 0; sleep 100", ""), "status 7\n");
}

#[test]
fn a_job_in_a_group_of_its_own_reads_the_terminal_and_gets_its_ctrl_c() {
    assert_eq!(
        on_terminal("WAIT; touch running; read line; echo $line", "typed\n"),
        "typed\nstatus 0\n"
    );
    for input in ["", "exec </dev/null;"] {
        let job = format!("{input} WAIT; trap 'exit 9' INT; sh -c 'touch running; exec sleep 100'");
        assert_eq!(on_terminal(&job, "\x03"), "status 9\n");
    }
}
