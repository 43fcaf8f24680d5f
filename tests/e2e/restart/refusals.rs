//! Checkpoints that fail: the job and the previous image come to no harm.

use std::fs;

use super::sandbox::{Sandbox, assert_counted};
use super::state::{is_skipped, programs_in};
use crate::support::{fail, is_root, program, succeed};

#[test]
fn what_cannot_be_restored_is_named_and_the_job_runs_on() {
    for (name, source) in programs_in("restart/refused/") {
        let refusal = source.lines().find_map(|line| line.strip_prefix("// refusal: ")).unwrap();
        let sandbox =
            if source.contains("// own-user:") { Sandbox::of_own_user() } else { Sandbox::new() };
        let job = sandbox.start(&sandbox.bring(&program(&name)));
        if is_skipped(&sandbox, &name) {
            continue;
        }
        sandbox.write("image", "the previous one");
        let said = fail(
            &mut sandbox.command(&format!("./probe checkpoint {} -o image --kill", job.pid())),
            1,
        );
        assert!(said.contains(refusal) && said.contains("the job runs on"), "{name}: {said}");
        assert_eq!(sandbox.read("image"), "the previous one");
        assert_eq!(sandbox.finish(job), "ok\n");
    }
}

#[test]
fn a_seccomp_filter_is_trusted_only_if_the_checkpoint_shares_it() {
    let sandbox = Sandbox::new();
    let container = sandbox.bring(&program("capture/container"));
    let counts = sandbox.bring(&program("restart/jobs/counts"));
    // One filter each. The job's kills for `sigaltstack`, which a checkpoint injects; no call has the number 9999.
    let job = sandbox.start(&format!("{container} {} {counts}", libc::SYS_sigaltstack));
    let line = format!("{container} 9999 ./probe checkpoint {} -o image", job.pid());
    let said = fail(&mut sandbox.command(&line), 1);
    assert!(said.contains("(counts): it runs under a seccomp filter"), "{said}");
    assert_counted(&sandbox.finish(job));

    let script = format!(
        "rm go ready; ./cr_run {counts} >second 2>&1 & until [ -e ready ]; do sleep 0.02; done
         ./probe checkpoint $! -o image; saved=$?; touch go; wait $!; exit $saved"
    );
    succeed(sandbox.command(&format!("{container} 9999 /bin/sh -c")).arg(script));
    assert_counted(&sandbox.read("second"));
}

#[test]
fn the_job_is_not_killed_unless_its_image_was_written() {
    let sandbox = Sandbox::new();
    let job = sandbox.start_job("counts", "");
    for (path, complaint) in [
        ("/dev/full", "the disk is full"),
        ("/dev/null", "keeps nothing"),
        ("missing/image", "does not exist"),
    ] {
        let said = fail(
            &mut sandbox.command(&format!("./probe checkpoint {} -o {path} --kill", job.pid())),
            1,
        );
        assert!(said.contains(complaint), "{said}");
    }
    assert_counted(&sandbox.finish(job));
}

#[test]
fn a_checkpoint_killed_at_any_step_harms_neither_the_job_nor_the_previous_image() {
    let sandbox = Sandbox::new();
    let job = sandbox.start(&sandbox.bring(&program("restart/signals")));
    sandbox.checkpoint(&job, "-o image");
    let previous = fs::read(sandbox.path("image")).unwrap();
    let line = format!("./probe checkpoint {} -o image", job.pid());
    let killed = (1..).step_by(3).take_while(|step: &u32| {
        assert!(fs::read(sandbox.path("image")).unwrap() == previous);
        let output = sandbox
            .command(&line)
            .env("PROBE_FAULT_KILL_AFTER", step.to_string())
            .output()
            .unwrap();
        assert!(output.status.code().is_none_or(|code| code == 0), "{output:?}");
        !output.status.success()
    });
    assert!(killed.count() > 20);
    assert_eq!(sandbox.finish(job), "ok\n");
}

#[test]
fn root_does_not_run_another_users_job_as_root() {
    require!(is_root(), "root");
    let sandbox = Sandbox::new();
    sandbox.checkpoint_and_kill(sandbox.start_job("counts", ""), "image");
    let said = fail(crate::support::probe().arg("restart").arg(sandbox.path("image")), 1);
    assert!(said.contains("restart it as that user"), "{said}");
}

#[test]
fn a_pipe_out_of_the_job_is_refused_unless_the_launcher_merely_leaked_it() {
    for (fd, saved, said) in [
        (3, 1, "a pipe to a process outside the job"),
        (40, 0, "descriptor 40, which the job only inherited"),
    ] {
        let sandbox = Sandbox::new();
        let counts = sandbox.bring(&program("restart/jobs/counts"));
        let script = format!(
            "exec {fd}> >(cat); ./cr_run {counts} >>out 2>&1 & until [ -e ready ]; do sleep 0.02; done
             ./probe checkpoint $! -o image; saved=$?; touch go; wait $!; exit $saved"
        );
        let complaint = fail(sandbox.command("bash -c").arg(script), saved);
        assert!(complaint.contains(said), "{complaint}");
        assert_counted(&sandbox.read("out"));
    }
}
