//! A release's history and its daemon's state folder still hold all that the release itself read there.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::{copy_contents, releases};
use crate::daemon::rig::{Rig, json_lines};
use crate::restart::sandbox::Sandbox;
use crate::support::{self, installed, is_root, probe, repository, succeed, text};

pub const SAMPLE: &str = "tests/e2e/files/version-1.probe";

/// Objects may have gained keys.
fn holds(current: &Value, released: &Value) -> bool {
    match (current, released) {
        (Value::Object(current), Value::Object(released)) => {
            released.iter().all(|(key, old)| current.get(key).is_some_and(|new| holds(new, old)))
        }
        (Value::Array(current), Value::Array(released)) => {
            current.len() == released.len()
                && current.iter().zip(released).all(|(a, b)| holds(a, b))
        }
        (Value::Number(current), Value::Number(released)) => {
            let [current, released] = [current, released].map(|number| number.as_f64().unwrap());
            // Reading a number from JSON may change its last digit.
            (current - released).abs() <= released.abs() * 1e-14
        }
        _ => current == released,
    }
}

#[track_caller]
fn assert_holds(current: &Value, file: &Path) {
    let released = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    assert!(holds(current, &released), "{} is not all in {current:#}", file.display());
}

/// A survey of the two nodes that a release's history knows, and of one more. It can reach none.
pub fn survey_from(history: &Path) -> Command {
    let mut survey = probe();
    survey.arg("survey").arg(repository().join(SAMPLE)).arg("--history").arg(history);
    survey.args("--ssh node[1-3] -F none -o User=user -o ProxyCommand=/nowhere".split(' '));
    survey.args(["--max-age", "99y", "--json"]);
    survey
}

#[test]
fn a_history_keeps_its_results_and_links() {
    require!(installed("ssh"), "ssh");
    for release in releases() {
        let (saved, copy) = (release.join("history"), tempfile::tempdir().unwrap());
        copy_contents(&saved, copy.path());
        let history = copy.path().join("history.db");
        let results = support::json(probe().args(["history", "--json", "--history"]).arg(&history));
        assert_holds(&results, &saved.join("results.json"));
        assert_eq!(results["results"][1]["label"], "größe, \"1\"");

        let survey = support::json(&mut survey_from(&history));
        assert_holds(&survey["links"], &saved.join("links.json"));
        let nodes = survey["probes"][0]["nodes"].as_array().unwrap();
        assert_eq!(nodes.iter().map(|node| &node["reused"]).collect::<Vec<_>>(), [true, true]);
    }
}

#[test]
fn a_history_that_may_not_be_written_is_still_read() {
    for release in releases() {
        let (saved, sandbox) = (release.join("history"), Sandbox::new());
        sandbox.write("history.db", fs::read(saved.join("history.db")).unwrap());
        for (file, folder) in [("400", "700"), ("600", "500")] {
            succeed(&mut sandbox.command(&format!("chmod {file} history.db")));
            succeed(&mut sandbox.command(&format!("chmod {folder} .")));
            let results =
                support::json(&mut sandbox.command("./probe history --json --history history.db"));
            assert_holds(&results, &saved.join("results.json"));
        }
        succeed(&mut sandbox.command("chmod 700 ."));
    }
}

#[test]
fn a_daemon_keeps_its_jobs_events_probes_and_settings() {
    require!(is_root(), "root");
    for release in releases() {
        let (saved, mut rig) = (release.join("daemon"), Rig::new());
        fs::create_dir(rig.path("state")).unwrap();
        copy_contents(&saved.join("state"), &rig.path("state"));
        rig.configure(&fs::read_to_string(saved.join("daemon.toml")).unwrap());
        let rules = text(&succeed(rig.daemon().arg("--check")).stdout);
        assert!(rules.contains("solver") && rules.contains("after 5m, for 2m"), "{rules}");
        rig.launch(rig.daemon());

        let root = rig.me();
        assert_holds(&root.get("/v1/jobs").json(200), &saved.join("jobs.json"));
        assert_holds(&root.get("/v1/probes").json(200), &saved.join("probes.json"));
        let events = json_lines(&root.get("/v1/events?follow=false").body);
        assert_holds(&json!(events), &saved.join("events.json"));
        for upload in ["/v1/probes/1", "/v1/probes/2"] {
            assert_eq!(root.get(upload).body, fs::read(repository().join(SAMPLE)).unwrap());
        }
        assert_eq!(rig.stranger().get("/v1/probes").json(200)["probes"], json!([]));

        let job = root.ended(root.start(json!({"kind": "run", "probe": 3})), "finished");
        assert_eq!((&job["id"], &job["first_seq"]), (&json!(4), &json!(events.len() + 1)));
        assert_eq!(job["result"]["phases"][0]["verification"], "exact");
    }
}

#[test]
fn a_lost_row_key_or_value_is_noticed() {
    let released = json!({"rows": [{"a": 1.5, "b": null}]});
    assert!(holds(&json!({"rows": [{"a": 1.5, "b": null, "c": 3}], "d": 4}), &released));
    for current in [json!([]), json!([{"a": 1.5}]), json!([{"a": 1.6, "b": null}])] {
        assert!(!holds(&json!({"rows": current}), &released), "{current}");
    }
}
