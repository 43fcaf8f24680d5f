//! `cargo xtask fit`: fits the model's constants to the stored cases, and scores them on cases that were left out.
//!
//! It is a package of its own because it links the library, which the other tasks need not build.

mod score;
mod search;
mod store;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Parser;
use probe_daemon::files::PendingFile;
use probe_daemon::predict::Constants;
use search::Grid;
use store::Stored;

const FITTED: &str = "../../probe-daemon/src/predict/fitted.json";

/// Fit the model's constants to the stored cases, and report the errors with each host and each workload left out
#[derive(Parser)]
#[command(bin_name = "cargo xtask fit")]
struct Options {
    /// First store the cases of these SUITE.cases.jsonl files, which the bench leaves in its results folder
    #[arg(long, value_name = "FILE", num_args = 1..)]
    add: Vec<PathBuf>,
    /// Make the constants those that Probe is built with
    #[arg(long)]
    write: bool,
}

fn main() -> Result<()> {
    let options = Options::parse();
    options.add.iter().try_for_each(|file| store::add(file))?;
    let cases = store::load()?;
    let grid = Grid::new(&cases);
    let constants = serde_json::to_string_pretty(&grid.fit(|_| true))? + "\n";
    println!("Fitted to all {} cases:\n\n```json\n{constants}```", cases.len());

    let group = |stored: &Stored| format!("{}, {}", stored.host, stored.machine);
    println!("\nWith the constants that Probe is built with:\n");
    println!("{}", score::table(&cases, group, |_| Constants::fitted()));
    type Key = fn(&Stored) -> &str;
    let keys: [(_, Key); 2] = [("host", |it| &it.host), ("workload", |it| &it.workload)];
    for (name, key) in keys {
        let values = BTreeSet::from_iter(cases.iter().map(key));
        let without = values.into_iter().map(|value| (value, grid.fit(|it| key(it) != value)));
        let without = BTreeMap::from_iter(without);
        println!("\nEach case with its own {name} left out of the fit:\n");
        println!("{}", score::table(&cases, group, |stored| &without[key(stored)]));
    }
    if options.write {
        let mut file = PendingFile::create(&Path::new(env!("CARGO_MANIFEST_DIR")).join(FITTED))?;
        file.write_all(constants.as_bytes())?;
        file.commit()?;
    }
    Ok(())
}

#[test]
fn the_intervals_hold_nine_in_ten_of_the_stored_truths() {
    let (cases, constants) = (store::load().unwrap(), Constants::fitted());
    let held = cases.iter().flat_map(|stored| {
        let interval = stored.case.errors(constants).ok().map(|model| model.interval(constants));
        let holds = move |truth: &f64| Some((interval?[0]..=interval?[1]).contains(truth));
        stored.true_seconds.iter().filter_map(holds)
    });
    let (inside, outside): (Vec<_>, Vec<_>) = held.partition(|&holds| holds);
    assert!(
        !inside.is_empty() && inside.len() >= 9 * outside.len(),
        "{} lie outside",
        outside.len()
    );
}
