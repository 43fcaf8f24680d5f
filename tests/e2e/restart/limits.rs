//! Under limits on memory and descriptors, neither a checkpoint nor a restart needs more than the job does.

use std::io::Read;
use std::process::{Command, Stdio};

use super::sandbox::{Job, Sandbox, eventually};
use crate::cgroup::Limited;
use crate::support::{fail, json, program, succeed};

const MIB: u64 = 1 << 20;

/// A job that holds memory, in a cgroup that its checkpoints and restarts share.
struct Confined {
    sandbox: Sandbox,
    group: Limited,
}

impl Confined {
    fn new(mebibytes: u64) -> Option<Self> {
        Some(Self { sandbox: Sandbox::of_own_user(), group: Limited::new(mebibytes * MIB)? })
    }

    fn command(&self, line: &str) -> Command {
        let mut command = self.group.around(&self.sandbox.command(line));
        command.current_dir(self.sandbox.folder()).stdin(Stdio::null());
        command
    }

    fn start(&self, arguments: &str) -> Job {
        let line = format!("{} {arguments}", self.sandbox.bring(&program("restart/jobs/hoards")));
        self.sandbox.when_ready(self.sandbox.spawn(&mut self.command(&line)))
    }

    fn checkpoint(&self, job: &Job, arguments: &str) -> Command {
        self.command(&format!("./probe checkpoint {} {arguments}", job.pid()))
    }

    #[track_caller]
    fn finish(&self, job: Job) {
        assert_eq!((self.sandbox.finish(job).as_str(), self.group.kills()), ("ok\n", 0));
    }
}

macro_rules! confined {
    ($mebibytes:expr) => {{
        let confined = Confined::new($mebibytes);
        require!(confined.is_some(), "the right to make a memory cgroup");
        confined.unwrap()
    }};
}

#[test]
fn pages_shared_by_fork_are_read_in_place_saved_once_and_shared_again() {
    let confined = confined!(130);
    let job = confined.start("forked 30");
    for arguments in ["", "--kill"] {
        let summary = json(
            &mut confined.checkpoint(&job, &format!("-o image --json --no-compress {arguments}")),
        );
        assert_eq!(summary["processes"], 11);
        assert!((30 * MIB..36 * MIB).contains(&summary["bytes"].as_u64().unwrap()), "{summary}");
    }
    job.wait();
    confined.finish(Job(confined.command("./probe restart image").spawn().unwrap()));
}

#[test]
fn shared_memory_is_streamed_into_the_image_and_out_of_it() {
    let confined = confined!(150);
    let job = confined.start("shared 100");
    succeed(&mut confined.checkpoint(&job, "-o image"));
    succeed(&mut confined.command("./probe restart --check image"));
    confined.finish(job);
    confined.finish(Job(confined.command("./probe restart image").spawn().unwrap()));
}

#[test]
fn an_image_that_would_fill_memory_is_given_up() {
    let confined = confined!(150);
    let (job, place) = (confined.start("shared 100"), tempfile::tempdir_in("/dev/shm").unwrap());
    let said = fail(
        &mut confined.checkpoint(&job, &format!("--kill -o {}/image", place.path().display())),
        1,
    );
    assert!(said.contains("memory is about to run out"), "{said}");
    confined.finish(job);
}

#[test]
fn the_forks_go_when_a_job_that_runs_on_needs_their_memory() {
    let confined = confined!(300);
    let job = confined.start("churned 100");
    let mut checkpoint = confined.checkpoint(&job, "-o -");
    let mut checkpoint =
        Job(checkpoint.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
    // The image begins once the job runs on, and then waits for a reader that never reads again.
    checkpoint.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    confined.sandbox.write("churn", "");
    eventually("the job has grown", || !confined.sandbox.path("churn").exists());
    let said = std::io::read_to_string(checkpoint.0.stderr.take().unwrap()).unwrap();
    assert!(said.contains("it came to need the memory that the checkpoint held"), "{said}");
    confined.finish(job);
}

#[test]
fn a_job_may_hold_more_descriptors_in_all_than_one_process_can() {
    let sandbox = Sandbox::new();
    let limited = |line: &str| {
        // Whatever started the tests may have left descriptors open above the limit.
        let close = "for fd in {128..255}; do exec {fd}>&-; done";
        sandbox.script("bash", &format!("{close}; ulimit -n 128; exec {line}"))
    };
    let line = format!("./cr_run {} 120", sandbox.bring(&program("restart/jobs/opens")));
    let job = sandbox.when_ready(sandbox.spawn(&mut limited(&line)));
    succeed(&mut limited(&format!("./probe checkpoint {} -o image --kill", job.pid())));
    job.wait();
    assert_eq!(sandbox.finish(Job(limited("./probe restart image").spawn().unwrap())), "ok\n");
}
