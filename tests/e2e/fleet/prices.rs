//! `probe select`, with prices.

use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{fail, json, probe, succeed, text};

/// A run costs 4, 3, 2 and 1.5 on those that have a price.
const NODES: &str = "node,predicted_seconds,high_seconds,price_per_hour,cores
fast,3600,3700,4,8\nmiddle,7200,7400,1.5,8\nslow,18000,22000,0.4,2\nslowest,54000,55000,0.1,2\nodd,5000,5000,,\n";

struct Folder(TempDir);

impl Folder {
    fn with(nodes: &str) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.write("nodes.csv", nodes);
        folder
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    fn select(&self, words: &str) -> Command {
        let mut command = probe();
        command.args(["select", "nodes.csv"]).args(words.split_whitespace());
        command.current_dir(&self.0).env("PROBE_HISTORY", "history.db");
        command
    }

    /// Each node that is used with its tasks, and the cost.
    fn choice(&self, words: &str) -> (String, f64) {
        let chosen = json(&mut self.select(&format!("--json {words}")));
        let share = |used: &Value| format!("{}:{}", used["node"].as_str().unwrap(), used["tasks"]);
        let shares: Vec<_> = chosen["used"].as_array().unwrap().iter().map(share).collect();
        (shares.join(" "), (chosen["cost"].as_f64().unwrap() * 1e6).round() / 1e6)
    }
}

#[test]
fn one_run_goes_to_the_cheapest_node_that_is_sure_to_end_in_time() {
    let folder = Folder::with(NODES);
    assert_eq!(folder.choice(""), ("fast:1".into(), 4.0));
    assert_eq!(folder.choice("--cheapest"), ("slowest:1".into(), 1.5));
    assert_eq!(folder.choice("--cheapest --within 7h"), ("slow:1".into(), 2.0));
    assert_eq!(folder.choice("--cheapest --within 6h"), ("middle:1".into(), 3.0));
    let page = text(&succeed(&mut folder.select("--cheapest --within 6h")).stdout);
    for words in ["Cost: 3.00 (3.00 to 3.08)", "may take 22000 s", "costs 4.00", "it has no price"]
    {
        assert!(page.contains(words), "{page}");
    }
    let printed = succeed(&mut folder.select("--cheapest --print slurm"));
    assert_eq!(text(&printed.stdout), "slowest\n");
    assert!(text(&printed.stderr).contains("these nodes cost 1.50"));
    assert!(fail(&mut folder.select("--cheapest --within 1h"), 1).contains("allow 37"));
}

#[test]
fn many_tasks_fill_the_cheap_nodes_up_to_the_deadline() {
    let folder = Folder::with(NODES);
    let choice = folder.choice("--cheapest --within 24h --tasks 10");
    assert_eq!(choice, ("slowest:1 slow:3 middle:6".into(), 25.5));
}

#[test]
fn a_few_last_tasks_do_not_pay_for_a_round_of_a_large_node() {
    let nodes = "node,predicted_seconds,slots,price_per_hour\nlarge,3600,8,4\nsmall,3600,1,1\n";
    let folder = Folder::with(nodes);
    assert_eq!(folder.choice("--cheapest --tasks 17"), ("large:16 small:1".into(), 9.0));
    assert_eq!(folder.choice("--cheapest --tasks 23"), ("large:23".into(), 12.0));
}

#[test]
fn equally_cheap_nodes_share_the_work_as_far_as_their_link_feeds_them() {
    let folder = Folder::with("node,predicted_seconds,cluster\nn1,9,c\nn2,9,c\nn3,9,c\ndear,1,c\n");
    folder.write("prices.csv", "\u{feff}Node;Price per hour\r\nn[1-3];3.6\r\ndear;99\r\n");
    let cheapest = "--prices prices.csv --cheapest --tasks 300";
    assert_eq!(folder.choice(cheapest), ("n1:100 n2:100 n3:100".into(), 2.7));
    folder.write("links.toml", "[[cluster]]\nname='c'\nbandwidth='1 MB/s'");
    let linked = format!("{cheapest} --links links.toml --bytes-per-task 9M");
    // The link alone needs 2700 s.
    assert!(fail(&mut folder.select(&format!("{linked} --within 2690s")), 1).contains("allow 27"));
    assert_eq!(folder.choice(&format!("{linked} --within 2710s")).0, "n1:150 n2:150");
}

#[test]
fn what_would_mislead_gets_a_word() {
    let folder = Folder::with("node,predicted_seconds,cores,usd_per_hour\na,10,2,1\n");
    let said = text(&succeed(&mut folder.select("--tasks 8 --slots 4")).stderr);
    assert!(said.contains("ignoring the column \"usd_per_hour\""), "{said}");
    assert!(said.contains("a: more slots than cores"), "{said}");
    assert!(fail(&mut folder.select("--cheapest"), 1).contains("no node has a price"));
    folder.write("prices.csv", "node,price_per_hour,cores\nb,1,\na,,4\n");
    let output = succeed(&mut folder.select("--tasks 8 --slots 4 --prices prices.csv --json"));
    let said = text(&output.stderr);
    assert!(said.contains("a: no price") && !said.contains("more slots"), "{said}");
    assert!(serde_json::from_slice::<Value>(&output.stdout).unwrap()["cost"].is_null());
}
