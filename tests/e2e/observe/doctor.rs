//! `probe doctor` says what really happens.

use probe_daemon::observe::Tier;
use serde_json::Value;

use super::lab::{Lab, works};
use crate::support::{json, probe, program, succeed, text};

pub fn row<'a>(report: &'a Value, list: &str, key: &str) -> &'a Value {
    report[list].as_array().unwrap().iter().find(|row| row["key"] == key).unwrap()
}

#[test]
fn it_names_the_tier_that_a_profile_gets() {
    for lab in [Lab::new(), Lab::unprivileged()] {
        let report = json(&mut lab.shell("$PROBE doctor --json"));
        succeed(&mut lab.shell("$PROFILE -- ./steps first:100"));
        for command in ["record", "run", "checkpoint", "restart"] {
            assert_eq!(row(&report, "trials", command)["here"], "works", "{report:#}");
        }
        let aggregation = row(&report, "jobs", "aggregation");
        let tier = aggregation["here"].as_str().unwrap();
        assert!(lab.profile().header.contains(&format!("tier {tier}")), "{report}");
        assert_eq!(aggregation["best"], tier == "ebpf");
        assert_eq!(aggregation["advice"].is_string(), tier != "ebpf");
    }
}

#[test]
fn it_follows_forced_tiers_and_limits() {
    let lab = Lab::new();
    let forced = "ulimit -l 0; PROBE_FAULT_WITHOUT=namespaces PROBE_TIER=ptrace PROBE_TOUCHED=faults PROBE_COUNTED_EVENT=none $PROBE doctor";
    let report = json(&mut lab.shell(&format!("{forced} --json")));
    assert_eq!(row(&report, "jobs", "samples")["here"], "ptrace interrupts");
    assert_eq!(row(&report, "jobs", "window_end")["here"], "marker");
    assert_eq!(row(&report, "jobs", "touched_set")["here"], "faults");
    assert_eq!(row(&report, "settings", "locked_memory")["here"], "0 KiB");
    assert_eq!(row(&report, "trials", "restart")["here"], "only a lone thread");
    let page = text(&succeed(&mut lab.shell(forced)).stdout);
    for words in ["ptrace interrupts", "raise `ulimit -l`", "Never run on real hardware"] {
        assert!(page.contains(words), "{page}");
    }
}

#[test]
fn the_counters_that_this_machine_has_pass_the_self_test() {
    let report = json(probe().args(["doctor", "--self-test", "--json"]));
    assert_eq!(report["facts"]["probe"], env!("CARGO_PKG_VERSION"));
    let count = row(&report, "checks", "instruction_count");
    if count["verdict"] == "absent" {
        skip!("no instruction counter: {}", count["detail"]);
    }
    assert_eq!(count["verdict"], "passed");
}

#[test]
fn a_counter_that_miscounts_fails_the_self_test_and_is_done_without() {
    require!(works(Tier::Ring), "performance events");
    let lab = Lab::new();
    let run = |line: &str| {
        lab.shell(line).env("PROBE_COUNTED_EVENT", "clock-as-instructions").output().unwrap()
    };
    let tested = run("$PROBE doctor --self-test");
    let page = text(&tested.stdout);
    let line = page.lines().find(|line| line.starts_with("instruction count")).unwrap();
    assert!(line.contains("FAILED") && line.contains("loop of 140000000 instructions"), "{page}");
    assert_eq!(tested.status.code(), Some(1));

    let recorded = run(&format!("$PROBE record -o p.probe -- {}", program("tight_loop").display()));
    let said = text(&recorded.stderr);
    assert!(said.contains("instruction count failed a check") && said.contains("wrote"), "{said}");
    let prediction: Value =
        serde_json::from_slice(&run("$PROBE run --json p.probe").stdout).unwrap();
    assert!(prediction["phases"][0]["instructions"].is_null(), "{prediction:#}");
    assert_eq!(prediction["phases"][0]["verification"], "exact");
}
