//! Recording programs and predicting from their probes.

mod bad_input;
mod confinement;
mod endings;
mod levels;
mod live;
mod memory;
mod names;
mod overhead;
mod prediction;
mod programs;
mod whole_machine;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

use crate::support::{json, probe, program, shared_file, succeed};

/// `probe record -o FILE FLAGS -- COMMAND`.
fn record(
    file: &Path,
    flags: &[&str],
    command: impl IntoIterator<Item = impl AsRef<OsStr>>,
) -> Command {
    let mut record = probe();
    record.arg("record").arg("-o").arg(file).args(flags).arg("--").args(command);
    record
}

fn run(file: &Path) -> Value {
    json(probe().args(["run", "--json", "--budget", "10ms"]).arg(file))
}

fn inspect(file: &Path) -> Value {
    json(probe().args(["inspect", "--json"]).arg(file))
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

/// A probe of one tight loop, which the tests share and do not change.
static LOOP_PROBE: LazyLock<PathBuf> = LazyLock::new(|| {
    let file = shared_file("tight_loop.probe");
    // It needs several windows, even where snapshots are slow.
    succeed(&mut record(&file, &["--max-overhead", "50"], [program("tight_loop")]));
    file
});
