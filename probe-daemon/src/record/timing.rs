//! Times the windows at the origin, round after round, so that a disturbance spoils no window's every timing.

use std::time::{Duration, Instant};

use super::Error;
use super::attempt::{Attempt, Miss};
use super::demand::Profile;
use super::pacing::Pacer;
use crate::image::{Spool, SpoolId};
use crate::model::{Manifest, OriginFacts, WindowDemand};
use crate::replay::trials::kernel::Pricer;
use crate::replay::{self, ReplayError, Samples};

/// Every later prediction inherits the error of these timings, so they get more time than a `run` does.
const LEAST_BUDGET: Duration = Duration::from_millis(1700);
/// About the CPU time of one window's turn.
const TURN_SECONDS: f64 = 0.1;
const LEAST_ROUNDS: u32 = 2;
/// A timing that follows another of the same window is some 3 % shorter, and `run` makes its repeats in a row.
const TIMINGS_IN_A_ROW: usize = 2;

pub struct Timed {
    /// The time of day.
    started: f64,
    windows: Vec<(SpoolId, WindowDemand, Samples)>,
}

/// The run took `seconds`, and its `origin` gets the kernel's prices. An attempt whose window fails becomes a miss.
pub fn time_at_origin(
    attempts: &mut [Attempt],
    profile: &Profile,
    (seconds, origin): (f64, &mut OriginFacts),
    spool: &Spool,
    pacer: &mut Pacer,
) -> Result<Timed, Error> {
    let (clock, started) = (Instant::now(), replay::time_of_day());
    let budget = replay::default_budget(seconds, LEAST_BUDGET);
    let mut samples = vec![Samples::default(); attempts.len()];
    let demand = |attempt: &Attempt| profile.at(attempt.moment.elapsed, attempt.moment.stage);
    // A live process may have had fewer cores than the recorder has.
    let _cores = pacer
        .program_has_ended()
        .then(|| replay::keep_to_cores(profile.cores as u32))
        .transpose()?;
    let mut pricer = Pricer::new(origin.kernel_counts.keys().copied(), budget);
    for round in 1.. {
        for (turn, (attempt, samples)) in
            (round as usize..).zip(attempts.iter_mut().zip(&mut samples))
        {
            // Copies would take cores from a program that runs on, and would time its presence.
            let threads = if pacer.program_has_ended() { demand(attempt).wanted } else { 1.0 };
            let copies = replay::copies_for(threads.into(), origin.cores);
            let Ok(kept) = &mut attempt.outcome else { continue };
            pacer.wait_for(TURN_SECONDS);
            let (done, total) = (clock.elapsed().min(budget).as_millis(), budget.as_millis());
            pacer.announce("timing windows", done as u64, Some(total as u64))?;
            let window = spool.get(kept.id)?;
            pricer.try_if_due();
            match replay::time_round(&window, (TIMINGS_IN_A_ROW, copies), turn, samples) {
                Ok(()) => samples.fill_in(&mut kept.entry),
                Err(error @ ReplayError::Sandbox(_)) => return Err(error.into()),
                Err(error) => attempt.outcome = Err(Miss::of(&error.into(), false)),
            }
        }
        let mut kept = attempts.iter().zip(&samples).filter(|(attempt, _)| attempt.outcome.is_ok());
        let is_late = round >= LEAST_ROUNDS && clock.elapsed() * (round + 1) / round > budget;
        if is_late || kept.all(|(_, samples)| samples.is_precise()) {
            break;
        }
    }
    (origin.kernel_prices, origin.kernel_trials) = pricer.finish();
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
