//! Every kind of state comes back: each program checks its own.

use std::fs;
use std::time::Duration;

use super::sandbox::{Job, Sandbox, assert_counted, eventually};
use crate::support::{program, repository, succeed, text};

pub fn programs_in(folder: &str) -> Vec<(String, String)> {
    let paths = fs::read_dir(repository().join("tests/programs").join(folder))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let sources = paths.filter(|path| path.extension().is_some_and(|extension| extension == "c"));
    let mut programs: Vec<_> = sources
        .map(|path| {
            (
                format!("{folder}{}", path.file_stem().unwrap().display()),
                fs::read_to_string(path).unwrap(),
            )
        })
        .collect();
    programs.sort();
    assert!(!programs.is_empty());
    programs
}

/// Whether the program has said that this kernel lacks what it tests.
pub fn is_skipped(sandbox: &Sandbox, name: &str) -> bool {
    let said = sandbox.read("out");
    if let Some(what) = said.strip_prefix("lacks ") {
        let line = format!("SKIPPED {name}: needs {what}");
        std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()).unwrap();
    }
    said.starts_with("lacks ")
}

fn survives(sandbox: &Sandbox, name: &str) {
    eprintln!("{name}");
    let source = fs::read_to_string(repository().join(format!("tests/programs/{name}.c"))).unwrap();
    let isolation = if source.contains("// isolated:") { "unshare -Uc --ipc" } else { "" };
    let job = sandbox.start(&format!("{isolation} {}", sandbox.bring(&program(name))));
    if is_skipped(sandbox, name) {
        return;
    }
    sandbox.checkpoint(&job, "-o first");
    sandbox.checkpoint_and_kill(job, "second");
    succeed(&mut sandbox.command("./probe restart --check second"));
    let job = sandbox.restart("second");
    sandbox.checkpoint(&job, "-o third --incremental second");
    assert_eq!(sandbox.finish(job), "ok\n");
    for image in ["first", "third"] {
        sandbox.rewind();
        assert_eq!(sandbox.finish(sandbox.restart(image)), "ok\n");
    }
}

/// `PROBE_TEST_PROGRAM` chooses one.
#[test]
fn each_kind_of_state_survives_restarts_without_privileges() {
    let only = std::env::var("PROBE_TEST_PROGRAM").unwrap_or_default();
    let fails =
        |name: &String| std::panic::catch_unwind(|| survives(&Sandbox::new(), name)).is_err();
    let names = programs_in("restart/")
        .into_iter()
        .map(|(name, _)| name)
        .filter(|name| name.ends_with(&only));
    assert_eq!(names.filter(fails).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn the_user_who_runs_the_tests_can_restart_too() {
    for name in ["restart/attributes", "restart/files", "restart/family"] {
        survives(&Sandbox::of_own_user(), name);
    }
}

/// Returns false if the program ended before it could be checkpointed.
fn interrupt(sandbox: &Sandbox, mut job: Job, delay: Duration) -> bool {
    std::thread::sleep(delay);
    let said = sandbox
        .command(&format!("./probe checkpoint {} -o image --kill", job.pid()))
        .output()
        .unwrap();
    assert!(said.status.success() || job.has_ended(), "{}", text(&said.stderr));
    job.wait();
    said.status.success()
}

#[test]
fn every_test_program_gives_the_same_output_after_a_restart() {
    let mut random = fastrand::Rng::with_seed(8);
    for (name, _) in
        programs_in("").into_iter().filter(|(_, source)| !source.contains("// no-checkpoint:"))
    {
        eprintln!("{name}");
        let sandbox = Sandbox::new();
        let binary = sandbox.bring(&program(&name));
        let interrupted = |scale: &f64| {
            sandbox.write("out", "");
            let mut job =
                sandbox.spawn(&mut sandbox.command(&format!("./cr_run {binary} {scale}")));
            let pid = job.0.id();
            // By its file, since a program that executes itself again gets another name.
            let started = || {
                fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|file| file.ends_with(&name))
            };
            eventually("the program starts", || started() || job.has_ended());
            interrupt(&sandbox, job, Duration::from_millis(random.u64(5..50)))
        };
        let scale = [0.15, 0.6, 2.4, 10.0].into_iter().find(interrupted).unwrap();
        let output = sandbox.finish(sandbox.restart("image"));
        assert_eq!(
            output,
            text(&succeed(&mut sandbox.command(&format!("{binary} {scale}"))).stdout)
        );
    }
}

#[test]
fn a_job_that_rewrites_its_memory_behind_the_checkpoint_changes_neither_it_nor_its_image() {
    let sandbox = Sandbox::new();
    let line = format!("{} 1 64", sandbox.bring(&program("capture/rewrite")));
    let expected = text(&succeed(&mut sandbox.command(&line)).stdout);
    let job = sandbox.spawn(&mut sandbox.command(&format!("./cr_run {line}")));
    let process = procfs::process::Process::new(job.0.id() as i32).unwrap();
    eventually("its memory is filled", || process.stat().unwrap().rss * 4096 >= 60 << 20);
    sandbox.checkpoint(&job, "-o image");
    assert_eq!(sandbox.finish(job), expected);
    assert_eq!(sandbox.finish(sandbox.restart("image")), expected);
}

#[test]
fn a_script_keeps_its_pipeline_and_the_bytes_in_its_pipes() {
    let sandbox = Sandbox::new();
    let reader = "{ touch ready; until [ -e go ]; do sleep 0.01; done; cksum; }";
    sandbox
        .write("script", format!("echo start\nseq 300000 | tr 1 x | {reader}\necho \"end $?\"\n"));
    for shell in ["sh", "bash"] {
        let mut job = sandbox.start(&format!("{shell} script"));
        for _ in 0..5 {
            sandbox.checkpoint_and_kill(job, "image");
            job = sandbox.restart("image");
        }
        let output = sandbox.finish(job);
        assert_eq!(output, text(&succeed(sandbox.command(shell).arg("script")).stdout));
        sandbox.rewind();
        sandbox.write("out", "");
        fs::remove_file(sandbox.path("ready")).unwrap();
    }
}

#[test]
fn output_written_after_the_checkpoint_is_cut_back() {
    let sandbox = Sandbox::new();
    let job = sandbox.start_job("counts", "");
    sandbox.checkpoint(&job, "-o image");
    let length = sandbox.read("out").len();
    eventually("the job writes more", || sandbox.read("out").len() > length);
    assert_counted(&sandbox.finish(job));
    sandbox.rewind();
    assert_counted(&sandbox.finish(sandbox.restart("image")));
}
