//! SimPoint's formats, and the report.

mod input;
mod points;
mod report;

use std::fmt::Write;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::support;

/// The true phase of each interval of [`vectors`]: weights of 50, 30 and 20 %.
fn truth() -> Vec<usize> {
    [(2, 20), (0, 25), (1, 30), (0, 25)]
        .iter()
        .flat_map(|&(phase, length)| vec![phase; length])
        .collect()
}

/// A `.bb` file in which phase N runs the ten blocks from 10 N + 1 on, with a little noise.
fn vectors() -> String {
    let mut random = fastrand::Rng::with_seed(1);
    let mut text = String::new();
    for phase in truth() {
        text.push('T');
        for block in 1..=10 {
            write!(text, ":{}:{} ", 10 * phase + block, 1000 * block + random.usize(..100))
                .unwrap();
        }
        text.push('\n');
    }
    text
}

/// A scratch folder in which `probe phases` runs.
struct Folder(TempDir);

impl Folder {
    /// Holds `contents` as `run.bb`.
    fn with(contents: impl AsRef<[u8]>) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.write("run.bb", contents);
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    fn probe(&self, arguments: &str) -> Command {
        let mut command = support::probe();
        command.args(arguments.split_whitespace()).current_dir(&self.0);
        command.env("PROBE_HISTORY", self.path("history.db"));
        command
    }

    fn phases(&self, arguments: &str) -> serde_json::Value {
        support::json(&mut self.probe(&format!("phases --json {arguments}")))
    }
}

/// One key of each phase.
fn column(document: &serde_json::Value, key: &str) -> serde_json::Value {
    document["phases"].as_array().unwrap().iter().map(|phase| phase[key].clone()).collect()
}
