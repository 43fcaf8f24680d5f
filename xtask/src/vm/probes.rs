//! Probes recorded on the host must verify in the guest, wherever its CPU has their features.

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::guest::{EXCHANGE, Guest};
use super::kernel::Kernel;
use crate::bench::job::Job;
use crate::bench::table::{Figures, Table};
use crate::bench::timing;
use crate::bench::workloads::{Dispatch, Workload};

pub const USUAL: &[&str] = &["bzip2", "sqlite", "strings"];
/// Long enough for a full set of windows, even on a fast host.
const SCALE: f64 = 0.5;

/// The events of `probe run` that tell how its windows fared.
#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Event {
    WindowTimed { verification: String },
    Notice { text: String },
    Prediction {},
}

#[derive(Default)]
struct Outcome {
    verified: usize,
    failed: usize,
    /// Those of the failed windows that were named beforehand as needing what the CPU lacks.
    lacking: usize,
    predicted: bool,
}

impl Outcome {
    fn read(events: &str) -> Self {
        let mut outcome = Self::default();
        for event in events.lines().filter_map(|line| serde_json::from_str(line).ok()) {
            match event {
                Event::WindowTimed { verification } if verification == "failed" => {
                    outcome.failed += 1
                }
                Event::WindowTimed { .. } => outcome.verified += 1,
                Event::Notice { text } => outcome.lacking += windows_skipped(&text).unwrap_or(0),
                Event::Prediction {} => outcome.predicted = true,
            }
        }
        outcome
    }

    /// Only a program that nothing steers may need too much to be predicted.
    fn is_sound(&self, dispatch: Dispatch) -> bool {
        self.failed == self.lacking
            && (self.predicted || self.lacking > 0 && dispatch == Dispatch::Own)
    }
}

fn windows_skipped(notice: &str) -> Option<usize> {
    let (_, count) = notice.strip_prefix("this CPU lacks ")?.split_once("skipping ")?;
    count.split(' ').next()?.parse().ok()
}

pub fn run(
    kernel: &Kernel,
    guests: &[Guest],
    probe: &Path,
    names: &[impl AsRef<str>],
) -> Result<()> {
    let names: Vec<_> = names.iter().map(AsRef::as_ref).collect();
    let exchange = tempfile::tempdir()?;
    let file = |name, extension| exchange.path().join(format!("{name}.{extension}"));
    for name in &names {
        record(probe, name, &file(name, "probe"))
            .with_context(|| format!("cannot record {name}"))?;
    }
    let script = script(probe, &names)?;

    let mut table = Table::new(&["guest", "workload", "verified", "CPU lacks features", "failed"]);
    let mut sound = 0;
    for guest in guests {
        guest.run(kernel, &script, exchange.path())?;
        for name in &names {
            let outcome = Outcome::read(&fs::read_to_string(file(name, "events"))?);
            let failed = outcome.failed.saturating_sub(outcome.lacking);
            let counts = [outcome.verified, outcome.lacking, failed].map(|count| count.to_string());
            table.row([guest.to_string(), name.to_string()].into_iter().chain(counts));
            if outcome.is_sound(Workload::named(name)?.dispatch) {
                sound += 1;
            } else {
                eprintln!("{name}, with {guest}:\n{}", fs::read_to_string(file(name, "log"))?);
            }
        }
    }
    let (mut figures, cases) = (Figures::default(), guests.len() * names.len());
    figures.all("probes whose windows all verify, where the CPU has their features", sound, cases);
    println!("{table}\n{figures}");
    ensure!(sound == cases, "some probes do not verify in the guest");
    Ok(())
}

fn record(probe: &Path, name: &str, file: &Path) -> Result<()> {
    eprintln!("Recording {name}");
    let job = Job::prepare(Workload::named(name)?, SCALE)?;
    let mut recorder = Command::new(probe);
    recorder.args(["record", "-o"]).arg(file).env_remove("PROBE_SOCKET");
    // Code that glibc chose must need no flag.
    recorder
        .args((job.workload.dispatch != Dispatch::Glibc).then_some("--level=x86-64-v2"))
        .arg("--");
    job.check(timing::time(&mut job.command_under(recorder)?)?)?;
    Ok(())
}

fn script(probe: &Path, names: &[&str]) -> Result<String> {
    let probe = shlex::try_quote(probe.to_str().context("the path of probe is not UTF-8")?)?;
    let mut script = format!("cd {EXCHANGE}\n");
    for name in names {
        let run = format!("{probe} --events-fd 3 run {name}.probe");
        writeln!(script, "{run} 3>&1 >{name}.log 2>&1 | cat >{name}.events")?;
    }
    Ok(script)
}
