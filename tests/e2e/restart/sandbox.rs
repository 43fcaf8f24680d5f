//! A folder in which a job runs, is checkpointed and is restarted, all without privileges.

use std::fs::{self, File};
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::support::{PROBE, json, program, run_again_as_root, unprivileged_user};

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(180);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Checks the output of `counts`: every number once, in order, and then its last word.
#[track_caller]
pub fn assert_counted(output: &str) {
    let lines: Vec<&str> = output.lines().collect();
    let expected =
        (0..lines.len().saturating_sub(1)).map(|number| number.to_string()).chain(["ok".into()]);
    assert_eq!(lines, expected.collect::<Vec<_>>());
}

pub fn descendants(pid: u32) -> Vec<u32> {
    let list = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    let children = list.split_whitespace().map(|child| child.parse().unwrap());
    children.flat_map(|child| [vec![child], descendants(child)].concat()).collect()
}

pub fn name_of(pid: u32) -> String {
    String::from_utf8_lossy(
        fs::read(format!("/proc/{pid}/comm")).unwrap_or_default().trim_ascii_end(),
    )
    .into()
}

pub fn is_running(pid: u32) -> bool {
    fs::read_link(format!("/proc/{pid}/cwd")).is_ok()
}

/// A process that is killed if the test fails.
pub struct Job(pub Child);

impl Job {
    pub fn pid(&self) -> String {
        self.0.id().to_string()
    }

    pub fn has_ended(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub fn wait(mut self) -> ExitStatus {
        eventually("the job ends", || self.has_ended());
        self.0.wait().unwrap()
    }

    /// Waits until a restart has let its job run.
    pub fn resumed(mut self) -> Self {
        let pid = self.0.id();
        eventually("the job is rebuilt", || {
            let keeps = descendants(pid).into_iter().any(|pid| name_of(pid) == "probe-keeper");
            (keeps && name_of(pid) != "probe-rebuild") || self.has_ended()
        });
        self
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub struct Sandbox {
    folder: TempDir,
    user: Option<u32>,
}

impl Sandbox {
    pub fn new() -> Self {
        Self::under(&std::env::temp_dir(), unprivileged_user())
    }

    pub fn of_own_user() -> Self {
        run_again_as_root();
        Self::under(&std::env::temp_dir(), None)
    }

    pub fn under(parent: &Path, user: Option<u32>) -> Self {
        let sandbox = Self {
            folder: tempfile::Builder::new().prefix("job").tempdir_in(parent).unwrap(),
            user,
        };
        chown(sandbox.folder(), user, user).unwrap();
        for name in ["probe", "cr_run", "cr_checkpoint", "cr_restart"] {
            sandbox.bring(&Path::new(PROBE).with_file_name(name));
        }
        sandbox
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    /// Puts a program in the folder, since the build's may be closed to other users.
    pub fn bring(&self, binary: &Path) -> String {
        let name = binary.file_name().unwrap().to_str().unwrap();
        if fs::hard_link(binary, self.path(name)).is_err() {
            // Were this process to write it, another test's fork could hold it open, and so busy.
            crate::support::succeed(Command::new("cp").arg(binary).arg(self.path(name)));
        }
        format!("./{name}")
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        // A job may remove the file as soon as it sees it.
        let mut file = File::create(self.path(name)).unwrap();
        std::io::Write::write_all(&mut file, text.as_ref()).unwrap();
        std::os::unix::fs::fchown(file, self.user, self.user).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        crate::support::text(&fs::read(self.path(name)).unwrap_or_default())
    }

    pub fn append_to(&self, name: &str) -> File {
        let file = File::options().create(true).append(true).open(self.path(name)).unwrap();
        chown(self.path(name), self.user, self.user).unwrap();
        file
    }

    /// `line` is split at spaces.
    pub fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let name = words.next().unwrap();
        let mut command =
            Command::new(name.strip_prefix("./").map_or(name.into(), |name| self.path(name)));
        command.args(words).current_dir(self.folder()).stdin(Stdio::null());
        command
            .env("TMPDIR", self.folder())
            .env_remove("PROBE_SOCKET")
            .env_remove("LD_LIBRARY_PATH");
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    /// A command that runs `script` under `shell`.
    pub fn script(&self, shell: &str, script: &str) -> Command {
        let mut command = self.command(&format!("{shell} -c"));
        command.arg(script);
        command
    }

    /// The names in the folder `name`, in order.
    pub fn list(&self, name: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(name)).unwrap();
        let mut names: Vec<_> =
            entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// Starts a command whose output goes to the files `out` and `err`.
    pub fn spawn(&self, command: &mut Command) -> Job {
        Job(command.stdout(self.append_to("out")).stderr(self.append_to("err")).spawn().unwrap())
    }

    /// Starts a command under `cr_run`, and waits until it makes the file `ready`.
    pub fn start(&self, line: &str) -> Job {
        self.start_unmarked(&format!("./cr_run {line}"))
    }

    pub fn start_unmarked(&self, line: &str) -> Job {
        self.when_ready(self.spawn(&mut self.command(line)))
    }

    pub fn when_ready(&self, mut job: Job) -> Job {
        eventually("the job is ready", || self.path("ready").exists() || job.has_ended());
        assert!(!job.has_ended(), "{}", self.read("err"));
        job
    }

    /// Starts a program of `tests/programs/restart/jobs`.
    pub fn start_job(&self, name: &str, arguments: &str) -> Job {
        self.start(&format!(
            "{} {arguments}",
            self.bring(&program(&format!("restart/jobs/{name}")))
        ))
    }

    #[track_caller]
    pub fn checkpoint(&self, job: &Job, arguments: &str) -> serde_json::Value {
        json(&mut self.command(&format!("./probe checkpoint {} --json {arguments}", job.pid())))
    }

    #[track_caller]
    pub fn checkpoint_and_kill(&self, job: Job, image: &str) {
        self.checkpoint(&job, &format!("-o {image} --kill"));
        assert!(!job.wait().success());
    }

    /// What the restart itself says goes to the file `said`, which is not cut back with the job's output.
    pub fn restart_command(&self, arguments: &str) -> Command {
        let mut command = self.command(&format!("./probe restart {arguments}"));
        command.stdout(self.append_to("said")).stderr(self.append_to("said"));
        command
    }

    #[track_caller]
    pub fn restart(&self, arguments: &str) -> Job {
        let mut job = Job(self.restart_command(arguments).spawn().unwrap()).resumed();
        let failed = job.0.try_wait().unwrap().is_some_and(|status| !status.success());
        assert!(!failed, "{}{}", self.read("said"), self.read("err"));
        job
    }

    /// Tells the job to go on to its end, and returns its output.
    #[track_caller]
    pub fn finish(&self, job: Job) -> String {
        self.write("go", "");
        let status = job.wait();
        assert!(
            status.success(),
            "{:?}: {status}: {}{}",
            self.folder(),
            self.read("said"),
            self.read("err")
        );
        self.read("out")
    }

    /// Makes the job wait again, should it be restarted.
    pub fn rewind(&self) {
        fs::remove_file(self.path("go")).unwrap();
    }
}

/// A command of a shell that makes the file `ready`, and waits for `go`. It ends with its folder, should it outlive its test.
pub const AWAIT_GO: &str =
    "sh -c 'touch ready; until [ -e go ] || [ ! -d $PWD ]; do sleep 0.02; done'";
