//! What to ask a scheduler for, and the lines that ask for it.

use serde::Serialize;

use super::range::Range;
use crate::predict::text::clock;

/// A request is the top of the interval times these, since a killed job costs more than a loose request.
const TIME_MARGIN: f64 = 1.05;
const MEMORY_MARGIN: f64 = 1.1;
const MIB: u64 = 1 << 20;
/// The lines ask for at least this, which leaves room for the job's script.
const LEAST_MEMORY_BYTES: u64 = 100 * MIB;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Request {
    pub seconds: u64,
    pub memory_bytes: u64,
    pub cores: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    /// `#SBATCH` lines
    Slurm,
    /// `#$` lines
    GridEngine,
    /// Lines of a submit file
    Htcondor,
    /// A rule's threads and resources
    Snakemake,
    /// A process's directives
    Nextflow,
}

impl Request {
    pub(super) fn covering(seconds: Range, memory: Range, cores: u32) -> Self {
        let mebibytes = (memory.high * MEMORY_MARGIN / MIB as f64).ceil() as u64;
        let seconds = (seconds.high * TIME_MARGIN).ceil() as u64;
        Self { seconds, memory_bytes: mebibytes.saturating_mul(MIB), cores }
    }

    /// The lines for a job whose `command` is one line of shell. One that needs more than `limit` seconds asks for
    /// just that, and is told how to get through.
    pub(crate) fn lines(&self, format: Format, limit: Option<f64>, command: &str) -> Vec<String> {
        let exceeded = limit.filter(|&limit| self.seconds as f64 > limit);
        let most_minutes = limit.map_or(u64::MAX, |limit| (limit / 60.0) as u64);
        let minutes = self.seconds.div_ceil(60).min(most_minutes).max(1);
        let (time, cores) = (clock(60.0 * minutes as f64), self.cores);
        let bytes = self.memory_bytes.max(LEAST_MEMORY_BYTES);
        let mebibytes = bytes / MIB;
        let mut lines = match format {
            Format::Slurm => vec![
                format!("#SBATCH --time={time}"),
                format!("#SBATCH --mem={mebibytes}M"),
                format!("#SBATCH --cpus-per-task={cores}"),
            ],
            Format::GridEngine => {
                [format!("#$ -l h_rt={time}"), format!("#$ -l mem_free={mebibytes}M")]
                    .into_iter()
                    .chain((cores > 1).then(|| format!("#$ -pe smp {cores}")))
                    .collect()
            }
            Format::Htcondor => vec![
                format!("allowed_execute_duration = {}", minutes.saturating_mul(60)),
                format!("request_memory = {mebibytes}MB"),
                format!("request_cpus = {cores}"),
            ],
            Format::Snakemake => vec![
                format!("threads: {cores}"),
                format!("resources: runtime={minutes}, mem_mb={}", bytes.div_ceil(1_000_000)),
            ],
            Format::Nextflow => vec![
                format!("time '{minutes}m'"),
                format!("memory '{mebibytes} MB'"),
                format!("cpus {cores}"),
            ],
        };
        lines.extend(exceeded.into_iter().flat_map(|limit| format.way_through(limit, command)));
        lines
    }
}

impl Format {
    /// The lines that have a job checkpointed and resumed each time that it has run for nearly `limit` seconds.
    pub(super) fn way_through(self, limit: f64, command: &str) -> Vec<String> {
        let warning = (limit / 4.0).clamp(1.0, 300.0) as u64;
        let every = (limit / 4.0).clamp(1.0, 3600.0) as u64;
        let (header, installed, line) = match self {
            Self::Slurm => (
                Some(format!("#SBATCH --requeue --open-mode=append --signal=B:USR1@{warning}")),
                "`probe integrate slurm` installs",
                "exec probe-job".into(),
            ),
            Self::GridEngine => (
                Some("#$ -ckpt probe -r y".into()),
                "`probe integrate grid-engine` installs, and requeue it with `qmod -s` before each limit",
                "exec probe-job".into(),
            ),
            Self::Htcondor => (
                None,
                "`probe integrate htcondor` installs, with the submit lines that it prints",
                format!("probe-job --every {every}s"),
            ),
            Self::Snakemake => (
                None,
                "resumes it on each of the rule's retries",
                "probe-job --key {output:q} --input {input:q} --output {output:q} --".into(),
            ),
            Self::Nextflow => (
                None,
                "resumes it on each of the process's retries",
                "probe-job --key KEY --dir FOLDER --sandbox --".into(),
            ),
        };
        let comment = if self == Self::Nextflow { "//" } else { "#" };
        let advice = [
            format!(
                "{comment} The job needs longer than the limit. Run it under probe-job, which {installed}:"
            ),
            format!("{comment}   {line} {command}"),
        ];
        header.into_iter().chain(advice).collect()
    }
}
