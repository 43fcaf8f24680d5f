//! `cargo xtask bench`: measures every figure that the project claims, beside its target.
//!
//! A suite is a function from [`Bench`] to tables. To add one, add its file and a row to [`SUITES`].

mod context;
mod evidence;
pub mod job;
pub mod journal;
pub mod machine;
pub mod pairs;
pub mod prediction;
pub mod recording;
pub mod stats;
pub mod table;
pub mod timing;
mod turns;
pub mod workloads;

mod accuracy;
mod advice;
mod budget;
mod checkpoint;
mod daemon;
mod early;
mod fleet;
mod in_place;
mod interval;
mod levels;
mod long;
mod overhead;
mod pause;
mod phases;
mod plain;
mod profile;
mod rewriting;
mod size;
mod travel;
mod valgrind;
mod whole_machine;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser};

pub use context::Bench;

struct Suite {
    name: &'static str,
    about: &'static str,
    run: fn(&Bench) -> Result<()>,
}

#[rustfmt::skip]
const SUITES: &[Suite] = &[
    Suite { name: "plain", about: "The workloads and the machines, without Probe", run: plain::run },
    Suite { name: "accuracy", about: "Record every workload, and predict it on every machine", run: accuracy::run },
    Suite { name: "long-jobs", about: "The same for three jobs of minutes, whose start is unlike their middle", run: accuracy::run_long_jobs },
    Suite { name: "whole-machine", about: "Predictions for other cores, several copies, another kernel and a slow disk", run: whole_machine::run },
    Suite { name: "travel", about: "Predictions between real CPU models, from the probes kept for each", run: travel::run },
    Suite { name: "levels", about: "Probes at the levels below this CPU's: their quality, error and size", run: levels::run },
    Suite { name: "interval", about: "Whether intervals hold later runs, and what `run --budget` buys", run: interval::run },
    Suite { name: "growth", about: "`advise` at ten times the largest of three recorded inputs", run: advice::growth::run },
    Suite { name: "whole-job", about: "A whole job from the first tenth of it", run: advice::whole_job::run },
    Suite { name: "compare", about: "The false alarms of `compare`, and planted slowdowns", run: advice::compare::run },
    Suite { name: "overhead", about: "The overhead of `record`, from runs that take turns", run: overhead::run },
    Suite { name: "budget", about: "What programs really lose under `--max-overhead`", run: budget::run },
    Suite { name: "in-place", about: "The speed of memory-bound code in replay, over its speed in place", run: in_place::run },
    Suite { name: "size", about: "Size against error at each quality, and the memory of `run`", run: size::run },
    Suite { name: "long", about: "Overhead and memory over runs six times as long", run: long::run },
    Suite { name: "pause", about: "The longest pause, as the watched program sees it", run: pause::run },
    Suite { name: "daemon", about: "The daemon: idle cost, event delivery, leaks and SIGKILLs", run: daemon::run },
    Suite { name: "fleet", about: "Surveys over ssh: ranking, `select`, and bytes over a slow link", run: fleet::run },
    Suite { name: "checkpoint", about: "Checkpoints and restarts, beside the CRIU that $CRIU names", run: checkpoint::run },
    Suite { name: "cycles", about: "Whether workloads print the same after many checkpoints and restarts", run: checkpoint::cycles::run },
    Suite { name: "rewriting", about: "The overhead of programs that keep rewriting their memory", run: rewriting::run },
    Suite { name: "valgrind", about: "The slowdown of valgrind --tool=exp-bbv", run: valgrind::run },
    Suite { name: "profile", about: "`profile` beside exp-bbv: its overhead, and whether the phases agree", run: profile::run },
    Suite { name: "phases", about: "probe phases, beside the SimPoint 3.2 that $SIMPOINT names", run: phases::run },
];

/// The names under which suites were released, and their names now.
const RENAMED: [(&str, &str); 1] = [("noise", "overhead")];

/// Measure Probe's figures, and print them as Markdown beside their targets
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cargo xtask bench --quick --only xz,lua -- gzip -9c big.tar")]
pub struct Options {
    /// The suites to run [default: all]
    #[arg(value_name = "SUITE", value_parser = suite_names())]
    suites: Vec<String>,
    /// Use a few workloads, short runs and few repeats
    #[arg(long)]
    quick: bool,
    /// Use only these workloads
    #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
    only: Vec<String>,
    /// Use only these of the other machines
    #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
    machines: Vec<machine::Machine>,
    /// Measure this binary [default: a release build of this checkout]
    #[arg(long, value_name = "PATH")]
    probe: Option<PathBuf>,
    /// The workloads' size: at 1 each runs for about 10 s [default: 1, or 0.25 with --quick]
    #[arg(long, value_parser = positive)]
    scale: Option<f64>,
    /// Stop repeating after this long, shared among the suites, and report what has been measured
    #[arg(long, value_name = "N", value_parser = positive)]
    minutes: Option<f64>,
    /// Keep raw results and tables here, and reuse the results [default: in ~/.cache/probe-bench]
    #[arg(long, value_name = "DIR")]
    results: Option<PathBuf>,
    /// Further workloads: one command and its arguments, or several commands, each in quotes
    #[arg(last = true, value_name = "COMMAND")]
    commands: Vec<String>,
}

fn suite_names() -> PossibleValuesParser {
    let value = |suite: &Suite| {
        let released = RENAMED.iter().filter(|names| names.1 == suite.name).map(|names| names.0);
        PossibleValue::new(suite.name).help(suite.about).aliases(released)
    };
    SUITES.iter().map(value).into()
}

fn positive(text: &str) -> Result<f64> {
    let number: f64 = text.parse()?;
    ensure!(number > 0.0 && number <= 1e4, "it must be above 0 and at most 10000");
    Ok(number)
}

pub fn run(options: Options) -> Result<()> {
    let wanted = |name| {
        let is_it = |given: &String| given == name || RENAMED.contains(&(given, name));
        options.suites.is_empty() || options.suites.iter().any(is_it)
    };
    let suites: Vec<_> = SUITES.iter().filter(|suite| wanted(suite.name)).collect();
    let mut bench = Bench::new(options)?;
    let mut failed = Vec::new();
    for (done, suite) in suites.iter().enumerate() {
        bench.begin(suite.name, suites.len() - done)?;
        if let Err(error) = (suite.run)(&bench) {
            bench.report(format_args!("The suite {} failed: {error:#}", suite.name))?;
            failed.push(suite.name);
        }
    }
    ensure!(failed.is_empty(), "these suites failed: {}", failed.join(", "));
    Ok(())
}
