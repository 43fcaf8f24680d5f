//! What the head of a probe says of its run's resources.

use serde::Serialize;

use crate::image::Size;
use crate::model::{Manifest, RunFacts, Scope, mean_over_time};
use crate::predict::Prediction;
use crate::predict::text::{count, seconds};

/// A degree of parallelism counts if it lasts for this share of the run.
const LASTING: f64 = 0.05;
/// A mean of 2.2 threads that want a core is 2 threads and some noise.
const NOISE_THREADS: f64 = 0.25;

#[derive(Debug, Clone, Default)]
pub(crate) struct Probe {
    /// Its file, as the user named it.
    pub name: String,
    pub manifest: Manifest,
    /// `None` for an older probe.
    pub run: Option<RunFacts>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub(crate) struct Resources {
    pub peak_memory_bytes: u64,
    /// The most that were alive at once; unknown for an older probe.
    pub threads: Option<u32>,
    /// CPU time over elapsed time.
    pub cores_used: f64,
}

/// The limits on each process that `ulimit` sets.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct ProcessLimits {
    pub virtual_bytes: Option<u64>,
    pub data_bytes: Option<u64>,
    pub cpu_seconds: Option<u64>,
}

impl Probe {
    pub fn is_watched(&self) -> bool {
        self.manifest.scope == Scope::Watched
    }

    /// The mean number of cores in use while any was.
    pub fn parallelism(&self) -> f64 {
        mean_over_time(&self.manifest.concurrency, |level| level.threads).max(1.0)
    }

    /// How many cores the run had work for.
    pub fn cores(&self) -> u32 {
        let manifest = &self.manifest;
        let mut needed = LASTING * manifest.origin_seconds;
        let mut levels = manifest.concurrency.clone();
        levels.sort_by(|a, b| b.threads.total_cmp(&a.threads));
        let lasting = levels.iter().find(|level| {
            needed -= level.cpu_seconds / level.threads;
            needed <= 0.0
        });
        match lasting.map_or(1, |level| (level.threads - NOISE_THREADS).ceil() as u32) {
            // Threads that only take turns need one core.
            ..=1 => 1,
            wanted => {
                let busy = self.run.as_ref().map_or(0, |run| run.busy_threads);
                wanted.max(busy).min(manifest.origin.cores.max(1))
            }
        }
    }

    /// The peaks of its address space and of the memory that it had allocated, touched or not, if it was one process.
    pub fn reserved_bytes(&self) -> Option<[f64; 2]> {
        let run = self.run.as_ref().filter(|_| self.manifest.processes <= 1)?;
        (run.peak_data_bytes >= self.manifest.peak_memory_bytes)
            .then_some([run.peak_virtual_bytes as f64, run.peak_data_bytes as f64])
    }

    pub fn resources(&self) -> Resources {
        let split = self.manifest.time_split;
        Resources {
            peak_memory_bytes: self.manifest.peak_memory_bytes,
            threads: self.run.as_ref().map(|run| run.threads).filter(|&threads| threads > 0),
            cores_used: (split.user + split.kernel)
                / self.manifest.origin_seconds.max(f64::EPSILON),
        }
    }

    /// A warning for each of `limits` that the program would pass in a run of `elapsed` times the predicted one.
    pub fn beyond(
        &self,
        limits: ProcessLimits,
        prediction: &Prediction,
        elapsed: f64,
    ) -> Vec<String> {
        let (manifest, run) = (&self.manifest, self.run.as_ref());
        // An older probe knows only the resident memory, which a single process's address space holds.
        let resident = if manifest.processes <= 1 { manifest.peak_memory_bytes } else { 0 };
        let address_space = run.map_or(0, |run| run.peak_virtual_bytes).max(resident);
        let memory = [
            ("address space", address_space, limits.virtual_bytes, "-v"),
            ("data", run.map_or(0, |run| run.peak_data_bytes), limits.data_bytes, "-d"),
        ];
        let memory = memory.into_iter().filter_map(|(what, bytes, limit, flag)| {
            let limit = limit.filter(|&limit| bytes > limit)?;
            Some(format!(
                "the program's {what}, {}, does not fit in the {} that `ulimit {flag}` allows here: it would fail \
                 to get memory; raise that limit",
                Size(bytes),
                Size(limit)
            ))
        });
        let running = prediction.time_split.user + prediction.time_split.kernel;
        let cpu = elapsed * running * self.parallelism() / f64::from(manifest.processes.max(1));
        let time = limits.cpu_seconds.filter(|&limit| cpu > limit as f64).map(|limit| {
            format!(
                "the program's CPU time, {}, does not fit in the {limit} s that `ulimit -t` allows here: it would be \
                 killed; raise that limit",
                seconds(cpu)
            )
        });
        memory.chain(time).collect()
    }
}

impl std::fmt::Display for Resources {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "peak memory {}; ", Size(self.peak_memory_bytes))?;
        self.threads.iter().try_for_each(|&n| write!(f, "{}, ", count(n as usize, "thread")))?;
        write!(f, "{:.1} cores used", self.cores_used)
    }
}
