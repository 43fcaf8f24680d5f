//! The arguments that name a program to watch, and the exit status of a command that watches one.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use super::parse_time;
use crate::cli::{Status, output};
use crate::observe::{Exit, FAILURE_STATUS, Target};
use crate::sys::relay;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct TargetArgs {
    /// Watch this live process and its children; Ctrl-C stops watching and keeps the result
    #[arg(long, value_parser = clap::value_parser!(i32).range(1..), conflicts_with = "command")]
    pub pid: Option<i32>,
    /// Stop watching after this long, such as 60s or 5m; the program runs on
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub duration: Option<Duration>,
    /// The command to run, and its arguments
    #[arg(last = true, value_name = "CMD", required_unless_present = "pid")]
    pub command: Vec<OsString>,
}

/// Whoever is at the other end of stdin or stdout must see it when the program closes them.
fn release_streams(output: Option<&Path>) -> std::io::Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    nix::unistd::dup2_stdin(&null)?;
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    if output.and_then(identity) != identity(Path::new("/proc/self/fd/1")) {
        nix::unistd::dup2_stdout(&null)?;
    }
    Ok(())
}

impl TargetArgs {
    /// Runs `job` on the program, lets a launched one run to its end unless the job has ended it, and ends as it ended.
    ///
    /// If `job` fails, the status is 125, or 126 or 127 when the command could not be run.
    pub fn watch(
        &self,
        output: Option<&Path>,
        extra_env: &[(OsString, OsString)],
        job: impl FnOnce(&Target) -> anyhow::Result<()>,
    ) -> anyhow::Result<ExitCode> {
        let target = match self.pid {
            Some(pid) => Target::attach(pid),
            None => Target::launch(&self.command, extra_env),
        };
        let target =
            target.map_err(|error| Status { code: FAILURE_STATUS, what: error.to_string() })?;
        if target.is_launched() {
            // Without `/dev/null` the streams stay open, which few programs can tell.
            let _ = release_streams(output);
        }
        let outcome = job(&target);
        if let Err(error) = &outcome {
            // Said at once, since the program may have hours to go.
            output::say_failure(error);
        }
        let has_own_end = target.is_launched() && !target.was_ended();
        let exit = if has_own_end { target.wait_to_end() } else { Exit::Unknown };
        let failure = if target.failed_to_launch() { exit.status() } else { FAILURE_STATUS };
        drop(target);
        if let (Ok(()), Exit::Signal(signal)) = (&outcome, exit) {
            relay::die_by(signal);
        }
        Ok(ExitCode::from(outcome.map_or(failure, |()| exit.status())))
    }
}
