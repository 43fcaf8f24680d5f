//! Works out how many cores the run wanted over time, from its stretches and their busiest threads.

use std::collections::BTreeMap;

use super::facts::Busiest;
use super::origin::{BusyStretch, LEVEL_STEP};
use crate::model::{Demand, WindowDemand};

/// Above this many threads, levels are told apart by their ratio.
const FINE_LEVELS: f64 = 4.0;
/// Threads queue for lack of cores, and not only as they wake, if they keep this share of them busy.
const FULL: f64 = 0.9;

pub struct Profile<'a> {
    pub stretches: &'a [BusyStretch],
    pub busiest: &'a [Busiest],
    pub cores: f64,
}

fn level(threads: f64) -> u32 {
    let scaled = threads.min(FINE_LEVELS) + (threads / FINE_LEVELS).log2().max(0.0);
    (scaled / LEVEL_STEP).round() as u32
}

impl Profile<'_> {
    fn busiest_in(&self, stretch: &BusyStretch) -> Option<&Busiest> {
        let middle = stretch.end - stretch.elapsed / 2.0;
        let index = self.busiest.partition_point(|busiest| busiest.end < middle);
        self.busiest.get(index).or(self.busiest.last())
    }

    /// How long the busiest thread of each stage ran in a stretch.
    ///
    /// Threads are looked at over other stretches. Where all of them together ran more there, as when a neighbour was away,
    /// each is scaled down to this one.
    fn stages_in(&self, stretch: &BusyStretch) -> Vec<(u32, f64)> {
        let Some(busiest) = self.busiest_in(stretch) else { return Vec::new() };
        let seconds = (stretch.seconds * stretch.running / busiest.total).min(stretch.elapsed);
        busiest.stages.iter().map(|&(stage, share)| (stage, share * seconds)).collect()
    }

    /// Threads that each run until a barrier leave the queue one by one, so its mean length is half of theirs.
    /// They also queue behind one that they would only have waited for, so no stretch can get shorter than its
    /// busiest thread.
    fn wanted_in(&self, stretch: &BusyStretch) -> f64 {
        let (&BusyStretch { running, mut wanted, .. }, busiest) =
            (stretch, self.busiest_in(stretch));
        if let Some(busiest) = busiest.filter(|_| running >= FULL * self.cores) {
            wanted = (2.0 * wanted - running).min(busiest.threads as f64).max(wanted);
        }
        let longest = self.stages_in(stretch).first().map(|it| it.1);
        let most = longest.map_or(f64::INFINITY, |it| stretch.seconds * running / it);
        wanted.min(most).max(running)
    }

    pub fn demand(&self) -> Vec<Demand> {
        let mut groups = BTreeMap::<_, (Demand, BTreeMap<u32, f64>)>::new();
        for stretch in self.stretches.iter().filter(|stretch| stretch.seconds > 0.0) {
            let (wanted, stages) = (self.wanted_in(stretch), self.stages_in(stretch));
            let leader = stages.first().map(|stage| stage.0).filter(|_| level(wanted) > level(1.0));
            let (sum, by_stage) =
                groups.entry((level(wanted), level(stretch.running), leader)).or_default();
            sum.seconds += stretch.seconds;
            sum.running += stretch.seconds * stretch.running;
            sum.wanted += stretch.seconds * wanted;
            for &(stage, seconds) in stages.iter().filter(|_| leader.is_some()) {
                *by_stage.entry(stage).or_default() += seconds;
            }
        }
        let mean = |(sum, by_stage): (Demand, BTreeMap<u32, f64>)| {
            let share = |(stage, seconds)| (stage, f64::min(seconds / sum.seconds, 1.0) as f32);
            Demand {
                seconds: sum.seconds,
                running: (sum.running / sum.seconds).max(1.0),
                wanted: (sum.wanted / sum.seconds).max(1.0),
                busiest: by_stage.into_iter().map(share).collect(),
            }
        };
        groups.into_values().map(mean).collect()
    }

    /// For a window of `stage` that was taken at this `elapsed` time.
    pub fn at(&self, elapsed: f64, stage: u32) -> WindowDemand {
        let index = self.stretches.partition_point(|stretch| stretch.end < elapsed);
        let stretch = self.stretches.get(index).or(self.stretches.last());
        let (running, wanted) = stretch.map_or((1.0, 1.0), |it| (it.running, self.wanted_in(it)));
        WindowDemand { running: running as f32, wanted: wanted as f32, stage: Some(stage) }
    }
}

#[test]
fn a_pipeline_on_one_core_wants_no_more_than_its_busiest_stage_allows() {
    let on_one_core =
        |end| BusyStretch { end, elapsed: 1.0, seconds: 1.0, running: 1.0, wanted: 2.0 };
    let busiest = [(1.0, [0.5, 0.5]), (2.0, [0.8, 0.2])].map(|(end, shares)| Busiest {
        end,
        stages: (0..).zip(shares).collect(),
        threads: 2,
        total: 1.0,
    });
    let profile =
        Profile { stretches: &[1.0, 2.0].map(on_one_core), busiest: &busiest, cores: 1.0 };
    assert_eq!(Vec::from_iter(profile.demand().iter().map(|it| it.wanted)), [1.25, 2.0]);
    assert_eq!(profile.demand()[0].busiest, [(0, 0.8), (1, 0.2)]);
    assert_eq!([0.5, 9.0].map(|elapsed| profile.at(elapsed, 0).wanted), [2.0, 1.25]);
}

#[test]
fn threads_that_run_to_a_barrier_one_after_another_want_a_core_each() {
    let wanted = |running, wanted, share, cores| {
        let stretches = &[BusyStretch { end: 1.0, elapsed: 1.0, seconds: 1.0, running, wanted }];
        let busiest = &[Busiest { end: 1.0, stages: vec![(0, share)], threads: 4, total: running }];
        Profile { stretches, busiest, cores }.demand()[0].wanted
    };
    assert_eq!([wanted(1.0, 1.5, 0.5, 1.0), wanted(1.0, 2.5, 0.25, 1.0)], [2.0, 4.0]);
    // Four processes at a time, which are too brief for any to be busiest for long.
    assert_eq!(wanted(1.0, 4.0, 0.05, 1.0), 4.0);
    // These hand over to each other, and these only wait for an idle core to wake.
    assert_eq!([wanted(1.0, 1.0, 0.5, 1.0), wanted(1.5, 1.75, 0.75, 2.0)], [1.0, 1.75]);
}

#[test]
fn workers_want_a_core_each_also_where_a_neighbour_has_just_taken_half_of_theirs() {
    let stretches =
        &[BusyStretch { end: 1.0, elapsed: 1.0, seconds: 0.5, running: 1.0, wanted: 2.0 }];
    let busiest = &[Busiest { end: 0.6, stages: vec![(0, 0.5)], threads: 2, total: 1.0 }];
    let demand = &Profile { stretches, busiest, cores: 1.0 }.demand()[0];
    assert_eq!((demand.wanted, &demand.busiest[..]), (2.0, &[(0, 0.5)][..]));
}
