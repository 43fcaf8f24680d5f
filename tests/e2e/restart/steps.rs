//! `probe-job --key`, without a scheduler: each attempt at a step is a new process, as under a workflow manager.

use std::fs;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::sandbox::{Job, Sandbox, assert_counted, eventually};
use crate::support::{fail, program, succeed};

const TRY_AGAIN: i32 = 75;
const STEP: &str = "--input data --output result --output ready -- sh step.sh";
const SCRIPT: &str = "cat data >result; ./counts; cat data >>result\n";

fn workflow() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.bring(&program("restart/jobs/counts"));
    succeed(&mut sandbox.command("./probe integrate slurm --install bin"));
    sandbox.write("data", "a\n");
    sandbox.write("step.sh", SCRIPT);
    sandbox
}

fn wrapper(sandbox: &Sandbox, arguments: &str) -> Command {
    let mut command = sandbox.command(&format!("./bin/probe-job --key step {arguments}"));
    command.env_remove("SLURM_JOB_ID").env_remove("PROBE_CHECKPOINT_DIR");
    command
}

fn log(sandbox: &Sandbox) -> String {
    sandbox.read("ckpt.step/ckpt.log")
}

/// Starts an attempt as a manager does, without the outputs of the last.
fn attempt(sandbox: &Sandbox, command: &mut Command) -> Job {
    for output in ["result", "ready", "out"] {
        let _ = fs::remove_file(sandbox.path(output));
    }
    let starts = || log(sandbox).matches("started from").count();
    let before = starts();
    let mut job = sandbox.spawn(command);
    eventually("the attempt starts", || starts() > before || job.has_ended());
    assert!(!job.has_ended(), "{}{}", log(sandbox), sandbox.read("err"));
    eventually("the step prints", || !sandbox.read("out").is_empty());
    job
}

fn signal(job: &Job, signal: Signal) {
    kill(Pid::from_raw(job.0.id().cast_signed()), signal).unwrap();
}

#[track_caller]
fn checkpoint(sandbox: &Sandbox, job: Job) {
    signal(&job, Signal::SIGUSR1);
    assert_eq!(job.wait().code(), Some(TRY_AGAIN), "{}", log(sandbox));
}

#[test]
fn a_step_goes_on_with_its_outputs_and_all_that_it_had_printed() {
    let sandbox = workflow();
    for _ in 0..2 {
        checkpoint(&sandbox, attempt(&sandbox, &mut wrapper(&sandbox, STEP)));
        // A new time does not make it another input.
        sandbox.write("data", "a\n");
    }
    assert_counted(&sandbox.finish(attempt(&sandbox, &mut wrapper(&sandbox, STEP))));
    assert_eq!(sandbox.read("result"), "a\na\n");
    assert_eq!(log(&sandbox).matches("restarted from").count(), 2);
    assert_eq!(sandbox.list("ckpt.step"), ["ckpt.log"]);
}

#[test]
fn a_step_starts_over_when_its_command_or_an_input_has_changed() {
    let sandbox = workflow();
    checkpoint(&sandbox, attempt(&sandbox, &mut wrapper(&sandbox, STEP)));
    sandbox.write("more", "");
    let changes = [
        ("data", "b\n".into(), STEP.into(), "its input data has changed"),
        ("step.sh", format!("{SCRIPT}\n"), STEP.into(), "its input step.sh has changed"),
        ("other", String::new(), format!("--input more {STEP}"), "it has the new input more"),
        ("other", String::new(), format!("--input more {STEP} -v"), "its command has changed"),
    ];
    for (file, contents, arguments, why) in changes {
        sandbox.write(file, contents);
        checkpoint(&sandbox, attempt(&sandbox, &mut wrapper(&sandbox, &arguments)));
        assert!(log(&sandbox).contains(why), "{}", log(&sandbox));
    }
    assert!(!log(&sandbox).contains("restarted from"));
    assert_eq!(sandbox.read("result"), "b\n");
}

#[test]
fn a_key_runs_once_at_a_time_and_a_killed_attempt_frees_it() {
    let sandbox = workflow();
    let every = format!("--every 200ms {STEP}");
    let first = attempt(&sandbox, &mut wrapper(&sandbox, &every));
    assert!(fail(&mut wrapper(&sandbox, STEP), 1).contains("is running it"));
    eventually("it has a checkpoint", || log(&sandbox).contains("checkpoint 2:"));
    signal(&first, Signal::SIGTERM);
    assert!(!first.wait().success());
    assert_counted(&sandbox.finish(attempt(&sandbox, &mut wrapper(&sandbox, STEP))));
    assert!(log(&sandbox).contains("restarted from"));
}

