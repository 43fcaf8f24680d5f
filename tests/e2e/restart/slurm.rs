//! Jobs under a real Slurm.

use super::cluster::{BatchJob, Cluster, lock};
use super::sandbox::{Sandbox, assert_counted, eventually};
use crate::support::program;

const CLUSTER: Cluster = Cluster { script: "slurm-up.sh", state: "/tmp/probe-slurm" };
const NEEDS: &str = "root, and the cluster of .ci/slurm-up.sh";

fn submit<'a>(sandbox: &'a Sandbox, sbatch_options: &str, wrapper_options: &str) -> BatchJob<'a> {
    let script = format!("exec bin/probe-job {wrapper_options} sh -c './counts | cat'");
    submit_script(sandbox, sbatch_options, &script)
}

fn submit_script<'a>(sandbox: &'a Sandbox, sbatch_options: &str, script: &str) -> BatchJob<'a> {
    sandbox.write("job.sh", format!("#!/bin/sh\n{script}\n"));
    let id = CLUSTER.run(
        "user",
        &format!(
            "cd {} && ./probe integrate slurm --install bin >/dev/null && \
         sbatch --parsable --requeue --open-mode=append -o out -e err {sbatch_options} job.sh",
            sandbox.folder().display()
        ),
    );
    let job = BatchJob {
        cluster: CLUSTER,
        sandbox,
        store: sandbox.path(&format!("ckpt.{id}")),
        id,
        cancel: "scancel",
    };
    job.await_start();
    job
}

fn node_of(job: &BatchJob) -> String {
    job.tell("user", "squeue --noheader --format=%N --jobs")
}

#[test]
fn a_warning_checkpoints_and_requeues_and_scancel_ends_the_restarted_job() {
    require!(CLUSTER.is_up(), NEEDS);
    let (_lock, sandbox) = (lock(false), CLUSTER.sandbox());
    let job = submit(&sandbox, "", "");
    job.tell("user", "scancel --batch --signal=USR1");
    job.await_log("restarted from checkpoint 1", 1);
    job.tell("user", "scancel");
    job.await_cleanup();
}

#[test]
fn a_job_that_ignores_sigterm_is_checkpointed_when_it_is_requeued_unannounced() {
    require!(CLUSTER.is_up(), NEEDS);
    let (_lock, sandbox) = (lock(false), CLUSTER.sandbox());
    let job = submit(&sandbox, "", "--ignore-term");
    job.tell("user", "scontrol requeue");
    job.await_log("restarted from", 1);
    job.finish();
}

#[test]
fn the_task_that_has_its_arrays_id_is_requeued_alone() {
    require!(CLUSTER.is_up(), NEEDS);
    let (_lock, sandbox) = (lock(false), CLUSTER.sandbox());
    // The last task to start keeps the array's id.
    let script = "echo run >>runs.$SLURM_ARRAY_TASK_ID
        [ $SLURM_JOB_ID != $SLURM_ARRAY_JOB_ID ] || exec bin/probe-job ./counts >>out
        until [ -e end ]; do sleep 0.1; done";
    let job = submit_script(&sandbox, "--array=1-2", script);
    eventually("both tasks run", || sandbox.path("runs.1").exists());
    CLUSTER.run("user", &format!("scancel --batch --signal=USR1 {}_2", job.id));
    job.await_log("restarted from", 1);
    let sibling = CLUSTER.run("user", &format!("scontrol show job {}_1", job.id));
    assert!(sibling.contains("JobState=RUNNING") && sibling.contains("Restarts=0"), "{sibling}");
    sandbox.write("go", "");
    eventually("the images are removed", || sandbox.list(&format!("ckpt.{}", job.id)).len() == 1);
    assert_counted(&sandbox.read("out"));
    assert_eq!([sandbox.read("runs.1"), sandbox.read("runs.2")], ["run\n", "run\nrun\n"]);
}

#[test]
fn a_kernel_without_pidfds_does_not_make_the_wrapper_stop_watching() {
    require!(CLUSTER.is_up(), NEEDS);
    let (_lock, sandbox) = (lock(false), CLUSTER.sandbox());
    let hide = sandbox.bring(&program("restart/jobs/without_pidfds"));
    let job = submit_script(&sandbox, "", &format!("exec {hide} bin/probe-job ./counts"));
    job.tell("user", "scancel --batch --signal=USR1");
    job.await_log("restarted from", 1);
    job.tell("user", "scancel --batch --signal=USR1");
    job.await_log("restarted from", 2);
    job.finish();
}

