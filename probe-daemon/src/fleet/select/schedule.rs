//! When a master/worker job ends on given nodes, if each worker asks for a task whenever it is free.
//!
//! A worker's cycle is a round trip, its task's bytes over the cluster's link, and the work. A link carries
//! one task at a time. Every worker repeats its cycle, so the cost does not grow with the number of tasks.

/// Halvings that narrow any bracket to the precision of an `f64`.
const BISECTIONS: usize = 48;

/// A node, as the schedule sees it. Times are seconds per task.
#[derive(Debug, Clone, Copy)]
pub struct Worker {
    /// Workers with the same number share a link.
    pub link: usize,
    pub slots: u64,
    pub compute: f64,
    pub transfer: f64,
    pub round_trip: f64,
}

impl Worker {
    pub fn cycle(&self) -> f64 {
        self.round_trip + self.transfer + self.compute
    }

    /// The share of its link that it takes when each task waits `queueing` for the link.
    pub fn load(&self, queueing: f64) -> f64 {
        self.slots as f64 * self.transfer / (self.cycle() + queueing)
    }
}

pub struct Schedule {
    /// Each worker's number of tasks.
    pub shares: Vec<u64>,
    /// When each worker ends its last task; 0 for one that gets none.
    pub ends: Vec<f64>,
    /// When the last task is handed out.
    pub last_request: f64,
    pub finish: f64,
    /// The finish time if the workers that get tasks computed without a pause and ended together.
    pub best_possible: f64,
}

impl Schedule {
    pub fn efficiency(&self) -> f64 {
        (self.best_possible / self.finish).min(1.0)
    }
}

/// A node's slots ask for tasks at 0, at `first_end`, and every `period` from then on.
struct RequestTimes {
    slots: u64,
    first_end: f64,
    period: f64,
}

impl RequestTimes {
    /// The tasks asked for before `time`.
    fn requests(&self, time: f64) -> u64 {
        let rounds = match time - self.first_end {
            _ if time <= 0.0 => 0,
            since if since <= 0.0 => 1,
            since => ((since / self.period) as u64).saturating_add(2),
        };
        rounds.saturating_mul(self.slots)
    }

    fn end(&self, tasks: u64) -> f64 {
        match tasks.div_ceil(self.slots) {
            0 => 0.0,
            rounds => self.first_end + (rounds - 1) as f64 * self.period,
        }
    }
}

/// Hands `tasks` to `workers`. Of those that ask at the same moment, the earlier in the list is served first.
pub fn schedule(workers: &[Worker], tasks: u64) -> Schedule {
    let request_times = request_times(workers, tasks);
    let requests =
        |time| request_times.iter().map(|r| r.requests(time)).fold(0, u64::saturating_add);
    let alone = request_times.iter().map(|r| r.end(tasks)).fold(f64::INFINITY, f64::min);
    let rate: f64 = request_times.iter().map(|r| r.slots as f64 / r.period).sum();
    let latest_start = request_times.iter().map(|r| r.first_end).fold(0.0, f64::max);
    let enough = alone.min(latest_start + tasks as f64 / rate);
    let (before, after) = bisect(enough, |time| requests(time) >= tasks);

    let mut left = tasks - requests(before);
    let shares: Vec<_> = request_times
        .iter()
        .map(|times| {
            let sure = times.requests(before);
            let last = (times.requests(after) - sure).min(left);
            left -= last;
            sure + last
        })
        .collect();
    let ends: Vec<_> = request_times.iter().zip(&shares).map(|(r, &share)| r.end(share)).collect();
    let computing: f64 = (workers.iter().zip(&shares))
        .map(|(worker, &share)| worker.slots.min(share) as f64 / worker.compute)
        .sum();
    Schedule {
        finish: ends.iter().copied().fold(0.0, f64::max),
        best_possible: tasks as f64 / computing,
        last_request: before,
        shares,
        ends,
    }
}

fn request_times(workers: &[Worker], tasks: u64) -> Vec<RequestTimes> {
    let links = workers.iter().map(|worker| worker.link + 1).max().unwrap_or(0);
    let mut sharing = vec![Vec::new(); links];
    workers.iter().for_each(|worker| sharing[worker.link].push(worker));
    let queueing: Vec<_> = sharing.iter().map(|workers| queueing(workers)).collect();
    // The first tasks leave one after another.
    let mut sent = vec![0; links];
    let times = |worker: &Worker| {
        sent[worker.link] = tasks.min(sent[worker.link] + worker.slots);
        RequestTimes {
            slots: worker.slots,
            first_end: worker.cycle() + (sent[worker.link] - 1) as f64 * worker.transfer,
            period: worker.cycle() + queueing[worker.link],
        }
    };
    workers.iter().map(times).collect()
}

/// The wait for the link that slows `workers` to what it can carry.
fn queueing(workers: &[&Worker]) -> f64 {
    let fits = |wait| workers.iter().map(|worker| worker.load(wait)).sum::<f64>() <= 1.0;
    if fits(0.0) {
        return 0.0;
    }
    bisect(workers.iter().map(|worker| worker.slots as f64 * worker.transfer).sum(), fits).1
}

/// Brackets the moment at which `holds` turns true. It is false at 0 and true at `high`.
pub fn bisect(mut high: f64, holds: impl Fn(f64) -> bool) -> (f64, f64) {
    let mut low = 0.0;
    for _ in 0..BISECTIONS {
        let middle = f64::midpoint(low, high);
        if holds(middle) { high = middle } else { low = middle }
    }
    (low, high)
}
