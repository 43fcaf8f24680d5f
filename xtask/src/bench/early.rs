//! The cheap rival to a probe: time only the program's first second.
//!
//! To find the same point of the work on two machines, it counts the reads, writes and page faults
//! that the program has made, which repeat from run to run.

use std::fs;
use std::time::Duration;

use super::job::Job;

const POLL: Duration = Duration::from_millis(4);
/// How much slower than the origin a machine may be and still be seen to reach the same point.
const MOST_SLOWDOWN: f64 = 6.0;

/// When the count of a program's activity changed, and to what.
pub struct Start {
    /// The first second, or the first tenth of a workload that has been scaled down.
    length: f64,
    changes: Vec<(f64, u64)>,
}

impl Start {
    pub fn of(job: &Job) -> Self {
        Self { length: job.scale.min(1.0), changes: Vec::new() }
    }

    /// Takes one sample, and says when to take the next.
    pub fn look(&mut self, pid: u32, seconds: f64) -> Option<Duration> {
        let count = activity(pid)?;
        if self.changes.last().is_none_or(|&(_, last)| count > last) {
            self.changes.push((seconds, count));
        }
        (seconds < self.length * MOST_SLOWDOWN).then_some(POLL)
    }

    /// How much longer this run took to do what `origin` did in its first second.
    pub fn ratio_to(&self, origin: &Self) -> Option<f64> {
        let &(origin_seconds, count) = origin.changes.iter().find(|c| c.0 >= origin.length)?;
        let &(seconds, _) = self.changes.iter().find(|change| change.1 >= count)?;
        Some(seconds / origin_seconds)
    }
}

fn activity(pid: u32) -> Option<u64> {
    /// Where minor faults stand in `/proc/PID/stat`, counting from the field after the name.
    const FAULTS_FIELD: usize = 7;
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let faults = stat.rsplit_once(')')?.1.split_whitespace().nth(FAULTS_FIELD)?;
    let io = fs::read_to_string(format!("/proc/{pid}/io")).ok()?;
    let calls = io.lines().filter(|line| line.starts_with("sysc"));
    let counts = calls.filter_map(|line| line.split_whitespace().last()).chain([faults]);
    counts.map(|count| count.parse::<u64>().ok()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ratio_is_between_the_times_to_the_same_count() {
        let origin = Start { length: 1.0, changes: vec![(0.5, 10), (1.25, 20), (2.0, 30)] };
        let target = Start { length: 1.0, changes: vec![(1.0, 10), (2.5, 21), (9.0, 30)] };
        assert_eq!(target.ratio_to(&origin), Some(2.0));
        assert_eq!(Start { length: 1.0, changes: vec![(1.0, 10)] }.ratio_to(&origin), None);
    }
}
