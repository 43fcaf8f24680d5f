//! `advise`, `compare`, and whole jobs from parts of them.

mod requests;
mod stretches;

use std::fs::File;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{PROBE, program};

const BLOCK_BYTES: u64 = 4096;

/// A folder in which shell lines find `probe` and the program `streams`.
struct Desk(TempDir);

impl Desk {
    /// With an input file of each name and number of blocks.
    fn with(inputs: &[(&str, u64)]) -> Self {
        let desk = Self(tempfile::tempdir().unwrap());
        for (name, blocks) in inputs {
            File::create(desk.path(name)).unwrap().set_len(blocks * BLOCK_BYTES).unwrap();
        }
        std::os::unix::fs::symlink(PROBE, desk.path("probe")).unwrap();
        std::os::unix::fs::symlink(program("advice/streams"), desk.path("streams")).unwrap();
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn shell(&self, line: &str) -> Command {
        let mut shell = Command::new("bash");
        shell.args(["-c", &format!("PATH=$PWD:$PATH; {line}")]).current_dir(&self.0);
        shell.env_remove("PROBE_SOCKET").env("PROBE_HISTORY", self.path("history.db"));
        shell
    }

    /// Puts the probe into the history as if `node` had been surveyed, and had taken `factor` times this machine's time.
    fn survey(&self, file: &str, node: &str, factor: f64) {
        use probe_daemon::fleet::history::{History, Record};
        use probe_daemon::predict::Prediction;

        let line = format!("probe run --json --budget 10ms {file}");
        let mut prediction: Prediction =
            serde_json::from_value(crate::support::json(&mut self.shell(&line))).unwrap();
        let Prediction { predicted_seconds, interval_seconds, time_split, phases, ratio, .. } =
            &mut prediction;
        let split = [&mut time_split.user, &mut time_split.kernel, &mut time_split.contention];
        let times = [predicted_seconds, ratio].into_iter().chain(interval_seconds).chain(split);
        times.chain(phases.iter_mut().map(|phase| &mut phase.seconds)).for_each(|it| *it *= factor);
        let record = Record {
            measured_at: std::time::SystemTime::now(),
            probe: probe_daemon::fleet::digest(File::open(self.path(file)).unwrap()).unwrap(),
            label: file.into(),
            node: node.to_owned().try_into().unwrap(),
            address: node.into(),
            cluster: node.into(),
            partial: false,
            prediction,
        };
        History::create(&self.path("history.db")).unwrap().add(&record).unwrap();
    }
}

#[track_caller]
fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}
