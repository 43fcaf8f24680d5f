//! A release's images of `fixtures/job.c` restart, and the job ends as it does when nothing interrupts it.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::{copy_contents, releases};
use crate::restart::sandbox::Sandbox;
use crate::support::{is_root, succeed, text};

/// The job's status when it finds all of its state.
const ALL_RIGHT: i32 = 7;

/// Runs `test` on a copy of each release's `folder`, as this user and, for root, as a plain one.
fn in_copies_of(folder: &str, test: impl Fn(&Sandbox)) {
    for release in releases() {
        for sandbox in [Sandbox::of_own_user()].into_iter().chain(is_root().then(Sandbox::new)) {
            succeed(&mut sandbox.command("mkdir copy"));
            copy_contents(&release.join(folder), &sandbox.path("copy"));
            test(&sandbox);
        }
    }
}

#[track_caller]
fn assert_ends_as(sandbox: &Sandbox, command: &mut Command, expected: &str) {
    let output = command.output().unwrap();
    let said = text(&output.stderr);
    assert_eq!(text(&output.stdout), sandbox.read(&format!("copy/{expected}.out")), "{said}");
    assert_eq!(output.status.code(), Some(ALL_RIGHT), "{said}");
}

/// The job ran on after its checkpoint, and its input has since been removed.
fn restart(sandbox: &Sandbox, image: &str) {
    sandbox.write("output", "stage 1\nstage 2\nstage 3\n");
    sandbox.write("mapped", "3");
    let mut restart = sandbox.command(&format!("./probe restart copy/{image}.ckpt --relocate"));
    restart.arg(format!("/job={}", sandbox.folder().display()));
    assert_ends_as(sandbox, &mut restart, image);
}

#[test]
fn a_full_image_restarts() {
    in_copies_of("checkpoints", |sandbox| {
        restart(sandbox, "full");
        assert_eq!([sandbox.read("output"), sandbox.read("mapped")], ["stage 1\nend\n", "1"]);
    });
}

#[test]
fn an_incremental_image_restarts() {
    in_copies_of("checkpoints", |sandbox| {
        restart(sandbox, "incremental");
        assert_eq!(sandbox.read("output"), "stage 1\nstage 2\nend\n");
        assert_eq!(sandbox.read("mapped"), "2");
    });
}

/// What `probe-job` runs. Its command does not exist, so it cannot start over; nor can it find a scheduler to ask.
fn wrapper(sandbox: &Sandbox, variables: [(&str, &Path); 3]) -> Command {
    let mut wrapper = sandbox.command("./probe batch run /job/job");
    wrapper.env_clear().env("PATH", sandbox.folder()).envs(variables);
    wrapper
}

#[test]
fn a_grid_engine_job_resumes_from_its_newer_image() {
    in_copies_of("batch", |sandbox| {
        let (id, yes, folder) = ("7".as_ref(), "1".as_ref(), &*sandbox.path("copy"));
        let earlier = sandbox.read("copy/ckpt.7/ckpt.log");
        let variables = [("JOB_ID", id), ("RESTARTED", yes), ("SGE_CKPT_DIR", folder)];
        assert_ends_as(sandbox, &mut wrapper(sandbox, variables), "newer");
        let log = sandbox.read("copy/ckpt.7/ckpt.log");
        assert!(log.strip_prefix(&earlier).unwrap().contains("restarted from"), "{log}");
    });
}

#[test]
fn a_slurm_job_resumes_from_its_older_image_if_the_newer_is_damaged() {
    in_copies_of("batch", |sandbox| {
        let newer = format!("copy/ckpt.7/context_7.{}", sandbox.read("copy/ckpt.7/currcpr").trim());
        let image = fs::read(sandbox.path(&newer)).unwrap();
        sandbox.write(&newer, &image[..image.len() - 100]);
        let (id, once, folder) = ("7".as_ref(), "1".as_ref(), &*sandbox.path("copy"));
        let variables =
            [("SLURM_JOB_ID", id), ("SLURM_RESTART_COUNT", once), ("SLURM_SUBMIT_DIR", folder)];
        assert_ends_as(sandbox, &mut wrapper(sandbox, variables), "older");
    });
}
