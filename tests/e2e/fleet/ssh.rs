//! Surveys of hosts that are near: good ones, bad ones, and their caches.

use std::fs;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::hosts::{self, Hosts};
use super::{LOOKUPS, failure, probe_bytes, ranked, wait_until};
use crate::support::{fail, json, probe, succeed, text};

#[test]
fn good_nodes_are_ranked_and_each_bad_one_is_a_line() {
    require!(hosts::available(), hosts::NEEDS);
    let hosts = Hosts::start(&["near1", "near2", "hung", "i686", "dead"]);
    let list = hosts.folder.path().join("hostfile");
    fs::write(&list, "# ours\r\ndead\r\ni686\r\nnear[1-2] slots=3\r\n").unwrap();
    let survey = json(hosts.survey(list.to_str().unwrap()).arg("--json"));

    assert_eq!(ranked(&survey), ["near1", "near2"], "{survey:#}");
    assert!(failure(&survey, "dead").contains("Connection refused"));
    assert!(failure(&survey, "i686").contains("incompatible: it runs Linux i686"));
    assert_eq!(survey["bytes_sent"]["i686"], 0);
    let ranking = &survey["probes"][0];
    let number = |value: &serde_json::Value| value.as_f64().unwrap();
    let [first, second] = [0, 1].map(|place| &ranking["nodes"][place]);
    assert!(number(&first["predicted_seconds"]) <= number(&second["predicted_seconds"]));
    let origin = number(&first["speed"]) * number(&first["predicted_seconds"]);
    assert!((origin / number(&ranking["origin_seconds"]) - 1.0).abs() < 1e-9);
    assert_eq!(
        (&first["rank"], &first["slots"], &first["reused"]),
        (&1.into(), &3.into(), &false.into())
    );
    let copy = hosts.cached("near1", "probe-").unwrap();
    assert_eq!(copy.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let table = text(&succeed(&mut hosts.survey_with_timeout("hung,near1", "5s")).stdout);
    let line = |node| table.lines().find(|line| line.contains(node)).unwrap();
    assert!(
        line("near1").contains(first["cpu"].as_str().unwrap())
            && line("near1").contains("measured 2")
    );
    assert!(line("hung").contains("no answer for 5s"));
    assert!(fail(&mut hosts.survey("dead"), 1).contains("no node gave a prediction"));

    let mut select = hosts.probe();
    let chosen = json(select.arg("select").arg(&*LOOKUPS).args(["--tasks", "1000", "--json"]));
    assert_eq!(chosen["used"].as_array().unwrap().len(), 2);
}

#[test]
fn a_hung_node_holds_up_nobody() {
    require!(hosts::available(), hosts::NEEDS);
    let hosts = Hosts::start(&["hung", "near2"]);
    let survey = hosts.survey("hung,near2").arg("--json").stdout(Stdio::piped()).spawn().unwrap();
    let results = || json(hosts.probe().args(["history", "--json"]))["results"].clone();
    wait_until("near2 has answered", || results()[0]["node"] == "near2");
    kill(Pid::from_raw(survey.id().cast_signed()), Signal::SIGINT).unwrap();
    let survey = serde_json::from_slice(&survey.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(ranked(&survey), ["near2"]);
    assert_eq!(failure(&survey, "hung"), "interrupted while connecting");
}

#[test]
fn settings_for_the_users_own_logins_are_set_aside() {
    require!(hosts::available(), hosts::NEEDS);
    let hosts = Hosts::start(&["near2"]);
    let [config, master] = ["config", "master"].map(|name| hosts.folder.path().join(name));
    let settings = format!(
        "{}RemoteCommand false\nControlMaster auto\nControlPersist 10\nControlPath {}\n",
        fs::read_to_string(&config).unwrap(),
        master.display()
    );
    fs::write(config, settings).unwrap();
    assert_eq!(ranked(&json(hosts.survey("near2").arg("--json"))), ["near2"]);
    assert!(!master.exists());
}

#[test]
fn a_damaged_cache_is_mended_and_odd_text_stays_text() {
    require!(hosts::available(), hosts::NEEDS);
    let hosts = Hosts::start(&["near2"]);
    let label = "=cmd(\"x\"); $(touch pwned) ' --";
    let survey = || {
        let mut command = hosts.survey("near2");
        command.args([
            "--fresh",
            "--cache-dir",
            "a b;'$(touch pwned)'/../.cache",
            "--label",
            label,
        ]);
        command
    };
    let csv = text(&succeed(survey().arg("--csv")).stdout);
    let row = csv::Reader::from_reader(csv.as_bytes()).records().next().unwrap().unwrap();
    assert_eq!((&row[0], &row[1], &row[3]), (format!("'{label}").as_str(), "1", "near2"));
    assert!(!hosts.home("near2").join("pwned").exists());

    let runner = hosts.cached("near2", "runner-").unwrap();
    fs::write(runner.with_extension("d").join("probe"), "").unwrap();
    for file in [&runner, &hosts.cached("near2", "probe-").unwrap()] {
        fs::File::options().write(true).open(file).unwrap().write_all_at(b"rot", 5000).unwrap();
    }
    let mended = json(survey().arg("--json"));
    assert_eq!(mended["probes"][0]["label"], label);
    assert_eq!(mended["bytes_sent"]["near2"], probe_bytes() + runner.metadata().unwrap().len());
}

#[test]
fn files_cross_to_a_gateway_once() {
    require!(hosts::available(), hosts::NEEDS);
    let hosts = Hosts::start(&["gw", "far1", "far2", "far3"]);
    let survey = json(hosts.survey("far[1-3]").arg("--json"));
    assert_eq!(ranked(&survey), ["far1", "far2", "far3"], "{survey:#}");
    let once = probe_bytes() + hosts.cached_bytes("gw", "runner-");
    assert_eq!(
        survey["bytes_sent"],
        serde_json::json!({"gw": once, "far1": 0, "far2": 0, "far3": 0})
    );
    assert!(hosts.sent() < once * 5 / 4, "{} bytes crossed for {once}", hosts.sent());

    // The gateway's copy crosses again only if it is the damaged one.
    let damage = |host| {
        let copy = fs::File::options().write(true).open(hosts.cached(host, "probe-").unwrap());
        copy.unwrap().write_all_at(b"rot", 5000).unwrap();
    };
    for (damaged, crossing) in [(&["far3"][..], 0), (&["gw", "far3"], probe_bytes())] {
        damaged.iter().copied().for_each(damage);
        let survey = json(hosts.survey("far3").args(["--json", "--fresh"]));
        assert_eq!(survey["bytes_sent"], serde_json::json!({"gw": crossing, "far3": 0}));
        assert!(
            fs::read(hosts.cached("gw", "probe-").unwrap()).unwrap()
                == fs::read(&*LOOKUPS).unwrap()
        );
    }

    // Without a login at the nodes, the gateway is only passed through. Two of the nodes share a home.
    fs::remove_file(hosts.home("gw").join(".ssh/id_ed25519")).unwrap();
    fs::remove_file(hosts.cached("far1", "probe-").unwrap()).unwrap();
    let output = succeed(hosts.survey("far[1-2]").args(["--json", "--fresh", "--measure-links"]));
    assert!(text(&output.stderr).contains("the gateway gw cannot copy"));
    let survey: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(ranked(&survey), ["far1", "far2"]);
    let sent = ["far1", "far2"].map(|node| survey["bytes_sent"][node].as_u64().unwrap());
    assert_eq!(sent[0] + sent[1], probe_bytes());
    assert!(survey["links"]["gw"]["bytes_per_second"].as_f64().unwrap() > 0.0);

    // Sending the runner again gives only an estimate of the link.
    fs::remove_dir_all(hosts.home("far1").join(".cache")).unwrap();
    let later = json(hosts.survey("far1").args(["--json", "--fresh"]));
    assert!(later["bytes_sent"]["far1"] == once && later["links"] == survey["links"], "{later:#}");
}

#[test]
fn a_gateway_that_turns_a_crowd_away_is_asked_again() {
    require!(hosts::available(), hosts::NEEDS);
    let hosts = Hosts::start(&["gw", "far1"]);
    // Each name leads to a closed port behind the gateway: only a login that succeeds learns that.
    let mut survey = hosts.survey("far[10-39]");
    survey.args(["--json", "-o", "HostName=10.2.0.11", "-o", "Port=9"]);
    let survey = serde_json::from_slice(&survey.output().unwrap().stdout).unwrap();
    for node in 10..40 {
        assert!(failure(&survey, &format!("far{node}")).contains("open failed"), "{survey:#}");
    }
}

#[test]
fn no_jump_host_prompts() {
    require!(hosts::available(), hosts::NEEDS);
    let hosts = Hosts::start(&["gw", "far1", "far2"]);
    let [config, askpass, asked] =
        ["config", "askpass", "asked"].map(|name| hosts.folder.path().join(name));
    // `stranger` is the gateway under a name whose key is unknown.
    let settings = "Host stranger\nHostName 10.1.0.2\nHostKeyAlias stranger\n\
        Host direct listed configured\nHostName 10.2.0.12\n\
        Host direct\nProxyJump stranger\nHost listed\nProxyJump stranger,far1\n\
        Host configured\nProxyJump direct\nHost round\nProxyJump about\nHost about\nProxyJump round\n\
        Host known\nHostName 10.2.0.12\nProxyJump %r@gw:22,far1\n";
    fs::write(&config, settings.to_owned() + &fs::read_to_string(&config).unwrap()).unwrap();
    let script = r#"printf '#!/bin/sh\ntouch "%s"\necho no\n' "$1" >"$0" && chmod +x "$0""#;
    succeed(std::process::Command::new("sh").args(["-c", script]).args([&askpass, &asked]));

    let mut survey = hosts.survey("direct,listed,configured,round,known");
    survey.arg("--json").env("SSH_ASKPASS", askpass).env("SSH_ASKPASS_REQUIRE", "force");
    let survey = json(&mut survey);
    assert!(!asked.exists());
    for node in ["direct", "listed", "configured"] {
        assert!(failure(&survey, node).contains("Host key verification failed"), "{survey:#}");
    }
    assert!(failure(&survey, "round").contains("in a circle"), "{}", failure(&survey, "round"));
    assert_eq!(ranked(&survey), ["known"]);
}

#[test]
fn bad_arguments_are_refused_before_anything_is_sent() {
    let folder = tempfile::tempdir().unwrap();
    let other = folder.path().join("notes.txt");
    fs::write(&other, "not a probe at all").unwrap();
    let survey = |words: &[&str]| {
        let mut command = probe();
        // With no PATH there is no ssh, whatever happens.
        command.arg("survey").arg(&other).args(words).env("PATH", folder.path());
        command
    };
    for (words, code, complaint) in [
        (&[][..], 2, "--ssh"),
        (&["--ssh", "a", "--slurm"], 2, "cannot be used with"),
        (&["--ssh", "a", "--deadline", "0s"], 2, "--deadline"),
        (&["--ssh", "a", "--label", "x", "--label", "y"], 2, "once for each probe"),
        (&["--ssh", "a;touch"], 1, "is not a host name"),
        (&["--ssh", "n[1-99999999]"], 1, "more than 100000 hosts"),
        (&["--hostfile", "absent"], 1, "cannot read the host file absent"),
        (&["--ssh", "a"], 1, "not a probe file"),
    ] {
        let said = fail(&mut survey(words), code);
        assert!(said.contains(complaint), "{words:?}: {said}");
    }
}
