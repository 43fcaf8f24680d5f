//! Predictions for other cores, copies and disks. The target's timings are replaced, so that speed decides nothing.

use std::path::Path;
use std::process::Command;

use probe_daemon::predict::{Case, Prediction};
use serde_json::{Value, json};

use super::{LOOP_PROBE, number, record};
use crate::support::{PROBE, fail, json, probe, program, succeed};

/// What `run` with these flags prints, and its file of timings.
fn run_and_keep(file: &Path, flags: &[&str]) -> (Value, Value) {
    let timings = tempfile::NamedTempFile::new().unwrap();
    let mut run = probe();
    run.args(["run", "--json", "--budget=10ms", "--timings"]).arg(timings.path());
    let answer = json(run.args(flags).arg(file));
    (answer, serde_json::from_slice(&std::fs::read(timings.path()).unwrap()).unwrap())
}

fn predict(case: Value) -> Prediction {
    serde_json::from_value::<Case>(case).unwrap().predict().unwrap()
}

/// Makes both machines steady and idle, with the target slower by a factor for each phase.
fn with_clock(mut case: Value, slowdown: impl Fn(u64) -> f64) -> Value {
    let phases = Vec::from_iter(
        case["manifest"]["windows"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["phase"].as_u64().unwrap()),
    );
    let timings = |seconds: &dyn Fn(u64) -> f64| {
        let repeat = |&phase| json!([{ "seconds": seconds(phase), "at": 0, "readings": [1, 1], "copies": 1 }]);
        Value::from_iter(phases.iter().map(repeat))
    };
    case["origin"]["timings"]["windows"] = timings(&|_| 0.01);
    case["target"]["timings"]["windows"] = timings(&|phase| 0.01 * slowdown(phase));
    (case["origin"]["readings"], case["measurement"]["contention"]) = (json!([]), json!([]));
    case["target"]["kernel_prices"] = json!({});
    case
}

fn busy_ratio(prediction: &Prediction) -> f64 {
    let waiting = prediction.time_split.waiting;
    (prediction.predicted_seconds - waiting) / (prediction.origin_seconds - waiting)
}

#[test]
fn the_timings_give_the_same_answer_again_and_hold_each_repeat() {
    let (answer, case) = run_and_keep(&LOOP_PROBE, &[]);
    for end in ["origin", "target"] {
        let timings = &case[end]["timings"];
        assert!(number(&timings["started"]) > 1.7e9, "{timings}");
        assert!(number(&timings["windows"][0][0]["readings"][1]) > 0.0, "{timings}");
    }
    assert!(
        (predict(case).predicted_seconds / number(&answer["predicted_seconds"]) - 1.0).abs() < 1e-6
    );
    let [one, mean] = ["interval_seconds", "mean_interval_seconds"].map(|key| &answer[key]);
    assert!(number(&one[0]) < number(&mean[0]) && number(&mean[1]) < number(&one[1]));
    let [codes, texts] =
        ["warning_codes", "warnings"].map(|key| answer[key].as_array().unwrap().len());
    assert_eq!(codes, texts);
    let said = fail(probe().arg("run").arg(&*LOOP_PROBE).arg("--timings").arg(&*LOOP_PROBE), 1);
    assert!(said.contains("names the probe itself"), "{said}");
}

#[test]
fn a_target_twice_as_slow_in_one_phase_gives_the_papers_answer() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("p.probe");
    succeed(&mut record(&file, &["--max-overhead=50", "--quality=100"], [program("late_phase")]));
    let case = run_and_keep(&file, &[]).1;
    let prediction = predict(with_clock(case, |phase| if phase == 0 { 2.0 } else { 1.0 }));
    let measured = prediction.phases.iter().filter(|phase| phase.verified_windows > 0);
    let share = prediction.phases[0].weight / measured.map(|phase| phase.weight).sum::<f64>();
    assert!(share < 0.95, "there is only one phase: {prediction}");
    // Each window's ratio is moved a little, to its phase's mix of code.
    assert!((busy_ratio(&prediction) - (1.0 + share)).abs() < 0.1, "{prediction}");
}