#[test]
fn a_preempted_job_resumes() {
    require!(CLUSTER.is_up(), NEEDS);
    let (_lock, sandbox) = (lock(false), CLUSTER.sandbox());
    let job = submit(&sandbox, "--partition=preemptible --signal=B:USR1@300 --time=60", "");
    let node = node_of(&job);
    CLUSTER.run(
        "user",
        &format!(
            "sbatch --partition=urgent --exclusive --nodelist={node} -o /dev/null --wrap true"
        ),
    );
    job.await_log("requeued", 1);
    job.await_log("restarted from", 1);
    job.finish();
}

#[test]
fn a_job_moves_to_another_node_when_its_own_is_shut_down() {
    require!(CLUSTER.is_up(), NEEDS);
    let (_lock, sandbox) = (lock(true), CLUSTER.sandbox());
    let job = submit(&sandbox, "", "--every 1s");
    job.await_log("checkpoint 2:", 1);
    let node = node_of(&job);
    for state in ["drain", "down"] {
        CLUSTER.run("root", &format!("scontrol update nodename={node} state={state} reason=test"));
    }
    job.await_log("ended with", 1);
    eventually("the job has left its node", || node_of(&job) != node);
    CLUSTER.run("root", &format!("kill $(cat /run/slurmd-{node}.pid)"));
    let _revival = Revival(&node);
    job.await_log("restarted from", 1);
    assert_ne!(node_of(&job), node);
    job.finish();
}

/// Brings a node back when it is dropped.
struct Revival<'a>(&'a str);

impl Drop for Revival<'_> {
    fn drop(&mut self) {
        let node = self.0;
        CLUSTER.run("root", &format!("slurmd -N {node} </dev/null >/dev/null 2>&1; scontrol update nodename={node} state=resume"));
        eventually("the node is back", || {
            CLUSTER.run("root", &format!("sinfo -h -p main -n {node} -o %t")) == "idle"
        });
    }
}

/// Each attempt has a limit of one minute, of which the margin leaves it a tenth.
#[test]
fn a_step_of_snakemake_runs_out_of_time_twice_and_ends_in_its_third_job() {
    require!(CLUSTER.is_up(), NEEDS);
    let (_lock, sandbox) = (lock(false), CLUSTER.sandbox());
    sandbox.write("in put", "first\n");
    sandbox.write(
        "step.sh",
        r#"cat "$1" >"$2"; ./counts
        # The job is the one that it was started in.
        echo $SLURM_JOB_ID >>"$2""#,
    );
    sandbox.write(
        "Snakefile",
        r#"
rule simulate:
    input: "in put"
    output: "results/a b"
    log: "log"
    resources: runtime=1, mem_mb=500, slurm_partition="main"
    shell:
        "bin/probe-job --key {output:q} --input {input:q} --output {output:q} --dir kept --margin 1m"
        " -- sh step.sh {input:q} {output:q} >{log:q}"
"#,
    );
    let run = format!(
        "cd {} && ./probe integrate slurm --install bin && PATH=/tmp/probe-snakemake/bin:$PATH \
         exec timeout 10m snakemake --executor slurm --retries 9 --jobs 1 --slurm-no-account --slurm-status-command squeue \
         --slurm-init-seconds-before-status-checks 1 --seconds-between-status-checks 1",
        sandbox.folder().display()
    );
    let mut snakemake = sandbox.spawn(&mut CLUSTER.command("user", &run));
    let log = || match sandbox.path("kept").exists() {
        true => sandbox
            .list("kept")
            .iter()
            .map(|it| sandbox.read(&format!("kept/{it}/ckpt.log")))
            .collect(),
        false => String::new(),
    };
    for restarts in 1..=2 {
        eventually("the step is restarted", || {
            assert!(!snakemake.has_ended(), "{}{}", sandbox.read("err"), log());
            log().matches("restarted from").count() >= restarts
        });
    }
    sandbox.finish(snakemake);
    assert_counted(&sandbox.read("log"));
    let said = sandbox.read("err");
    let jobs: Vec<_> =
        said.split("with SLURM jobid ").skip(1).filter_map(|it| it.split(' ').next()).collect();
    assert!(jobs.len() >= 3, "{said}");
    assert_eq!(sandbox.read("results/a b"), format!("first\n{}\n", jobs[0]));
}
