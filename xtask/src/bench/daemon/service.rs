//! A daemon to measure, requests to it, and programs for it to watch.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

use crate::bench::Bench;
use crate::{shell, workspace};

const TIMEOUT: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(10);
const LOOKS_AT_REST: usize = 50;

/// A child that ends when dropped.
pub struct Process(Child);

impl Process {
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.0.id().cast_signed())
    }

    /// For a program from [`Service::busy`]: whether it is still running, and its sums have all been right.
    pub fn is_unharmed(&mut self) -> Result<bool> {
        kill(self.pid(), Signal::SIGUSR1)?;
        Ok(eventually(|| Ok(self.0.try_wait()?)).is_ok_and(|status| status.success()))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub fn eventually<T>(mut look: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let started = Instant::now();
    loop {
        if let Some(found) = look()? {
            return Ok(found);
        }
        ensure!(started.elapsed() < TIMEOUT, "waited in vain");
        std::thread::sleep(POLL);
    }
}

pub struct Service {
    pub process: Process,
    folder: TempDir,
}

impl Service {
    pub fn start(bench: &Bench, config: &str) -> Result<Self> {
        let folder = tempfile::tempdir_in(workspace::target())?;
        fs::write(folder.path().join("config.toml"), config)?;
        Self::start_in(bench, folder)
    }

    /// Kills the daemon, if it still lives, and starts another on the same state.
    pub fn restart(self, bench: &Bench) -> Result<Self> {
        drop(self.process);
        Self::start_in(bench, self.folder)
    }

    fn start_in(bench: &Bench, folder: TempDir) -> Result<Self> {
        let mut daemon = bench.probe();
        daemon.args(["daemon", "--socket=socket", "--state-dir=state", "--config=config.toml"]);
        let process = Process(daemon.arg("--log-level=error").current_dir(&folder).spawn()?);
        let service = Self { process, folder };
        eventually(|| Ok(service.get("/v1/jobs?limit=0").ok()))
            .context("the daemon did not start")?;
        Ok(service)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Starts a program that computes and checks its own sums.
    pub fn busy(&self) -> Result<Process> {
        self.busy_crowd(1, "0")?.pop().context("it did not start")
    }

    /// Starts `count` of them at once, at a niceness.
    pub fn busy_crowd(&self, count: usize, niceness: &str) -> Result<Vec<Process>> {
        let program = self.path("busy");
        if !program.exists() {
            let source = workspace::root().join("tests/programs/daemon/busy.c");
            shell::run(Command::new("cc").args(["-O2", "-o"]).args([&program, &source]))?;
        }
        let mut command = Command::new("nice");
        command.args(["-n", niceness]).arg(program).stdout(Stdio::piped());
        let crowd: Result<Vec<_>, _> = (0..count).map(|_| command.spawn().map(Process)).collect();
        let mut crowd = crowd?;
        for busy in &mut crowd {
            busy.0.stdout.as_mut().context("it has no stdout")?.read_exact(&mut [0])?;
        }
        Ok(crowd)
    }

    /// Returns the connection at the start of the answer's body. HTTP/1.0 ends that by closing, without chunks.
    pub fn open(&self, method: &str, target: &str, body: &[u8]) -> Result<BufReader<UnixStream>> {
        let mut stream = UnixStream::connect(self.path("socket"))?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        let head = format!("{method} {target} HTTP/1.0\r\nContent-Length: {}\r\n\r\n", body.len());
        stream.write_all(&[head.as_bytes(), body].concat())?;
        let (mut answer, mut head) = (BufReader::new(stream), String::new());
        while !head.ends_with("\r\n\r\n") {
            ensure!(answer.read_line(&mut head)? > 0, "the daemon hung up");
        }
        ensure!(
            head.starts_with("HTTP/1.0 2"),
            "{method} {target}: {}",
            std::io::read_to_string(answer)?
        );
        Ok(answer)
    }

    pub fn bytes(&self, method: &str, target: &str, body: &[u8]) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open(method, target, body)?.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub fn get(&self, target: &str) -> Result<Value> {
        Ok(serde_json::from_slice(&self.bytes("GET", target, b"")?)?)
    }

    /// Returns the job's id.
    pub fn submit(&self, request: &Value) -> Result<i64> {
        let job = self.bytes("POST", "/v1/jobs", request.to_string().as_bytes())?;
        serde_json::from_slice::<Value>(&job)?["id"].as_i64().context("the job has no id")
    }

    /// Returns the job once it has ended.
    pub fn wait(&self, id: i64) -> Result<Value> {
        self.bytes("GET", &format!("/v1/events?job={id}&kind=job_finished"), b"")?;
        self.get(&format!("/v1/jobs/{id}"))
    }

    pub fn cpu_seconds(&self) -> Result<f64> {
        let clock = nix::time::ClockId::pid_cpu_clock_id(self.process.pid())?;
        Ok(Duration::from(clock.now()?).as_secs_f64())
    }

    pub fn resident_bytes(&self) -> Result<f64> {
        let totals = fs::read_to_string(format!("/proc/{}/smaps_rollup", self.process.pid()))?;
        let line = totals.lines().find_map(|line| line.strip_prefix("Rss:")).context("no Rss")?;
        Ok(line.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0)
    }

    fn descriptors(&self) -> Result<Vec<PathBuf>> {
        let entries = fs::read_dir(format!("/proc/{}/fd", self.process.pid()))?;
        Ok(entries.flatten().filter_map(|entry| entry.path().read_link().ok()).collect())
    }

    /// A client has its answer before the daemon has closed the connection's socket and pidfd, so one look is not enough.
    pub fn descriptors_at_rest(&self) -> Result<usize> {
        (0..LOOKS_AT_REST).try_fold(usize::MAX, |fewest, _| {
            std::thread::sleep(POLL);
            Ok(fewest.min(self.descriptors()?.len()))
        })
    }

    /// Nothing is pinned, so with no worker left these are all that the daemon keeps alive.
    pub fn ebpf_objects(&self) -> Result<usize> {
        Ok(self
            .descriptors()?
            .iter()
            .filter(|file| file.to_string_lossy().starts_with("anon_inode:bpf"))
            .count())
    }

    pub fn workers(&self) -> Result<usize> {
        let pid = self.process.pid();
        Ok(fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"))?
            .split_whitespace()
            .count())
    }
}