#[test]
fn a_step_that_fails_by_itself_is_not_resumed_into_the_same_failure() {
    let sandbox = workflow();
    let step = "--output ready -- ./counts 3";
    checkpoint(&sandbox, attempt(&sandbox, &mut wrapper(&sandbox, step)));
    let job = attempt(&sandbox, &mut wrapper(&sandbox, step));
    sandbox.write("go", "");
    assert_eq!(job.wait().code(), Some(3));
    assert_eq!(sandbox.list("ckpt.step"), ["ckpt.log"]);
}

/// As Nextflow lays a task out: a new folder, with links to the inputs and files of its own.
#[test]
fn a_step_with_a_sandbox_goes_on_in_a_new_folder_unless_a_linked_input_has_changed() {
    move_between_folders("true");
}

/// As on a machine of HTCondor's, whose folder of sandboxes is not the user's.
#[test]
fn a_sandbox_is_shown_at_its_old_path_even_where_the_user_cannot_make_that() {
    move_between_folders("chmod 555 ..");
}

/// Each attempt runs `preparation` in its folder first.
fn move_between_folders(preparation: &str) {
    let sandbox = workflow();
    let top = sandbox.folder().display();
    sandbox.write(
        "step.sh",
        "here=$PWD; cat data >early; ./counts; cat $here/early data >$here/result\n",
    );
    let task = |number: u8| {
        let script = format!(
            "mkdir -p work/{number}; cd work/{number}; {preparation}; ln -s {top}/data {top}/counts {top}/step.sh .
             echo {number} >.command.run; exec {top}/bin/probe-job --key step --dir {top} --sandbox sh step.sh"
        );
        attempt(&sandbox, &mut sandbox.script("sh", &script))
    };
    let reopen = || succeed(&mut sandbox.command("chmod 755 work"));
    let interrupt = |number| {
        checkpoint(&sandbox, task(number));
        reopen();
    };
    interrupt(1);
    sandbox.write("data", "b\n");
    interrupt(2);
    interrupt(3);
    fs::remove_dir_all(sandbox.path("work")).unwrap();
    let last = task(4);
    sandbox.write("work/4/go", "");
    assert_counted(&sandbox.finish(last));
    reopen();
    assert_eq!(
        [sandbox.read("work/4/result"), sandbox.read("work/4/.command.run")],
        ["b\nb\n", "4\n"]
    );
    assert_eq!(log(&sandbox).matches("restarted from").count(), 2, "{}", log(&sandbox));
    assert_eq!(sandbox.list("work"), ["4"]);
}

#[test]
fn what_a_later_attempt_could_not_take_up_is_refused_at_once() {
    let sandbox = workflow();
    for (arguments, complaint) in [
        ("--input absent -- true", "there is no such file"),
        ("--output . -- true", "it holds the working directory"),
        ("--sandbox --dir . true", "name a folder outside it"),
    ] {
        assert!(fail(&mut wrapper(&sandbox, arguments), 1).contains(complaint), "{arguments}");
    }
    for feeder in ["echo", "until [ -e ready ]; do sleep 0.02; done; echo"] {
        let script = format!("{{ {feeder}; }} | bin/probe-job --key step sh -c 'touch ready; cat'");
        let said = fail(&mut sandbox.script("sh", &script), 1);
        assert!(said.contains("put the whole pipeline under probe-job"), "{said}");
    }
    succeed(&mut sandbox.script("sh", "sleep 0.2 | bin/probe-job --key step cat"));
}

#[test]
fn a_step_that_is_held_to_a_level_goes_on_where_a_higher_feature_is_missing() {
    let sandbox = workflow();
    let step = format!("--level v2 {STEP}");
    checkpoint(&sandbox, attempt(&sandbox, &mut wrapper(&sandbox, &step)));
    let job = attempt(&sandbox, wrapper(&sandbox, &step).env("PROBE_FAULT_WITHOUT", "avx,avx2"));
    assert_counted(&sandbox.finish(job));
    let warned = log(&sandbox).contains("the job was held to x86-64-v2");
    assert!(log(&sandbox).contains("restarted from") && warned == is_x86_feature_detected!("avx"));
}
