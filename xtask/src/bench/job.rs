//! A workload made ready to run: its inputs from the cache, and a scratch folder of its own.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::context::{CACHE, fingerprint};
use super::timing::Timing;
use super::workloads::{ENVIRONMENT, Group, Workload};
use crate::{shell, workspace};

const SECONDS_AT_FULL_SCALE: f64 = 10.0;
const STDOUT: &str = "stdout";
const STDERR: &str = "stderr";

pub struct Job {
    pub workload: &'static Workload,
    /// The program and its arguments.
    pub words: Vec<String>,
    /// Changes whenever the work does. It belongs in the key of any saved result.
    pub id: String,
    pub scale: f64,
    /// Variables beyond the workload's own.
    pub environment: Vec<(String, String)>,
    scratch: TempDir,
}

impl Job {
    /// At a `scale` of 1 the job runs for about 10 s.
    pub fn prepare(workload: &'static Workload, scale: f64) -> Result<Self> {
        let size = workload.size_at(scale);
        let work = (workload.command, workload.inputs, workload.setup, workload.environment);
        let place = (workload.group == Group::Given).then(std::env::current_dir).transpose()?;
        let id = format!("{}-{size}-{}", workload.name, fingerprint((work, place)));
        let cache = workspace::cache(CACHE)?;
        let inputs = cache.join("inputs").join(&id);
        let advice = || match workload.packages {
            "" => "cannot prepare it".into(),
            packages => format!("cannot prepare it (it needs Debian's {packages})"),
        };
        if !inputs.exists() {
            make_inputs(workload, size, &cache, &inputs).with_context(advice)?;
        }
        let scratch = tempfile::Builder::new().prefix("probe-bench").tempdir()?;
        for input in fs::read_dir(&inputs)? {
            let input = input?;
            std::os::unix::fs::symlink(input.path(), scratch.path().join(input.file_name()))?;
        }
        let job = Self {
            workload,
            words: workload.words(size),
            id,
            scale,
            environment: Vec::new(),
            scratch,
        };
        job.find_program().with_context(advice)?;
        Ok(job)
    }

    pub fn name(&self) -> &'static str {
        self.workload.name
    }

    /// About how long it runs, for planning. A given command is assumed to be like the others.
    pub fn expected_seconds(&self) -> f64 {
        SECONDS_AT_FULL_SCALE * self.scale
    }

    /// The folder in which the job runs.
    pub fn folder(&self) -> &Path {
        if self.workload.group == Group::Given { Path::new(".") } else { self.scratch.path() }
    }

    /// The job as a command, with its output sent to files. What the last run wrote is cleared away.
    pub fn command(&self) -> Result<Command> {
        self.command_in(Command::new(&self.words[0]), &self.words[1..])
    }

    /// The job as the last arguments of `wrapper`, such as `probe record -o FILE --`.
    pub fn command_under(&self, wrapper: Command) -> Result<Command> {
        self.command_in(wrapper, &self.words)
    }

    fn command_in(&self, mut command: Command, words: &[impl AsRef<OsStr>]) -> Result<Command> {
        for entry in fs::read_dir(&self.scratch)? {
            let entry = entry?;
            if entry.file_type()?.is_file() {
                fs::remove_file(entry.path())?;
            }
        }
        command.args(words).current_dir(self.folder()).stdin(Stdio::null());
        command.stdout(File::create(self.file(STDOUT))?).stderr(File::create(self.file(STDERR))?);
        if self.workload.group != Group::Given {
            command.envs(ENVIRONMENT.iter().chain(self.workload.environment).copied());
        }
        command.envs(self.environment.iter().cloned());
        Ok(command)
    }

    /// Fails, with its last words, if the run that took `timing` did.
    pub fn check(&self, timing: Timing) -> Result<Timing> {
        ensure!(timing.status.success(), "it ended with {}: {}", timing.status, self.last_words());
        Ok(timing)
    }

    /// The last line that the last run wrote to stderr.
    pub fn last_words(&self) -> String {
        shell::last_line(&self.file(STDERR))
    }

    pub fn stdout(&self) -> Result<String> {
        Ok(fs::read_to_string(self.file(STDOUT))?)
    }

    /// A fingerprint of the last run's results. It leaves out timings that the program prints.
    pub fn output(&self) -> Result<String> {
        let name = self.workload.result_file.unwrap_or(STDOUT);
        let bytes = fs::read(self.file(name)).with_context(|| format!("it wrote no {name}"))?;
        let Some(start) = self.workload.result_lines else { return Ok(fingerprint(bytes)) };
        let text = String::from_utf8_lossy(&bytes);
        let lines: Vec<_> = text.lines().filter(|line| line.starts_with(start)).collect();
        ensure!(!lines.is_empty(), "no line of its {name} starts with {start:?}");
        Ok(fingerprint(lines))
    }

    fn file(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    fn find_program(&self) -> Result<()> {
        let program = &self.words[0];
        let found = self.folder().join(program).is_file() || shell::find(program).is_some();
        ensure!(found, "{program} is not installed");
        Ok(())
    }
}

/// Builds the inputs aside and renames them into place, since other benches share the cache.
fn make_inputs(workload: &Workload, size: u64, cache: &Path, inputs: &Path) -> Result<()> {
    let building = tempfile::tempdir_in(cache)?;
    for (name, input) in workload.inputs {
        input.write(size, &building.path().join(name))?;
    }
    shell::output(Command::new("sh").args(["-c", workload.setup]).current_dir(&building))?;
    fs::create_dir_all(cache.join("inputs"))?;
    match fs::rename(&building, inputs) {
        Err(error) if !inputs.exists() => Err(error.into()),
        _ => Ok(()),
    }
}
