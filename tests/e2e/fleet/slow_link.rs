//! Surveys over a 1 Mbit/s link that drops.

use std::fs;
use std::process::Stdio;

use serde_json::Value;

use super::hosts::{self, Hosts};
use super::{LOOKUPS, probe_bytes, ranked, wait_until};
use crate::support::json;

/// A host that has the runner but not the probe, behind the slow link; and what it answered over a fast one.
fn slow_host() -> (Hosts, Value) {
    let hosts = Hosts::start(&["gw"]);
    let survey = json(hosts.survey("gw").arg("--json"));
    fs::remove_file(hosts.cached("gw", "probe-").unwrap()).unwrap();
    hosts.control(&["shape", "1mbit"]);
    (hosts, survey)
}

fn result(survey: &Value) -> &Value {
    assert_eq!(ranked(survey), ["gw"], "{survey:#}");
    &survey["probes"][0]["nodes"][0]
}

#[test]
fn a_cut_transfer_resumes() {
    require!(hosts::available(), hosts::NEEDS);
    let (hosts, uncut) = slow_host();
    let before = hosts.sent();
    let mut survey = hosts.survey_with_timeout("gw", "20s");
    let survey = survey.args(["--json", "--fresh"]).stdout(Stdio::piped()).spawn().unwrap();
    let arrive = || {
        let so_far = hosts.cached_bytes("gw", "probe-");
        wait_until("more arrives", || hosts.cached_bytes("gw", "probe-") > so_far + 100_000);
    };
    for _ in 0..2 {
        arrive();
        hosts.control(&["cut"]);
    }
    // A link can also fall silent, and then nothing tells either end.
    arrive();
    hosts.control(&["link", "down"]);
    let children = format!("/proc/{0}/task/{0}/children", survey.id());
    let ssh = fs::read_to_string(&children).unwrap();
    wait_until("ssh is given up", || fs::read_to_string(&children).unwrap() != ssh);
    hosts.control(&["link", "up"]);
    arrive();
    hosts.control(&["shape", "200mbit"]);

    let survey: Value = serde_json::from_slice(&survey.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(result(&survey)["partial"], false);
    assert_eq!(result(&survey)["quality"], result(&uncut)["quality"]);
    assert!(
        fs::read(hosts.cached("gw", "probe-").unwrap()).unwrap() == fs::read(&*LOOKUPS).unwrap()
    );
    assert!(survey["bytes_sent"]["gw"].as_u64().unwrap() <= probe_bytes());
    let crossed = hosts.sent() - before;
    assert!(crossed < probe_bytes() * 5 / 4, "{crossed} bytes crossed for {}", probe_bytes());
}

#[test]
fn a_deadline_gets_a_prefix_through_and_the_next_survey_the_rest() {
    require!(hosts::available(), hosts::NEEDS);
    let (hosts, _) = slow_host();
    // The probe's size varies between recordings, and the whole must never fit in the deadline.
    let bytes_per_second = probe_bytes() / 35;
    hosts.control(&["shape", &format!("{bytes_per_second}bps")]);
    let hurried = json(hosts.survey("gw").args(["--json", "--fresh", "--deadline", "25s"]));
    assert_eq!(result(&hurried)["partial"], true);
    let prefix = hosts.cached_bytes("gw", "probe-");
    assert!(prefix < probe_bytes());
    let rate = hurried["links"]["gw"]["bytes_per_second"].as_f64().unwrap();
    assert!(rate < 1.2 * bytes_per_second as f64, "the link was measured at {rate} B/s");

    hosts.control(&["shape", "200mbit"]);
    let whole = json(hosts.survey("gw").args(["--json", "--fresh"]));
    assert_eq!(whole["bytes_sent"]["gw"], probe_bytes() - prefix);
    assert!(result(&whole)["quality"].as_f64() > result(&hurried)["quality"].as_f64());
}

#[test]
fn a_second_survey_sends_next_to_nothing() {
    require!(hosts::available(), hosts::NEEDS);
    let hosts = Hosts::start(&["gw"]);
    json(hosts.survey("gw").arg("--json"));
    let before = hosts.sent();
    assert_eq!(result(&json(hosts.survey("gw").arg("--json")))["reused"], true);
    let again = json(hosts.survey("gw").args(["--json", "--fresh"]));
    assert_eq!((&result(&again)["reused"], &again["bytes_sent"]["gw"]), (&false.into(), &0.into()));
    let crossed = hosts.sent() - before;
    assert!(crossed < 20_000, "{crossed} bytes crossed in two surveys");
}
