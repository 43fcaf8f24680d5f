//! How the time changes with the number of threads.

use super::Probe;
use super::range::Range;

/// Where nothing was measured, parallel work speeds up as this power of the threads, and at worst as that one.
const LIKELY_GAIN: f64 = 0.9;
const LEAST_GAIN: f64 = 0.5;
/// What a barrier costs more for each doubling of the threads that meet at it.
const BARRIER_SECONDS: f64 = 2e-6;
/// The ratio between the times of two runs may be off by this factor.
const RATIO_ERROR: f64 = 1.08;
/// Cores are wasted once doubling them saves less than this share of the time.
const LEAST_SAVING: f64 = 0.25;
/// The table goes up to this many times the most threads that were recorded.
const TABLE_REACH: u32 = 8;

#[derive(Debug, Clone)]
pub enum Scaling {
    /// From the parallelism of one run with `threads` threads. The times are its elapsed seconds.
    Amdahl { threads: f64, serial: f64, parallel: f64, barriers: f64 },
    /// The times at two or more numbers of threads, the fewest first.
    Measured(Vec<(f64, f64)>),
}

/// `serial + work / threads` through two points, kept from promising more than a perfect speed-up.
fn through([(few, slow), (many, fast)]: [(f64, f64); 2], threads: f64) -> f64 {
    if fast >= slow {
        // More threads only cost time, and go on doing so.
        return slow * (threads / few).powf((fast / slow).log(many / few));
    }
    let work = (slow - fast) / (few.recip() - many.recip());
    match fast - work / many {
        serial if serial >= 0.0 || (few..=many).contains(&threads) => serial + work / threads,
        _ if threads > many => fast * many / threads,
        _ => slow * few / threads,
    }
}

impl Scaling {
    /// `turn_seconds` is how long its threads work before they wait for each other, if they keep doing so.
    pub fn of_one(probe: &Probe, turn_seconds: Option<f64>) -> Option<Self> {
        let threads = Some(f64::from(probe.cores())).filter(|&threads| threads > 1.0)?;
        // A stretch with 2.5 of 4 threads busy is half serial, and half parallel.
        let levels = probe.manifest.concurrency.iter().filter(|level| level.threads > 1.0);
        let parallel: f64 = levels
            .map(|it| it.cpu_seconds / it.threads * ((it.threads - 1.0) / (threads - 1.0)).min(1.0))
            .sum();
        let serial = (probe.manifest.origin_seconds - parallel).max(0.0);
        let barriers = turn_seconds.map_or(0.0, |turn| parallel / turn.max(BARRIER_SECONDS));
        Some(Self::Amdahl { threads, serial, parallel, barriers })
    }

    /// The time with so many threads, on the scale of the times that it was made from.
    pub fn at(&self, wanted: u32) -> Range {
        let wanted = f64::from(wanted);
        match *self {
            Self::Amdahl { threads, serial, parallel, barriers } => {
                let meeting = barriers * BARRIER_SECONDS * (wanted / threads).log2().max(0.0);
                let time = |gain: f64| serial + parallel * (threads / wanted).powf(gain);
                Range::holding(time(LIKELY_GAIN) + meeting, [time(1.0), time(LEAST_GAIN) + meeting])
            }
            Self::Measured(ref points) => {
                let above =
                    points.partition_point(|point| point.0 < wanted).clamp(1, points.len() - 1);
                let (few, many) = (points[above - 1], points[above]);
                let is_near_many = wanted * wanted > few.0 * many.0;
                let extremes =
                    [RATIO_ERROR, RATIO_ERROR.recip()].map(|factor| match is_near_many {
                        true => through([(few.0, few.1 * factor), many], wanted),
                        false => through([few, (many.0, many.1 * factor)], wanted),
                    });
                // Beyond what was measured, the threads may start to want the same memory.
                let crowded = (wanted > many.0)
                    .then(|| through([few, many], many.0 * (wanted / many.0).powf(LEAST_GAIN)));
                Range::holding(through([few, many], wanted), extremes.into_iter().chain(crowded))
            }
        }
    }

    fn recorded(&self) -> Vec<u32> {
        match self {
            Self::Amdahl { threads, .. } => vec![*threads as u32],
            Self::Measured(points) => points.iter().map(|point| point.0 as u32).collect(),
        }
    }

    /// The numbers of threads worth showing: the powers of two, those recorded, and the one `wanted`.
    pub fn counts(&self, wanted: u32) -> Vec<u32> {
        let mut counts = self.recorded();
        let most = counts[counts.len() - 1].saturating_mul(TABLE_REACH).max(wanted);
        let powers = std::iter::successors(Some(1_u32), |count| count.checked_mul(2));
        counts.extend(powers.take_while(|&count| count <= most).chain([wanted]));
        counts.sort_unstable();
        counts.dedup();
        counts
    }

    /// The first of `counts` past which cores are wasted.
    pub fn most_useful(&self, counts: &[u32]) -> Option<u32> {
        let saving =
            |count: u32| 1.0 - self.at(count.saturating_mul(2)).value / self.at(count).value;
        counts.iter().copied().find(|&count| saving(count) < LEAST_SAVING)
    }
}

/// The peak memory with `wanted` threads, from the peaks at one or more numbers of them, the fewest first.
pub fn memory(points: &[(f64, f64)], wanted: u32) -> Range {
    let wanted = f64::from(wanted);
    if let [(threads, bytes)] = *points {
        // Each thread may hold all its data, or none of its own.
        return Range::holding(bytes, [bytes * wanted / threads]);
    }
    let above = points.partition_point(|point| point.0 < wanted).clamp(1, points.len() - 1);
    let (few, many) = (points[above - 1], points[above]);
    let each = ((many.1 - few.1) / (many.0 - few.0)).max(0.0);
    let line =
        (many.1.max(few.1) + each * (wanted - many.0)).max(few.1 * (wanted / few.0).min(1.0));
    let nearest = if wanted > many.0 { many.1 } else { few.1 };
    Range::holding(line, [nearest])
}
