//! A daemon in a folder of its own, its users, and a program for them to watch.

use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::openapi;
use crate::support::{PROBE, program, succeed, text};

/// Only a hang takes this long.
pub const TIMEOUT: Duration = Duration::from_secs(300);

#[track_caller]
pub fn eventually<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(started.elapsed() < TIMEOUT, "it never happened");
        std::thread::sleep(Duration::from_millis(100));
    }
}

pub fn signal(process: &Child, signal: Signal) {
    kill(Pid::from_raw(process.id().cast_signed()), signal).unwrap();
}

/// One line of `/proc/PID/status`.
pub fn status_field(pid: impl std::fmt::Display, name: &str) -> String {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
        .unwrap()
        .trim()
        .into()
}

/// Another process copies the file, so that no fork of this one holds it open for writing while it is executed.
pub fn copy_program(from: &Path, to: &Path) {
    succeed(Command::new("install").args(["-m", "755"]).args([from, to]));
}

pub struct Rig {
    pub folder: TempDir,
    process: Option<Child>,
}

impl Rig {
    /// Prepares the folder and starts nothing.
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
        let rig = Self { folder, process: None };
        copy_program(&program("daemon/busy"), &rig.path("busy"));
        rig.configure("");
        rig
    }

    pub fn start(config: &str) -> Self {
        let mut rig = Self::new();
        rig.configure(config);
        rig.launch(rig.daemon());
        rig
    }

    pub fn configure(&self, config: &str) {
        fs::write(self.path("config.toml"), config).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn daemon(&self) -> Command {
        self.daemon_under(Command::new(PROBE))
    }

    /// Adds the daemon's arguments to `command`, which ends in the binary's name.
    pub fn daemon_under(&self, mut command: Command) -> Command {
        command.current_dir(&self.folder).env_remove("PROBE_SOCKET");
        command.args(["daemon", "--socket=socket", "--state-dir=state", "--config=config.toml"]);
        command.arg("--log-format=json");
        command
    }

    /// Waits for the daemon as systemd would.
    pub fn launch(&mut self, mut command: Command) {
        let notifications = tempfile::tempdir().unwrap();
        let address = notifications.path().join("notify");
        let manager = UnixDatagram::bind(&address).unwrap();
        fs::set_permissions(&notifications, Permissions::from_mode(0o755)).unwrap();
        fs::set_permissions(&address, Permissions::from_mode(0o666)).unwrap();
        manager.set_nonblocking(true).unwrap();
        command.env("NOTIFY_SOCKET", address).stderr(File::create(self.path("log")).unwrap());
        let mut process = command.spawn().unwrap();
        let mut message = [0; 7];
        eventually(|| {
            assert_eq!(process.try_wait().unwrap(), None, "{}", self.log());
            manager.recv(&mut message).ok()
        });
        self.process = Some(process);
        assert_eq!(&message, b"READY=1");
    }

    pub fn process(&self) -> &Child {
        self.process.as_ref().unwrap()
    }

    pub fn end(&mut self, how: Signal) -> ExitStatus {
        signal(self.process(), how);
        self.process.take().unwrap().wait().unwrap()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap_or_default()
    }

    /// The one worker that the daemon has now.
    pub fn worker(&self) -> i32 {
        let is_worker =
            |stat: &procfs::process::Stat| stat.ppid == self.process().id().cast_signed();
        let all = procfs::process::all_processes().unwrap();
        all.filter_map(|process| process.ok()?.stat().ok()).find(is_worker).unwrap().pid
    }

    /// Whoever runs the tests.
    pub fn me(&self) -> User<'_> {
        User { rig: self, uid: None, home: self.folder.path().into() }
    }

    /// A user whom no other process on the machine runs as. This takes root.
    pub fn stranger(&self) -> User<'_> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let uid = 1_500_000_000 + std::process::id() * 100 + COUNT.fetch_add(1, Ordering::Relaxed);
        let home = self.path(&uid.to_string());
        fs::create_dir(&home).unwrap();
        fs::set_permissions(&home, Permissions::from_mode(0o700)).unwrap();
        std::os::unix::fs::chown(&home, Some(uid), Some(uid)).unwrap();
        // The checkout may be closed to other users.
        if !self.path("probe").exists() && fs::hard_link(PROBE, self.path("probe")).is_err() {
            copy_program(Path::new(PROBE), &self.path("probe"));
        }
        self.user(uid)
    }

    /// The user that [`stranger`](Self::stranger) made with this id.
    pub fn user(&self, uid: u32) -> User<'_> {
        User { rig: self, uid: Some(uid), home: self.path(&uid.to_string()) }
    }

    /// Sends a request's head and body, and returns the connection just after the answer's head.
    pub fn raw(&self, head: &str, body: &str) -> (String, BufReader<UnixStream>) {
        let mut stream = UnixStream::connect(self.path("socket")).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        write!(stream, "{head}\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n{body}", body.len())
            .unwrap();
        let (mut reader, mut answer) = (BufReader::new(stream), String::new());
        while !answer.ends_with("\r\n\r\n") {
            assert_ne!(reader.read_line(&mut answer).unwrap(), 0, "{answer}");
        }
        (answer, reader)
    }

    /// Starts a job whose events the test writes itself.
    pub fn client_job(&self) -> (i64, UnixStream) {
        let head = "POST /v1/client-jobs HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: probe-events";
        let (answer, reader) = self.raw(head, r#"{"kind": "run", "input": "/p.probe"}"#);
        let id = answer.lines().find_map(|line| line.strip_prefix("location: /v1/jobs/"));
        (id.expect(&answer).parse().unwrap(), reader.into_inner())
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if self.process.is_some() {
            self.end(Signal::SIGKILL);
        }
        if std::thread::panicking() {
            eprintln!("the daemon's log:\n{}", self.log());
        }
    }
}