#[test]
fn two_workers_recorded_on_one_core_halve_their_time_on_two() {
    if std::thread::available_parallelism().unwrap().get() < 2 {
        skip!("this machine has one core");
    }
    let folder = tempfile::tempdir().unwrap();
    let (file, core) =
        (folder.path().join("p.probe"), nix::sched::sched_getcpu().unwrap().to_string());
    let mut on_one_core = Command::new("taskset");
    on_one_core.args(["-c", &core, PROBE, "record", "--max-overhead=50", "-o"]).arg(&file);
    succeed(
        on_one_core.args(["--", "sh", "-c", "\"$0\" & \"$0\"; wait"]).arg(program("tight_loop")),
    );
    for (flags, truth) in
        [(&["--cores=2"][..], 0.5), (&["--cores=1"], 1.0), (&["--cores=2", "--copies=2"], 1.0)]
    {
        let prediction = predict(with_clock(run_and_keep(&file, flags).1, |_| 1.0));
        assert!((busy_ratio(&prediction) - truth).abs() < 0.12, "{flags:?}: {prediction}");
    }
}

#[test]
fn copies_fill_the_cores_and_more_cores_than_there_are_is_said() {
    let cores = std::thread::available_parallelism().unwrap().get();
    let (answer, case) = run_and_keep(&LOOP_PROBE, &["--copies=all", "--cores=60000"]);
    assert_eq!(answer["copies"], cores);
    let rate = 3600.0 * cores as f64 / number(&answer["predicted_seconds"]);
    assert!((number(&answer["jobs_per_hour"]) / rate - 1.0).abs() < 1e-9);
    assert_eq!(answer["warning_codes"][0], "fewer_cores_than_asked");
    let repeats = case["target"]["timings"]["windows"][0].as_array().unwrap();
    assert_eq!(repeats.last().unwrap()["copies"], cores);
    for flag in ["--copies=0", "--copies=some", "--cores=0", "--scratch="] {
        fail(probe().args(["run", flag]).arg(&*LOOP_PROBE), 2);
    }
}

#[test]
fn a_program_that_syncs_is_predicted_by_the_disk_that_was_tried() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (file, scratch) = (folder.path().join("p.probe"), folder.path().join("scratch"));
    let script = "dd if=/dev/zero of=out bs=20k count=3000 oflag=dsync status=none; exec \"$0\"";
    let mut recorder = record(&file, &["--max-overhead=50"], ["sh", "-c", script]);
    succeed(recorder.arg(program("tight_loop")).current_dir(&folder));
    let (answer, case) = run_and_keep(&file, &[]);
    if case["origin"]["traffic"]["written_bytes"] == 0 {
        skip!("the build folder is on no disk");
    }
    assert!(
        answer["warning_codes"].as_array().unwrap().contains(&json!("slow_disk")),
        "{answer:#}"
    );
    assert!(case["target"]["disk"].is_null());

    let flag = format!("--scratch={}", scratch.display());
    assert!(fail(probe().args(["run", &flag]).arg(&file), 1).contains("cannot try the disk"));
    std::fs::create_dir(&scratch).unwrap();
    let mut case = with_clock(run_and_keep(&file, &[&flag]).1, |_| 1.0);
    assert_eq!(scratch.read_dir().unwrap().count(), 0);
    assert!(number(&case["target"]["disk"]["write_bytes_per_second"]) > 0.0);
    case["target"]["disk"]["write_bytes_per_second"] = json!(1e6);
    let [_, high] = predict(case).interval_seconds;
    assert!(high > 61.0, "61 MB take {high} s at 1 MB/s");
}

#[test]
fn the_manual_lists_every_warning_code() {
    let read = |path| std::fs::read_to_string(crate::support::repository().join(path)).unwrap();
    let (source, manual) =
        (read("probe-daemon/src/predict/warnings/mod.rs"), read("docs/predicting.md"));
    let variants = source.split("enum WarningCode {").nth(1).unwrap().split("///").next().unwrap();
    let listed = manual.replace('_', "");
    for name in variants.split(',').map(str::trim).filter(|name| !name.is_empty()) {
        assert!(listed.contains(&format!("| `{}` |", name.to_lowercase())), "{name}");
    }
}
