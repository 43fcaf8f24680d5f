//! The end-to-end tests, built here and run in the guest.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::guest::Guest;
use super::kernel::Kernel;
use crate::{shell, workspace};

/// Tests of what differs most between kernels, few enough for CI: emulation is some twenty times slower.
pub const USUAL: &[&str] = &[
    "every_kind_of_page_reads_as_it_was",
    "every_tier_finds_the_same_block",
    "restart::images::soft_dirty_bits_find",
];

pub fn run(kernel: &Kernel, guest: &Guest, filters: &[impl AsRef<str>]) -> Result<()> {
    let binary = build()?;
    let filters = filters.iter().map(AsRef::as_ref);
    // A filter that matches nothing would pass in silence.
    for filter in filters.clone() {
        let listed =
            shell::output(Command::new(&binary).args(["--list", "--format=terse", filter]))?;
        ensure!(!listed.is_empty(), "no test's name contains {filter:?}");
    }
    let package = workspace::root().join("probe-daemon").display().to_string();
    let command = ["env", "--chdir", &package, "PROBE_TEST_EMULATED=1", &binary, "--color=never"];
    let tests = shlex::try_join(command.into_iter().chain(filters))?;
    // Debian's kernel denies performance events even to the capabilities that are meant for them.
    let script = format!("sysctl -q kernel.perf_event_paranoid=2\n{tests}");
    guest.run(kernel, &script, tempfile::tempdir()?.path()).context("tests failed in the guest")
}

/// Returns the path of the tests' binary.
fn build() -> Result<String> {
    let mut cargo = workspace::cargo();
    cargo.args(["test", "--workspace", "--test=e2e", "--no-run"]);
    let messages = shell::output(
        cargo.arg("--message-format=json-render-diagnostics").stderr(Stdio::inherit()),
    )?;
    let artifacts = messages.lines().filter_map(|line| serde_json::from_str(line).ok());
    let mut tests =
        artifacts.filter(|artifact: &serde_json::Value| artifact["target"]["name"] == "e2e");
    tests
        .find_map(|test| Some(test["executable"].as_str()?.to_owned()))
        .context("cargo built no e2e tests")
}
