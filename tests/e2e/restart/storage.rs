//! Whatever happens to a checkpoint, the images before it stay whole, and it leaves nothing behind.

use std::io::Read;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::sandbox::{Job, Sandbox, assert_counted, eventually};
use crate::support::succeed;

#[test]
fn incremental_checkpoints_to_one_file_take_turns() {
    let sandbox = Sandbox::new();
    let job = sandbox.start_job("changes", "");
    let line = format!("./probe checkpoint {} -o image --incremental", job.pid());
    let all: Vec<_> = (0..4)
        .map(|_| Job(sandbox.command(&line).stderr(Stdio::null()).spawn().unwrap()))
        .collect();
    assert!(all.into_iter().all(|checkpoint| checkpoint.wait().success()));
    let expected = sandbox.finish(job);
    let images: Vec<_> =
        sandbox.list(".").into_iter().filter(|name| name.contains("image")).collect();
    assert_eq!(images.len(), 4, "{images:?}");
    for image in images {
        assert_eq!(sandbox.finish(sandbox.restart(&image)), expected);
    }
}

#[test]
fn a_killed_checkpoint_leaves_nothing_once_another_has_succeeded() {
    for without in ["", "tmpfile"] {
        let sandbox = Sandbox::new();
        succeed(&mut sandbox.command("mkdir images"));
        let job = sandbox.start_job("changes", "");
        let line = format!("./probe checkpoint {} -o images/image", job.pid());
        // The last steps let go of pages that are in the image already.
        let is_killed = |step: &u32| {
            let mut command = sandbox.command(&line);
            command
                .env("PROBE_FAULT_WITHOUT", without)
                .env("PROBE_FAULT_KILL_AFTER", step.to_string());
            !command.output().unwrap().status.success()
        };
        assert!((1..).step_by(25).take_while(is_killed).count() > 3);
        assert_eq!(sandbox.list("images"), ["image"]);
    }
}

#[test]
fn one_sigterm_frees_a_job_whose_image_nobody_reads() {
    let sandbox = Sandbox::new();
    let job = sandbox.start_job("counts", "");
    let mut command =
        sandbox.command(&format!("./probe checkpoint {} -o - --kill --no-compress", job.pid()));
    let mut checkpoint = Job(command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
    checkpoint.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let length = sandbox.read("out").len();
    kill(Pid::from_raw(checkpoint.0.id() as i32), Signal::SIGTERM).unwrap();
    assert_eq!(checkpoint.wait().code(), Some(1));
    eventually("the job writes more", || sandbox.read("out").len() > length);
    assert_counted(&sandbox.finish(job));
}
