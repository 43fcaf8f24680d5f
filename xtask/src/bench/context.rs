//! What every suite is given: the binary to measure, the chosen workloads and machines, and its time.

use std::cell::OnceCell;
use std::fmt::Display;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};

use super::Options;
use super::job::Job;
use super::journal::Journal;
use super::machine::Machine;
use super::workloads::{self, Workload};
use crate::workspace;

pub(super) const CACHE: &str = "probe-bench";
const QUICK_SCALE: f64 = 0.25;

pub struct Bench {
    pub quick: bool,
    /// The workloads' size: at 1 each runs for about 10 s.
    pub scale: f64,
    /// The workloads that the user chose, further commands first.
    pub workloads: Vec<&'static Workload>,
    pub journal: Journal,
    /// The folder of raw results and tables.
    pub results: PathBuf,
    probe: PathBuf,
    only: Vec<String>,
    build: String,
    wanted_machines: Vec<Machine>,
    machines: OnceCell<Vec<Machine>>,
    start: Instant,
    /// Seconds from `start` to the end of the whole budget, and to the end of this suite's share.
    budget: f64,
    deadline: f64,
    tables: Option<File>,
}

impl Bench {
    pub(super) fn new(options: Options) -> Result<Self> {
        let workloads = workloads::select(&options.only, options.quick, &options.commands)?;
        let probe = options.probe.map_or_else(workspace::release_build, Ok)?;
        let binary =
            fs::read(&probe).with_context(|| format!("cannot read {}", probe.display()))?;
        let results = match options.results {
            Some(folder) => std::path::absolute(folder)?,
            None => workspace::cache(CACHE)?.join("results"),
        };
        fs::create_dir_all(&results)
            .with_context(|| format!("cannot create {}", results.display()))?;
        eprintln!("Raw results and tables are kept in {}", results.display());
        Ok(Self {
            quick: options.quick,
            scale: options.scale.unwrap_or(if options.quick { QUICK_SCALE } else { 1.0 }),
            workloads,
            journal: Journal::open(&results.join("raw.jsonl"))?,
            results,
            probe: probe.canonicalize()?,
            only: options.only,
            build: fingerprint(binary),
            wanted_machines: options.machines,
            machines: OnceCell::new(),
            start: Instant::now(),
            budget: options.minutes.map_or(f64::INFINITY, |minutes| minutes * 60.0),
            deadline: 0.0,
            tables: None,
        })
    }

    /// Starts a suite, with an equal share of the time that is left.
    pub(super) fn begin(&mut self, suite: &str, suites_left: usize) -> Result<()> {
        let now = self.start.elapsed().as_secs_f64();
        self.deadline = now + (self.budget - now) / suites_left as f64;
        self.tables = Some(File::create(self.results.join(format!("{suite}.md")))?);
        self.report(format_args!("## {suite}"))
    }

    /// Whether something that takes `seconds` still fits this suite's share of `--minutes`.
    pub fn has_time_for(&self, seconds: f64) -> bool {
        self.start.elapsed().as_secs_f64() + seconds <= self.deadline
    }

    /// Whether `--only` allows a workload that a suite has chosen itself.
    pub fn wants(&self, workload: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|name| name == workload)
    }

    pub fn probe_path(&self) -> &Path {
        &self.probe
    }

    /// Tells builds of `probe` apart. It belongs in the key of any saved result that depends on it.
    pub fn build(&self) -> &str {
        &self.build
    }

    /// The `probe` command, kept away from any daemon of the user's.
    pub fn probe(&self) -> Command {
        let mut command = Command::new(&self.probe);
        command.env_remove("PROBE_SOCKET");
        command
    }

    /// The chosen workloads at the chosen scale. One that cannot be prepared is reported and left out.
    pub fn jobs(&self) -> Result<Vec<Job>> {
        let mut jobs = Vec::new();
        for workload in &self.workloads {
            match Job::prepare(workload, self.scale) {
                Ok(job) => jobs.push(job),
                Err(why) => self.report(format_args!("Skipped {}: {why:#}.", workload.name))?,
            }
        }
        Ok(jobs)
    }

    /// The machines other than the origin that this host can make. The rest are reported once.
    pub fn machines(&self) -> Result<&[Machine]> {
        let mut usable = Vec::new();
        if self.machines.get().is_none() {
            let wanted = &self.wanted_machines;
            for machine in Machine::OTHERS {
                if wanted.is_empty() || wanted.contains(&machine) {
                    match machine.check() {
                        Ok(()) => usable.push(machine),
                        Err(why) => self.report(format_args!("Skipped {machine}: {why:#}."))?,
                    }
                }
            }
        }
        Ok(self.machines.get_or_init(|| usable))
    }

    /// Prints a table or a paragraph, and adds it to the suite's Markdown file. Progress goes to stderr.
    pub fn report(&self, markdown: impl Display) -> Result<()> {
        let text = format!("{}\n\n", markdown.to_string().trim_end());
        if let Some(mut tables) = self.tables.as_ref() {
            tables.write_all(text.as_bytes())?;
        }
        Ok(std::io::stdout().write_all(text.as_bytes())?)
    }
}

/// A short name for a value, to tell cached things apart.
pub(super) fn fingerprint(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:08x}", hasher.finish() >> 32)
}
