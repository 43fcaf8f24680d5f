//! Writes a command's result files: all of them, or none.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::phases::Outputs;
use crate::files::PendingFile;
use crate::phases::simpoint::{Point, Selection};

/// Files with their contents, not yet written.
#[derive(Default)]
pub struct Batch(Vec<(PathBuf, String)>);

impl Batch {
    pub fn of(path: &Path, text: String) -> Self {
        Self(vec![(path.into(), text)])
    }

    /// Adds the files that the user asked for, with `suffix` on their names.
    pub fn add(&mut self, outputs: &Outputs, selection: &Selection, suffix: &str) {
        self.add_points(outputs, &selection.phases, suffix);
        if outputs.coverage < 1.0 {
            let suffix = format!(".lpt{}{suffix}", outputs.coverage);
            self.add_points(outputs, &selection.covering(outputs.coverage), &suffix);
        }
        self.add_file(&outputs.labels, suffix, || selection.labels_file());
    }

    fn add_points(&mut self, outputs: &Outputs, points: &[Point], suffix: &str) {
        self.add_file(&outputs.simpoints, suffix, || Point::simpoints_file(points));
        self.add_file(&outputs.weights, suffix, || Point::weights_file(points));
    }

    fn add_file(&mut self, path: &Option<PathBuf>, suffix: &str, text: impl FnOnce() -> String) {
        if let Some(path) = path {
            let mut name = path.clone().into_os_string();
            name.push(suffix);
            self.0.push((name.into(), text()));
        }
    }

    /// Refuses to write over one of `inputs`, or twice to one file.
    pub fn write(self, inputs: &[&Path]) -> Result<()> {
        let mut taken: Vec<_> = inputs.iter().filter_map(|path| identity(path)).collect();
        let mut pending = Vec::new();
        for (path, text) in &self.0 {
            if let Some(identity) = identity(path) {
                ensure!(
                    !taken.contains(&identity),
                    "{} is named twice, so writing it would lose data; choose another path",
                    path.display()
                );
                taken.push(identity);
            }
            let mut file = PendingFile::create(path)?;
            file.write_all(text.as_bytes())?;
            pending.push(file);
        }
        Ok(pending.into_iter().try_for_each(PendingFile::commit)?)
    }
}

/// A path's one spelling. Devices and pipes, which lose nothing by being written, have none.
fn identity(path: &Path) -> Option<PathBuf> {
    match path.metadata() {
        Ok(existing) if !existing.is_file() => None,
        Ok(_) => path.canonicalize().ok(),
        Err(_) => {
            let absolute = std::path::absolute(path).ok()?;
            Some(absolute.parent()?.canonicalize().ok()?.join(absolute.file_name()?))
        }
    }
}
