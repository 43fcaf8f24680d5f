//! A folder in which any user can run `probe profile`, and a reader for what it writes.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use probe_daemon::observe::{Tier, try_tier};

use crate::support::{PROBE, program, run_again_as_root, succeed, unprivileged_user};

pub fn works(tier: Tier) -> bool {
    static ANSWERS: [OnceLock<bool>; 3] = [const { OnceLock::new() }; 3];
    let works = *ANSWERS[tier as usize].get_or_init(|| try_tier(tier).is_ok());
    if !works {
        run_again_as_root();
    }
    works
}

pub struct Lab {
    folder: tempfile::TempDir,
    probe: PathBuf,
    user: Option<u32>,
}

impl Lab {
    /// The folder holds `./steps`.
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
        let lab = Self { folder, probe: PROBE.into(), user: None };
        lab.copy_in(&program("observe/steps"), "steps");
        lab
    }

    /// Its commands run as `nobody` if the tests run as root.
    pub fn unprivileged() -> Self {
        let lab = Self::new();
        lab.copy_in(Path::new(PROBE), "probe");
        Self { probe: lab.path("probe"), user: unprivileged_user(), ..lab }
    }

    /// By another process, since a file cannot be executed while a fork of this one holds it open for writing.
    fn copy_in(&self, file: &Path, name: &str) {
        succeed(Command::new("install").arg(file).arg(self.path(name)));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn files(&self) -> Vec<String> {
        let names = fs::read_dir(&self.folder).unwrap().map(|entry| entry.unwrap().file_name());
        let mut names: Vec<_> = names.map(|name| name.into_string().unwrap()).collect();
        names.retain(|name| name != "steps" && name != "probe");
        names.sort();
        names
    }

    /// Runs a line of shell in the folder, in place of the shell. `$PROFILE` writes `out.bb`.
    pub fn shell(&self, line: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", line]).current_dir(&self.folder).stdin(Stdio::null());
        command.env("PROBE", &self.probe).env_remove("PROBE_SOCKET");
        command.env("PROFILE", format!("{} profile -o out.bb", self.probe.display()));
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    pub fn profile(&self) -> Profile {
        self.read("out.bb", "out.bb.map")
    }

    pub fn read(&self, vectors: &str, map: &str) -> Profile {
        let (bytes, mut text) = (fs::read(self.path(vectors)).unwrap(), String::new());
        if vectors.ends_with(".gz") {
            flate2::read::GzDecoder::new(&bytes[..]).read_to_string(&mut text).unwrap();
        } else {
            text = String::from_utf8(bytes).unwrap();
        }
        let (header, lines): (Vec<_>, Vec<_>) =
            text.lines().partition(|line| line.starts_with('#'));
        let map = fs::read_to_string(self.path(map)).unwrap();
        Profile {
            header: header.join("\n"),
            intervals: lines.into_iter().map(vector).collect(),
            blocks: map.lines().filter(|line| !line.starts_with('#')).map(block).collect(),
        }
    }
}

fn vector(line: &str) -> Vec<(u32, f64)> {
    let entry = |entry: &str| {
        let (block, count) = entry.strip_prefix(':').unwrap().split_once(':').unwrap();
        (block.parse().unwrap(), count.parse::<u32>().unwrap().into())
    };
    line.strip_prefix('T').unwrap().split_whitespace().map(entry).collect()
}

fn block(line: &str) -> (u32, Block) {
    let [number, file, offset, function, symbol] = line.split('\t').collect::<Vec<_>>()[..] else {
        panic!("{line:?} does not have five fields")
    };
    let [file, offset, function, symbol] = [file, offset, function, symbol].map(String::from);
    (number.parse().unwrap(), Block { file, offset, function, symbol })
}

#[derive(Debug, Clone, PartialEq)]
pub struct Block {
    pub file: String,
    pub offset: String,
    pub function: String,
    pub symbol: String,
}

#[derive(Debug)]
pub struct Profile {
    pub header: String,
    pub intervals: Vec<Vec<(u32, f64)>>,
    pub blocks: BTreeMap<u32, Block>,
}

impl Profile {
    fn count(&self, wanted: impl Fn(u32) -> bool) -> f64 {
        self.intervals.iter().flatten().filter(|entry| wanted(entry.0)).map(|entry| entry.1).sum()
    }

    pub fn share(&self, wanted: impl Fn(&Block) -> bool) -> f64 {
        self.count(|number| wanted(&self.blocks[&number])) / self.count(|_| true)
    }

    /// Each function has about `expected` of the samples. Counters weigh by instructions rather than time, hence the room.
    #[track_caller]
    pub fn assert_shares(&self, expected: &[(&str, f64)]) {
        for &(symbol, expected) in expected {
            let share = self.share(|block| block.symbol == symbol);
            assert!(
                (share - expected).abs() < 0.2,
                "{symbol} has {share}, not {expected}: {self:?}"
            );
        }
    }

    pub fn hottest(&self) -> &Block {
        let count = |block: u32| self.count(|number| number == block);
        self.blocks.iter().max_by(|a, b| count(*a.0).total_cmp(&count(*b.0))).unwrap().1
    }
}

/// A process with pipes for stdin and stdout, killed if the test fails.
pub struct Running {
    pub child: Child,
    stdout: BufReader<std::process::ChildStdout>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        Self::with_own_stdin(command.stdin(Stdio::piped()))
    }

    pub fn with_own_stdin(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        Self { stdout: BufReader::new(child.stdout.take().unwrap()), child }
    }

    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.stdout.read_line(&mut line).unwrap();
        line.trim_end().into()
    }

    pub fn cue(&mut self) {
        drop(self.child.stdin.take());
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    pub fn succeed(&mut self) {
        assert!(self.child.wait().unwrap().success());
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // It has usually ended.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn wait_until(condition: impl Fn() -> bool) {
    let started = std::time::Instant::now();
    while !condition() {
        assert!(started.elapsed().as_secs() < 120, "it never happened");
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
}
