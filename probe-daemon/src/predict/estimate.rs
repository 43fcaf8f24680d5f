//! The estimate: the origin's time, changed by one term after another.

use super::cores::{Cores, Terms};
use super::evidence::Evidence;
use super::kernel::KernelTime;
use super::waiting::Waiting;
use super::{Case, Causes, PredictedSplit};

const IDLE: Terms = Terms { cores: true, sharing: true, load: false, pool_grows: false };

pub struct Estimate<'a> {
    /// Elapsed seconds in which some thread wants a core: at the origin, and on the target.
    pub origin_busy: f64,
    pub busy: f64,
    /// `R`: user time on the target per second of user time at the origin.
    pub speed: f64,
    /// The shares of the CPU time on the target.
    pub kernel_share: f64,
    pub unpriced_kernel_share: f64,
    pub waiting: Waiting,
    pub cores: Cores<'a>,
    /// The seconds that barriers would add to `busy` if all the threads met at them.
    pub at_barriers: f64,
    /// The share of that which `busy` holds.
    pub meeting: f64,
    /// The whole time at the origin, and then after the core, the kernel, the cores, sharing, the disk and the load.
    pub steps: [f64; 7],
    /// Of the busy time on the target, the part that it would take with no fewer cores than the origin, all idle.
    running: f64,
    /// The time if the program starts a thread for each core.
    pub with_larger_pool: f64,
}

impl<'a> Estimate<'a> {
    pub fn new(case: &'a Case, evidence: &Evidence) -> Self {
        let (manifest, origin_waiting) = (&case.manifest, Waiting::at_origin(case).seconds());
        let (split, origin_busy) = (manifest.time_split, manifest.origin_seconds - origin_waiting);
        let speed = evidence.weighted(|window| window.ratio);
        let kernel = KernelTime::new(case, evidence, speed);
        let cpu = (split.user * speed + kernel.seconds).max(f64::MIN_POSITIVE);
        let cpu_ratio =
            if kernel.seconds > 0.0 { cpu / (split.user + split.kernel) } else { speed };

        let cores = Cores::new(case, evidence);
        let busy_with = |terms| origin_busy * cpu_ratio * cores.factor(terms);
        let (as_at_origin, idle) = (busy_with(Terms::default()), busy_with(IDLE));
        let on_these_cores = busy_with(Terms { sharing: false, ..IDLE });
        let loaded = busy_with(Terms { load: true, ..IDLE });

        // Threads that meet at barriers all wait for the one that has no core. MPI ranks meet where no window sees it.
        let crowded = cores.crowded_share();
        let at_barriers = loaded * case.measurement.lockstep * crowded;
        let seen = evidence.weighted(|window| u8::from(window.in_lockstep).into());
        let has_ranks = case.origin.as_ref().is_some_and(|origin| origin.ranks.is_some());
        let meeting = if has_ranks { 1.0 } else { (seen / crowded.max(f64::EPSILON)).min(1.0) };
        let busy = loaded + meeting * at_barriers;

        let waiting = Waiting::on_target(case, idle);
        let with_larger_pool = busy_with(Terms { pool_grows: true, ..IDLE });
        Self {
            origin_busy,
            busy,
            speed,
            kernel_share: kernel.seconds / cpu,
            unpriced_kernel_share: kernel.unpriced / cpu,
            waiting,
            at_barriers,
            meeting,
            steps: [
                manifest.origin_seconds,
                as_at_origin * speed / cpu_ratio + origin_waiting,
                as_at_origin + origin_waiting,
                on_these_cores + origin_waiting,
                idle + origin_waiting,
                idle + waiting.seconds(),
                busy + waiting.seconds(),
            ],
            running: idle / (on_these_cores / as_at_origin).max(1.0),
            with_larger_pool: busy * (with_larger_pool / idle).min(1.0) + waiting.seconds(),
            cores,
        }
    }

    pub fn seconds(&self) -> f64 {
        self.busy + self.waiting.seconds()
    }

    pub fn causes(&self) -> Causes {
        let [core, kernel, cores, sharing, disk, load] =
            std::array::from_fn(|term| self.steps[term + 1] - self.steps[term]);
        Causes { core, cores, sharing, kernel, disk, load }
    }

    pub fn split(&self) -> PredictedSplit {
        PredictedSplit {
            user: self.running * (1.0 - self.kernel_share),
            kernel: self.running * self.kernel_share,
            waiting: self.waiting.seconds(),
            contention: self.busy - self.running,
        }
    }
}
