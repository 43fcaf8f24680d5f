//! Probe under Docker's default seccomp profile, inside Apptainer, and watching a container from outside.

use std::process::Command;

use serde_json::Value;

use super::pass_as_on;
use crate::observe::doctor::row;
use crate::observe::lab::{Lab, Running};
use crate::support::{installed, json, probe, program, succeed, text};

#[test]
fn under_dockers_profile_programs_are_recorded_and_replayed() {
    pass_as_on("docker", &["replay::programs::a_musl_program_is_recorded_unharmed_and_replays"]);
}

#[test]
fn under_dockers_profile_the_doctor_says_what_works_and_what_the_container_needs() {
    let line = format!("{} docker $PROBE doctor --json", program("hosts/as_on").display());
    let output = Lab::new().shell(&line).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let trials = ["record", "run", "checkpoint"].map(|key| &row(&report, "trials", key)["here"]);
    assert_eq!(trials, ["works", "works", "fails"], "{report:#}");
    assert_eq!(output.status.code(), Some(1));
    for (list, key, words) in [
        ("trials", "checkpoint", "add the SYS_PTRACE capability"),
        ("jobs", "samples", "add the PERFMON capability"),
        ("settings", "user_namespaces", "seccomp=unconfined"),
    ] {
        assert!(row(&report, list, key)["advice"].as_str().unwrap().contains(words), "{report:#}");
    }
}

/// The folder `image` is a container with the host's libraries, and a program that only it has at `/opt/loop`.
fn lab_with_image() -> Lab {
    let lab = Lab::unprivileged();
    succeed(Command::new("install").arg(program("tight_loop")).arg(lab.path("loop")));
    succeed(&mut lab.shell(
        "mkdir image && cd image && mkdir usr etc opt proc sys dev tmp work && \
         ln -s usr/bin usr/lib usr/lib64 . && cp ../loop opt",
    ));
    lab
}

/// With a PID namespace of its own.
const APPTAINER: &str =
    "apptainer --silent exec --userns --containall --no-home --bind /usr,.:/work --pwd /work image";

#[track_caller]
fn assert_replays(lab: &Lab) {
    let prediction = json(probe().args(["run", "--json"]).arg(lab.path("p.probe")));
    let mut phases = prediction["phases"].as_array().unwrap().iter();
    assert!(phases.any(|phase| phase["verification"] == "exact"), "{prediction:#}");
    assert!(prediction["quality"].as_f64() > Some(50.0), "{prediction:#}");
}

#[test]
fn inside_apptainer_a_program_is_recorded_and_replayed() {
    require!(installed("apptainer"), "apptainer");
    let lab = lab_with_image();
    let both = "./probe record -o p.probe -- /opt/loop >&2; ./probe run --json p.probe";
    let prediction = json(&mut lab.shell(&format!("HOME=$PWD {APPTAINER} sh -ec '{both}'")));
    assert_eq!(prediction["phases"][0]["verification"], "exact");
    assert_replays(&lab);
}

#[test]
fn a_program_in_apptainer_is_recorded_from_outside() {
    require!(installed("apptainer"), "apptainer");
    let lab = lab_with_image();
    let line = format!("HOME=$PWD $PROBE record -o p.probe -- {APPTAINER} /opt/loop 2");
    let recorded = succeed(&mut lab.shell(&line));
    assert_eq!(text(&recorded.stdout), text(&succeed(&mut lab.shell("./loop 2")).stdout));
    assert_replays(&lab);

    let start =
        format!("HOME=$PWD exec {APPTAINER} sh -c '/opt/loop 100 & echo started; read end'");
    let mut container = Running::start(&mut lab.shell(&start));
    assert_eq!(container.line(), "started");
    let pid = container.child.id();
    succeed(&mut lab.shell(&format!("$PROBE record -o p.probe --pid {pid} --duration 2s")));
    container.cue();
    container.child.wait().unwrap();
    assert_replays(&lab);
}
