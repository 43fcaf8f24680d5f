//! A job on one of the test clusters that the scripts `.ci/*-up.sh` start.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::sandbox::{Sandbox, assert_counted, eventually};
use crate::support::{is_root, program, repository, succeed, text};

const JOB_USER: u32 = 2001;

#[derive(Clone, Copy)]
pub struct Cluster {
    pub script: &'static str,
    pub state: &'static str,
}

impl Cluster {
    /// `who` is `root` or `user`.
    pub fn command(self, who: &str, line: &str) -> Command {
        let mut command = Command::new(repository().join(".ci").join(self.script));
        command.args([who, "sh", "-c", line]);
        command
    }

    #[track_caller]
    pub fn run(self, who: &str, line: &str) -> String {
        text(&succeed(&mut self.command(who, line)).stdout).trim().into()
    }

    pub fn is_up(self) -> bool {
        is_root()
            && self.command("root", "true").output().is_ok_and(|output| output.status.success())
    }

    pub fn sandbox(self) -> Sandbox {
        let sandbox = Sandbox::under(&Path::new(self.state).join("jobs"), Some(JOB_USER));
        sandbox.bring(&program("restart/jobs/counts"));
        sandbox
    }
}

/// Keeps other tests from taking a daemon down, or, with `exclusive`, from needing one.
pub fn lock(exclusive: bool) -> File {
    let file =
        File::options().create(true).append(true).open("/tmp/probe-schedulers.lock").unwrap();
    if exclusive { file.lock() } else { file.lock_shared() }.unwrap();
    file
}

/// A submitted job that runs `counts`. It is cancelled if the test fails.
pub struct BatchJob<'a> {
    pub cluster: Cluster,
    pub sandbox: &'a Sandbox,
    pub id: String,
    pub store: PathBuf,
    pub cancel: &'static str,
}

impl BatchJob<'_> {
    /// Runs a command with the job's id after it.
    pub fn tell(&self, who: &str, command: &str) -> String {
        self.cluster.run(who, &format!("{command} {}", self.id))
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.store.join("ckpt.log")).unwrap_or_default()
    }

    #[track_caller]
    pub fn await_log(&self, words: &str, times: usize) {
        let _shown = ShowOnFailure(self);
        eventually(&format!("the log has {words:?} {times} times"), || {
            self.log().matches(words).count() >= times
        });
    }

    pub fn await_start(&self) {
        eventually("the job starts", || self.sandbox.path("ready").exists());
    }

    pub fn image(&self, number: &str) -> PathBuf {
        self.store.join(format!("context_{}.{}", self.id, number.trim()))
    }

    #[track_caller]
    pub fn await_no_process(&self) {
        eventually("the job's processes end", || {
            std::thread::sleep(Duration::from_millis(100));
            let folders = fs::read_dir("/proc")
                .unwrap()
                .filter_map(|entry| fs::read_link(entry.ok()?.path().join("cwd")).ok());
            !folders.into_iter().any(|folder| folder == self.sandbox.folder())
        });
    }

    /// Waits until only the log is left, and no process of the job.
    #[track_caller]
    pub fn await_cleanup(&self) {
        let _shown = ShowOnFailure(self);
        eventually("the images are removed", || fs::read_dir(&self.store).unwrap().count() == 1);
        self.await_no_process();
        let log = self.store.join("ckpt.log").metadata().unwrap();
        assert_eq!((log.uid(), log.mode() & 0o777), (JOB_USER, 0o600));
    }

    #[track_caller]
    pub fn finish(&self) {
        self.sandbox.write("go", "");
        self.await_cleanup();
        assert_counted(&self.sandbox.read("out"));
        assert_eq!(self.log().matches("started from the beginning").count(), 1, "{}", self.log());
    }
}

struct ShowOnFailure<'a>(&'a BatchJob<'a>);

impl Drop for ShowOnFailure<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}{}", self.0.log(), self.0.sandbox.read("err"));
        }
    }
}

impl Drop for BatchJob<'_> {
    fn drop(&mut self) {
        let _ = self.cluster.command("root", &format!("{} {}", self.cancel, self.id)).output();
    }
}
