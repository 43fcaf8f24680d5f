//! Cuts a run into intervals of elapsed time, each with its times and its basic-block vector.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::history::{History, whole_samples};
use super::sampling::Trigger;
use super::session::Session;
use super::suspension::Suspensions;
use super::usage::{Process, Times};
use super::{Error, Exit, Target, Tier};
use crate::model::{Block, BlockId, Interval};

/// How far the tree's account may exceed the kernel's through rounding alone.
const ROUNDING_SECONDS: f64 = 0.03;

/// At these ages of the run, in seconds, samples become so many times rarer than at first, and intervals longer.
const THINNING: [(f64, u32); 2] = [(2.0, 2), (6.0, 4)];
/// Polls grow rarer with the samples, up to this many times.
const SPARSEST_POLLS: u32 = 25;
const RARER_POLLS: u32 = 3;
const SPARSEST_SAMPLES: u32 = 100;

#[derive(Debug, Clone)]
pub struct Options {
    /// The length of the first intervals. Later ones are longer.
    pub interval: Duration,
    /// The share of its time that sampling may cost the program. A small one thins the samples, and lengthens the intervals.
    pub max_overhead: Option<f64>,
}

impl Default for Options {
    fn default() -> Self {
        Self { interval: Duration::from_millis(50), max_overhead: None }
    }
}

impl Options {
    /// How many times rarer than usual the samples of `tier` must be.
    fn sparseness(&self, tier: Tier) -> u32 {
        self.max_overhead.map_or(1.0, |limit| {
            (tier.overhead() / limit).ceil().clamp(1.0, SPARSEST_SAMPLES.into())
        }) as u32
    }
}

/// Everything seen of a run. Times are seconds, and the intervals' times add up to the totals.
#[derive(Debug, Clone)]
pub struct Observation {
    pub intervals: Vec<Interval>,
    pub blocks: Vec<Block>,
    pub elapsed: f64,
    pub user: f64,
    pub kernel: f64,
    pub delay: f64,
    /// No part of `elapsed`.
    pub suspended: f64,
    /// Of the whole tree; a page that its processes share counts once.
    pub peak_memory_bytes: u64,
    /// How many processes did a noticeable part of the work.
    pub processes: u32,
    pub tier: Tier,
}

/// Use it from one thread, the one that takes snapshots: the last tier uses ptrace too.
pub struct Observer<'a> {
    target: &'a Target,
    session: Session,
    first_length: Duration,
    sparseness: u32,
    polls_rarely: bool,
    /// The steps of [`THINNING`] that are still to come.
    thinning: &'static [(f64, u32)],
    history: History,
    suspensions: Suspensions,
    /// The open interval: its start, the tree's times then, and its samples.
    opened: Instant,
    times_at_opening: Times,
    weights: BTreeMap<BlockId, f64>,
}

impl<'a> Observer<'a> {
    /// Starts sampling on the best tier that works, or the one in `PROBE_TIER`, and lets a launched program start.
    pub fn attach(target: &'a Target, options: &Options) -> Result<Self, Error> {
        let mut trigger = Trigger::best();
        trigger.period *= u64::from(options.sparseness(Tier::Ring));
        let session = Session::start(target, &Tier::candidates()?, trigger)?;
        let tier = session.sampler.tier();
        let sparseness = options.sparseness(tier);
        Ok(Self {
            target,
            first_length: options.interval.max(tier.shortest_interval()),
            thinning: &THINNING,
            sparseness,
            polls_rarely: false,
            history: History::default(),
            suspensions: Suspensions::since(session.started),
            opened: session.started,
            times_at_opening: Times::default(),
            weights: BTreeMap::new(),
            session,
        })
    }

    pub fn poll_period(&self) -> Duration {
        let tier = self.session.sampler.tier();
        let sparsest = match tier {
            // Each poll is a sample.
            Tier::Ptrace => SPARSEST_SAMPLES,
            _ if self.session.sampler.is_quiet() => SPARSEST_POLLS,
            _ => 1,
        };
        // Tallies in the kernel overflow no ring.
        let is_rare = self.polls_rarely && tier == Tier::Ebpf;
        tier.poll_period() * (self.sparseness * if is_rare { RARER_POLLS } else { 1 }).min(sparsest)
    }

    /// Polls only about once in an interval, for a program that pays for each poll because it leaves no core free.
    pub(crate) fn poll_rarely(&mut self, rarely: bool) {
        self.polls_rarely = rarely;
    }

    /// Sleeps until it is time to [`poll`](Self::poll), or the program ends, but no longer than any `limit`.
    pub fn wait(&mut self, limit: Option<Duration>) -> Option<Exit> {
        let period = self.poll_period().min(limit.unwrap_or(Duration::MAX));
        let exit = self.target.wait(period);
        self.look_for_suspension(period);
        exit
    }

    /// How long the program has been suspended since the last [`wait`](Self::wait), or the last call.
    pub fn lately_suspended(&mut self) -> Duration {
        self.look_for_suspension(Duration::ZERO)
    }

    /// How long it has been suspended in all.
    pub(crate) fn suspended(&self) -> Duration {
        self.suspensions.total
    }

