//! `probe compare`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde::Serialize;

use super::args::percentage;
use crate::advise::{Comparison, Pair, Verdict};
use crate::cli::args::parse_time;
use crate::cli::input::open_probe;
use crate::cli::output;
use crate::events::Subscriber;
use crate::predict::leave_undisturbed;
use crate::replay::Request;
use crate::run::{head_of, measure};

/// The median round gives the answer, so one disturbed round does not.
const ROUNDS: u32 = 3;

/// Say whether a change made a program slower, and in which phase and function
///
/// Both probes are replayed here in turns, so they may come from different machines.
#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "Example:\n  probe compare old.probe new.probe --fail-above 10")]
pub struct Args {
    /// A probe of the program before the change
    #[arg(value_name = "OLD.probe")]
    old: PathBuf,
    /// A probe of it afterwards, with the same input
    #[arg(value_name = "NEW.probe")]
    new: PathBuf,
    /// Exit with 1 if it is slower by more than this percentage, and by more than chance
    #[arg(long, value_name = "PCT", value_parser = parse_threshold)]
    fail_above: Option<f64>,
    /// Spend about this long on the replays
    #[arg(long, value_name = "TIME", value_parser = parse_time, default_value = "2s")]
    budget: Duration,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Document<'a> {
    #[serde(flatten)]
    comparison: &'a Comparison,
    failed: bool,
}

fn parse_threshold(text: &str) -> Result<f64, &'static str> {
    let usable = |percent: &f64| percent.is_finite() && *percent >= 0.0;
    percentage(text).filter(usable).ok_or("expected a percentage, such as 10")
}

impl Args {
    pub fn run(self, events: &dyn Subscriber) -> anyhow::Result<ExitCode> {
        let head = |path: &Path| {
            let is_stream = path == "-" || path.exists() && !path.is_file() && !path.is_dir();
            ensure!(
                !is_stream,
                "{} is read several times, so save it to a file first",
                path.display()
            );
            Ok(head_of(path, &open_probe(path)?))
        };
        let (old, new) = (head(&self.old)?, head(&self.new)?);
        let pair = Pair::new([&old, &new])?;
        let (paths, mut cases) = ([&self.old, &self.new], [Vec::new(), Vec::new()]);
        let cannot_run = |side: usize| move || format!("cannot run {}", paths[side].display());
        let request = Request { budget: Some(self.budget / (2 * ROUNDS)), ..Request::default() };
        // The order is swapped from round to round, so that a drifting machine favours neither.
        for side in (0..ROUNDS as usize).flat_map(|round| [round % 2, 1 - round % 2]) {
            let case = measure(&mut open_probe(paths[side])?, &request, events);
            cases[side].push(case.with_context(cannot_run(side))?);
        }
        leave_undisturbed(&mut cases);
        let predict =
            |side: usize, round: usize| cases[side][round].predict().with_context(cannot_run(side));
        let both = |round| Ok([predict(0, round)?, predict(1, round)?]);
        let rounds = (0..ROUNDS as usize).map(both).collect::<anyhow::Result<Vec<_>>>()?;

        let comparison = pair.compare(&rounds);
        let failed = self.fail_above.is_some_and(|percent| comparison.exceeds(percent));
        if self.json {
            output::print_json(&Document { comparison: &comparison, failed })
        } else {
            output::print(output::printable(&comparison.to_string()))
        }?;
        let change = comparison.change_percent;
        match self.fail_above {
            Some(most) if failed => bail!("it is {change:.1} % slower, and --fail-above allows {most} %"),
            Some(most) if comparison.verdict == Verdict::Unclear && change > most => events.notice(format!(
                "the change seems to be above {most} %, but may be chance; longer recordings on a quiet machine would tell"
            )),
            _ => {}
        }
        Ok(ExitCode::SUCCESS)
    }
}
