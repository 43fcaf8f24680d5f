//! The API as curl sees it. Every answer here is also held to the OpenAPI document.

use std::io::Read;

use serde_json::json;

use super::openapi::DOCUMENT;
use super::rig::{Rig, eventually, json_lines, kinds};
use crate::support::{installed, json, repository, succeed, text};

#[test]
fn a_live_process_is_recorded_reduced_fetched_uploaded_and_run() {
    let rig = Rig::start("");
    let (me, mut busy) = (rig.me(), rig.me().busy());
    let id = me.start_recording(&busy);
    me.get(&format!("/v1/jobs/{id}/probe")).refused(404, "running");
    let recorded = me.stop_recording(id, "finished");
    busy.assert_unharmed();
    let events = me.events(&format!("job={id}&kind=job_started,probe_written,job_finished"));
    assert_eq!(kinds(&events), ["job_started", "probe_written", "job_finished"]);
    assert_eq!(events[1]["path"], format!("/v1/probes/{}", recorded["probe"]));

    let reduce = json!({"kind": "reduce", "probe": recorded["probe"], "options": {"quality": 90}});
    let reduced = me.ended(me.start(reduce), "finished");
    let bytes = me.get(&format!("/v1/jobs/{}/probe", reduced["id"])).body;
    assert_eq!(reduced["result"]["bytes"], bytes.len());
    succeed(&mut me.probe(&["jobs", "fetch", &id.to_string(), "-o", "fetched.probe"]));
    let inspected = json(&mut me.probe(&["inspect", "fetched.probe", "--json"]));
    assert_eq!(inspected["bytes"], recorded["result"]["bytes"]);

    let uploaded = me.ask("POST", "/v1/probes", &bytes).json(201);
    let run =
        me.start(json!({"kind": "run", "probe": uploaded["id"], "options": {"budget": "200ms"}}));
    let result = &me.ended(run, "finished")["result"];
    let events = me.events(&format!("job={run}&kind=window_timed,prediction"));
    assert_eq!(events[0]["kind"], "window_timed");
    assert_eq!(events.last().unwrap()["quality"], result["quality"]);
    assert!(result["predicted_seconds"].as_f64().unwrap() > 0.0 && result["phases"].is_array());
    let shown = text(&succeed(&mut me.probe(&["jobs", "show", &run.to_string()])).stdout);
    assert!(shown.contains("prediction") && shown.contains("cores"), "{shown}");
}

#[test]
fn the_harness_in_the_docs_works() {
    require!(installed("python3"), "python3");
    let rig = Rig::start("");
    let mut harness = rig.me().command("python3");
    harness.arg(repository().join("docs/harness.py")).args(["socket", "./busy", "1.5"]);
    let said = text(&succeed(&mut harness).stdout);
    for words in ["window_captured", "probe_written", "window_timed", "prediction", "predicted "] {
        assert!(said.contains(words), "{said}");
    }
}

#[test]
fn every_documented_operation_is_served_and_no_other() {
    let rig = Rig::start("");
    assert_eq!(rig.me().get("/v1/openapi.json").json(200), *DOCUMENT);
    for (template, item) in DOCUMENT["paths"].as_object().unwrap() {
        let target = template.replace("{id}", "7").replace("events", "events?follow=false");
        for method in ["GET", "POST", "PUT", "DELETE"] {
            let status = rig.me().ask(method, &target, b"").status;
            assert_eq!(
                status != 405,
                item.get(method.to_lowercase()).is_some(),
                "{method} {target}"
            );
        }
    }
    rig.me().get("/v2/jobs").refused(404, "openapi.json");
}

#[test]
fn a_bad_request_is_told_why_and_starts_nothing() {
    let rig = Rig::start("");
    let (me, pid) = (rig.me(), std::process::id());
    for (request, words) in [
        (json!({"kind": "dance"}), "unknown variant `dance`"),
        (json!({"kind": "record"}), "exactly one `pid` or `command`"),
        (json!({"kind": "record", "pid": pid, "command": ["true"]}), "exactly one"),
        (json!({"kind": "record", "pid": pid, "duration": "1s"}), "unknown field `duration`"),
        (json!({"kind": "record", "pid": pid, "options": {"duration": "soon"}}), "--duration"),
        (json!({"kind": "record", "pid": pid, "options": {"colour": true}}), "--colour"),
        (json!({"kind": "record", "pid": pid, "options": {"events_fd": 1}}), "cannot be one of"),
        (json!({"kind": "record", "pid": pid, "environment": {}}), "only when it launches"),
        (json!({"kind": "record", "command": ["a\0b"]}), "NUL"),
        (
            json!({"kind": "record", "command": ["true"], "directory": rig.path("none")}),
            "cannot enter",
        ),
        (json!({"kind": "profile", "pid": pid}), "needs an `output`"),
        (json!({"kind": "run", "input": "p.probe"}), "relative"),
        (json!({"kind": "run", "input": "/p".repeat(3000)}), "a path may hold"),
    ] {
        me.submit(request).refused(400, words);
    }
    for pid in [0, -1, i32::MAX] {
        me.submit(json!({"kind": "record", "pid": pid})).refused(404, "no such process");
    }
    me.submit(json!({"kind": "run", "probe": 9})).refused(404, "no probe 9");
    me.ask("POST", "/v1/jobs", b"{").refused(400, "JSON");
    me.get("/v1/jobs/seven").refused(400, "whole number");
    me.get("/v1/jobs?limit=5000").refused(400, "limit");
    assert!(me.jobs().is_empty());
}

