//! Records, replays, checkpoints and restarts a tiny program with the real commands, as this user.

use std::fs;
use std::io::{self, BufRead, BufReader};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use tempfile::TempDir;

use super::checks::Row;
use super::subject::{GO, READY};
use crate::events::Event;
use crate::sys::descriptor;
use crate::sys::policy::Policy;

const PROBE_FILE: &str = "trial.probe";
const IMAGE: &str = "trial.ckpt";
const ENOUGH_SNAPSHOTS: usize = 3;
const MOST_INTERVALS: usize = 40;

/// A row for each command, and why those that cannot work at all do not.
#[derive(Default)]
pub struct Trials {
    pub rows: Vec<Row>,
    pub problems: Vec<String>,
}

impl Trials {
    pub fn run() -> Self {
        let mut trials = Self::default();
        match Workplace::new() {
            Ok(place) => {
                trials.record_and_run(&place);
                trials.checkpoint_and_restart(&place);
            }
            Err(error) => trials.problems.push(format!("{error:#}")),
        }
        trials
    }

    fn record_and_run(&mut self, place: &Workplace) {
        if self.note("record", place.record().map(|()| None)) {
            self.note("run", place.replay().map(|()| None));
        } else {
            self.leave_out("run", "record a probe elsewhere, and run that");
        }
    }

    fn checkpoint_and_restart(&mut self, place: &Workplace) {
        let threads = "two-threads";
        let plain = place.checkpoint(threads, false);
        let marked = plain.is_err();
        let saved = plain.map(|()| None).or_else(|error| {
            place.checkpoint(threads, true)?;
            Ok(Some((
                "only under cr_run",
                format!("start jobs under `cr_run`; otherwise: {error}"),
            )))
        });
        if !self.note("checkpoint", saved) {
            return self.leave_out("restart", "ask about an image with `probe restart --check`");
        }
        let restarted = place.restart().map(|()| None).or_else(|error| {
            place.checkpoint("one-thread", marked).and_then(|()| place.restart()).or(Err(error))?;
            let remedy = Policy::here().namespace_remedy();
            Ok(Some(("only a lone thread", format!("other jobs need user namespaces: {remedy}"))))
        });
        self.note("restart", restarted);
    }

    /// A success may come with a restriction, and the way to lift it. Returns whether it was a success.
    fn note(&mut self, key: &'static str, outcome: anyhow::Result<Option<(&str, String)>>) -> bool {
        let worked = outcome.is_ok();
        self.rows.push(match outcome {
            Ok(None) => Row::new(key, key, "works", None),
            Ok(Some((restriction, advice))) => Row::new(key, key, restriction, Some(advice)),
            Err(error) => {
                self.problems.push(format!("{key} fails: {error:#}"));
                Row::new(key, key, "fails", Some(format!("{error:#}")))
            }
        });
        worked
    }

    fn leave_out(&mut self, key: &'static str, advice: &str) {
        self.rows.push(Row::new(key, key, "not tried", Some(advice.into())));
    }
}

struct Workplace {
    folder: TempDir,
    probe: PathBuf,
}

/// Killed when dropped.
struct Job(Child);

impl Drop for Job {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Workplace {
    fn new() -> anyhow::Result<Self> {
        let folder = (tempfile::Builder::new().prefix("probe-doctor").tempdir())
            .context("nothing was tried, since there is no temporary folder; set TMPDIR")?;
        Ok(Self { folder, probe: std::env::current_exe().context("cannot find probe's own file")? })
    }

    /// `words` are split at spaces.
    fn command(&self, words: &str) -> Command {
        let mut command = Command::new(&self.probe);
        command.args(words.split(' ')).current_dir(&self.folder).env_remove("PROBE_SOCKET");
        command.stdin(Stdio::null());
        command
    }

    /// The program computes until it has had a few snapshots, however slow the machine.
    fn record(&self) -> anyhow::Result<()> {
        let (events, sender) = io::pipe()?;
        let fd = sender.as_raw_fd();
        // It is too short for them within the usual overhead.
        let words = format!("--events-fd {fd} record --max-overhead 100 -o {PROBE_FILE} --");
        let mut record = self.command(&words);
        descriptor::pass(record.arg(&self.probe).args(["doctor", "--subject", "compute"]), fd);
        let recorder = record.stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
        drop(sender);
        let (lines, go) = (BufReader::new(events).lines(), self.folder.path().join(GO));
        for line in lines.map_while(Result::ok) {
            if let Ok(
                Event::WindowCaptured { window: ENOUGH_SNAPSHOTS.., .. }
                | Event::Interval { index: MOST_INTERVALS.., .. },
            ) = serde_json::from_str(&line)
            {
                fs::write(&go, "")?;
            }
        }
        fs::write(&go, "")?;
        checked(recorder.wait_with_output()?).map(drop)
    }

    fn replay(&self) -> anyhow::Result<()> {
        let output =
            output_of(&mut self.command(&format!("run --json --budget 10ms {PROBE_FILE}")))?;
        let prediction: serde_json::Value = serde_json::from_slice(&output)?;
        ensure!(prediction["predicted_seconds"].as_f64() > Some(0.0), "it predicted nothing");
        Ok(())
    }

    fn checkpoint(&self, subject: &str, under_cr_run: bool) -> anyhow::Result<()> {
        let ready = self.folder.path().join(READY);
        for stale in [&ready, &self.folder.path().join(GO)] {
            let _ = fs::remove_file(stale);
        }
        let words = format!("doctor --subject {subject}");
        let mut start = self.command(if under_cr_run { "blcr cr_run --" } else { &words });
        if under_cr_run {
            start.arg(&self.probe).args(words.split(' '));
        }
        let started = start.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let mut job = Job(started.context("cannot start a job")?);
        while !ready.exists() {
            if let Some(status) = job.0.try_wait()? {
                bail!("the job to try it on ended with {status}");
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        output_of(&mut self.command(&format!("checkpoint {} -o {IMAGE}", job.0.id()))).map(drop)
    }

    fn restart(&self) -> anyhow::Result<()> {
        fs::write(self.folder.path().join(GO), "")?;
        output_of(&mut self.command(&format!("restart {IMAGE}"))).map(drop)
    }
}

fn output_of(command: &mut Command) -> anyhow::Result<Vec<u8>> {
    checked(command.output().context("cannot start probe")?)
}

/// The error is the command's last word.
fn checked(output: Output) -> anyhow::Result<Vec<u8>> {
    if output.status.success() {
        return Ok(output.stdout);
    }
    match String::from_utf8_lossy(&output.stderr).lines().last() {
        Some(line) => {
            bail!("{}", line.trim_start_matches("probe: ").trim_end_matches("; the job runs on"))
        }
        None => bail!("it ended with {}", output.status),
    }
}
