//! `cr_run`, `cr_checkpoint` and `cr_restart`, as scripts written for BLCR use them.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};

use super::sandbox::{Job, Sandbox, assert_counted, descendants, eventually, name_of};
use crate::support::{fail, program, succeed, text};

fn cr_restart(sandbox: &Sandbox, arguments: &str) -> Job {
    Job(sandbox
        .command(&format!("./cr_restart {arguments}"))
        .stderr(sandbox.append_to("said"))
        .spawn()
        .unwrap())
    .resumed()
}

#[test]
fn the_usual_round_works_with_the_default_file_name() {
    let sandbox = Sandbox::new();
    let job = sandbox.start_job("counts", "");
    assert_eq!(name_of(job.0.id()), "counts");
    let image = format!("context.{}", job.pid());
    let output = succeed(
        &mut sandbox.command(&format!("./cr_checkpoint --kill --term --save-all {}", job.pid())),
    );
    assert!(output.stdout.is_empty() && !text(&output.stderr).contains("wrote"));
    assert_eq!(job.wait().signal(), Some(libc::SIGTERM));
    assert_eq!(sandbox.path(&image).metadata().unwrap().mode() & 0o777, 0o400);

    let job = cr_restart(&sandbox, &format!("--no-restore-pid {image}"));
    succeed(
        sandbox.command("sh -c").arg(format!("./cr_checkpoint -F 5 -S 9 {} 5>second", job.pid())),
    );
    assert_eq!(job.wait().signal(), Some(libc::SIGKILL));
    sandbox.write("go", "");
    succeed(
        sandbox
            .command("sh -c")
            .arg("./cr_restart -F 4 --run-on-success='echo yes >hook' 4<second"),
    );
    assert_eq!(sandbox.read("hook"), "yes\n");
    assert_counted(&sandbox.read("out"));
}

#[test]
fn an_existing_file_is_kept_or_refused_as_asked() {
    let sandbox = Sandbox::new();
    let job = sandbox.start_job("counts", "");
    let checkpoint =
        |flag: &str| sandbox.command(&format!("./cr_checkpoint -f image {flag} {}", job.pid()));
    sandbox.write("image", "old");
    fail(&mut checkpoint("--noclobber"), libc::EEXIST);
    succeed(&mut checkpoint("--noclobber --backup"));
    succeed(&mut checkpoint("--backup"));
    succeed(&mut checkpoint("--backup=kept"));
    assert_eq!(sandbox.read("image.~1~"), "old");
    assert!(
        ["image", "image.~2~", "kept"]
            .iter()
            .all(|name| sandbox.read(name).starts_with("PROBECKP"))
    );
}

#[test]
fn failures_have_blcrs_exit_statuses() {
    let sandbox = Sandbox::new();
    for (line, code, complaint) in [
        ("./cr_checkpoint", 255, "Usage"),
        ("./cr_checkpoint 2147483646", libc::ESRCH, "does not exist"),
        ("./cr_checkpoint -c -f x 2147483646", libc::EINVAL, "only one of"),
        ("./cr_checkpoint --ptraced-allow 2147483646", 255, "--ptraced-allow is not supported"),
        ("./cr_checkpoint -d x 2147483646", 255, "--dir is not supported"),
        ("./cr_restart --omit-never x", 255, "--omit-never is not supported"),
        ("./cr_restart missing", 255, "no such file"),
        ("./cr_run ./missing", 127, "cannot run"),
    ] {
        let said = fail(&mut sandbox.command(line), code);
        assert!(said.contains(complaint), "{line}: {said}");
    }
    let mut quiet = sandbox.command("./cr_restart -q missing");
    assert_eq!(
        fail(
            quiet.args(["--run-on-fail-args=echo args >hook", "--run-on-failure=echo any >hook"]),
            255
        ),
        ""
    );
    assert_eq!(sandbox.read("hook"), "args\n");
    for line in
        ["./cr_run -?", "./cr_checkpoint --version", "./cr_restart -v", "./cr_restart --help"]
    {
        assert!(!succeed(&mut sandbox.command(line)).stdout.is_empty());
    }
}

