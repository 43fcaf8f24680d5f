//! The time that the program loses to the recorder: as it most likely is, and as much as it can be.
//!
//! The first is reported, and taken out of the run's time. A user's limit is kept by the second.

use std::ops::{Add, Mul};

/// What a program loses of the recorder's time on its cores: all if its threads wait for each other, and less if not.
const CROWDING: Loss = Loss { likely: 0.75, most: 1.1 };
/// What it loses of the recorder's time on other cores, with which it shares the last cache and the memory bus.
const NEIGHBOURING: Loss = Loss { likely: 0.0, most: 0.1 };
/// Pauses are timed, but the price of a fault depends on the machine, and the caches are cold after both.
const INTERRUPTING: Loss = Loss { likely: 1.0, most: 1.25 };
/// A sample of one thread holds up those that wait for it, but those of more threads than this mostly overlap.
pub const MOST_HELD_UP: f64 = 4.0;

/// In seconds, or in seconds per second.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Loss {
    pub likely: f64,
    pub most: f64,
}

impl Add for Loss {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { likely: self.likely + other.likely, most: self.most + other.most }
    }
}

impl Mul<f64> for Loss {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        Self { likely: self.likely * factor, most: self.most * factor }
    }
}

/// How short of a core of its own the recorder is, from 0 to 1.
#[derive(Debug, Clone, Copy, Default)]
pub struct Crowding {
    /// Because of the program alone,
    pub by_program: f64,
    /// and because of everything that runs.
    pub by_all: f64,
}

impl Crowding {
    /// What it costs the program to be interrupted for so long, and to have the recorder work for so long.
    pub fn loss(self, interrupted: f64, work: f64) -> Loss {
        let by_all = self.by_all.max(self.by_program);
        let sharing =
            Loss { likely: CROWDING.likely * self.by_program, most: CROWDING.most * by_all };
        INTERRUPTING * interrupted + (sharing + NEIGHBOURING * (1.0 - by_all)) * work
    }
}

/// What the program has lost so far, in seconds.
#[derive(Debug, Clone, Copy, Default)]
pub struct Lost {
    pub pauses: f64,
    pub faults: f64,
    pub sampling: f64,
    /// To the recorder's own work on the program's cores.
    pub crowding: f64,
    /// The most that all this can really have been.
    pub most: f64,
    /// Not a loss in itself: the elapsed time in which snapshots were being taken.
    pub traced: f64,
    pub longest_pause: f64,
}

impl Lost {
    pub fn total(&self) -> Loss {
        Loss { likely: self.pauses + self.faults + self.sampling + self.crowding, most: self.most }
    }

    /// An interval in which each thread lost `share` of its time to samples.
    pub fn note_samples(&mut self, share: f64, elapsed: f64, cpu_seconds: f64) {
        self.sampling += share * cpu_seconds.min(elapsed);
        self.most += share * cpu_seconds.min(elapsed * MOST_HELD_UP);
    }

    /// A snapshot's `cost` holds its `pause`.
    pub fn note_snapshot(&mut self, pause: f64, cost: f64) {
        self.pauses += pause;
        self.faults += (cost - pause).max(0.0);
        self.most += INTERRUPTING.most * cost.max(pause);
        self.longest_pause = self.longest_pause.max(pause);
    }

    /// CPU time of the recorder's: polling, copying or cutting.
    pub fn note_work(&mut self, seconds: f64, crowding: Crowding) {
        let loss = crowding.loss(0.0, seconds);
        self.crowding += loss.likely;
        self.most += loss.most;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_costs_most_on_the_programs_own_cores_and_something_anywhere() {
        let loss = |by_program, by_all| Crowding { by_program, by_all }.loss(0.0, 2.0);
        assert_eq!(loss(1.0, 0.0), Loss { likely: 1.5, most: 2.2 });
        assert_eq!(loss(0.0, 1.0), Loss { likely: 0.0, most: 2.2 });
        assert_eq!(loss(0.0, 0.0), Loss { likely: 0.0, most: 0.2 });
    }

    #[test]
    fn samples_of_several_threads_may_add_up() {
        let mut lost = Lost::default();
        lost.note_samples(0.25, 1.0, 2.0);
        lost.note_samples(0.25, 1.0, 64.0);
        assert_eq!(lost.total(), Loss { likely: 0.5, most: 1.5 });
    }
}
