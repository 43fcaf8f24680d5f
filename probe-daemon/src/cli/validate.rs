//! `probe validate`.

use std::ffi::OsString;
use std::io;
use std::process::{Command, ExitCode};
use std::time::Instant;

use anyhow::{Context, ensure};
use serde::Serialize;

use super::run;
use crate::arch::level::switches;
use crate::cli::output;
use crate::events::Subscriber;
use crate::model::{Scenario, Scope};
use crate::predict::WarningCode;
use crate::predict::text::seconds;

/// Predict from a probe, then run the whole program and compare
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  probe validate xz.probe -- xz -kf big.tar")]
pub struct Args {
    #[command(flatten)]
    run: run::Args,
    /// The command that was recorded, with the same input. With --json, its output goes to standard error
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
}

#[derive(Serialize)]
struct Comparison {
    #[serde(flatten)]
    answer: run::Answer,
    actual_seconds: f64,
    /// Above 0 when the prediction was too long.
    error_percent: f64,
    within_interval: bool,
}

impl Args {
    fn time_program(&self) -> anyhow::Result<f64> {
        let name = self.command[0].display();
        let mut program = Command::new(&self.command[0]);
        program
            .args(&self.command[1..])
            .envs(self.run.level.map(switches::environment).unwrap_or_default());
        if self.run.json {
            program.stdout(io::stderr());
        }
        let started = Instant::now();
        let status = program
            .status()
            .with_context(|| format!("cannot run {name}; check its name and PATH"))?;
        ensure!(
            status.success(),
            "{name} failed ({status}), so its time says nothing about the prediction"
        );
        Ok(started.elapsed().as_secs_f64())
    }

    pub fn run(self, events: &dyn Subscriber) -> anyhow::Result<ExitCode> {
        ensure!(
            matches!(self.run.scenario.scenario(), Scenario { cores: None, copies: None, .. }),
            "validate runs the program once, on the whole machine, so it cannot check --cores or --copies; \
             start it under taskset to check fewer cores"
        );
        let mut answer = self.run.answer(false, events)?;
        let recorded = &answer.forecast.prediction;
        let words = self.command.iter().map(|word| word.to_string_lossy());
        let other = words.ne(recorded.command.iter().map(String::as_str)).then(|| {
            let command = recorded.command.join(" ");
            WarningCode::OtherCommand.says(format!("the probe is of another command: {command}"))
        });
        let stretch = (recorded.scope == Scope::Watched).then(|| {
            WarningCode::WatchedStretch
                .says("the probe is of a part of a run, and is compared with a whole one")
        });
        answer.forecast.warn(true, stretch.into_iter().chain(other));
        let prediction = &answer.forecast.prediction;
        events.notice(format!("predicted {}; now running the program", prediction.headline()));

        let actual_seconds = self.time_program()?;
        let [low, high] = prediction.interval_seconds;
        let comparison = Comparison {
            error_percent: 100.0 * (prediction.predicted_seconds / actual_seconds - 1.0),
            within_interval: (low..=high).contains(&actual_seconds),
            actual_seconds,
            answer,
        };
        if self.run.json {
            output::print_json(&comparison)?;
        } else {
            output::print(output::printable(&format!(
                "{}\nactual {}: the prediction is off by {:+.1} %, and the run is {} its interval\n",
                comparison.answer,
                seconds(actual_seconds),
                comparison.error_percent,
                if comparison.within_interval { "inside" } else { "outside" },
            )))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
