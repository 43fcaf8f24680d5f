//! How the run's busy time changes with the cores that it gets, and with what else runs on them.

use std::collections::HashMap;

use super::Case;
use super::evidence::Evidence;
use super::sharing::Sharing;
use crate::model::{Contention, Demand};

/// A stretch that kept this share of the origin's cores busy may have had a thread for each.
const SATURATED: f64 = 0.8;
/// Threads that lose less than this share to other programs lose less at barriers too.
const CROWDED: f64 = 0.25;

/// The terms to apply. Without any, the busy time is the origin's.
#[derive(Debug, Clone, Copy, Default)]
pub struct Terms {
    pub cores: bool,
    pub sharing: bool,
    pub load: bool,
    /// The program starts a thread for each core.
    pub pool_grows: bool,
}

pub struct Cores<'a> {
    /// Their seconds sum to 1.
    demand: Vec<Demand>,
    origin: f64,
    /// What all the copies have together, and what each can count on.
    pub target: f64,
    pub for_each_copy: f64,
    copies: f64,
    /// Each stage's ratio over the whole run's.
    stages: HashMap<u32, f64>,
    sharing: [Option<Sharing>; 2],
    contention: &'a [Contention],
}

impl<'a> Cores<'a> {
    pub fn new(case: &'a Case, evidence: &Evidence) -> Self {
        let manifest = &case.manifest;
        let of_levels = manifest.concurrency.iter().map(|level| {
            let threads = level.threads.max(1.0);
            let seconds = level.cpu_seconds / level.threads;
            Demand { seconds, running: threads, wanted: threads, busiest: Vec::new() }
        });
        let mut demand = case.origin.as_ref().map_or(of_levels.collect(), |it| it.demand.clone());
        let total: f64 = demand.iter().map(|level| level.seconds).sum();
        if total > 0.0 {
            demand.iter_mut().for_each(|level| level.seconds /= total);
        } else {
            demand = vec![Demand { seconds: 1.0, running: 1.0, wanted: 1.0, busiest: Vec::new() }];
        }
        let origin = case.origin.as_ref().map_or(manifest.origin.cores.into(), |it| it.cores);
        // Without the target's facts, its contention says all that is known of its cores.
        let target = case.target.as_ref().map_or(f64::INFINITY, |target| target.cores);
        let copies = f64::from(case.copies());
        let busy_share = (1.0 - manifest.time_split.waiting / manifest.origin_seconds).max(0.0);
        Self {
            origin: demand.iter().map(|level| level.running).fold(origin, f64::max),
            demand,
            target,
            for_each_copy: target / (1.0 + (copies - 1.0) * busy_share),
            copies,
            stages: evidence.stage_ratios(case),
            sharing: evidence.sharing,
            contention: &case.measurement.contention,
        }
    }

    /// The mean of a figure over the origin's busy time.
    fn mean(&self, figure: impl Fn(&Demand) -> f64) -> f64 {
        self.demand.iter().map(|level| level.seconds * figure(level)).sum()
    }

    fn is_saturated(&self, level: &Demand) -> bool {
        self.origin > 1.0 && level.running >= SATURATED * self.origin
    }

    /// The share of the busy time in which the program used all of the origin's cores.
    pub fn saturated_share(&self) -> f64 {
        self.mean(|level| u8::from(self.is_saturated(level)).into())
    }

    /// The share of it in which several threads would have to share a core on the target.
    pub fn short_share(&self) -> f64 {
        let is_short = |it: &Demand| it.wanted.round() > self.for_each_copy.ceil();
        self.mean(|level| u8::from(is_short(level)).into())
    }

    /// The most threads, of all copies, that would run at once on the target for a good part of the time.
    pub fn busy_cores(&self) -> f64 {
        self.mean(|level| self.parallelism(level, self.for_each_copy, false)) * self.copies
    }

    /// How many threads run at once on so many cores.
    fn parallelism(&self, level: &Demand, cores: f64, pool_grows: bool) -> f64 {
        if cores <= self.origin {
            return level.running.min(cores);
        }
        let on_all = level.running * cores / self.origin;
        if pool_grows && self.is_saturated(level) {
            on_all
        } else {
            level.wanted.max(level.running).min(on_all)
        }
    }

    /// A stretch lasts as long as its slowest stage, to the extent that a thread of that stage is always busy.
    fn by_slowest_stage(&self, level: &Demand, parallelism: f64) -> f64 {
        let longest = |ratio: &dyn Fn(u32) -> f64| {
            let times = level.busiest.iter().map(|&(stage, share)| f64::from(share) * ratio(stage));
            times.fold(f64::MIN_POSITIVE, f64::max)
        };
        let there = longest(&|_| 1.0);
        let here = longest(&|stage| self.stages.get(&stage).copied().unwrap_or(1.0));
        1.0 + (there * parallelism / level.running).min(1.0) * (here / there - 1.0)
    }

    /// What threads lose to each other on the target, where `parallelism` of them run at once, over what they lost at the origin.
    fn sharing(&self, level: &Demand, parallelism: f64) -> f64 {
        let [origin, target] = self.sharing;
        let there = if origin.is_some() { level.wanted } else { level.running };
        let here = level.wanted.max(parallelism) * self.copies;
        let slowdown = |end: Option<Sharing>, threads| end.map_or(1.0, |it| it.slowdown(threads));
        // An origin that was not tried is taken to lose what the target does.
        slowdown(target, here) / slowdown(origin.or(target), there)
    }

    /// What other programs make of the time of so many threads, and its standard error as a share of it.
    fn load(&self, level: &Demand) -> (f64, f64) {
        let threads = level.wanted * self.copies;
        let unloaded = |point: &Contention| (f64::from(point.threads) / self.target).max(1.0);
        let usable = || self.contention.iter().filter(|point| point.factor.is_finite());
        let below = usable().rfind(|point| f64::from(point.threads) <= threads);
        let above = usable().find(|point| f64::from(point.threads) >= threads);
        let (Some(below), Some(above)) = (below.or(above), above.or(below)) else {
            return (1.0, 0.0);
        };
        let span = f64::from(above.threads) - f64::from(below.threads);
        let along = if span > 0.0 { (threads - f64::from(below.threads)) / span } else { 0.0 };
        let between = |of: &dyn Fn(&Contention) -> f64| of(below) + (of(above) - of(below)) * along;
        // A thread cannot use more CPU time than elapses: a factor under 1 is the clocks' noise.
        (between(&|it| it.factor / unloaded(it)).max(1.0), between(&|it| it.error).max(0.0))
    }

    pub fn load_error(&self) -> f64 {
        self.mean(|level| self.load(level).1)
    }

    /// The share of the busy time in which several threads lose time to other programs.
    pub fn crowded_share(&self) -> f64 {
        self.mean(|it| (it.wanted - 1.0).min(1.0) * ((self.load(it).0 - 1.0) / CROWDED).min(1.0))
    }

    /// The busy time over the origin's, on cores as fast as the origin's on average.
    pub fn factor(&self, terms: Terms) -> f64 {
        let cores = if terms.cores { self.for_each_copy } else { self.origin };
        self.mean(|level| {
            let parallelism = self.parallelism(level, cores, terms.pool_grows);
            let longest_path =
                level.running / parallelism * self.by_slowest_stage(level, parallelism);
            longest_path.max(level.running / cores)
                * if terms.sharing { self.sharing(level, parallelism) } else { 1.0 }
                * if terms.load { self.load(level).0 } else { 1.0 }
        })
    }
}
