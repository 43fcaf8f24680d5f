//! `probe select`, on predictions and links from files.

use std::fs;
use std::process::Command;

use probe_daemon::fleet::history::History;
use probe_daemon::fleet::link::Link;
use tempfile::TempDir;

use crate::support::{fail, json, probe, succeed, text};

const PREDICTIONS: &str =
    "node,predicted_seconds\nn01,9\nn02,9\nold,4000\nme@far1,1\nfar2,1\nfar3,1.5\ndown,\n";
/// A task of 1 MB takes 1 s on the slow link, so two of its nodes fill it.
const LINKS: &str = r#"
[[cluster]]
name = "home"
nodes = "n[01-16],old"
bandwidth = "10 Gbit/s"

[[cluster]]
name = "abroad"
nodes = "far[1-3]"
bandwidth = "8 Mbit/s"
"#;

fn select(words: &[&str]) -> (Command, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("nodes.csv"), PREDICTIONS).unwrap();
    fs::write(folder.path().join("links.toml"), LINKS).unwrap();
    let mut command = probe();
    command.args(["select", "nodes.csv", "--tasks", "1000", "--bytes-per-task", "1M"]).args(words);
    command.current_dir(&folder).env("PROBE_HISTORY", "history.db");
    (command, folder)
}

#[test]
fn nodes_are_discarded_with_their_reasons() {
    let chosen = json(&mut select(&["--links", "links.toml", "--json"]).0);
    let discarded = chosen["discarded"].as_array().unwrap().iter();
    let causes: Vec<_> =
        discarded.map(|node| format!("{} {}", node["node"], node["cause"])).collect();
    assert_eq!(causes.join(", ").replace('"', ""), "far3 link, old straggler, down unmeasured");
    // 1000 tasks at 1 + 2/9 a second.
    assert!((chosen["finish_seconds"].as_f64().unwrap() - 818.0).abs() < 3.0, "{chosen:#}");
    assert!((chosen["efficiency"].as_f64().unwrap() - 55.0).abs() < 0.5);

    let table = text(&succeed(&mut select(&["--links", "links.toml"]).0).stdout);
    assert!(
        table.contains("Use 4 of 7 nodes") && table.contains("the link to abroad cannot feed it")
    );
}

#[test]
fn the_choice_is_printed_for_schedulers_and_mpi() {
    for (format, printed) in [
        ("slurm", "far[1-2],n[01-02]\n"),
        ("grid-engine", "hostname=far1|far2|n01|n02\n"),
        ("mpi", "far1 slots=1\nfar2 slots=1\nn01 slots=1\nn02 slots=1\n"),
        ("mpich", "far1:1\nfar2:1\nn01:1\nn02:1\n"),
    ] {
        let output = succeed(&mut select(&["--links", "links.toml", "--print", format]).0);
        assert_eq!(text(&output.stdout), printed);
    }
}

#[test]
fn efficiency_is_bought_with_time() {
    let chosen =
        json(&mut select(&["--links", "links.toml", "--json", "--min-efficiency", "90%"]).0);
    assert!(chosen["efficiency"].as_f64().unwrap() >= 90.0);
    assert!((chosen["finish_seconds"].as_f64().unwrap() - 4500.0).abs() < 3.0, "{chosen:#}");
}

#[test]
fn predictions_in_csv_get_their_links_from_the_history() {
    let (mut select, folder) = select(&["--json"]);
    fs::write(folder.path().join("nodes.csv"), "node,predicted_seconds\nfar,3\n").unwrap();
    let link = Link { bytes_per_second: 1e6, round_trip_seconds: 0.5 };
    History::create(&folder.path().join("history.db")).unwrap().set_link("far", link).unwrap();
    assert_eq!(json(&mut select)["finish_seconds"], 4500.0);
}

#[test]
fn what_is_missing_or_unclear_is_named() {
    assert!(fail(&mut select(&[]).0, 1).contains("the link to n01 is unknown"));
    assert!(fail(&mut select(&["--min-efficiency", "0.8"]).0, 2).contains("such as 80"));
    assert!(fail(&mut select(&["--links", "nodes.csv"]).0, 1).contains("cannot read nodes.csv"));
}
