//! Each mistake gets a message that names its cause, and leaves no file.

use nix::unistd::Pid;

use super::lab::{Lab, Running, wait_until};
use crate::support::{fail, is_root, text};

#[track_caller]
fn refused(lab: &Lab, line: &str, status: i32, cause: &str) {
    let before = lab.files();
    let message = fail(&mut lab.shell(line), status);
    assert!(message.contains(cause), "{line}: {message}");
    assert_eq!(lab.files(), before);
}

#[test]
fn a_command_that_cannot_run_ends_as_under_env() {
    let lab = Lab::new();
    let script = "echo '#!/no/such/shell' >script; chmod +x script; touch data";
    assert!(lab.shell(script).status().unwrap().success());
    refused(&lab, "$PROFILE -- no-such-command", 127, "cannot run no-such-command");
    refused(&lab, "$PROFILE -- ./script", 127, "interpreter");
    refused(&lab, "$PROFILE -- ./data", 126, "permission denied");
    refused(&lab, "$PROFILE -- /", 126, "permission denied");
}

#[test]
fn wrong_arguments_are_usage_errors() {
    let lab = Lab::new();
    refused(&lab, "$PROFILE", 2, "CMD");
    refused(&lab, "$PROFILE --pid 0", 2, "--pid");
    refused(&lab, "$PROFILE --pid 1 -- true", 2, "cannot be used with");
    refused(&lab, "$PROFILE --duration 1s -- true", 2, "cannot be used with");
    refused(&lab, "$PROFILE --pid 1 --duration 0", 2, "above zero");
    refused(&lab, "$PROFILE --interval 50 -- true", 2, "such as 50ms");
}

#[test]
fn a_process_that_cannot_be_watched_is_named_with_the_reason() {
    let lab = Lab::new();
    let watch = |pid: u32, cause: &str| refused(&lab, &format!("$PROFILE --pid {pid}"), 125, cause);
    watch(i32::MAX as u32, "no such process");

    let zombie = Running::start(&mut lab.shell("true"));
    let status = format!("/proc/{}/status", zombie.child.id());
    wait_until(|| std::fs::read_to_string(&status).unwrap().contains("zombie"));
    watch(zombie.child.id(), "zombie");

    let mut traced = Running::start(&mut lab.shell("exec ./steps ready cue"));
    assert_eq!(traced.line(), "ready");
    let options = nix::sys::ptrace::Options::empty();
    nix::sys::ptrace::seize(Pid::from_raw(traced.child.id() as i32), options).unwrap();
    watch(traced.child.id(), &format!("(PID {}); detach", std::process::id()));

    let thread = std::thread::scope(|scope| {
        let check = || watch(nix::unistd::gettid().as_raw() as u32, "it is a thread");
        scope.spawn(check).join()
    });
    thread.unwrap();
}

#[test]
fn a_kernel_thread_is_refused() {
    if !std::fs::read_to_string("/proc/2/comm").is_ok_and(|name| name == "kthreadd\n") {
        skip!("kernel threads are not visible in this PID namespace");
    }
    refused(&Lab::new(), "$PROFILE --pid 2", 125, "kernel thread");
}

#[test]
fn another_users_process_is_refused() {
    require!(is_root(), "root");
    let ours = Running::start(&mut std::process::Command::new("cat"));
    refused(
        &Lab::unprivileged(),
        &format!("$PROFILE --pid {}", ours.child.id()),
        125,
        "another user",
    );
}

#[test]
fn when_profiling_fails_the_program_still_runs_to_its_end() {
    let lab = Lab::new();
    for (line, cause) in [
        ("$PROBE profile -o no/such/out.bb -- ./steps first:100 ready", "folder does not exist"),
        ("$PROBE profile -o /dev/full -- ./steps first:100 ready", "disk is full"),
        ("ulimit -f 0; $PROFILE -- ./steps first:100 ready", "cannot write"),
        ("$PROFILE --map ./out.bb -- ./steps first:100 ready", "same file"),
        ("PROBE_TIER=fast $PROFILE -- ./steps ready", "ebpf, ring or ptrace"),
    ] {
        let output = lab.shell(line).output().unwrap();
        assert_eq!(
            (output.status.code(), text(&output.stdout).as_str()),
            (Some(125), "ready\n"),
            "{line}"
        );
        assert!(text(&output.stderr).contains(cause), "{line}: {}", text(&output.stderr));
        assert_eq!(lab.files(), [""; 0]);
    }
}

#[test]
fn a_process_that_only_waits_gives_no_file() {
    let lab = Lab::new();
    let mut idle = Running::start(&mut lab.shell("exec ./steps ready cue"));
    assert_eq!(idle.line(), "ready");
    refused(
        &lab,
        &format!("$PROFILE --pid {} --duration 200ms", idle.child.id()),
        125,
        "only waited",
    );
}