pub struct User<'a> {
    pub rig: &'a Rig,
    pub uid: Option<u32>,
    pub home: PathBuf,
}

pub struct Answer {
    pub status: u16,
    pub body: Vec<u8>,
}

impl Answer {
    #[track_caller]
    pub fn json(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", text(&self.body));
        serde_json::from_slice(&self.body).unwrap()
    }

    #[track_caller]
    pub fn refused(&self, status: u16, words: &str) {
        let refusal = self.json(status);
        assert!(refusal["error"].as_str().unwrap().contains(words), "{refusal}");
    }
}

impl User<'_> {
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        if let Some(uid) = self.uid {
            command.uid(uid).gid(uid);
        }
        command.current_dir(&self.home).env("PROBE_SOCKET", self.rig.path("socket"));
        command
    }

    pub fn binary(&self) -> PathBuf {
        if self.uid.is_some() { self.rig.path("probe") } else { PROBE.into() }
    }

    pub fn probe(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(self.binary());
        command.args(arguments);
        command
    }

    /// Asks through curl, and holds the answer to the OpenAPI document.
    pub fn ask(&self, method: &str, target: &str, body: &[u8]) -> Answer {
        let mut curl = self.command("curl");
        curl.args(["-q", "-s", "--noproxy", "*", "--max-time", "300", "--unix-socket"])
            .arg(self.rig.path("socket"));
        curl.args(["-X", method, "-w", "%{stderr}%{http_code} %{content_type}"]);
        curl.arg(format!("http://localhost{target}"));
        if !body.is_empty() {
            let mut input = tempfile::tempfile().unwrap();
            input.write_all(body).and_then(|()| std::io::Seek::rewind(&mut input)).unwrap();
            curl.args(["-H", "Expect: 100-continue", "--data-binary", "@-"]).stdin(input);
        }
        let output = curl.output().unwrap();
        let summary = text(&output.stderr);
        let (status, content_type) = summary.split_once(' ').unwrap();
        let status = status.parse().unwrap();
        openapi::check(method, target, status, content_type, &output.stdout);
        Answer { status, body: output.stdout }
    }

    pub fn get(&self, target: &str) -> Answer {
        self.ask("GET", target, b"")
    }

    pub fn post(&self, target: &str) -> Answer {
        self.ask("POST", target, b"")
    }

    pub fn submit(&self, request: Value) -> Answer {
        let answer = self.ask("POST", "/v1/jobs", request.to_string().as_bytes());
        let schema = &openapi::DOCUMENT["components"]["schemas"]["JobRequest"];
        assert!(answer.status != 201 || openapi::conforms(&request, schema), "{request}");
        answer
    }

    #[track_caller]
    pub fn start(&self, request: Value) -> i64 {
        self.submit(request).json(201)["id"].as_i64().unwrap()
    }

    /// Starts an open-ended recording of `busy`, and waits until it has something to show.
    #[track_caller]
    pub fn start_recording(&self, busy: &Busy) -> i64 {
        let id = self.start(json!({"kind": "record", "pid": busy.pid()}));
        self.await_event(id, "interval");
        id
    }

    #[track_caller]
    pub fn await_event(&self, id: i64, kind: &str) {
        self.await_events(id, |events| events.iter().any(|event| event["kind"] == kind));
    }

    /// Waits until a recording is worth a probe, however busy the machine is.
    #[track_caller]
    pub fn await_enough(&self, id: i64) {
        self.await_events(id, |events| {
            let windows = events.iter().filter(|event| event["kind"] == "window_captured").count();
            windows >= 2
                && events.iter().filter_map(|event| event["user"].as_f64()).sum::<f64>() > 1.2
        });
    }

    #[track_caller]
    fn await_events(&self, id: i64, suffice: impl Fn(&[Value]) -> bool) {
        eventually(|| {
            let events = self.events(&format!("job={id}&follow=false"));
            let ended = events
                .last()
                .filter(|last| last["kind"] == "job_failed" || last["kind"] == "job_finished");
            assert!(suffice(&events) || ended.is_none(), "{ended:?}");
            suffice(&events).then_some(())
        });
    }

    pub fn events(&self, query: &str) -> Vec<Value> {
        let answer = self.get(&format!("/v1/events?{query}"));
        assert_eq!(answer.status, 200, "{}", text(&answer.body));
        json_lines(&answer.body)
    }

    pub fn job(&self, id: i64) -> Value {
        self.get(&format!("/v1/jobs/{id}")).json(200)
    }

    pub fn jobs(&self) -> Vec<Value> {
        self.get("/v1/jobs").json(200)["jobs"].as_array().unwrap().clone()
    }

    /// Waits for a job to end in `state`, and returns it.
    #[track_caller]
    pub fn ended(&self, id: i64, state: &str) -> Value {
        self.events(&format!("job={id}&kind=job_finished"));
        let job = self.job(id);
        assert_eq!(job["state"], state, "{job}");
        job
    }

    /// Stops a recording once it is worth a probe, and waits for it to end in `state`.
    #[track_caller]
    pub fn stop_recording(&self, id: i64, state: &str) -> Value {
        self.await_enough(id);
        self.post(&format!("/v1/jobs/{id}/stop")).json(200);
        self.ended(id, state)
    }

    pub fn busy(&self) -> Busy {
        Busy::start(self.command(self.rig.path("busy")))
    }
}

