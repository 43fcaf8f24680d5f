//! Brings several probes of one program to the same conditions, so that their times can be compared.
//!
//! One probe's timings are often all on a calm core or all on a shared one, and then say nothing of its sensitivity.
//! The probes of one program have about the same, so all their timings are fitted together.

use super::regression::End;
use super::{Case, Constants, ErrorSource};
use crate::model::{OriginFacts, Timings};

fn pooled_sensitivity<'a>(all: impl IntoIterator<Item = &'a Timings>) -> f64 {
    End::of_many(all, Constants::fitted()).sensitivity
}

/// What other tenants did to a recorded run.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RunDisturbance {
    /// The run's busy time over that on cores of its own.
    pub slowdown: f64,
    /// The standard error of the logarithm of the run's time, once that has been taken out.
    pub error: f64,
}

impl RunDisturbance {
    /// One for each of `runs`. Nothing is known of an older probe's, and beside one the others are left as they are.
    pub fn of_each(runs: &[Option<&OriginFacts>]) -> Vec<Self> {
        let constants = Constants::fitted();
        let sensitivity = pooled_sensitivity(runs.iter().flatten().map(|it| &it.timings));
        let deviation = constants.deviations.get(&ErrorSource::Neighbours).copied().unwrap_or(0.0);
        let of_run = |&facts: &Option<&OriginFacts>| {
            End::of_many(facts.map(|it| &it.timings), constants).during_run(facts)
        };
        let met = Vec::from_iter(runs.iter().map(of_run));
        // A run that was not read may have met anything from none of this to all of it.
        let if_unread = sensitivity * met.iter().map(|it| it.0).fold(0.0, f64::max) / 2.0;
        let correct = |(met, unread): (f64, f64)| match runs.iter().all(Option::is_some) {
            true => Self {
                slowdown: (sensitivity * met).exp(),
                error: (deviation * met.sqrt()).hypot(unread * if_unread),
            },
            false => Self { slowdown: 1.0, error: if_unread },
        };
        met.into_iter().map(correct).collect()
    }
}

/// The timings of one probe's `cases`, as one set for each machine.
fn by_machine(cases: &[Case]) -> Vec<Timings> {
    let Some(first) = cases.first() else { return Vec::new() };
    let join = |mut all: Timings, more: Timings| {
        all.windows.iter_mut().zip(more.windows).for_each(|(repeats, more)| repeats.extend(more));
        all
    };
    let here = cases.iter().flat_map(|case| &case.target).map(|it| it.timings.clone()).reduce(join);
    let both = first.origin.iter().map(|it| it.timings.clone()).chain(here);
    match first.manifest.origin.is_same_as(&first.measurement.target) {
        true => both.reduce(join).into_iter().collect(),
        false => both.collect(),
    }
}

/// Makes all the cases of each of `probes` predict for cores that no other tenant shares.
pub(crate) fn leave_undisturbed(probes: &mut [Vec<Case>]) {
    let timings = Vec::from_iter(probes.iter().flat_map(|cases| by_machine(cases)));
    let sensitivity = pooled_sensitivity(&timings);
    probes.iter_mut().flatten().for_each(|case| case.undisturbed = Some(sensitivity));
}
