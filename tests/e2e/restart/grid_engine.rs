//! Jobs under a real Grid Engine.

use std::fs;

use super::cluster::{BatchJob, Cluster, lock};
use super::sandbox::{Sandbox, assert_counted, eventually};
use crate::support::{fail, probe, succeed, text};

const CLUSTER: Cluster = Cluster { script: "gridengine-up.sh", state: "/tmp/probe-sge" };

/// `when` is the argument of `qsub -c`.
fn submit<'a>(sandbox: &'a Sandbox, site: &Sandbox, when: &str) -> BatchJob<'a> {
    let (folder, site) = (sandbox.folder().display(), site.folder().display());
    sandbox.write(
        "job.sh",
        format!("#!/bin/sh\n{site}/bin/probe-job sh -c './counts | cat'\necho done >>after\n"),
    );
    let id = CLUSTER.run(
        "user",
        &format!("cd {folder} && qsub -terse -ckpt probe -c {when} -r y -cwd -o out -e err job.sh"),
    );
    let store = format!("{site}/bin/checkpoints/ckpt.{id}").into();
    let job = BatchJob { cluster: CLUSTER, sandbox, id, store, cancel: "qdel" };
    job.await_start();
    job
}

fn migrates_and_survives_a_damaged_image(job: &BatchJob) {
    job.await_log("checkpoint 2:", 1);
    job.tell("user", "qmod -s");
    job.await_log("restarted from", 1);

    job.tell("user", "qhold");
    job.tell("root", "qmod -rj");
    eventually("the job waits", || {
        CLUSTER.run("user", "qstat -s p").contains(&format!(" {} ", job.id))
    });
    // It is listed as waiting while its old processes may still be writing a checkpoint.
    job.await_no_process();
    fs::write(job.image(&fs::read_to_string(job.store.join("currcpr")).unwrap()), "damaged")
        .unwrap();
    job.tell("user", "qrls");
    job.await_log("restarted from", 2);
    assert!(job.log().contains("it is not a checkpoint"), "{}", job.log());
    job.finish();
    eventually("the script goes on, once", || job.sandbox.read("after") == "done\n");
}

fn is_ended_by_qdel(job: &BatchJob) {
    job.tell("user", "qmod -s");
    job.await_log("restarted from", 1);
    job.tell("user", "qdel");
    job.await_cleanup();
}

/// Grid Engine has the job checkpointed, but then drops it.
fn is_saved_when_its_execution_daemon_shuts_down(job: &BatchJob) {
    CLUSTER.run("root", "qconf -kej node1");
    let daemon_runs =
        || CLUSTER.command("root", "pgrep --exact sge_execd").output().unwrap().status.success();
    eventually("the daemon ends", || !daemon_runs());
    CLUSTER.run("root", "/usr/lib/gridengine/sge_execd </dev/null >/dev/null 2>&1");
    job.await_log("migrating", 1);
    eventually("the daemon reports", || {
        CLUSTER.command("root", "qselect -qs u").output().unwrap().stdout.is_empty()
    });
    job.sandbox.write("go", "");
    CLUSTER.run(
        "user",
        &format!("{} restart {}", job.sandbox.path("probe").display(), job.image("1").display()),
    );
    assert_counted(&job.sandbox.read("out"));
}

/// One test, since a cluster has one environment of this name.
#[test]
fn jobs_are_checkpointed_migrated_rerun_and_cleaned_up() {
    require!(CLUSTER.is_up(), "root, and the cluster of .ci/gridengine-up.sh");
    let _lock = lock(true);
    let site = CLUSTER.sandbox();
    for _ in 0..2 {
        let folder = site.folder().display();
        CLUSTER.run(
            "root",
            &format!("cd {folder} && ./probe integrate grid-engine --install bin --queue all.q"),
        );
    }
    std::thread::scope(|scope| {
        scope.spawn(|| {
            migrates_and_survives_a_damaged_image(&submit(&CLUSTER.sandbox(), &site, "xmr"))
        });
        scope.spawn(|| is_ended_by_qdel(&submit(&CLUSTER.sandbox(), &site, "x")));
    });
    is_saved_when_its_execution_daemon_shuts_down(&submit(&CLUSTER.sandbox(), &site, "s"));
}

#[test]
fn a_rerun_starts_over_only_if_its_images_are_known_to_be_damaged() {
    let sandbox = Sandbox::new();
    let run = |restarted: &str, command: &str| {
        let mut wrapper = sandbox.command(&format!("./probe batch run {command}"));
        wrapper.env_remove("SLURM_JOB_ID").env_remove("SGE_TASK_ID").env("JOB_ID", "7");
        wrapper.env("SGE_CKPT_DIR", sandbox.folder()).env("RESTARTED", restarted);
        wrapper
    };
    succeed(&mut run("0", "true"));
    let image = "ckpt.7/context_7.1";
    sandbox.write(image, b"PROBECKP\x63\0\0\0");
    let said = fail(&mut run("1", "touch ran"), 1);
    assert!(said.contains("format version 99"), "{said}");
    assert!(sandbox.path(image).exists() && !sandbox.path("ran").exists());

    sandbox.write(image, "damaged");
    succeed(&mut run("1", "touch ran"));
    assert!(sandbox.path("ran").exists());
}

#[test]
fn the_environment_is_printed_unless_it_is_to_be_installed() {
    let printed = text(
        &succeed(probe().args(["integrate", "grid-engine", "--checkpoint-dir", "/shared/ckpt"]))
            .stdout,
    );
    for line in [
        "interface        APPLICATION-LEVEL",
        "ckpt_dir         /shared/ckpt",
        "batch migrate \"$@\"",
    ] {
        assert!(printed.contains(line), "{printed}");
    }
    let said =
        fail(probe().args(["integrate", "grid-engine", "--checkpoint-dir", "/a\nsignal KILL"]), 1);
    assert!(said.contains("takes only letters"), "{said}");
}

#[test]
fn a_folder_that_others_can_write_is_not_used() {
    let sandbox = Sandbox::new();
    succeed(&mut sandbox.command("mkdir -m 777 ckpt.5"));
    let mut wrapper = sandbox.command("./probe batch run true");
    let said =
        fail(wrapper.env("JOB_ID", "5").env("SGE_CKPT_DIR", ".").env_remove("SLURM_JOB_ID"), 1);
    assert!(said.contains("another user can write there"), "{said}");
}

#[test]
fn a_rerun_without_an_image_starts_over_and_so_does_its_output() {
    let sandbox = Sandbox::new();
    sandbox.write("out", "prologue\n");
    for (restarted, code) in [("0", 99), ("1", 0)] {
        let mut wrapper = sandbox.command("./probe batch run sh -c");
        wrapper.arg(format!("echo run {restarted}; exit {code}")).env_remove("SLURM_JOB_ID");
        wrapper.envs([("JOB_ID", "5"), ("SGE_CKPT_DIR", "."), ("RESTARTED", restarted)]);
        assert_eq!(sandbox.spawn(&mut wrapper).wait().code(), Some(code));
    }
    assert_eq!(sandbox.read("out"), "prologue\nrun 1\n");
}