    fn look_for_suspension(&mut self, slept: Duration) -> Duration {
        let overslept = self.suspensions.overslept(slept, self.target);
        // Processes may have come and gone, if only the recorder was stopped.
        if overslept {
            self.gather(true);
        }
        self.suspensions.look(slept, overslept, &self.session.tree)
    }

    /// The clock of the run, which stands still while the program is suspended.
    fn now(&self) -> Instant {
        (self.target.now() - self.suspensions.total).max(self.opened)
    }

    /// Roughly the share of its time that sampling costs the program.
    pub fn overhead(&self) -> f64 {
        self.session.sampler.tier().overhead() / f64::from(self.sparseness)
    }

    /// Gathers samples, and returns the intervals that have closed. Their delay may yet grow.
    pub fn poll(&mut self) -> Result<Vec<Interval>, Error> {
        let length = self.first_length * self.sparseness * self.history.stretch();
        let closing = self.now() - self.opened >= length;
        self.gather(closing);
        if closing {
            self.thin();
        }
        Ok(closing.then(|| self.close()).into_iter().collect())
    }

    fn thin(&mut self) {
        let [(age, sparseness), later @ ..] = self.thinning else { return };
        if self.elapsed_seconds() >= *age {
            self.thinning = later;
            self.slow_down(sparseness / self.sparseness);
        }
    }

    /// Makes samples and polls `factor` times rarer, and intervals as much longer, if it can.
    pub fn slow_down(&mut self, factor: u32) {
        let Session { sampler, tree, .. } = &mut self.session;
        let possible = factor > 1 && self.sparseness * factor <= SPARSEST_SAMPLES;
        if possible && sampler.slow_down(tree, factor) {
            self.sparseness *= factor;
        }
    }

    fn gather(&mut self, thoroughly: bool) {
        let suspended = self.suspensions.total.as_secs_f64();
        for stretch in self.session.scan(thoroughly) {
            let stretch = stretch.start - suspended..stretch.end - suspended;
            // What goes to closed intervals is no part of the open one.
            self.times_at_opening.delay += self.history.add_delay(stretch);
        }
        for hit in self.session.sampler.poll(&self.session.tree, thoroughly) {
            *self.weights.entry(hit.block).or_default() += hit.samples;
        }
    }

    fn close(&mut self) -> Interval {
        let (now, times) = (self.now(), self.session.tree.times());
        let Times { user, kernel, delay } = times - self.times_at_opening;
        let interval = Interval {
            start: (self.opened - self.session.started).as_secs_f64(),
            elapsed: (now - self.opened).as_secs_f64(),
            user,
            kernel,
            delay,
            counts: whole_samples(&std::mem::take(&mut self.weights)),
        };
        (self.opened, self.times_at_opening) = (now, times);
        self.suspensions.parallelism = ((user + kernel) / interval.elapsed).max(1.0);
        self.session.tree.mark();
        self.history.push(interval.clone());
        interval
    }

    /// Indexed by [`BlockId`]. It only grows.
    pub fn blocks(&self) -> &[Block] {
        self.session.sampler.blocks()
    }

    pub fn processes(&self) -> Vec<Process> {
        self.session.tree.processes()
    }

    /// User and kernel time of the whole tree so far.
    pub fn cpu_seconds(&self) -> f64 {
        self.session.tree.cpu_seconds()
    }

    /// On the clock of [`Interval::start`].
    pub fn elapsed_seconds(&self) -> f64 {
        (self.now() - self.session.started).as_secs_f64()
    }

    /// Stops sampling. The program may have ended or not.
    pub fn finish(mut self) -> Observation {
        self.gather(true);
        self.close();
        let (tree, sampler) = (self.session.tree, self.session.sampler);
        let (mut times, mut peak_memory_bytes) = (tree.times(), tree.peak_memory_bytes());
        let mut intervals = self.history.into_intervals();
        if let Some(ending) = self.target.ending() {
            peak_memory_bytes = peak_memory_bytes.max(ending.peak_memory_bytes);
            // The kernel's account is exact, but leaves out children that nobody waited for.
            let exact = Times { user: ending.user_seconds, kernel: ending.kernel_seconds, ..times };
            if exact.cpu() >= times.cpu() - ROUNDING_SECONDS {
                rescale(&mut intervals, times, exact);
                times = exact;
            }
        }
        Observation {
            intervals,
            elapsed: (self.opened - self.session.started).as_secs_f64(),
            user: times.user,
            kernel: times.kernel,
            delay: times.delay,
            suspended: self.suspensions.total.as_secs_f64(),
            peak_memory_bytes,
            processes: tree.noticeable_processes(),
            tier: sampler.tier(),
            blocks: sampler.named_blocks(true),
        }
    }
}

/// Makes the intervals' user and kernel times, which add up to `counted`, add up to `exact`.
fn rescale(intervals: &mut [Interval], counted: Times, exact: Times) {
    let even_share = 1.0 / intervals.len() as f64;
    let share = |part: f64, whole: f64| if whole > 0.0 { part / whole } else { even_share };
    for interval in intervals {
        interval.user = exact.user * share(interval.user, counted.user);
        interval.kernel = exact.kernel * share(interval.kernel, counted.kernel);
    }
}
