//! What users can rely on, as facts about named things. The end-to-end tests include this file too.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};

pub const SEPARATOR: &str = " | ";

/// As text, each line is a name and then its facts.
#[derive(Default)]
pub struct Listing(BTreeMap<String, BTreeSet<String>>);

impl Listing {
    pub fn parse(text: &str) -> Self {
        let mut listing = Self::default();
        for mut cells in text.lines().map(|line| line.split(SEPARATOR)) {
            listing.add(cells.next().unwrap_or_default(), cells);
        }
        listing
    }

    pub fn add(&mut self, name: &str, facts: impl IntoIterator<Item = impl Into<String>>) {
        self.0.entry(name.into()).or_default().extend(facts.into_iter().map(Into::into));
    }

    /// One line for each name or fact of this listing that `current` lacks.
    pub fn lost_in(&self, current: &Self) -> Vec<String> {
        let mut lost = Vec::new();
        for (name, facts) in &self.0 {
            let Some(now) = current.0.get(name) else {
                lost.push(format!("{name} is gone"));
                continue;
            };
            lost.extend(facts.difference(now).map(|fact| format!("{name} has lost `{fact}`")));
        }
        lost
    }
}

impl fmt::Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|(name, facts)| {
            let cells: Vec<_> = [name].into_iter().chain(facts).map(String::as_str).collect();
            writeln!(f, "{}", cells.join(SEPARATOR))
        })
    }
}

/// Holds a folder for each release, named after its version.
pub fn releases_folder(checkout: &Path) -> PathBuf {
    checkout.join("tests/e2e/release/versions")
}

pub fn releases(checkout: &Path) -> std::io::Result<Vec<PathBuf>> {
    releases_folder(checkout).read_dir()?.map(|entry| Ok(entry?.path())).collect()
}