#[test]
fn each_failure_runs_its_own_hook_whose_status_replaces_the_message() {
    let sandbox = Sandbox::new();
    sandbox.checkpoint_and_kill(sandbox.start_job("counts", ""), "image");
    sandbox.write("damaged", "not an image");
    let moved = format!("--relocate {}=/absent image", sandbox.folder().display());
    for (arguments, class, code) in [
        ("--no-such-flag image", "args", 255),
        ("", "args", 255),
        ("missing", "args", 255),
        ("-f image image", "args", 255),
        ("-S never image", "args", 255),
        ("-S 99 image", "args", libc::EINVAL),
        ("-f image -F 0", "args", libc::EINVAL),
        ("-F -1", "args", libc::EINVAL),
        ("-d .", "args", libc::EINVAL),
        ("--relocate a=b image", "args", libc::EINVAL),
        (&moved, "env", libc::ENOENT),
        ("damaged", "perm", libc::EINVAL),
        ("-F 77", "perm", libc::EBADF),
    ] {
        let restart = |ending: &str| {
            let mut restart = sandbox.command(&format!("./cr_restart {arguments}"));
            for class in ["args", "temp", "env", "perm"] {
                restart.args([
                    format!("--run-on-fail-{class}"),
                    format!("echo {class} >hook{ending}"),
                ]);
            }
            sandbox.write("hook", "");
            restart
        };
        assert_ne!(fail(&mut restart(""), code), "", "{arguments}");
        assert_eq!(sandbox.read("hook").trim(), class, "{arguments}");
        assert_eq!(fail(&mut restart("; exit 42"), 42), "", "{arguments}");
    }
    let with_hook =
        |hook: &str, code| fail(sandbox.command("./cr_restart damaged").arg(hook), code);
    assert_eq!(with_hook("--run-on-failure=kill -9 $$", 255), "");
    assert!(with_hook("--run-on-failure=", libc::EINVAL).contains("cannot use damaged"));
    assert_eq!(fail(&mut sandbox.command("./cr_restart -q --no-such-flag"), 255), "");
}

#[test]
fn a_success_hook_finds_the_job_running_and_leaves_it_so_if_it_fails() {
    let sandbox = Sandbox::new();
    sandbox.checkpoint_and_kill(sandbox.start_job("counts", ""), "image");
    let hook = "cp out before; while cmp -s out before; do sleep 0.02; done; exit 9";
    let mut restart = sandbox.command("./cr_restart image --run-on-success");
    assert_eq!(sandbox.spawn(restart.arg(hook)).wait().code(), Some(9));
    sandbox.write("go", "");
    eventually("the job runs to its end", || sandbox.read("out").ends_with("ok\n"));
    assert_counted(&sandbox.read("out"));
}

#[test]
fn freeze_leaves_the_restarted_job_stopped() {
    let sandbox = Sandbox::new();
    sandbox.checkpoint_and_kill(sandbox.start_job("counts", ""), "image");
    let job = cr_restart(&sandbox, "--kill --freeze image");
    let pid = descendants(job.0.id()).into_iter().find(|&pid| name_of(pid) == "counts").unwrap();
    eventually("the job is stopped", || {
        std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap().contains("T (stopped)")
    });
    succeed(&mut sandbox.script("sh", &format!("kill -CONT {pid}")));
    assert_counted(&sandbox.finish(job));
}

#[test]
fn a_script_can_checkpoint_itself() {
    let sandbox = Sandbox::new();
    sandbox.write("script", "echo before\n./cr_checkpoint -f image $$\necho \"after $?\"\n");
    let expected = sandbox.finish(sandbox.spawn(&mut sandbox.command("./cr_run sh script")));
    assert_eq!(expected, "before\nafter 0\n");
    sandbox.write("out", "BEFORE\n");
    assert_eq!(sandbox.finish(cr_restart(&sandbox, "image")), "BEFORE\nafter 0\n");
}

#[test]
fn scopes_and_omissions_choose_the_processes() {
    let sandbox = Sandbox::new();
    let counts = sandbox.bring(&program("restart/jobs/counts"));
    let quiet = "sh -c 'until [ -e go ]; do sleep 0.1; done'";
    sandbox.write("script", format!("./cr_run --omit env {quiet} &\n{counts}\nwait\n"));
    let job =
        sandbox.when_ready(sandbox.spawn(sandbox.command("./cr_run sh script").process_group(0)));
    eventually("the omitted shell runs", || {
        descendants(job.0.id()).into_iter().any(|pid| name_of(pid) == "sleep")
    });
    for (scope, count) in
        [("--pid", "1 process,"), ("--tree", "2 processes"), ("--pgid", "2 processes")]
    {
        let said = succeed(
            &mut sandbox.command(&format!("./cr_checkpoint -v -f image {scope} {}", job.pid())),
        )
        .stderr;
        assert!(text(&said).contains(count), "{scope}: {said:?}");
    }
    sandbox.finish(job);
    assert_counted(&sandbox.finish(cr_restart(&sandbox, "image")));
}
