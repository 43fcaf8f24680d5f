//! What crosses a slow link: with cuts against without, and in a second survey.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::hosts::{Host, Ranked, ranked};
use crate::bench::Bench;
use crate::bench::machine::Machine;
use crate::bench::table::{Figures, Unit};
use crate::shell;

const CUTS: u32 = 5;
const POLL: Duration = Duration::from_millis(100);
const SECOND_SURVEY_BYTES: f64 = 10e3;

struct Crossing {
    bytes: f64,
    result: Ranked,
    /// What a further survey sends that reuses the result, and one that measures again.
    again: [f64; 2],
}

pub fn measure(bench: &Bench, probe: &Path, figures: &mut Figures) -> Result<()> {
    let whole = cross(bench, probe, &[])?;
    let cuts = (1..=CUTS).map(|cut| whole.bytes * f64::from(cut) / f64::from(CUTS + 1));
    let cut = cross(bench, probe, &cuts.collect::<Vec<_>>())?;

    let same = !cut.result.partial && cut.result.quality == whole.result.quality;
    let [with, without] = [&cut, &whole].map(|crossing| {
        let Ranked { predicted_seconds, quality, .. } = crossing.result;
        format!("{} at quality {quality:.0}", Unit::Seconds.show(predicted_seconds))
    });
    figures.custom(
        "a link cut five times: the result",
        &with,
        &format!("as uncut: {without}"),
        Some(same),
    );
    let twice = cut.bytes / whole.bytes - 1.0;
    figures.at_most("a link cut five times: bytes sent twice", Unit::Share, twice, 0.1);
    figures.note("a first survey: sent", Unit::Megabytes, whole.bytes);
    for (how, bytes) in ["a second survey", "a second survey with --fresh"].iter().zip(whole.again)
    {
        figures.at_most(&format!("{how}: bytes sent"), Unit::Count, bytes, SECOND_SURVEY_BYTES);
    }
    Ok(())
}

/// Surveys a new host, and cuts the link when it has carried each of `cuts` bytes.
fn cross(bench: &Bench, probe: &Path, cuts: &[f64]) -> Result<Crossing> {
    let folder = tempfile::tempdir()?;
    let host = Host::start(folder.path(), Machine::Origin, None)?;
    host.shape(if bench.quick { "10mbit" } else { "1mbit" })?;
    let survey = || host.survey(bench, probe, "remote", &folder.path().join("history.db"));
    let mut surveying = survey().stdout(Stdio::piped()).spawn()?;
    for &bytes in cuts {
        while host.sent()? < bytes {
            ensure!(surveying.try_wait()?.is_none(), "the survey ended before the link was cut");
            std::thread::sleep(POLL);
        }
        host.cut()?;
    }
    let output: serde_json::Value = serde_json::from_slice(&surveying.wait_with_output()?.stdout)?;
    let result =
        ranked(&output)?.pop().with_context(|| output["probes"][0]["failed"].to_string())?;
    let bytes = host.sent()?;
    let sent_by = |flags: &[&str]| {
        let before = host.sent()?;
        shell::output(survey().args(flags))?;
        anyhow::Ok(host.sent()? - before)
    };
    Ok(Crossing { bytes, result, again: [sent_by(&[])?, sent_by(&["--fresh"])?] })
}
