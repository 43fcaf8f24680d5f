//! How sure is that: each machine's interval, quality, safe limit and warnings.

use maud::{Markup, html};

use super::{CausesByTarget, Report, Target};
use crate::image::quality_of;
use crate::model::Scope;
use crate::predict::text::{clock, count, percent, seconds};

pub fn render(report: &Report, targets: &[&Target], causes: &CausesByTarget) -> Markup {
    let manifest = report.manifest;
    let quality = quality_of(manifest, &manifest.windows);
    html! {
        p {
            "The probe holds " (count(manifest.windows.len(), "short window")) " of the run, from phases that make up "
            (percent(quality / 100.0)) " of its user time: its " dfn { "quality" } ". Each machine replays and verifies them. "
            "The 95 % interval grows with their scatter, and with any time that they cannot speak for."
        }
        @for (index, target) in targets.iter().enumerate() { (details(target, causes, index == 0)) }
        @match targets.first() {
            Some(target) => p.quiet { (target.prediction.conditions().join(" ")) },
            // A prediction's warnings include these.
            None => { @for note in &manifest.notes { p.warning { (note) } } },
        }
    }
}

fn details(target: &Target, causes: &CausesByTarget, open: bool) -> Markup {
    let prediction = &target.prediction;
    let ([low, high], split) = (prediction.interval_seconds, prediction.time_split);
    let verified: usize = prediction.phases.iter().map(|phase| phase.verified_windows).sum();
    let listed: usize = prediction.phases.iter().map(|phase| phase.windows).sum();
    let parts = [
        (split.user, "user"),
        (split.kernel, "kernel"),
        (split.waiting, "waiting"),
        (split.contention, "contention"),
    ];
    let parts = parts
        .iter()
        .filter(|part| part.0 > 0.0)
        .map(|(part, name)| format!("{} {name}", seconds(*part)));
    let limit = prediction.safe_limit_seconds;
    html! {
        details open[open] {
            summary {
                b { (target.name) } " ±" (percent((high - low) / 2.0 / prediction.predicted_seconds))
                ", quality " (percent(prediction.quality / 100.0))
                @if !prediction.warnings.is_empty() { ", " (count(prediction.warnings.len(), "warning")) }
            }
            dl {
                dt { "Predicted" } dd { (prediction.headline()) }
                dt { "Made up of" } dd { (parts.collect::<Vec<_>>().join(", ")) }
                @if let Some(causes) = causes.get(&(target.name.clone(), target.measured_at.clone())) {
                    dt { "Difference from the origin" } dd { (causes.in_words(prediction.predicted_seconds)) }
                }
                dt { "Windows verified" } dd { (verified) " of " (listed) }
                @if prediction.scope == Scope::WholeRun {
                    dt { "Safe time limit" } dd { (format!("{limit:.0} s ({})", clock(limit))) }
                }
                dt { "Replayed" } dd { time { (target.measured_at) } }
            }
            @for warning in &prediction.warnings { p.warning { (warning) } }
        }
    }
}
