//! Nothing is killed unless its image has been proved to restart.

use std::fs::{self, File};

use super::sandbox::{Job, Sandbox, assert_counted};
use crate::support::{fail, is_root, probe, program, succeed, text};

#[test]
fn a_job_whose_restart_would_fail_runs_on() {
    let sandbox = Sandbox::new();
    let job = sandbox.start(&sandbox.bring(&program("restart/threads")));
    for (line, status) in
        [("./probe checkpoint --kill -o image", 1), ("./cr_checkpoint --term -f image", 95)]
    {
        let mut checkpoint = sandbox.command(&format!("{line} {}", job.pid()));
        let said = fail(checkpoint.env("PROBE_FAULT_WITHOUT", "namespaces"), status);
        assert!(
            said.contains("its image would not restart") && said.contains("needs namespaces"),
            "{said}"
        );
        assert!(!sandbox.path("image").exists());
    }
    assert_eq!(sandbox.finish(job), "ok\n");
}

#[test]
fn a_closed_output_takes_no_image() {
    let sandbox = Sandbox::new();
    let job = sandbox.start_job("counts", "");
    let said = fail(
        &mut sandbox.script("sh", &format!("./probe checkpoint {} -o - --kill >&-", job.pid())),
        1,
    );
    assert!(said.contains("the output is closed"), "{said}");
    assert_counted(&sandbox.finish(job));
}

/// Starts `counts` with a file that only root can open, as the descriptor `fd`.
fn start_with_roots_file(sandbox: &Sandbox, fd: u8) -> Job {
    let counts = sandbox.bring(&program("restart/jobs/counts"));
    let mut command = sandbox.script("sh", &format!("exec ./cr_run {counts} {fd}>&0 </dev/null"));
    sandbox.when_ready(sandbox.spawn(command.stdin(File::create(sandbox.path("roots")).unwrap())))
}

#[test]
fn root_has_the_proof_made_as_the_jobs_user() {
    require!(is_root(), "root");
    let sandbox = Sandbox::new();
    let checkpoint = |sandbox: &Sandbox, job: &Job| {
        let mut command = probe();
        command.args(["checkpoint", &job.pid(), "--kill", "-o"]).arg(sandbox.path("image"));
        command
    };
    let job = start_with_roots_file(&sandbox, 5);
    let said = fail(&mut checkpoint(&sandbox, &job), 1);
    assert!(
        said.contains("would not restart")
            && said.contains("roots")
            && said.contains("Permission denied"),
        "{said}"
    );
    assert_counted(&sandbox.finish(job));

    let sandbox = Sandbox::new();
    let job = sandbox.start_job("counts", "");
    succeed(&mut checkpoint(&sandbox, &job));
    assert!(!job.wait().success());
}

#[test]
fn a_log_that_only_the_launcher_can_open_goes_on_in_the_restarts_output() {
    require!(is_root(), "root");
    let sandbox = Sandbox::new();
    sandbox.checkpoint_and_kill(start_with_roots_file(&sandbox, 1), "image");
    sandbox.write("go", "");
    let elsewhere = succeed(&mut sandbox.command("./probe restart image"));
    assert!(text(&elsewhere.stderr).contains("writes to the restart's output instead"));
    assert_counted(&(sandbox.read("roots") + &text(&elsewhere.stdout)));
    for _ in 0..2 {
        succeed(
            sandbox
                .command("./probe restart image")
                .stdout(File::options().write(true).open(sandbox.path("roots")).unwrap()),
        );
        assert_counted(&sandbox.read("roots"));
    }
}

#[test]
fn a_check_runs_nothing_changes_nothing_and_finds_what_a_restart_would() {
    let sandbox = Sandbox::new();
    let job = sandbox.start_job("counts", "");
    sandbox.checkpoint(&job, "-o image");
    let (output, names) = (sandbox.finish(job), sandbox.list("."));
    let check = || sandbox.command("./probe restart --check image");
    assert_eq!(text(&succeed(&mut check()).stdout), "image can be restarted here\n");
    assert_eq!((sandbox.read("out"), sandbox.list(".")), (output, names));

    let mut image = fs::read(sandbox.path("image")).unwrap();
    fs::rename(sandbox.path("out"), sandbox.path("moved")).unwrap();
    assert!(fail(&mut check(), 1).contains("/out (if it has moved"));
    fs::rename(sandbox.path("moved"), sandbox.path("out")).unwrap();
    let middle = image.len() / 2;
    image[middle] ^= 1;
    sandbox.write("image", image);
    assert!(fail(&mut check(), 1).contains("it is damaged"));
}