pub fn json_lines(bytes: &[u8]) -> Vec<Value> {
    text(bytes).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn kinds(events: &[Value]) -> Vec<&str> {
    events.iter().map(|event| event["kind"].as_str().unwrap()).collect()
}

/// A running `tests/programs/daemon/busy.c`, or a command that passes signals on to one.
pub struct Busy {
    pub process: Child,
    output: BufReader<ChildStdout>,
    program: procfs::process::Process,
}

impl Busy {
    pub fn start(mut command: Command) -> Self {
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut output = BufReader::new(process.stdout.take().unwrap());
        let mut pid = String::new();
        output.read_line(&mut pid).unwrap();
        let program = procfs::process::Process::new(pid.trim().parse().unwrap()).unwrap();
        Self { process, output, program }
    }

    /// Waits until it has computed for another tenth of a second.
    pub fn await_work(&self) {
        let ticks = || self.program.stat().unwrap().utime;
        let goal = ticks() + procfs::ticks_per_second() / 10;
        eventually(|| (ticks() >= goal).then_some(()));
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    #[track_caller]
    pub fn assert_unharmed(&mut self) {
        signal(&self.process, Signal::SIGUSR1);
        let mut said = String::new();
        self.output.read_to_string(&mut said).unwrap();
        assert_eq!(said, "unharmed\n");
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        if self.program.is_alive() {
            // It may end just now.
            let _ = kill(Pid::from_raw(self.program.pid), Signal::SIGKILL);
        }
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}
