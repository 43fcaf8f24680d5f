//! `probe doctor` says what really happens.

use serde_json::Value;

use super::lab::Lab;
use crate::support::{json, succeed, text};

fn row<'a>(report: &'a Value, list: &str, key: &str) -> &'a Value {
    report[list].as_array().unwrap().iter().find(|row| row["key"] == key).unwrap()
}

#[test]
fn it_names_the_tier_that_a_profile_gets() {
    for lab in [Lab::new(), Lab::unprivileged()] {
        let report = json(&mut lab.shell("$PROBE doctor --json"));
        succeed(&mut lab.shell("$PROFILE -- ./steps first:100"));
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
    let forced = "ulimit -l 0; PROBE_TIER=ptrace PROBE_TOUCHED=faults PROBE_COUNTED_EVENT=none $PROBE doctor";
    let report = json(&mut lab.shell(&format!("{forced} --json")));
    assert_eq!(row(&report, "jobs", "samples")["here"], "ptrace interrupts");
    assert_eq!(row(&report, "jobs", "window_end")["here"], "marker");
    assert_eq!(row(&report, "jobs", "touched_set")["here"], "faults");
    assert_eq!(row(&report, "settings", "locked_memory")["here"], "0 KiB");
    let page = text(&succeed(&mut lab.shell(forced)).stdout);
    for words in ["ptrace interrupts", "raise `ulimit -l`", "Never run on real hardware"] {
        assert!(page.contains(words), "{page}");
    }
}
