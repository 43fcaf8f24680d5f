//! What a probe knows of how its run used the origin: the cores, the kernel and the disks.

use serde::{Deserialize, Serialize};

use super::{ByKernelWork, KernelTrials, Repeat, Timings};

/// Lists by window are in the manifest's order.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct OriginFacts {
    pub timings: Timings,
    /// The sharing detector's readings on the program's own core, evenly spread over the time in which one thread ran.
    pub readings: Vec<f32>,
    /// The cores that the program could use, given its affinity and its quota.
    pub cores: f64,
    /// How many threads shared the work.
    pub busy_threads: u32,
    pub demand: Vec<Demand>,
    pub windows: Vec<WindowDemand>,
    pub kernel_counts: ByKernelWork,
    pub kernel_prices: ByKernelWork,
    pub kernel_trials: KernelTrials,
    pub waits: Waits,
    pub traffic: Traffic,
    pub uses_gpu: bool,
    pub ranks: Option<Ranks>,
}

/// The stretches of the run that wanted about as many cores, and had the same stage as their busiest.
/// A stage is all the processes of one name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Demand {
    /// Elapsed time in which some thread wanted a core.
    pub seconds: f64,
    /// How many threads ran, on average, and how many could have with cores to spare.
    pub running: f64,
    pub wanted: f64,
    /// Stages, each with the share of `seconds` for which its busiest thread ran.
    pub busiest: Vec<(u32, f32)>,
}

/// The same for the moment at which a window was taken.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct WindowDemand {
    pub running: f32,
    pub wanted: f32,
    pub stage: Option<u32>,
}

/// The shares of the waiting time. The rest went to networks, pipes and other programs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Waits {
    pub sleep: f64,
    pub storage: f64,
}

/// What went to storage, and what came from there rather than from the page cache.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Traffic {
    pub read_bytes: u64,
    pub written_bytes: u64,
    /// About how often the program waited for its writes. It is 0 if it was never seen to.
    pub syncs: u64,
}

/// Of an MPI job.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ranks {
    pub all: u32,
    pub on_this_machine: u32,
}

impl OriginFacts {
    /// With only these windows, in their order.
    pub fn keeping(&self, windows: &[usize]) -> Self {
        fn pick<T: Clone>(all: &[T], windows: &[usize]) -> Vec<T> {
            windows.iter().filter_map(|&window| all.get(window).cloned()).collect()
        }
        let timings = Timings { windows: pick(&self.timings.windows, windows), ..self.timings };
        Self { timings, windows: pick(&self.windows, windows), ..self.clone() }
    }

    /// Whether its timings show what its threads lost by taking turns on a core, or they seldom had to.
    pub fn knows_cost_of_turns(&self) -> bool {
        let took_turns = |repeat: &Repeat| f64::from(repeat.copies) > self.cores.ceil();
        let queued = self.windows.iter().filter(|window| window.wanted - window.running >= 0.5);
        self.timings.windows.iter().flatten().any(took_turns)
            || 2 * queued.count() < self.windows.len()
    }

    /// Whether its numbers are possible, and it describes so many windows.
    pub fn is_sound(&self, windows: usize) -> bool {
        let amount = |number: f64| number.is_finite() && number >= 0.0;
        let threads = |number: f64| (1.0..=1e6).contains(&number);
        let is_sound = |demand: &Demand| {
            amount(demand.seconds)
                && [demand.running, demand.wanted].into_iter().all(threads)
                && demand.busiest.iter().all(|&(_, share)| (0.0..=1.0).contains(&share))
        };
        let Waits { sleep, storage } = self.waits;
        [self.timings.windows.len(), self.windows.len()] == [windows; 2]
            && self.timings.is_sound()
            && self.kernel_trials.values().flatten().all(Repeat::is_sound)
            && self.readings.iter().all(|&reading| amount(reading.into()))
            && amount(self.cores)
            && self.cores > 0.0
            && self.demand.iter().all(is_sound)
            && (self.windows.iter())
                .all(|it| threads(it.running.into()) && threads(it.wanted.into()))
            && self.kernel_counts.values().chain(self.kernel_prices.values()).all(|&it| amount(it))
            && [sleep, storage, 1.001 - sleep - storage].into_iter().all(amount)
    }
}
