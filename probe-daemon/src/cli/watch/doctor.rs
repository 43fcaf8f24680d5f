//! `probe doctor`: says what this machine gives Probe, and how to get more.

use std::process::ExitCode;

use serde_json::json;

use super::checks::{self, Findings, Row};
use crate::cli::output;
use crate::model::Machine;

/// Paths that have run only on stand-ins: software events, and branch records made by single-stepping.
const NEVER_ON_HARDWARE: [&str; 4] = [
    "branch stacks (Intel LBR, AMD BRS and LbrExtV2)",
    "samples on retired instructions",
    "windows ended by an instruction counter's overflow",
    "counters on hybrid CPUs",
];

/// Say which tier each job gets on this machine, and how to get a better one
///
/// Everything works on the last tiers too. The status is 1 only if something cannot work here at all.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  probe doctor --json")]
pub struct Args {
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let (machine, findings) = (Machine::here(), checks::examine()?);
    if args.json {
        output::print_json(&json!({
            "machine": machine,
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
    let list = |items: &mut dyn Iterator<Item = &str>| {
        items.map(|item| format!("  {item}\n")).collect::<String>()
    };
    let verdict = if findings.problems.is_empty() {
        "Probe works here.\n".into()
    } else {
        format!("Problems:\n{}", list(&mut findings.problems.iter().map(String::as_str)))
    };
    [
        format!("{host}: {cpu}, cores: {cores}, Linux {kernel}\n"),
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
