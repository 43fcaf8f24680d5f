//! A program under test, in a process group of its own so that anything left behind can be found.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use probe_daemon::capture::{self, CaptureError, Method, Options, Snapshot};

use crate::support::program;

pub struct Subject {
    child: Child,
    output: BufReader<ChildStdout>,
    /// What it printed before "ready".
    pub preamble: Vec<String>,
}

impl Subject {
    /// Starts `tests/programs/capture/NAME.c`, and waits until it is ready.
    pub fn ready(name: &str, arguments: &[&str]) -> Self {
        let mut subject =
            Self::start(Command::new(program(&format!("capture/{name}"))).args(arguments));
        let lines = subject.output.by_ref().lines().map(Result::unwrap);
        subject.preamble = lines.take_while(|line| line != "ready").collect();
        subject
    }

    pub fn start(command: &mut Command) -> Self {
        let mut child =
            command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        Self { child, output, preamble: Vec::new() }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub fn snapshot(&self, method: Method) -> Snapshot {
        self.snapshot_with(&Options { method: Some(method), ..patient() })
    }

    pub fn snapshot_with(&self, options: &Options) -> Snapshot {
        eventually("a snapshot", || match capture::snapshot(self.pid(), options) {
            Err(CaptureError::TryLater(_)) => None,
            other => Some(other.unwrap()),
        })
    }

    /// Waits until the process that was started has ended, leaving its input open.
    pub fn status(&mut self) -> ExitStatus {
        let input = self.child.stdin.take();
        let status = self.child.wait().unwrap();
        self.child.stdin = input;
        status
    }

    pub fn next_line(&mut self) -> String {
        self.output.by_ref().lines().next().unwrap().unwrap()
    }

    /// The processes in its group that have not ended.
    pub fn members(&self) -> Vec<Pid> {
        let all = procfs::process::all_processes()
            .unwrap()
            .filter_map(|process| process.ok()?.stat().ok());
        let living = all.filter(|stat| stat.pgrp == self.pid().as_raw() && stat.state != 'Z');
        living.map(|stat| Pid::from_raw(stat.pid)).collect()
    }

    pub fn processes(&self) -> usize {
        self.members().len()
    }

    /// Closes its input, and returns the rest of its output once nothing is left of its group.
    pub fn finish(&mut self) -> (ExitStatus, String) {
        let mut output = String::new();
        drop(self.child.stdin.take());
        self.output.read_to_string(&mut output).unwrap();
        let status = self.status();
        eventually("every process to end", || (self.processes() == 0).then_some(()));
        (status, output)
    }
}

impl Drop for Subject {
    fn drop(&mut self) {
        if self.processes() > 0 {
            let _ = killpg(self.pid(), Signal::SIGKILL);
        }
        let _ = self.child.wait();
    }
}

/// Options under which a busy machine does not end a log early.
pub fn patient() -> Options {
    Options {
        log_for: Duration::from_millis(3),
        patience: Duration::from_secs(60),
        ..Options::default()
    }
}

#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(start.elapsed() < Duration::from_secs(60), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}
