//! How a run's elapsed time divides among its hottest functions, phase by phase.

use std::collections::BTreeMap;

use crate::model::{Block, HotFunction, Interval, Place, Stretch};

const MOST_FUNCTIONS: usize = 96;
const LEAST_SHARE: f32 = 0.002;
const LONGEST_NAME: usize = 200;

/// The name, and the place of code that only borrows its name from a caller or a file.
type Identity<'a> = (&'a str, Option<(&'a str, u64)>);

fn identity(block: &Block) -> Identity<'_> {
    let file = block.file.rsplit('/').next().unwrap_or_default();
    let name = block.symbol.as_deref().unwrap_or(file);
    let borrowed = name == file || name.starts_with("under ");
    (name, (borrowed && file != Place::ANONYMOUS).then_some((file, block.function_offset)))
}

/// The phase of each of the intervals from which `timeline` was made.
fn labels(intervals: &[Interval], timeline: &[Stretch]) -> Vec<Option<usize>> {
    let (mut stretches, mut ends, mut start) = (timeline.iter(), 0.0, 0.0);
    let mut phase = None;
    let label = |interval: &Interval| {
        while ends < start + interval.elapsed / 2.0
            && let Some(stretch) = stretches.next()
        {
            (ends, phase) = (ends + stretch.seconds, stretch.phase);
        }
        start += interval.elapsed;
        phase
    };
    intervals.iter().map(label).collect()
}

/// The hottest first. Time in which several threads ran counts once, so that a serial function weighs what it delays the run by.
pub(crate) fn hot_functions(
    intervals: &[Interval],
    blocks: &[Block],
    timeline: &[Stretch],
) -> Vec<HotFunction> {
    let (mut seconds, mut total) = (BTreeMap::<_, BTreeMap<usize, f64>>::new(), 0.0);
    for (interval, phase) in intervals.iter().zip(labels(intervals, timeline)) {
        let Some(phase) = phase else { continue };
        let threads = ((interval.user + interval.kernel) / interval.elapsed).max(1.0);
        let samples: f64 = interval.counts.iter().map(|&(_, count)| f64::from(count)).sum();
        for &(block, count) in &interval.counts {
            let part = interval.user.max(0.0) / threads * f64::from(count) / samples;
            let function = seconds.entry(identity(&blocks[block.0 as usize])).or_default();
            *function.entry(phase).or_default() += part;
            total += part;
        }
    }
    let describe = |((name, place), phases): (Identity, BTreeMap<usize, f64>)| {
        let share = |(phase, part): (usize, f64)| (phase, (part / total) as f32);
        HotFunction {
            name: name.chars().take(LONGEST_NAME).collect(),
            place: place.map(|(file, offset)| (file.into(), offset)),
            shares: phases.into_iter().map(share).collect(),
        }
    };
    let share = |function: &HotFunction| function.shares.iter().map(|part| part.1).sum::<f32>();
    let mut functions: Vec<_> = seconds.into_iter().map(describe).collect();
    functions.retain(|function| share(function) >= LEAST_SHARE);
    functions.sort_by(|a, b| share(b).total_cmp(&share(a)));
    functions.truncate(MOST_FUNCTIONS);
    functions
}

#[test]
fn parallel_time_counts_once_and_borrowed_names_keep_their_place() {
    use crate::model::BlockId;

    let block = |symbol: &str, offset| Block {
        file: "/lib/a.so".into(),
        offset,
        function_offset: offset,
        symbol: Some(symbol.into()),
    };
    let interval = |user, block| Interval {
        elapsed: 1.0,
        user,
        counts: vec![(BlockId(block), 10)],
        ..Interval::default()
    };
    let stretch = |seconds, phase| Stretch { seconds, phase: Some(phase) };
    let found = hot_functions(
        &[interval(4.0, 0), interval(1.0, 1), interval(1.0, 1), interval(1.0, 1)],
        &[block("solve", 0), block("under main", 64)],
        &[stretch(2.0, 0), stretch(2.0, 1)],
    );
    let expected = [
        ("under main", Some(("a.so".into(), 64)), vec![(0, 0.25), (1, 0.5)]),
        ("solve", None, vec![(0, 0.25)]),
    ];
    assert_eq!(
        found,
        expected.map(|(name, place, shares)| HotFunction { name: name.into(), place, shares })
    );
}
