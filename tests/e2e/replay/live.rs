//! Recording a process that is already running.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{number, run};
use crate::support::{PROBE, probe, program, succeed, text};

struct Running(Child);

impl Running {
    fn start() -> Self {
        Self(Command::new(program("tight_loop")).arg("1000").stdout(Stdio::null()).spawn().unwrap())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

#[test]
fn a_stretch_of_a_live_process_is_predicted_as_such() {
    let (mut running, folder) = (Running::start(), tempfile::tempdir().unwrap());
    let file = folder.path().join("p.probe");
    succeed(
        probe()
            .args(["record", "--duration", "2s", "--pid", &running.0.id().to_string(), "-o"])
            .arg(&file),
    );
    assert!(running.0.try_wait().unwrap().is_none());
    let prediction = run(&file);
    assert_eq!(prediction["scope"], "watched");
    assert!(number(&prediction["ratio"]) > 0.0);
    assert!(text(&succeed(probe().arg("run").arg(&file)).stdout).contains("watched"));
}

#[test]
fn ctrl_c_detaches_and_still_writes_the_probe() {
    let (mut running, folder) = (Running::start(), tempfile::tempdir().unwrap());
    let file = folder.path().join("p.probe");
    let mut recorder = Command::new("sh")
        .args([
            "-c",
            r#"exec "$0" --events-fd 3 record --pid "$1" -o "$2" 3>&1"#,
            PROBE,
            &running.0.id().to_string(),
        ])
        .arg(&file)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let lines = BufReader::new(recorder.stdout.take().unwrap()).lines();
    let mut events =
        lines.map(|line| serde_json::from_str::<serde_json::Value>(&line.unwrap()).unwrap());
    assert!(events.any(|event| event["kind"] == "interval" && number(&event["start"]) > 2.0));
    kill(Pid::from_raw(recorder.id() as i32), Signal::SIGINT).unwrap();
    assert_eq!(events.filter(|event| event["kind"] == "probe_written").count(), 1);
    assert!(recorder.wait().unwrap().success());
    assert!(running.0.try_wait().unwrap().is_none());
    assert!(number(&run(&file)["quality"]) >= 90.0);
}

#[test]
fn under_a_budget_the_finishing_waits_for_a_process_that_needs_its_core() {
    let (running, folder) = (Running::start(), tempfile::tempdir().unwrap());
    let (pid, core) = (running.0.id().to_string(), nix::sched::sched_getcpu().unwrap().to_string());
    succeed(Command::new("taskset").args(["-pc", &core, &pid]));
    let file = folder.path().join("p.probe");
    let script =
        r#"exec "$0" --events-fd 3 record --duration 1s --max-overhead 20 --pid "$1" -o "$2" 3>&1"#;
    let mut recorder = Command::new("taskset");
    let events = succeed(recorder.args(["-c", &core, "sh", "-c", script, PROBE, &pid]).arg(&file));
    assert!(text(&events.stdout).contains("waiting for a free core"));
    assert!(number(&run(&file)["quality"]) >= 90.0);
}
