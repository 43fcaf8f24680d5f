//! Probes of a part of a job.

use std::fs;

use serde_json::Value;

use super::{Desk, number};
use crate::support::{fail, json, succeed, text};

/// Far more than any machine gets through while it is watched.
const ENDLESS: u64 = 1_000_000;

fn run(desk: &Desk, flags: &str) -> Value {
    json(&mut desk.shell(&format!("probe run --json --budget 10ms p.probe {flags}")))
}

/// The whole job over its stretch, by the probe and by the last line of the job's log.
fn lengths(desk: &Desk, answer: &Value) -> (f64, f64) {
    let log = fs::read_to_string(desk.path("out")).unwrap();
    let done: f64 = log.lines().last().unwrap().split(' ').nth(1).unwrap().parse().unwrap();
    (
        number(&answer["whole_job"]["seconds"]) / number(&answer["predicted_seconds"]),
        ENDLESS as f64 / done,
    )
}

#[test]
fn a_killed_trial_gives_the_whole_job_and_is_never_passed_off_as_it() {
    let desk = Desk::with(&[("input", ENDLESS)]);
    succeed(&mut desk.shell(
        "probe record -o p.probe --duration 3s --kill -- \
         sh -c '(trap \"\" TERM; exec sleep 600) & echo $! > stubborn; streams input; exit 9' > out",
    ));
    let stubborn = fs::read_to_string(desk.path("stubborn")).unwrap();
    let stat = fs::read_to_string(format!("/proc/{}/stat", stubborn.trim())).unwrap_or_default();
    assert!(!stat.contains("(sleep) S"), "{stat}");
    let answer = run(&desk, "");
    let (estimated, logged) = lengths(&desk, &answer);
    assert!((0.1..10.0).contains(&(estimated / logged)), "{estimated} against {logged}");
    assert!(answer["whole_job"]["basis"].as_str().unwrap().contains("offsets"));
    assert!(
        number(&json(&mut desk.shell("probe advise p.probe --json"))["request"]["seconds"]) > 100.0
    );

    desk.survey("p.probe", "node1", 1.0);
    let said = |line| text(&succeed(&mut desk.shell(line)).stdout);
    assert!(said("probe history").contains("a watched stretch, not the whole run"));
    assert!(said("probe history --json").contains("watched stretch"));
    assert!(said("probe history --csv | tee nodes.csv").trim_end().ends_with(",watched"));
    for source in ["nodes.csv", "--label p.probe"] {
        let select = |flags| desk.shell(&format!("probe select {source} --tasks 1 {flags}"));
        assert!(fail(&mut select(""), 1).contains("--tasks-per-run"));
        succeed(&mut select("--tasks-per-run 5"));
    }
    let stretch =
        number(&json(&mut desk.shell("probe history --json"))["results"][0]["predicted_seconds"]);
    let chosen = json(&mut desk.shell("probe select p.probe --tasks 1 --json"));
    assert!((number(&chosen["finish_seconds"]) / stretch / estimated - 1.0).abs() < 1e-6);
}

#[test]
fn a_live_jobs_log_gives_its_progress() {
    let desk = Desk::with(&[("input", ENDLESS)]);
    succeed(&mut desk.shell(
        r"streams input > out & sleep 0.2
          probe record -o p.probe --pid $! --duration 3s --progress 'block (\d+) of (\d+)'; status=$?
          kill $!; exit $status",
    ));
    let answer = run(&desk, "");
    let (job, (estimated, logged)) = (&answer["whole_job"], lengths(&desk, &answer));
    assert!(
        job["basis"].as_str().unwrap().contains("its log") && estimated > logged / 10.0,
        "{job:#}"
    );
    assert!(
        number(&job["remaining_seconds"])
            < number(&job["seconds"]) - number(&answer["predicted_seconds"])
    );
}

#[test]
fn a_command_runs_on_after_its_probe_is_written_and_needs_evidence_for_the_whole() {
    let desk = Desk::with(&[]);
    let script = "streams /dev/zero & until [ -e p.probe ]; do sleep 0.1; done; kill $!; echo finished; exit 7";
    let line =
        format!("probe record -o p.probe --duration 2s --progress '(\\d+)%' -- sh -c '{script}'");
    let output = desk.shell(&line).output().unwrap();
    assert!(
        output.status.code() == Some(7) && text(&output.stdout).ends_with("finished\n"),
        "{output:?}"
    );
    assert!(text(&output.stderr).contains("--progress found no log"), "{output:?}");

    assert!(run(&desk, "")["whole_job"].is_null());
    let said = text(&succeed(&mut desk.shell("probe run p.probe --budget 10ms")).stdout);
    assert!(said.contains("whole job: unknown") && !said.contains("safe time limit"), "{said}");
    assert!(fail(&mut desk.shell("probe advise p.probe"), 1).contains("--done"));
    let answer = run(&desk, "--done 25%");
    let stretches = |key| number(&answer["whole_job"][key]) / number(&answer["predicted_seconds"]);
    assert!(
        (stretches("seconds") - 4.0).abs() < 1e-9
            && (stretches("remaining_seconds") - 3.0).abs() < 1e-9
    );
}

#[test]
fn flags_that_make_no_sense_are_refused_before_the_program_starts() {
    let desk = Desk::with(&[]);
    for (flags, complaint) in [
        ("--kill -- touch ran", "--duration"),
        ("--kill --duration 1s --pid $$", "cannot be used with"),
        ("--progress step -- touch ran", "one or two groups"),
        ("--progress '(' -- touch ran", "--progress"),
        ("--done 0.5 -- touch ran", "such as 12%"),
        ("--input-size 0 -- touch ran", "above zero"),
    ] {
        assert!(
            fail(&mut desk.shell(&format!("probe record {flags}")), 2).contains(complaint),
            "{flags}"
        );
    }
    assert!(!desk.path("ran").exists());
}
