//! Restarts in a world that has changed: other files, ids, kernel or rules.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::sandbox::{Job, Sandbox, assert_counted, descendants, eventually, is_running};
use crate::support::{fail, program, succeed, text};

fn restart_without(sandbox: &Sandbox, feature: &str, image: &str) -> Job {
    Job(sandbox.restart_command(image).env("PROBE_FAULT_WITHOUT", feature).spawn().unwrap())
        .resumed()
}

#[test]
fn one_image_restarts_several_times_while_its_process_id_is_taken() {
    let sandbox = Sandbox::new();
    let line = format!("./cr_run {}", sandbox.bring(&program("restart/threads")));
    let piped = |line: &str| {
        Job(sandbox.command(line).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap())
    };
    let original = sandbox.when_ready(piped(&line));
    sandbox.checkpoint(&original, "-o image");
    let jobs = [
        original,
        piped("./probe restart image").resumed(),
        piped("./probe restart image").resumed(),
    ];
    sandbox.write("go", "");
    for mut job in jobs {
        assert_eq!(std::io::read_to_string(job.0.stdout.take().unwrap()).unwrap(), "ok\n");
        assert!(job.wait().success());
    }
}

#[test]
fn the_program_its_libraries_and_its_script_may_be_gone() {
    let sandbox = Sandbox::new();
    let libraries =
        "mkdir old; cp $(command -v bash) $(ldd $(command -v bash) | grep -o '/[^ ]*') old";
    succeed(sandbox.command("sh -c").arg(libraries));
    let padding = "#\n".repeat(10_000);
    sandbox.write(
        "old/script",
        format!(": >ready; until [ -e go ]; do sleep 0.01; done\n{padding}echo ok\n"),
    );
    let job = sandbox.start("old/ld-linux-x86-64.so.2 --library-path old old/bash old/script");
    sandbox.checkpoint_and_kill(job, "image");
    fs::remove_dir_all(sandbox.path("old")).unwrap();
    fs::create_dir(sandbox.path("old")).unwrap();
    sandbox.write("old/libc.so.6", "an upgrade");
    let job = sandbox.restart("image");
    sandbox.checkpoint(&job, "-o again");
    drop(job);
    assert_eq!(sandbox.finish(sandbox.restart("again")), "ok\n");
}

#[test]
fn the_clocks_work_under_another_kernels_vdso() {
    let sandbox = Sandbox::new();
    let mut job = sandbox.start(&sandbox.bring(&program("restart/timers")));
    for feature in ["same-vdso", "", "same-vdso"] {
        sandbox.checkpoint_and_kill(job, "image");
        job = restart_without(&sandbox, feature, "image");
    }
    assert_eq!(sandbox.finish(job), "ok\n");
}

#[test]
fn the_clocks_go_on_where_the_machine_booted_later() {
    let sandbox = Sandbox::new();
    let timers = sandbox.bring(&program("restart/timers"));
    let job = sandbox.start(&format!(
        "unshare -Uc --time --monotonic 90000000 --boottime 90000000 --fork {timers}"
    ));
    sandbox.checkpoint_and_kill(job, "image");
    assert_eq!(sandbox.finish(sandbox.restart("image")), "ok\n");
}

#[test]
fn without_namespaces_only_a_lone_thread_restarts() {
    let sandbox = Sandbox::new();
    sandbox.checkpoint_and_kill(sandbox.start_job("counts", ""), "image");
    sandbox.checkpoint_and_kill(restart_without(&sandbox, "namespaces", "image"), "image");
    assert_counted(&sandbox.finish(restart_without(&sandbox, "namespaces", "image")));
    assert!(sandbox.read("said").contains("the job gets a new process id"));

    let sandbox = Sandbox::new();
    sandbox
        .checkpoint_and_kill(sandbox.start(&sandbox.bring(&program("restart/threads"))), "image");
    let said =
        fail(sandbox.command("./probe restart image").env("PROBE_FAULT_WITHOUT", "namespaces"), 1);
    assert!(said.contains("needs namespaces, since its threads"), "{said}");
}

#[test]
fn a_job_follows_its_folder_when_told_where_it_went() {
    let (old, new) = (Sandbox::new(), Sandbox::new());
    old.checkpoint_and_kill(old.start_job("counts", ""), "image");
    for name in ["image", "out", "err"] {
        fs::rename(old.path(name), new.path(name)).unwrap();
    }
    let said = fail(&mut new.command("./probe restart image"), 1);
    assert!(said.contains("/out (if it has moved, use --relocate)"), "{said}");
    let (from, to) = (old.folder().display(), new.folder().display());
    assert_counted(&new.finish(new.restart(&format!("image --relocate {from}={to}"))));
}

#[test]
fn the_restart_ends_as_the_job_does_and_the_job_as_the_restart() {
    let sandbox = Sandbox::new();
    sandbox.checkpoint_and_kill(sandbox.start_job("counts", "7"), "image");
    for (feature, signal) in
        [("", Signal::SIGTERM), ("", Signal::SIGKILL), ("namespaces", Signal::SIGKILL)]
    {
        let job = restart_without(&sandbox, feature, "image");
        let processes = descendants(job.0.id());
        kill(Pid::from_raw(job.0.id() as i32), signal).unwrap();
        assert_eq!(job.wait().signal(), Some(signal as i32));
        eventually("nothing is left", || !processes.iter().copied().any(is_running));
    }
    sandbox.write("go", "");
    let output = sandbox.command("./probe restart image").output().unwrap();
    assert_eq!((output.status.code(), text(&output.stderr)), (Some(7), String::new()));
}

#[test]
fn lazy_binding_gets_room_for_a_processor_with_more_registers() {
    let sandbox = Sandbox::new();
    let job = sandbox.start_job("binds_lazily", "");
    if super::state::is_skipped(&sandbox, "binds_lazily") {
        return;
    }
    sandbox.checkpoint_and_kill(job, "image");
    assert_eq!(sandbox.finish(sandbox.restart("image")), "too little\n");
    assert_eq!(sandbox.finish(restart_without(&sandbox, "same-registers", "image")), "enough\n");
}

#[test]
fn a_job_that_is_held_to_a_level_restarts_on_any_processor_of_that_level() {
    if !is_x86_feature_detected!("avx2") || !is_x86_feature_detected!("xsavec") {
        skip!("this processor has no AVX2 and XSAVEC to do without");
    }
    let haswell = "xsavec,adx,sha";
    let nehalem = &*format!("{haswell},xsave,avx,avx2,fma,lzcnt");
    let cases = [
        ("", "", haswell, "1 1 1\n"),
        ("--level v3", haswell, nehalem, "1 1 0\n"),
        ("--level x86-64-v2", nehalem, "sse4.2", "0 0 0\n"),
    ];
    for (level, spared, needed, used) in cases {
        let sandbox = Sandbox::new();
        let shows = sandbox.bring(&program("restart/jobs/shows_features"));
        let job = sandbox.start(&format!("{level} {shows}"));
        if super::state::is_skipped(&sandbox, "shows_features") {
            return;
        }
        sandbox.checkpoint_and_kill(job, "image");
        // The level outlasts a restart.
        sandbox.checkpoint_and_kill(sandbox.restart("image"), "image");
        let mut refused = sandbox.command("./probe restart image");
        let said = fail(refused.env("PROBE_FAULT_WITHOUT", needed), 1);
        assert!(said.contains("which the job may have chosen to use"), "{said}");
        assert_eq!(sandbox.finish(restart_without(&sandbox, spared, "image")), used);
        assert_eq!(sandbox.read("said").contains("would die of SIGILL"), !spared.is_empty());
    }
}
