//! Predictions between real CPU models, which are met one at a time.
//!
//! Each model has a folder in the checkout, with a [`set`] of probes recorded on it, and its checks of every set.
//! The suite adds what this model lacks, and reports all that the checkout holds.

mod set;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::evidence::Evidence;
use super::table::{Figures, Table, Unit};
use super::{Bench, stats};
use crate::workspace;
pub use set::Model;
use set::{Check, Origin};

const MOST_MEAN_ERROR: f64 = 0.06;

fn folders(root: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(root)?.map(|entry| Ok(entry?.path()));
    let mut folders = entries.collect::<Result<Vec<_>>>()?;
    folders.retain(|folder| folder.join(set::INDEX).exists());
    folders.sort();
    Ok(folders)
}

fn check_file(target: &Path, origin: &Origin) -> PathBuf {
    target.join(format!("from-{}.json", origin.model.id))
}

pub fn run(bench: &Bench) -> Result<()> {
    let (root, model) = (workspace::root().join("xtask/travel"), Model::here()?);
    let own = root.join(&model.id);
    if !own.join(set::INDEX).exists() {
        set::record(bench, model, &own).context("cannot record this model's set")?;
    }
    let origins = folders(&root)?
        .into_iter()
        .map(|folder| Ok((set::read(&folder.join(set::INDEX))?, folder)));
    let origins: Vec<(Origin, _)> = origins.collect::<Result<_>>()?;
    let mut evidence = Evidence::default();
    for (origin, folder) in &origins {
        set::write(&check_file(&own, origin), &set::check(bench, origin, folder, &mut evidence)?)?;
    }
    evidence.save(bench, "travel")?;
    bench.report(format_args!("Commit what has changed in {}.", own.display()))?;

    let mut pairs = Vec::new();
    for (origin, _) in &origins {
        for (target, folder) in &origins {
            let file = check_file(folder, origin);
            if file.exists() {
                pairs.push((origin, &target.model, Errors::of(origin, &set::read(&file)?)));
            }
        }
    }
    report(bench, &pairs)
}

fn report(bench: &Bench, pairs: &[(&Origin, &Model, Errors)]) -> Result<()> {
    let mut summary = Table::new(&[
        "origin",
        "target",
        "predicted",
        "mean error",
        "worst",
        "truth inside",
        "half-width",
        "sysbench",
        "best single factor",
    ]);
    for (origin, target, errors) in pairs {
        let (all, tried) = (errors.all(), errors.tried);
        let names =
            [origin.model.name.clone(), target.name.clone(), format!("{} of {tried}", all.len())];
        let shares = [
            stats::mean(&all),
            stats::max(&all),
            errors.inside as f64 / tried as f64,
            stats::median(&errors.half_widths),
            errors.sysbench,
            errors.single_factor,
        ];
        summary.row(names.into_iter().chain(shares.map(|share| Unit::Share.show(share))));
        let mut table = Table::new(&["program", "true ratio", "errors"]);
        for (name, ratio, errors) in &errors.programs {
            let errors =
                Vec::from_iter(errors.iter().map(|error| format!("{:+.1}", 100.0 * error)));
            table.row([name.clone(), Unit::Ratio.show(*ratio), errors.join(", ")]);
        }
        bench.report(format_args!("From {} to {}:\n\n{table}", origin.model.name, target.name))?;
    }
    // A model's check of its own set shows only how much its host drifts.
    let real = || {
        pairs.iter().filter(|(origin, target, _)| origin.model.id != target.id).map(|pair| &pair.2)
    };
    let mean = stats::mean(&Vec::from_iter(real().flat_map(Errors::all)));
    let sysbench = stats::mean(&Vec::from_iter(real().map(|errors| errors.sysbench)));
    let mut figures = Figures::default();
    figures.at_most("mean error between real CPU models", Unit::Share, mean, MOST_MEAN_ERROR);
    figures.at_most("… over that of sysbench", Unit::Ratio, mean / sysbench, 0.5);
    bench.report(summary)?;
    bench.report(figures)
}

/// Of one set on one target. Each truth is the mean of the plain runs there.
#[derive(Debug, Default)]
struct Errors {
    /// Each with its true ratio, and the error of each prediction.
    programs: Vec<(String, f64, Vec<f64>)>,
    tried: usize,
    inside: usize,
    half_widths: Vec<f64>,
    /// The baselines' mean errors.
    sysbench: f64,
    single_factor: f64,
}

impl Errors {
    fn of(origin: &Origin, check: &Check) -> Self {
        let mut errors = Self::default();
        for (name, there) in &origin.plain_seconds {
            let Some(here) = check.programs.get(name) else { continue };
            let (truth, mut own) = (stats::mean(&here.plain_seconds), Vec::new());
            for prediction in here.predictions.iter().flatten() {
                let [low, high] = prediction.interval_seconds;
                own.push(stats::error(prediction.predicted_seconds, truth));
                errors.inside += usize::from((low..=high).contains(&truth));
                errors.half_widths.push(prediction.half_width());
            }
            errors.tried += here.predictions.len();
            errors.programs.push((name.clone(), truth / stats::mean(there), own));
        }
        let ratios = Vec::from_iter(errors.programs.iter().map(|program| program.1));
        let error_of = |factor: f64| {
            stats::mean(&Vec::from_iter(
                ratios.iter().map(|&ratio| stats::error(factor, ratio).abs()),
            ))
        };
        errors.sysbench =
            error_of(stats::median(&origin.sysbench) / stats::median(&check.sysbench));
        // The least mean error is at one of the ratios themselves.
        errors.single_factor =
            stats::min(&Vec::from_iter(ratios.iter().map(|&ratio| error_of(ratio))));
        errors
    }

    fn all(&self) -> Vec<f64> {
        self.programs.iter().flat_map(|program| &program.2).map(|error| error.abs()).collect()
    }
}

#[test]
fn errors_and_baselines_match_values_worked_by_hand() {
    let prediction = serde_json::json!({ "Ok": {
        "predicted_seconds": 3.0, "interval_seconds": [2.5, 3.5], "origin_seconds": 1.0, "ratio": 3.0,
        "quality": 100.0, "warnings": [],
    }});
    let origin = serde_json::json!({
        "model": { "id": "a", "name": "A" }, "sysbench": [30.0], "plain_seconds": { "x": [1.0], "y": [1.0] },
    });
    let check = serde_json::json!({ "sysbench": [10.0], "programs": {
        "x": { "plain_seconds": [1.0, 3.0], "predictions": [prediction] },
        "y": { "plain_seconds": [3.0], "predictions": [prediction, { "Err": "failed" }] },
    }});
    let errors = Errors::of(
        &serde_json::from_value(origin).unwrap(),
        &serde_json::from_value(check).unwrap(),
    );
    assert_eq!((errors.all(), errors.tried, errors.inside), (vec![0.5, 0.0], 3, 1));
    assert_eq!(errors.sysbench, 0.25);
    assert!((errors.single_factor - 1.0 / 6.0).abs() < 1e-12);
}
