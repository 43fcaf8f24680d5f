//! What a probe knows of its run beyond the manifest: the input, the resources, the hot functions and the progress.

use serde::{Deserialize, Serialize};

use super::{Manifest, OriginFacts};

/// The head's key `run`. Older probes lack it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RunFacts {
    pub input: InputSize,
    /// The most threads that were alive at once, in all processes.
    pub threads: u32,
    /// How many of them shared the work.
    pub busy_threads: u32,
    /// The largest address space of any one process, which `ulimit -v` limits.
    pub peak_virtual_bytes: u64,
    /// The same for private writable memory, which `ulimit -d` limits.
    pub peak_data_bytes: u64,
    /// How many samples the functions' shares rest on.
    pub samples: u64,
    /// The hottest first.
    pub functions: Vec<HotFunction>,
    /// Only for a stretch of a longer run.
    pub watch: Option<Watch>,
    pub origin: Option<OriginFacts>,
}

/// Three measures of the problem's size.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct InputSize {
    /// The user's own, from `--input-size`.
    pub given: Option<f64>,
    /// The total size of the input files.
    pub file_bytes: u64,
    /// All that the program read, from pipes and temporary files too.
    pub read_bytes: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct HotFunction {
    pub name: String,
    /// The file's name and the offset in it, for code that has no symbol of its own.
    pub place: Option<(String, u64)>,
    /// Phases, each with the share of the run's elapsed time in user code that went to this function there.
    pub shares: Vec<(usize, f32)>,
}

/// Where a watched stretch lies in its job.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Watch {
    /// How long the job had run when the watch began.
    pub earlier_seconds: f64,
    /// The length of the watch, by the clock.
    pub seconds: f64,
    /// Bytes a second, over the second half of the watch.
    pub memory_growth: f64,
    pub progress: Option<Progress>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Progress {
    /// The share of the job that the user says was done when the watch ended.
    Stated(f64),
    /// Each time at which the job's log showed a new share, and that share.
    Log(Vec<[f64; 2]>),
    /// The same for the share of its input files that lay behind their offsets.
    Offsets(Vec<[f64; 2]>),
}

impl RunFacts {
    /// For a probe with only these of the windows, in their order.
    pub fn keeping(&self, windows: &[usize]) -> Self {
        Self { origin: self.origin.as_ref().map(|it| it.keeping(windows)), ..self.clone() }
    }

    /// Whether its numbers are numbers, its shares are shares, and its phases and windows are the manifest's.
    pub fn is_sound(&self, manifest: &Manifest) -> bool {
        let phases = manifest.phases.len();
        let amount = |number: f64| number.is_finite() && number >= 0.0;
        let share = |number: f64| (0.0..=1.0).contains(&number);
        let mut shares = self.functions.iter().flat_map(|function| &function.shares);
        let progress = |progress: &Progress| match progress {
            Progress::Stated(done) => share(*done) && *done > 0.0,
            Progress::Log(points) | Progress::Offsets(points) => {
                points.iter().all(|&[seconds, done]| amount(seconds) && share(done))
            }
        };
        let watch = |watch: &Watch| {
            [watch.earlier_seconds, watch.seconds, watch.memory_growth].into_iter().all(amount)
                && watch.seconds > 0.0
                && watch.progress.as_ref().is_none_or(progress)
        };
        self.input.given.is_none_or(|size| amount(size) && size > 0.0)
            && shares.all(|&(phase, part)| phase < phases && share(part.into()))
            && self.watch.as_ref().is_none_or(watch)
            && self.origin.as_ref().is_none_or(|origin| origin.is_sound(manifest.windows.len()))
    }
}
