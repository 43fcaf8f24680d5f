//! The JSON that each command prints, on input that fills each of its lists.

use std::fs;
use std::process::Command;

use probe_daemon::predict::Prediction;
use serde_json::{Value, json};

use super::{Listing, compare, flags, keys, new_release};
use crate::daemon::rig::{Rig, json_lines};
use crate::release::databases::{SAMPLE, survey_from};
use crate::release::{copy_contents, releases};
use crate::restart::sandbox::Sandbox;
use crate::support::{installed, repository, succeed, text};

struct Outputs<'a> {
    rig: &'a Rig,
    listing: Listing,
}

impl Outputs<'_> {
    fn add(&mut self, name: &str, document: &Value) {
        keys::add(&mut self.listing, &format!("probe {name} "), document);
    }

    fn command(&self, line: &str) -> Command {
        let mut command = self.rig.me().probe(&line.split(' ').collect::<Vec<_>>());
        // A machine with counters would print more keys than another.
        command.env("PROBE_COUNTED_EVENT", "none").env_remove("PROBE_SOCKET");
        command
    }

    /// Runs the command `name`, whatever its status: `doctor` fails on some machines, and still prints.
    #[track_caller]
    fn run(&mut self, name: &str, arguments: &str) -> Value {
        let output = self.command(format!("{name} --json {arguments}").trim()).output().unwrap();
        let document = serde_json::from_slice(&output.stdout)
            .unwrap_or_else(|_| panic!("{name} said: {}", text(&output.stderr)));
        self.add(name, &document);
        document
    }

    fn of_probes(&mut self) {
        let mut prediction = self.run("run", "sample.probe --budget 10ms");
        // These are printed only where the machine or the probe gives a value.
        for (key, value) in [("gap", json!("why")), ("instructions", json!(1)), ("ipc", json!(1))] {
            prediction["phases"][0][key] = value;
        }
        self.add("run", &json!(serde_json::from_value::<Prediction>(prediction).unwrap()));
        self.run("validate", "sample.probe --budget 10ms -- true");
        self.run("inspect", "sample.probe");
        self.run("reduce", "sample.probe -o reduced.probe --quality 100");
        fs::write(self.rig.path("run.bb"), "T:1:90 :2:10\nT:1:10 :2:90\n".repeat(5)).unwrap();
        self.run("phases", "run.bb");
        self.run("doctor", "");
        let sandbox = Sandbox::new();
        let job = sandbox.start_job("counts", "");
        self.add("checkpoint", &sandbox.checkpoint(&job, "-o job.ckpt"));
    }

    fn of_fleets(&mut self) {
        let release = new_release().unwrap_or_else(|| releases().remove(0));
        copy_contents(&release.join("history"), self.rig.folder.path());
        let survey = succeed(&mut survey_from(&self.rig.path("history.db"))).stdout;
        self.add("survey", &serde_json::from_slice(&survey).unwrap());
        fs::write(self.rig.path("survey.json"), survey).unwrap();
        self.run("select", "survey.json --tasks 100");
        self.run("history", "--history history.db");
    }

    fn of_the_daemon(&mut self) {
        let me = self.rig.me();
        me.ask("POST", "/v1/probes", &fs::read(self.rig.path("sample.probe")).unwrap()).json(201);
        me.start(json!({"kind": "reduce", "probe": 1, "options": {"quality": 100}}));
        self.run("jobs wait", "1 --socket socket");
        self.run("jobs show", "1 --socket socket");
        self.run("jobs fetch", "1 -o fetched.probe --socket socket");
        self.run("jobs", "--socket socket");
        self.run("jobs list", "--socket socket");
        self.run("jobs probes", "--socket socket");
        self.run("jobs discard", "1 --socket socket");
        self.run("reduce", "sample.probe -o reduced.probe --quality 100 --detach --socket socket");
        let events = succeed(&mut self.command("events --json --job 1 --socket socket")).stdout;
        self.add("events", json_lines(&events).first().unwrap());
        let busy = me.busy();
        for action in ["jobs cancel", "jobs stop"] {
            let id = me.start(json!({"kind": "record", "pid": busy.pid()}));
            self.run(action, &format!("{id} --socket socket"));
        }
    }
}

#[test]
fn released_json_keys_remain() {
    require!(installed("ssh"), "ssh");
    let rig = Rig::start("");
    fs::copy(repository().join(SAMPLE), rig.path("sample.probe")).unwrap();
    let mut outputs = Outputs { rig: &rig, listing: Listing::default() };
    outputs.of_probes();
    outputs.of_fleets();
    outputs.of_the_daemon();

    if new_release().is_some() {
        let (listed, flags) =
            (outputs.listing.to_string(), flags::listing(probe_daemon::cli::definitions()));
        for line in flags.to_string().lines() {
            let Some((command, _)) = line.split_once(" --json ") else { continue };
            assert!(
                listed.contains(&format!("{command} .")),
                "add `{command} --json` to this test"
            );
        }
    }
    compare("json.txt", &outputs.listing);
}
