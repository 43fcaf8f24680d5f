//! Runs a job under a batch scheduler, so that it goes on from its last checkpoint when it is run again.
//!
//! The `wrapper` and the `store` of images are the same for every scheduler. [`grid_engine`], [`slurm`] and
//! `htcondor` say how each names a job and asks for a checkpoint, and [`setup`] makes the files to install.
//! A `step` of a workflow goes by a key instead. The `workspace` carries the files that a rerun would not find.

pub mod grid_engine;
pub(crate) mod htcondor;
pub mod setup;
pub mod slurm;
pub(crate) mod step;
mod store;
mod workspace;
mod wrapper;

use std::io;
use std::process::{Command, Stdio};

pub(crate) use self::wrapper::Launch;
use super::error::{Doing, Result};

/// Runs one of a scheduler's commands, and returns what it printed.
fn ask(program: &str, arguments: &[&str]) -> Result<String> {
    let mut command = Command::new(program);
    // Slurm then gives times as seconds since 1970.
    command.args(arguments).env("SLURM_TIME_FORMAT", "%s").stdin(Stdio::null());
    let answer = command.output().and_then(|output| {
        let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
        let failure = || io::Error::other(format!("{} ({})", text(&output.stderr), output.status));
        output.status.success().then(|| text(&output.stdout)).ok_or_else(failure)
    });
    answer.doing(format_args!("run {program} {}", arguments.join(" ")))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Whether a variable that counts a job's reruns says that this is one.
fn is_rerun(name: &str) -> bool {
    variable(name).is_some_and(|count| count != "0")
}
