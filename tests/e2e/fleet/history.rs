//! `probe history`, on a history that the library has filled.

use std::process::Command;
use std::time::{Duration, SystemTime};

use probe_daemon::fleet::history::{History, Record};
use probe_daemon::predict::Prediction;
use tempfile::TempDir;

use crate::support::{fail, json, probe, succeed, text};

const LABEL: &str = "@SUM(1),\"\n\u{1b}[31m";

/// Node b has become slow in the last two days.
fn filled() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let history = History::create(&folder.path().join("history.db")).unwrap();
    for (node, days_ago, seconds) in
        [("a", 9, 10.0), ("b", 8, 10.0), ("a", 2, 10.0), ("b", 1, 15.0)]
    {
        let prediction = Prediction {
            predicted_seconds: seconds,
            interval_seconds: [seconds - 0.5, seconds + 0.5],
            ratio: seconds / 20.0,
            ..Prediction::default()
        };
        let record = Record {
            measured_at: SystemTime::now() - Duration::from_secs(days_ago * 24 * 3600),
            probe: "0123456789abcdef".into(),
            label: LABEL.into(),
            node: node.to_owned().try_into().unwrap(),
            address: node.into(),
            cluster: "near".into(),
            partial: false,
            prediction,
        };
        history.add(&record).unwrap();
    }
    folder
}

fn command(folder: &TempDir, words: &[&str]) -> Command {
    let mut command = probe();
    command.args(words).env("PROBE_HISTORY", folder.path().join("history.db"));
    command
}

#[test]
fn results_are_filtered_and_a_slow_node_is_flagged() {
    let folder = filled();
    let results = |words: &[&str]| {
        json(command(&folder, &["history", "--json"]).args(words))["results"]
            .as_array()
            .unwrap()
            .clone()
    };
    assert_eq!(results(&["--label", LABEL]).len(), 4);
    assert_eq!(results(&["--label", "%"]).len(), 0);
    assert_eq!(results(&["--since", "3d"]).len(), 2);
    let slow = results(&["--slow", "--node", "b"]);
    assert_eq!(slow.len(), 1);
    assert_eq!([&slow[0]["slower_than_itself"], &slow[0]["slower_than_twins"]], [1.5, 1.5]);

    let chosen =
        json(&mut command(&folder, &["select", "--label", LABEL, "--tasks", "5", "--json"]));
    assert_eq!(chosen["finish_seconds"], 30.0);
}

#[test]
fn a_label_stays_text_in_a_table_and_in_csv() {
    let folder = filled();
    let table = text(&succeed(&mut command(&folder, &["history"])).stdout);
    assert_eq!(table.lines().count(), 5);
    assert!(table.contains("SLOW: 50 % more time than before") && !table.contains('\u{1b}'));

    let csv = succeed(&mut command(&folder, &["history", "--csv"])).stdout;
    let rows: Vec<_> = csv::Reader::from_reader(&csv[..]).records().map(Result::unwrap).collect();
    assert_eq!(rows.len(), 4);
    assert_eq!([&rows[0][0], &rows[0][2], &rows[0][6]], [&format!("'{LABEL}"), "b", "15"]);
}

#[test]
fn a_file_that_is_no_history_is_refused_and_kept() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("history.db");
    assert_eq!(
        json(&mut command(&folder, &["history", "--json"]))["results"],
        serde_json::json!([])
    );
    assert!(!path.exists());
    std::fs::write(&path, "my notes").unwrap();
    assert!(fail(&mut command(&folder, &["history"]), 1).contains("--history"));
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "my notes");
}
