//! Reads the sharing detector on the program's own core throughout the run, so that the windows' times at the origin
//! can be moved to the conditions that the run met.

use nix::unistd::Pid;
use procfs::process::Process;

use crate::replay::core::{OneCore, reading};

/// A long run keeps every other reading, and halves its rate, each time that it has so many.
const MOST_READINGS: usize = 256;
/// More active threads than this take too long to look at.
const MOST_THREADS: usize = 8;
/// A reading takes the core for about 0.2 ms.
const FIRST_PERIOD_SECONDS: f64 = 0.15;

pub struct DisturbanceMeter {
    pub readings: Vec<f32>,
    period: f64,
    next: f64,
}

impl Default for DisturbanceMeter {
    fn default() -> Self {
        Self { readings: Vec::new(), period: FIRST_PERIOD_SECONDS, next: 0.0 }
    }
}

/// A thread with a real-time policy would not let the recorder in.
fn core_of_running(tid: Pid) -> Option<usize> {
    let tid = tid.as_raw();
    let stat = Process::new(tid).ok()?.task_from_tid(tid).ok()?.stat().ok()?;
    let is_ordinary = stat.policy == Some(libc::SCHED_OTHER.cast_unsigned());
    usize::try_from(stat.processor?).ok().filter(|_| stat.state == 'R' && is_ordinary)
}

impl DisturbanceMeter {
    /// Only while the `active` threads run on one core: another could be its sibling, which replays measure apart.
    pub fn look(&mut self, elapsed: f64, active: impl ExactSizeIterator<Item = Pid>) {
        if elapsed < self.next {
            return;
        }
        self.next = elapsed + self.period;
        if active.len() > MOST_THREADS {
            return;
        }
        let mut cores = active.filter_map(core_of_running);
        if let Some(core) = cores.next().filter(|&first| cores.all(|core| core == first)) {
            self.readings.extend(OneCore::move_to(core).map(|_there| reading()));
        }
        if self.readings.len() == MOST_READINGS {
            self.readings = self.readings.iter().copied().step_by(2).collect();
            self.period *= 2.0;
        }
    }
}
