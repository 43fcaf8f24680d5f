//! Surveys through a real sshd and real schedulers, the history, and the choice of nodes.

mod history;
mod hosts;
mod prices;
mod schedulers;
mod select;
mod slow_link;
mod ssh;

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::support::{probe, program, shared_file, succeed};

/// A probe of some megabytes, of which a small prefix covers most of the run.
static LOOKUPS: LazyLock<PathBuf> = LazyLock::new(|| {
    let file = shared_file("lookups.probe");
    succeed(probe().args(["record", "-o"]).arg(&file).arg("--").arg(program("fleet/lookups")));
    file
});

fn probe_bytes() -> u64 {
    LOOKUPS.metadata().unwrap().len()
}

/// The names of the nodes that a survey ranked for its first probe, sorted.
fn ranked(survey: &Value) -> Vec<&str> {
    let nodes = survey["probes"][0]["nodes"].as_array().unwrap();
    let mut names: Vec<_> = nodes.iter().map(|node| node["node"].as_str().unwrap()).collect();
    names.sort_unstable();
    names
}

/// Why `node` has no prediction for the survey's first probe.
#[track_caller]
fn failure<'a>(survey: &'a Value, node: &str) -> &'a str {
    let failed = survey["probes"][0]["failed"].as_array().unwrap();
    let found = failed.iter().find(|failed| failed["node"] == node);
    found.unwrap_or_else(|| panic!("{node} did not fail: {survey:#}"))["error"].as_str().unwrap()
}

#[track_caller]
fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(300), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
}
