//! `probe doctor`: says what this machine gives Probe, and how to get more.

mod apparmor;
mod checks;
mod counters;
mod subject;
mod trials;

use std::process::ExitCode;

use serde_json::json;

use self::checks::{Findings, Row};
use self::subject::Subject;
use crate::cli::output;
use crate::model::Machine;
use crate::sys::policy::Policy;

/// Paths that have run only on stand-ins: software events, and branch records made by single-stepping.
const NEVER_ON_HARDWARE: [&str; 4] = [
    "branch stacks (Intel LBR, AMD BRS and LbrExtV2)",
    "samples on retired instructions",
    "windows ended by an instruction counter's overflow",
    "counters on hybrid CPUs",
];

/// Try Probe on this machine, and say how to get more from it
///
/// It records, replays, checkpoints and restarts a tiny program as this user, and says which tier each job gets.
/// Everything works on the last tiers too. The status is 1 only if something cannot work here at all.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  probe doctor\n  probe doctor --self-test > counters.txt")]
pub struct Args {
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    /// Check the hardware counters against a loop of known length, and print a report for a bug
    #[arg(long)]
    self_test: bool,
    /// Print the AppArmor profile that lets this probe make user namespaces on Ubuntu 24.04
    #[arg(long, conflicts_with_all = ["json", "self_test"])]
    apparmor_profile: bool,
    /// Be the program that the trials are made on
    #[arg(long, hide = true)]
    subject: Option<Subject>,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    if let Some(subject) = args.subject {
        return subject.run().map(|()| ExitCode::SUCCESS);
    } else if args.apparmor_profile {
        output::print(apparmor::profile_for(&std::env::current_exe()?)?)?;
        return Ok(ExitCode::SUCCESS);
    } else if args.self_test {
        return counters::run(args.json);
    }
    let (machine, findings) = (Machine::here(), checks::examine()?);
    if args.json {
        output::print_json(&json!({
            "machine": machine,
            "distribution": Policy::here().distribution(),
            "trials": findings.trials,
            "jobs": findings.jobs,
            "settings": findings.settings,
            "problems": findings.problems,
            "never_run_on_hardware": NEVER_ON_HARDWARE,
        }))?;
    } else {
        output::print(output::printable(&describe(&machine, &findings)))?;
    }
    Ok(if findings.problems.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn describe(machine: &Machine, findings: &Findings) -> String {
    let Machine { host, cpu, cores, kernel, .. } = machine;
    let distribution = Policy::here().distribution().map_or(String::new(), |it| format!(", {it}"));
    let list = |items: &mut dyn Iterator<Item = &str>| {
        items.map(|item| format!("  {item}\n")).collect::<String>()
    };
    let verdict = if findings.problems.is_empty() {
        "Probe works here.\n".into()
    } else {
        format!("Problems:\n{}", list(&mut findings.problems.iter().map(String::as_str)))
    };
    [
        format!("{host}: {cpu}, cores: {cores}, Linux {kernel}{distribution}\n"),
        table("Command", "Tried here", &findings.trials),
        table("Job", "Tier here", &findings.jobs),
        table("Setting", "Here", &findings.settings),
        format!("Never run on real hardware:\n{}", list(&mut NEVER_ON_HARDWARE.into_iter())),
        verdict,
    ]
    .join("\n")
}

fn table(what: &str, here: &str, rows: &[Row]) -> String {
    let line = |name: &str, here: &str, advice: &str| {
        format!("{}\n", format!("{name:<23}{here:<22}{advice}").trim_end())
    };
    let lines =
        rows.iter().map(|row| line(row.name, &row.here, row.advice.as_deref().unwrap_or("-")));
    line(what, here, "To do better") + &lines.collect::<String>()
}
