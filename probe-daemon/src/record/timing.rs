//! Times the windows at the origin, round after round, so that a disturbance spoils no window's every timing.

use std::time::{Duration, Instant};

use super::Error;
use super::attempt::{Attempt, Miss};
use super::demand::Profile;
use super::pacing::Pacer;
use crate::image::{Spool, SpoolId};
use crate::model::{Manifest, OriginFacts, WindowDemand};
use crate::replay::{self, ReplayError, Samples};

/// Every later prediction inherits the error of these timings, so they get more time than a `run` does.
const LEAST_BUDGET: Duration = Duration::from_millis(1700);
/// About the CPU time of one copy's turn.
const TURN_SECONDS: f64 = 0.1;
const LEAST_ROUNDS: u32 = 2;
/// A timing that follows another of the same window is some 3 % shorter, and `run` makes its repeats in a row.
const TIMINGS_IN_A_ROW: usize = 2;

pub struct Timed {
    /// The time of day.
    started: f64,
    windows: Vec<(SpoolId, WindowDemand, Samples)>,
}

/// The run took `seconds`. An attempt whose window fails becomes a miss.
pub fn time_at_origin(
    attempts: &mut [Attempt],
    profile: &Profile,
    seconds: f64,
    spool: &Spool,
    pacer: &mut Pacer,
) -> Result<Timed, Error> {
    let (clock, started) = (Instant::now(), replay::time_of_day());
    let budget = replay::default_budget(seconds, LEAST_BUDGET);
    let mut samples = vec![Samples::default(); attempts.len()];
    let demand = |attempt: &Attempt| profile.at(attempt.moment.elapsed, attempt.moment.stage);
    for round in 1.. {
        for (attempt, samples) in attempts.iter_mut().zip(&mut samples) {
            let copies = demand(attempt).running.round() as u32;
            let Ok(kept) = &mut attempt.outcome else { continue };
            pacer.wait_for(TURN_SECONDS * f64::from(copies));
            let (done, total) = (clock.elapsed().min(budget).as_millis(), budget.as_millis());
            pacer.announce("timing windows", done as u64, Some(total as u64))?;
            let window = spool.get(kept.id)?;
            let timed =
                (0..TIMINGS_IN_A_ROW).try_for_each(|_| replay::time_alone(&window, samples));
            match timed {
                Ok(()) => samples.fill_in(&mut kept.entry),
                Err(error @ ReplayError::Sandbox(_)) => return Err(error.into()),
                Err(error) => {
                    attempt.outcome = Err(Miss::of(&error.into(), false));
                    continue;
                }
            }
            // Copies would take cores from a program that runs on, and would time its presence.
            if pacer.program_has_ended() {
                replay::time_copies(&window, copies, samples);
            }
        }
        let mut kept = attempts.iter().zip(&samples).filter(|(attempt, _)| attempt.outcome.is_ok());
        let is_late = round >= LEAST_ROUNDS && clock.elapsed() * (round + 1) / round > budget;
        if is_late || kept.all(|(_, samples)| samples.is_precise()) {
            break;
        }
    }
    let windows = attempts.iter().zip(samples).filter_map(|(attempt, samples)| {
        Some((attempt.outcome.as_ref().ok()?.id, demand(attempt), samples))
    });
    Ok(Timed { started, windows: windows.collect() })
}

impl Timed {
    /// For the manifest's windows, which are these `ids`.
    pub fn fill_in(&self, ids: &[SpoolId], manifest: &mut Manifest, origin: &mut OriginFacts) {
        let windows = || ids.iter().flat_map(|id| self.windows.iter().find(|it| it.0 == *id));
        manifest.origin_shared_time = replay::shared_time(windows().map(|it| &it.2));
        origin.timings = replay::timings(self.started, windows().map(|it| &it.2));
        origin.windows = windows().map(|it| it.1).collect();
    }
}