#[test]
fn a_file_that_is_no_probe_fails_its_job() {
    let rig = Rig::start("");
    let me = rig.me();
    let probe = me.ask("POST", "/v1/probes", b"these are not the bytes of a probe").json(201);
    let id = me.start(json!({"kind": "reduce", "probe": probe["id"], "options": {"quality": 90}}));
    assert!(me.ended(id, "failed")["error"].as_str().unwrap().contains("not a probe"));
    me.post(&format!("/v1/jobs/{id}/cancel")).refused(409, "already ended");
    assert_eq!(me.get("/v1/probes").json(200)["probes"], json!([probe]));

    let metrics = text(&me.get("/metrics").body);
    for line in ["probe_jobs_total{kind=\"reduce\",state=\"failed\"} 1", "probe_jobs_running 0"] {
        assert!(metrics.lines().any(|found| found == line), "{metrics}");
    }
    let log = json_lines(rig.log().as_bytes());
    assert!(log.iter().any(|line| line["job"] == id && line["state"] == "failed"), "{log:?}");
}

#[test]
fn sizes_and_quotas_are_limited() {
    let rig = Rig::start("[limits]\nupload_size = '100k'\nquota_per_user = '150k'");
    let me = rig.me();
    me.ask("POST", "/v1/jobs", &vec![b' '; 300_000]).refused(413, "may hold");
    me.ask("POST", "/v1/probes", &[1; 100_001]).refused(413, "100000 bytes");
    let kept =
        format!("/v1/probes/{}", me.ask("POST", "/v1/probes", &[1; 100_000]).json(201)["id"]);
    me.ask("POST", "/v1/probes", &[2; 50_000]).refused(507, "quota of 150 kB");
    assert_eq!(me.get(&kept).body, [1; 100_000]);
    assert_eq!(me.ask("DELETE", &kept, b"").status, 204);
    me.get(&kept).refused(404, "no probe");
    me.ask("POST", "/v1/probes", &[2; 100_000]).json(201);
    assert_eq!(rig.path("state/probes").read_dir().unwrap().count(), 1);
}

#[test]
fn jobs_and_connections_are_limited() {
    let rig =
        Rig::start("[limits]\njobs_per_user = 1\nconnections_per_user = 3\nkept_jobs_per_user = 2");
    let me = rig.me();
    for _ in 0..3 {
        let (id, mut connection) = rig.client_job();
        me.submit(json!({"kind": "record", "command": ["true"]})).refused(429, "may run 1 jobs");
        assert_eq!(me.post(&format!("/v1/jobs/{id}/cancel")).json(200)["state"], "cancelled");
        let mut told = String::new();
        connection.read_to_string(&mut told).unwrap();
        assert_eq!(told, "cancel\n");
    }
    assert_eq!(me.jobs().iter().map(|job| &job["id"]).collect::<Vec<_>>(), [3, 2]);

    let held: Vec<_> = (0..3).map(|_| rig.raw("GET /v1/events HTTP/1.1", "")).collect();
    me.get("/v1/jobs").refused(429, "3 connections");
    drop(held);
    eventually(|| (me.get("/v1/jobs").status == 200).then_some(()));
}

#[test]
fn the_rate_of_requests_is_limited() {
    let rig = Rig::start("[limits]\nrequests_per_second = 1");
    let mut answers = (0..1000).map(|_| rig.raw("GET /v1/jobs HTTP/1.1", "").0);
    assert!(answers.by_ref().take(5).all(|answer| answer.starts_with("HTTP/1.1 200")));
    assert!(
        answers.any(|answer| answer.starts_with("HTTP/1.1 429") && answer.contains("retry-after"))
    );
    eventually(|| (rig.me().get("/v1/jobs").status == 200).then_some(()));
}
