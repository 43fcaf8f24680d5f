//! What `run` and `validate` say.

use std::fs::File;
use std::process::Command;
use std::time::Duration;

use probe_daemon::events::Silent;
use probe_daemon::image::Reader;
use probe_daemon::replay;
use probe_daemon::sys::perf;

use super::{LOOP_PROBE, inspect, number, record, run};
use crate::support::{PROBE, fail, is_root, json, probe, program, succeed, text};

#[test]
fn the_json_keeps_the_contract() {
    let prediction = run(&LOOP_PROBE);
    let [predicted, origin, ratio] =
        ["predicted_seconds", "origin_seconds", "ratio"].map(|key| number(&prediction[key]));
    assert!((predicted / origin - ratio).abs() < 1e-9);
    assert!(
        number(&prediction["interval_seconds"][0]) < predicted
            && predicted < number(&prediction["interval_seconds"][1])
    );
    assert!(prediction["warnings"].is_array());
    let phases = prediction["phases"].as_array().unwrap();
    assert!((phases.iter().map(|phase| number(&phase["weight"])).sum::<f64>() - 1.0).abs() < 1e-9);
    assert!(number(&phases[0]["seconds"]) > 0.0 && number(&phases[0]["origin_seconds"]) > 0.0);
    assert_eq!(phases[0]["verification"], "exact");
}

#[test]
fn a_probe_runs_from_a_pipe() {
    let said =
        text(&succeed(probe().args(["run", "-"]).stdin(File::open(&*LOOP_PROBE).unwrap())).stdout);
    assert!(said.starts_with("predicted ") && said.contains("same input"), "{said}");
}

#[test]
fn sleep_is_waiting_and_is_not_scaled() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("p.probe");
    succeed(&mut record(
        &file,
        &[],
        ["sh", "-c", &format!("sleep 2; exec {}", program("tight_loop").display())],
    ));
    let waiting = number(&inspect(&file)["time_split"]["waiting"]);
    assert!(waiting > 1.5, "{waiting}");
    assert_eq!(number(&run(&file)["time_split"]["waiting"]), waiting);
}

#[test]
fn a_busy_core_shows_as_contention() {
    let core = nix::sched::sched_getcpu().unwrap().to_string();
    let file = &*LOOP_PROBE;
    let mut rival = Command::new("taskset")
        .args(["-c", &core])
        .arg(program("tight_loop"))
        .arg("1000")
        .spawn()
        .unwrap();
    let output = Command::new("taskset")
        .args(["-c", &core, PROBE, "run", "--json"])
        .arg(file)
        .output()
        .unwrap();
    rival.kill().unwrap();
    rival.wait().unwrap();
    let prediction: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(number(&prediction["time_split"]["contention"]) > 0.0, "{prediction:#}");
}

#[test]
fn windows_show_whether_threads_wait_for_each_other() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("p.probe");
    let take_turns = |file: &std::path::Path| {
        let mut reader = Reader::open(File::open(file).unwrap()).unwrap();
        let once = replay::Options { budget: Duration::ZERO };
        let windows = replay::measure(&mut reader, &once, &Silent).unwrap().windows;
        2 * windows.iter().filter(|window| window.turn_seconds.is_some()).count() > windows.len()
    };
    succeed(&mut record(&file, &[], [program("openmp_sleeping")]));
    assert!(take_turns(&file) && !take_turns(&LOOP_PROBE));
}

#[test]
fn validate_compares_with_the_whole_run() {
    let comparison = json(
        probe().args(["validate", "--json"]).arg(&*LOOP_PROBE).arg("--").arg(program("tight_loop")),
    );
    let [predicted, actual, error] = ["predicted_seconds", "actual_seconds", "error_percent"]
        .map(|key| number(&comparison[key]));
    assert!((100.0 * (predicted / actual - 1.0) - error).abs() < 1e-9);
    assert!(comparison["within_interval"].is_boolean());
    assert!(
        fail(probe().arg("validate").arg(&*LOOP_PROBE).args(["--", "false"]), 1)
            .contains("false failed")
    );
}

#[test]
fn a_warm_up_shorter_than_a_timers_delay_loses_no_window() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("p.probe");
    succeed(&mut record(&file, &["--warmup", "50us"], [program("tight_loop")]));
    assert_eq!(number(&run(&file)["quality"]), 100.0);
}

/// Records and runs with `event` counted, or with this machine's own counter.
fn counts_work(event: &[(&str, &str)]) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("p.probe");
    succeed(
        record(&file, &["--window", "8M", "--warmup", "100000"], [program("tight_loop")])
            .envs(event.iter().copied()),
    );
    let counted = json(probe().args(["run", "--json"]).arg(&file).envs(event.iter().copied()));
    assert!(number(&counted["phases"][0]["instructions"]) > 1e8, "{counted:#}");
    assert_eq!(counted["phases"][0]["verification"], "exact");
    let by_markers =
        json(probe().args(["run", "--json"]).arg(&file).env("PROBE_COUNTED_EVENT", "none"));
    assert!(by_markers["phases"][0]["instructions"].is_null());
    assert_eq!(by_markers["phases"][0]["verification"], "exact");
}

#[test]
fn windows_end_on_the_overflow_of_a_software_event() {
    require!(perf::paranoia() <= Some(perf::MOST_PARANOIA) || is_root(), "performance events");
    counts_work(&[("PROBE_COUNTED_EVENT", "task-clock")]);
}

#[test]
fn windows_end_on_the_overflow_of_the_instruction_counter() {
    if !perf::instructions_count_here() {
        assert!(
            fail(&mut record("p.probe".as_ref(), &["--window", "100M"], ["true"]), 2)
                .contains("give a time")
        );
        skip!("this machine has no instruction counter");
    }
    counts_work(&[]);
}
