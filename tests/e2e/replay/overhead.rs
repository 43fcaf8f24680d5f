//! What `record` leaves out of a run's time, and what it does under a limit on the overhead.

use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use super::{inspect, number, record, run};
use crate::support::{fail, program, succeed, text};

const SUSPENSION: Duration = Duration::from_secs(3);

/// Records a loop, sends `signal` SIGSTOP and SIGCONT for the recorder's and the program's PIDs, and returns the waiting time.
fn waiting_after(signal: impl Fn([Pid; 2], Signal) -> nix::Result<()>) -> (f64, String) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("p.probe");
    let script = format!("echo $$; exec {} 2", program("tight_loop").display());
    let mut command = record(&file, &[], ["sh", "-c", &script]);
    command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut recorder = command.spawn().unwrap();
    let mut lines =
        std::io::BufRead::lines(std::io::BufReader::new(recorder.stdout.take().unwrap()));
    let program = lines.next().unwrap().unwrap().parse().unwrap();
    let pids = [recorder.id().cast_signed(), program].map(Pid::from_raw);
    std::thread::sleep(Duration::from_millis(400));
    signal(pids, Signal::SIGSTOP).unwrap();
    std::thread::sleep(SUSPENSION);
    signal(pids, Signal::SIGCONT).unwrap();
    let output = recorder.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", text(&output.stderr));
    (number(&inspect(&file)["time_split"]["waiting"]), text(&output.stderr))
}

fn is_left_out((waiting, said): (f64, String)) {
    assert!(waiting < SUSPENSION.as_secs_f64() / 3.0, "{waiting}: {said}");
    assert!(said.contains("was suspended for"), "{said}");
}

#[test]
fn a_suspended_job_is_not_waiting() {
    is_left_out(waiting_after(|[recorder, _], signal| killpg(recorder, signal)));
}

#[test]
fn a_program_that_is_stopped_alone_is_not_waiting() {
    is_left_out(waiting_after(|[_, program], signal| kill(program, signal)));
}

#[test]
fn a_budget_holds_the_reported_overhead_of_a_program_that_fills_the_cores() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("p.probe");
    succeed(record(&file, &["--max-overhead", "10"], [program("openmp_spinning")]).arg("3"));
    let facts = inspect(&file);
    let lost = number(&facts["overhead"]["seconds"]);
    assert!(lost > 0.0 && lost < 0.1 * number(&facts["origin_seconds"]), "{facts:#}");
}

#[test]
fn a_budget_too_small_for_any_snapshot_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("p.probe");
    let said = fail(&mut record(&file, &["--max-overhead", "0.001"], [program("tight_loop")]), 125);
    assert!(said.contains("raise --max-overhead") && !file.exists(), "{said}");
}

#[test]
fn a_few_dear_snapshots_give_a_window_for_each_of_several_threads() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("p.probe");
    let core = nix::sched::sched_getcpu().unwrap().to_string();
    let mut recorder = record(&file, &[], ["taskset", "-c", &core]);
    succeed(recorder.arg(program("replay/own_tables")).env("PROBE_SNAPSHOT", "fork"));
    has_more_windows_than_snapshots(&file);
}

#[test]
fn later_windows_of_a_snapshot_write_what_the_program_wrote() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("p.probe");
    succeed(record(&file, &[], [program("replay/carries")]).env("PROBE_SNAPSHOT", "copy"));
    has_more_windows_than_snapshots(&file);
    let answer = run(&file);
    let heaviest = &answer["phases"][0];
    assert!(number(&heaviest["windows"]) > 1.0, "{answer:#}");
    assert_eq!(heaviest["verified_windows"], heaviest["windows"]);
    assert_eq!(heaviest["verification"], "exact");
}

fn has_more_windows_than_snapshots(file: &std::path::Path) {
    let facts = inspect(file);
    let windows = facts["windows"].as_array().unwrap();
    let place = |window: &serde_json::Value| format!("{} {}", window["phase"], window["position"]);
    let snapshots = std::collections::HashSet::<_>::from_iter(windows.iter().map(place)).len();
    assert!(snapshots < 8 && windows.len() > snapshots, "{facts:#}");
}
