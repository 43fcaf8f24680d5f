//! Sums up the predictions, beside what cheaper methods would have given.

use super::cases::Case;
use crate::bench::machine::Machine;
use crate::bench::pairs::WANTED_ERROR;
use crate::bench::stats;
use crate::bench::table::{Figures, Table, Unit};
use crate::bench::workloads::{Group, Shape};

/// Some of the cases that were measured.
struct Set<'a>(Vec<&'a Case>);

impl<'a> Set<'a> {
    fn measured(cases: &'a [Case]) -> Self {
        Self(cases.iter().filter(|case| case.is_measured()).collect())
    }

    fn with(&self, keep: impl Fn(&Case) -> bool) -> Self {
        Self(self.0.iter().copied().filter(|case| keep(case)).collect())
    }

    fn single_processes(&self) -> Self {
        self.with(|c| c.workload.shape != Shape::Processes && c.workload.group != Group::Given)
    }

    fn trees(&self) -> Self {
        self.with(|case| case.workload.shape == Shape::Processes)
    }

    fn count(&self, keep: impl Fn(&Case) -> bool) -> usize {
        self.with(keep).0.len()
    }

    fn sizes<I: IntoIterator<Item = f64>>(&self, value: impl Fn(&Case) -> I) -> Vec<f64> {
        self.0.iter().flat_map(|case| value(case)).map(f64::abs).collect()
    }

    fn mean_error(&self) -> f64 {
        stats::mean(&self.sizes(Case::errors))
    }

    fn worst_error(&self) -> f64 {
        stats::max(&self.sizes(Case::errors))
    }

    fn early_error(&self) -> f64 {
        stats::mean(&self.sizes(Case::early_error))
    }

    fn whole_run_error(&self) -> f64 {
        stats::mean(&self.sizes(Case::whole_run_errors))
    }

    fn coverage(&self) -> f64 {
        stats::mean(&self.sizes(|case| Some(case.coverage())))
    }

    fn half_width(&self) -> f64 {
        stats::median(&self.sizes(Case::half_widths))
    }

    /// The mean error of the best single factor for each machine, chosen with hindsight.
    fn factor_error(&self) -> f64 {
        let errors = Machine::OTHERS.into_iter().flat_map(|machine| {
            let truths = self.with(|c| c.machine == machine).sizes(|c| Some(c.true_ratio()));
            vec![best_factor_error(&truths); truths.len()]
        });
        stats::mean(&errors.collect::<Vec<_>>())
    }

    fn row(&self, name: &str) -> Vec<String> {
        let failed = self.count(|case| case.failure().is_some());
        let shares = [
            self.mean_error(),
            self.worst_error(),
            stats::mean(&self.sizes(Case::paired_error)),
            stats::max(&self.sizes(Case::paired_error)),
            self.coverage(),
            self.half_width(),
            stats::median(
                &self.sizes(|case| Some(case.truth.ratio().error).filter(|e| !e.is_nan())),
            ),
            self.factor_error(),
            self.early_error(),
            self.whole_run_error(),
        ];
        let counts = [name.into(), self.0.len().to_string(), failed.to_string()];
        counts.into_iter().chain(shares.map(|share| Unit::Share.show(share))).collect()
    }
}

/// The mean error is piecewise linear in the factor, so it is least at one of the truths.
/// With one workload any benchmark looks perfect, so there is no figure.
fn best_factor_error(truths: &[f64]) -> f64 {
    let mean_error = |&factor: &f64| {
        stats::mean(&truths.iter().map(|&t| stats::error(factor, t).abs()).collect::<Vec<_>>())
    };
    let errors: Vec<_> = truths.iter().map(mean_error).collect();
    if truths.len() < 2 { f64::NAN } else { stats::min(&errors) }
}

pub fn by_group(cases: &[Case]) -> Table {
    let all = Set::measured(cases);
    let single = all.single_processes();
    let mut sets = vec![("single processes".to_string(), single.with(|_| true))];
    for group in [Group::Tuning, Group::HeldOut] {
        sets.push((format!("… {group}"), single.with(|case| case.workload.group == group)));
    }
    for machine in Machine::OTHERS {
        sets.push((format!("… on {machine}"), single.with(|case| case.machine == machine)));
    }
    sets.push(("process trees".into(), all.trees()));
    sets.push(("given commands".into(), all.with(|case| case.workload.group == Group::Given)));

    let mut table = Table::new(&[
        "workloads",
        "cases",
        "failed",
        "mean error",
        "worst error",
        "paired: mean",
        "worst",
        "inside",
        "half-width",
        "truth's s.e.",
        "best single factor",
        "first second",
        "one whole run",
    ]);
    for (name, set) in sets.iter().filter(|(_, set)| !set.0.is_empty()) {
        table.row(set.row(name));
    }
    table
}

pub fn figures(cases: &[Case]) -> Figures {
    let all = Set::measured(cases);
    let single = all.single_processes();
    let bypass = single.with(|case| case.machine == Machine::StoreBypass);
    let one_thread = bypass.with(|case| case.workload.shape == Shape::OneThread);
    // An error within twice the truth's standard error cannot be told from none.
    let is_noise = |case: &Case| {
        let within = |error: f64| error.abs() <= 2.0 * case.truth.ratio().error;
        case.truth.is_precise() && case.errors().into_iter().all(within)
    };

    let mut figures = Figures::default();
    figures.all("cases measured in the time given", all.0.len(), cases.len());
    figures.all("cases with a prediction", all.count(|c| c.failure().is_none()), all.0.len());
    let precise =
        format!("truths with a standard error of at most {}", Unit::Share.show(WANTED_ERROR));
    figures.all(&precise, all.count(|case| case.truth.is_precise()), all.0.len());
    figures.note(
        "errors within twice that standard error",
        Unit::Count,
        all.count(is_noise) as f64,
    );
    let most_error = single.whole_run_error().max(0.03);
    figures.at_most("mean error, single processes", Unit::Share, single.mean_error(), most_error);
    let over_early = single.mean_error() / single.early_error();
    let is_long =
        single.0.iter().all(|case| stats::mean(&case.truth.values(|it| it.plain_seconds)) > 60.0);
    figures.at_most(
        "… over the first second's",
        Unit::Ratio,
        over_early,
        if is_long { 0.5 } else { 1.0 },
    );
    figures.at_most("worst error, single processes", Unit::Share, single.worst_error(), 0.10);
    figures.at_most("mean error, process trees", Unit::Share, all.trees().mean_error(), 0.08);
    figures.at_most(
        "mean error, one thread, store-bypass",
        Unit::Share,
        one_thread.mean_error(),
        0.05,
    );
    let against = bypass.mean_error() / bypass.factor_error();
    figures.at_most("error / the best single factor's, store-bypass", Unit::Ratio, against, 0.25);
    figures.at_least("truth inside the 95 % interval", Unit::Share, single.coverage(), 0.90);
    figures.at_most("median half-width of the interval", Unit::Share, single.half_width(), 0.08);
    figures.at_most(
        "… over the mean error",
        Unit::Ratio,
        single.half_width() / single.mean_error(),
        2.5,
    );
    figures
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_factor_minimises_relative_error() {
        // A factor of 1 errs by 0, 1/2 and 3/4; the plain median, 2, by 1, 0 and 1/2.
        assert!((best_factor_error(&[1.0, 2.0, 4.0]) - 1.25 / 3.0).abs() < 1e-12);
        assert!(best_factor_error(&[1.3]).is_nan());
    }
}
