//! Records one CPU model's set of probes, and checks a set on this machine.
//!
//! A set keeps the binary that it was recorded from, since another compiler would make another program.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::bench::evidence::{Evidence, Subject, Truth};
use crate::bench::machine::Machine;
use crate::bench::prediction::{self, Prediction};
use crate::bench::{Bench, timing};
use crate::{shell, workspace};

pub const INDEX: &str = "origin.json";
const BINARY: &str = "travellers";
const PROGRAMS: [&str; 10] = [
    "interpreter",
    "chase-16KiB",
    "chase-256KiB",
    "chase-4MiB",
    "chase-256MiB",
    "stream",
    "dense",
    "sort",
    "hash",
    "phases",
];
/// For the baseline CPU, and without the calls to a library that a compiler would add.
const COMPILER_FLAGS: &str = "-O3 -march=x86-64 -static -nostdlib -ffreestanding -fno-stack-protector -fno-tree-loop-distribute-patterns";
const MAX_SIZE: &str = "100k";
/// These runs are short, and would otherwise leave a program with much memory a single window.
const OVERHEAD: &str = "30";
/// Each goes through all the programs, so that a busy minute on the host spoils no program's every run.
const ROUNDS: usize = 5;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Model {
    /// The name of its folder.
    pub id: String,
    pub name: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Origin {
    pub model: Model,
    /// Events a second.
    pub sysbench: Vec<f64>,
    pub plain_seconds: BTreeMap<String, Vec<f64>>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Check {
    pub sysbench: Vec<f64>,
    pub programs: BTreeMap<String, Runs>,
}

/// Each prediction was made just before the plain run of the same number.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Runs {
    pub plain_seconds: Vec<f64>,
    pub predictions: Vec<Result<Prediction, String>>,
}

impl Model {
    /// A hypervisor often hides the name, but not the numbers.
    pub fn here() -> Result<Self> {
        let text = fs::read_to_string("/proc/cpuinfo")?;
        let field = |name: &str| {
            let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
            let value = pairs.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim());
            value.with_context(|| format!("/proc/cpuinfo has no {name}"))
        };
        let vendor =
            field("vendor_id")?.replace("Authentic", "").replace("Genuine", "").to_lowercase();
        let (name, family, model) = (field("model name")?, field("cpu family")?, field("model")?);
        Ok(Self {
            id: format!("{vendor}-{family}-{model}"),
            name: format!("{name} (family {family}, model {model})"),
        })
    }
}

pub fn read<T: DeserializeOwned>(file: &Path) -> Result<T> {
    let text =
        fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .with_context(|| format!("{} is damaged", file.display()))
}

pub fn write(file: &Path, value: &impl Serialize) -> Result<()> {
    let pending = file.with_extension("new");
    fs::write(&pending, serde_json::to_string(value)? + "\n")?;
    fs::File::open(&pending)?.sync_all()?;
    Ok(fs::rename(pending, file)?)
}

fn sysbench() -> Result<f64> {
    let said = shell::output(Command::new("sysbench").args(["cpu", "--time=1", "run"]))
        .context("the baseline needs Debian's sysbench")?;
    let score = said.lines().find_map(|line| line.trim().strip_prefix("events per second:"));
    Ok(score.context("sysbench printed no score")?.trim().parse()?)
}

fn plain_seconds(folder: &Path, name: &str) -> Result<f64> {
    let timing = timing::time(
        Command::new(folder.join(BINARY)).arg(name).env_clear().stdout(Stdio::null()),
    )?;
    ensure!(timing.status.success(), "{name} ended with {}", timing.status);
    Ok(timing.seconds)
}

/// The index is written last, so a set that was interrupted does not count.
pub fn record(bench: &Bench, model: Model, folder: &Path) -> Result<()> {
    // A probe holds its program's path, so that runs from a neutral place.
    let place = tempfile::tempdir()?;
    let source = workspace::root().join("xtask/workloads/travellers.c");
    shell::output(
        Command::new("cc")
            .args(COMPILER_FLAGS.split(' '))
            .args(["-o", BINARY])
            .arg(source)
            .current_dir(&place),
    )?;
    fs::create_dir_all(folder)?;
    fs::copy(place.path().join(BINARY), folder.join(BINARY))?;
    let mut origin = Origin { model, sysbench: Vec::new(), plain_seconds: BTreeMap::new() };
    for round in 0..ROUNDS {
        origin.sysbench.push(sysbench()?);
        for name in PROGRAMS {
            origin.plain_seconds.entry(name.into()).or_default().push(plain_seconds(folder, name)?);
            if round == ROUNDS / 2 {
                let mut recorder = bench.probe();
                recorder
                    .args(["record", "--max-size", MAX_SIZE, "--max-overhead", OVERHEAD, "-o"])
                    .arg(folder.join(format!("{name}.probe")));
                recorder.args(["--", &format!("./{BINARY}"), name]).env_clear().current_dir(&place);
                shell::run(recorder.stdout(Stdio::null()))?;
            }
        }
    }
    write(&folder.join(INDEX), &origin)
}

pub fn check(
    bench: &Bench,
    origin: &Origin,
    folder: &Path,
    evidence: &mut Evidence,
) -> Result<Check> {
    let (mut check, mut replays) = (Check::default(), Vec::new());
    let set = crate::bench::context::fingerprint(fs::read(folder.join(INDEX))?);
    for round in 0..ROUNDS {
        let key = |what: &str| format!("travel {set} {} {round} {what}", bench.build());
        check.sysbench.push(bench.journal.remember(&key("sysbench"), sysbench)?);
        for name in origin.plain_seconds.keys() {
            let (replay, seconds) = bench.journal.remember(&key(name), || {
                let file = folder.join(format!("{name}.probe"));
                Ok((
                    prediction::replay(bench, &file, Machine::Origin)?,
                    plain_seconds(folder, name)?,
                ))
            })?;
            // An error would name this checkout's path.
            let outcome =
                replay.outcome.clone().map_err(|why| why.replace(&*folder.to_string_lossy(), ""));
            let prediction = outcome.map(|found| Prediction { warnings: Vec::new(), ..found });
            replays.push((name, replay));
            let runs = check.programs.entry(name.clone()).or_default();
            runs.predictions.push(prediction);
            runs.plain_seconds.push(seconds);
        }
    }
    let (there, here) = (&origin.model.id, Model::here()?.id);
    let host = if *there == here { here } else { format!("{there} to {here}") };
    for (workload, replay) in &replays {
        let truth = Truth::Seconds(&check.programs[*workload].plain_seconds);
        evidence.add(&Subject { host: &host, workload, machine: "travel" }, replay, &truth)?;
    }
    Ok(check)
}
