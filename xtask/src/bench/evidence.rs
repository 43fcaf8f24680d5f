//! Keeps each prediction's raw timings beside its truth, for `cargo xtask fit`.

use std::fs;

use anyhow::Result;
use serde_json::{Value, json};

use super::Bench;
use super::prediction::Replay;
use super::stats::Ratio;

/// A true ratio with a larger standard error tells of the host's noise, and the fit would blame that on the model.
const MOST_ERROR: f64 = 0.1;

/// The cases of one suite.
#[derive(Default)]
pub struct Evidence(String);

/// What a case is of.
pub struct Subject<'a> {
    /// The CPU models.
    pub host: &'a str,
    pub workload: &'a str,
    pub machine: &'a str,
}

/// The truth of a case, with a number for each whole run.
pub enum Truth<'a> {
    Seconds(&'a [f64]),
    /// Over a plain run beside it, which leaves out the host's drift since the recording.
    Ratios(&'a [f64]),
}

impl Evidence {
    pub fn add(&mut self, subject: &Subject, replay: &Replay, truth: &Truth) -> Result<()> {
        let (Some(file), Ok(prediction)) = (&replay.timings, &replay.outcome) else {
            return Ok(());
        };
        let true_seconds = match truth {
            Truth::Seconds(seconds) => seconds.to_vec(),
            Truth::Ratios(ratios) if Ratio::of(ratios.iter().copied()).error > MOST_ERROR => {
                Vec::new()
            }
            Truth::Ratios(ratios) => {
                ratios.iter().map(|it| it * prediction.origin_seconds).collect()
            }
        };
        if !true_seconds.is_empty() {
            let case: Value = serde_json::from_slice(&fs::read(file)?)?;
            let Subject { host, workload, machine } = subject;
            let line = json!({
                "host": host, "workload": workload, "machine": machine, "true_seconds": true_seconds, "case": case,
            });
            self.0 += &format!("{line}\n");
        }
        Ok(())
    }

    pub fn save(self, bench: &Bench, suite: &str) -> Result<()> {
        let file = bench.results.join(format!("{suite}.cases.jsonl"));
        fs::write(&file, self.0)?;
        bench.report(format_args!("`cargo xtask fit --add {}` stores these cases.", file.display()))
    }
}
