//! The cheap rival to a probe: time only the program's first second.
//!
//! To find the same point of the work on two machines, it goes by the bytes that the program has
//! read and written, or where those stand still, by its page faults. Both repeat from run to run.

use std::fs;
use std::time::Duration;

use super::job::Job;

const POLL: Duration = Duration::from_millis(4);
/// How much slower than the origin a machine may be and still be seen to reach the same point.
const MOST_SLOWDOWN: f64 = 6.0;

/// When a counter rose, and to what.
type Rises = Vec<(f64, u64)>;

/// How a run began.
#[derive(Clone)]
pub struct Start {
    /// The first second, or the first tenth of a workload that has been scaled down.
    length: f64,
    /// Bytes, then faults.
    counters: [Rises; 2],
}

impl Start {
    pub fn of(job: &Job) -> Self {
        Self { length: job.scale.min(1.0), counters: Default::default() }
    }

    /// Takes one sample, and says when to take the next.
    pub fn look(&mut self, pid: u32, seconds: f64) -> Option<Duration> {
        for (rises, count) in self.counters.iter_mut().zip([bytes(pid)?, faults(pid)?]) {
            if rises.last().is_none_or(|&(_, last)| count > last) {
                rises.push((seconds, count));
            }
        }
        (seconds < self.length * MOST_SLOWDOWN).then_some(POLL)
    }

    /// How much longer this run took to do what `origin` did in its first second.
    pub fn ratio_to(&self, origin: &Self) -> Option<f64> {
        let soon_after = origin.length..2.0 * origin.length;
        self.counters.iter().zip(&origin.counters).find_map(|(here, there)| {
            let (origin_seconds, count) = there.iter().find(|rise| soon_after.contains(&rise.0))?;
            let (seconds, _) = here.iter().find(|rise| rise.1 >= *count)?;
            Some(seconds / origin_seconds)
        })
    }
}

fn bytes(pid: u32) -> Option<u64> {
    let io = fs::read_to_string(format!("/proc/{pid}/io")).ok()?;
    let counts = io.lines().filter_map(|line| line.split_once("char: "));
    counts.map(|(_, count)| count.parse::<u64>().ok()).sum()
}

fn faults(pid: u32) -> Option<u64> {
    /// Where minor faults stand, counting from the field after the name.
    const FIELD: usize = 7;
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(')')?.1.split_whitespace().nth(FIELD)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ratio_is_between_the_times_to_the_same_count() {
        let start = |faults| Start { length: 1.0, counters: [vec![(0.1, 7)], faults] };
        let origin = start(vec![(0.5, 10), (1.25, 20), (2.0, 30)]);
        assert_eq!(start(vec![(1.0, 10), (2.5, 21), (9.0, 30)]).ratio_to(&origin), Some(2.0));
        assert_eq!(start(vec![(1.0, 10)]).ratio_to(&origin), None);
    }
}
