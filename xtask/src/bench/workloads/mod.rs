//! The programs that the bench measures, as data. Their sources are in `xtask/workloads/`.

mod catalog;
mod inputs;

use std::fmt;

use anyhow::{Context, Result, ensure};

pub use catalog::{
    BALLAST, CACHE_CANARY, GLIBC_USERS, GZIP, MULTITUDE, PLANTED, REWRITERS, ROAMERS, SCHEDULE,
    STOPWATCH, STORE_CANARY, WORKLOADS,
};
pub use inputs::Input;

/// In a command or a source, this stands for the workload's size.
const SIZE: &str = "@SIZE@";
/// What `--quick` uses.
const QUICK: [&str; 4] = ["bzip2", "cc1", "lua", "zstd"];

/// Makes runs repeatable, and keeps Open MPI to shared memory and the loopback interface.
pub const ENVIRONMENT: &[(&str, &str)] = &[
    ("LC_ALL", "C"),
    ("PYTHONHASHSEED", "0"),
    ("PERL_HASH_SEED", "0"),
    ("OMP_NUM_THREADS", "1"),
    ("OMPI_MCA_btl", "self,vader"),
    ("OMPI_MCA_pml", "ob1"),
    ("OMPI_MCA_oob_tcp_if_include", "lo"),
    ("OMPI_MCA_ess_singleton_isolated", "1"),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    OneThread,
    Threads,
    Processes,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Group {
    /// Probe may be tuned on it.
    Tuning,
    /// Reported apart, to show whether tuning carries over.
    HeldOut,
    /// A command that the user gave. It runs in the user's folder, at its own size.
    Given,
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Tuning => "tuning",
            Self::HeldOut => "held out",
            Self::Given => "given",
        })
    }
}

/// What in a workload chooses its code by the CPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dispatch {
    Glibc,
    /// Also a runtime that `record --level` steers.
    Switch,
    /// Also code that nothing steers.
    Own,
}

impl fmt::Display for Dispatch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Glibc => "glibc",
            Self::Switch => "by a switch",
            Self::Own => "by itself",
        })
    }
}

#[derive(Debug)]
pub struct Workload {
    pub name: &'static str,
    pub shape: Shape,
    /// It keeps only one core busy.
    pub one_core: bool,
    pub group: Group,
    pub dispatch: Dispatch,
    /// The Debian packages that it needs.
    pub packages: &'static str,
    pub command: &'static [&'static str],
    pub environment: &'static [(&'static str, &'static str)],
    pub inputs: &'static [(&'static str, Input)],
    /// A shell command, run once among the inputs.
    pub setup: &'static str,
    /// The size at which it runs for about 10 s.
    pub size: u64,
    /// Its time grows as the size to this power.
    pub growth: f64,
    /// Where its results go, if not to stdout.
    pub result_file: Option<&'static str>,
    /// How the lines that hold results start, if other lines hold timings.
    pub result_lines: Option<&'static str>,
    /// It rewrites at most 64 MB, so the tighter targets for overhead apply.
    pub rewrites_little: bool,
    /// The share of its run that a probe must cover.
    pub least_quality: f64,
}

impl Workload {
    pub fn named(name: &str) -> Result<&'static Self> {
        WORKLOADS
            .iter()
            .chain(GLIBC_USERS)
            .chain(ROAMERS)
            .chain(REWRITERS)
            .chain(catalog::WHOLE_MACHINE)
            .find(|workload| workload.name == name)
            .with_context(|| {
                let names: Vec<_> = WORKLOADS.iter().map(|workload| workload.name).collect();
                format!("there is no workload {name:?}: choose from {}", names.join(", "))
            })
    }

    pub(super) fn size_at(&self, scale: f64) -> u64 {
        (self.size as f64 * scale.powf(self.growth.recip())).ceil() as u64
    }

    pub(super) fn words(&self, size: u64) -> Vec<String> {
        self.command.iter().map(|word| word.replace(SIZE, &size.to_string())).collect()
    }

    /// The bench keeps workloads to its end, so the words are leaked to live as the built-in ones do.
    fn given(number: usize, words: Vec<String>) -> &'static Self {
        let command = words.into_iter().map(|word| &*word.leak()).collect::<Vec<_>>().leak();
        let name = format!("given-{number}").leak();
        Box::leak(Box::new(Self { name, group: Group::Given, command, size: 0, ..catalog::BASE }))
    }
}

/// The given commands, then the built-in workloads that were asked for.
pub(super) fn select(
    only: &[String],
    quick: bool,
    commands: &[String],
) -> Result<Vec<&'static Workload>> {
    let given = split_commands(commands)?.into_iter().zip(1..);
    let mut chosen: Vec<_> = given.map(|(words, number)| Workload::given(number, words)).collect();
    for name in only.iter().filter(|name| *name != "given") {
        chosen.push(Workload::named(name)?);
    }
    if only.is_empty() {
        chosen.extend(WORKLOADS.iter().filter(|workload| !quick || QUICK.contains(&workload.name)));
    }
    Ok(chosen)
}

fn split_commands(arguments: &[String]) -> Result<Vec<Vec<String>>> {
    match arguments.first() {
        None => Ok(Vec::new()),
        Some(first) if !first.contains(' ') => Ok(vec![arguments.to_vec()]),
        Some(_) => arguments.iter().map(|line| split_words(line)).collect(),
    }
}

fn split_words(line: &str) -> Result<Vec<String>> {
    let words = shlex::split(line).with_context(|| format!("unclosed quote in {line:?}"))?;
    ensure!(!words.is_empty(), "one of the further commands is empty");
    Ok(words)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_third_is_held_out() {
        let held_out = WORKLOADS.iter().filter(|workload| workload.group == Group::HeldOut);
        assert_eq!(held_out.count() * 3, WORKLOADS.len());
    }

    #[test]
    fn further_commands_are_words_or_quoted_lines() {
        let split = |words: &[&str]| {
            split_commands(&words.iter().map(|word| word.to_string()).collect::<Vec<_>>())
        };
        assert_eq!(split(&["sh", "-c", "a b"]).unwrap(), [["sh", "-c", "a b"]]);
        assert_eq!(split(&["xz 'a b'", "gzip c"]).unwrap(), [["xz", "a b"], ["gzip", "c"]]);
        assert!(split(&["xz 'a"]).is_err());
    }
}
