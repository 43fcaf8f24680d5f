//! A snapshot's place in the run, and what became of it.

use std::sync::Arc;

use crate::image::SpoolId;
use crate::model::{Place, WindowEntry};
use crate::replay::ReplayError;
use crate::replay::cut::CutError;
use crate::sys::shortage;

#[derive(Debug, Clone, Copy)]
pub struct Moment {
    /// On the clock of the intervals.
    pub elapsed: f64,
    pub cpu_seconds: f64,
    /// The provisional phase.
    pub phase: usize,
    pub pid: i32,
    /// That of the process: see [`Demand`](crate::model::Demand).
    pub stage: u32,
}

#[derive(Debug, Clone)]
pub struct Kept {
    pub id: SpoolId,
    /// Without its phase and time as yet.
    pub entry: WindowEntry,
    pub places: Arc<[Place]>,
}

#[derive(Debug, Clone)]
pub struct Miss {
    /// A clause that follows "because".
    pub reason: String,
    /// Whether the program was doing work that the other windows cannot speak for, rather than waiting.
    pub hides_work: bool,
}

impl Miss {
    /// For a snapshot that `is_partial` or whole.
    pub fn of(error: &CutError, is_partial: bool) -> Self {
        let hides_work = match error {
            CutError::Asleep | CutError::Spinning => false,
            // A window that ran to its end but lacked a page did the phase's work.
            CutError::Replay(ReplayError::StrayUnseen) => false,
            // A partial copy that lacks a page is no sign of other work than the phase's.
            CutError::Replay(ReplayError::Stray(_)) => !is_partial,
            _ => true,
        };
        Self { reason: error.to_string(), hides_work }
    }

    pub fn for_lack_of_memory() -> Self {
        Self { reason: shortage::REASON.into(), hides_work: true }
    }
}

#[derive(Debug, Clone)]
pub struct Attempt {
    pub moment: Moment,
    pub outcome: Result<Kept, Miss>,
}

/// Among `moments`, which are in order, the one that adds least of those that `may_go`: it is the closest to others of its phase.
/// `None` when each is alone in its phase.
pub fn most_redundant(moments: &[Moment], may_go: impl Fn(&Moment) -> bool) -> Option<usize> {
    let crowding = |index: usize| {
        let here = moments[index];
        let distance = |other: &Moment| {
            (other.phase == here.phase).then(|| (other.cpu_seconds - here.cpu_seconds).abs())
        };
        let (before, after) = (
            moments[..index].iter().rev().find_map(distance),
            moments[index + 1..].iter().find_map(distance),
        );
        // The first and last of a phase have one neighbour, and are worth more than those between.
        Some((
            index,
            before.or(after.map(|gap| 2.0 * gap))? + after.or(before.map(|gap| 2.0 * gap))?,
        ))
    };
    (0..moments.len())
        .filter(|&index| may_go(&moments[index]))
        .filter_map(crowding)
        .min_by(|a, b| a.1.total_cmp(&b.1))
        .map(|(index, _)| index)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_crowded_moment_goes_but_never_a_phases_last() {
        let moments = |list: &[(f64, usize)]| -> Vec<_> {
            list.iter()
                .map(|&(cpu_seconds, phase)| Moment {
                    elapsed: 0.0,
                    cpu_seconds,
                    phase,
                    pid: 1,
                    stage: 0,
                })
                .collect()
        };
        let many = moments(&[(0.0, 0), (4.0, 0), (4.1, 1), (5.0, 0), (6.0, 0), (9.0, 0)]);
        assert_eq!(most_redundant(&many, |_| true), Some(3));
        assert_eq!(most_redundant(&many, |moment| moment.cpu_seconds > 5.0), Some(4));
        assert_eq!(most_redundant(&moments(&[(0.0, 0), (0.1, 1)]), |_| true), None);
    }
}
