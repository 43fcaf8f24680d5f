//! What a checkpoint reports of itself.

use std::fmt;

use serde::Serialize;

use crate::image::Size;
use crate::restart::job::Job;

/// How the pages that had not changed since the base were found.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Comparison {
    /// The image is not incremental.
    #[default]
    None,
    Hashes,
    SoftDirty,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Summary {
    pub processes: usize,
    pub threads: usize,
    /// The size of the image.
    pub bytes: u64,
    pub stored_pages: usize,
    /// The pages that are left to the base image.
    pub inherited_pages: usize,
    pub comparison: Comparison,
    pub pause_seconds: f64,
    pub seconds: f64,
}

impl Summary {
    pub(super) fn of(job: &Job, comparison: Comparison) -> Self {
        let threads = job.processes().map(|(_, process)| process.threads.len()).sum();
        Self { processes: job.processes().count(), threads, comparison, ..Self::default() }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let plural = if self.processes == 1 { "" } else { "es" };
        write!(f, "{} process{plural}, {}", self.processes, Size(self.bytes))?;
        if self.comparison != Comparison::None {
            write!(
                f,
                " ({} of {} pages changed)",
                self.stored_pages,
                self.stored_pages + self.inherited_pages
            )?;
        }
        write!(
            f,
            ", in {:.2} s; the job paused for {:.0} ms",
            self.seconds,
            self.pause_seconds * 1e3
        )
    }
}
