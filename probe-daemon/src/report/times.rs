//! How long will it take, and where: a bar for each machine, with its interval.

use maud::{Markup, html};

use super::{Report, Target, along, hardware};
use crate::advise::{Length, Probe};
use crate::model::Scope;
use crate::predict::comparison::Estimate;
use crate::predict::text::seconds;

pub fn render(report: &Report, probe: &Probe, targets: &[&Target]) -> Markup {
    let manifest = report.manifest;
    let ends = targets.iter().map(|target| target.prediction.interval_seconds[1]);
    let longest = ends.fold(manifest.origin_seconds, f64::max);
    html! {
        (verdict(report, targets))
        @if let Some(best) = targets.first().filter(|_| probe.is_watched()) {
            @match Length::of(probe, None).map(|length| length.on(&best.prediction)) {
                Ok(job) => p { "The whole job takes " (job) ". " (job.basis) },
                Err(why) => p.warning { "The length of the whole job is unknown, since " (why) "." },
            }
        }
        ol.rows {
            @for target in targets { (row(target, longest)) }
            li {
                div { b { "the origin" } small { (hardware(&manifest.origin)) } }
                div.track { div.bar.origin style={ "width:" (along(manifest.origin_seconds, longest)) "%" } {} }
                div.figure { b { (seconds(manifest.origin_seconds)) } small { "without the recorder and other programs" } }
            }
        }
        @for failure in report.failures {
            p.warning { b { "No prediction for " (failure.name) ": " } (failure.reason) }
        }
    }
}

fn verdict(report: &Report, targets: &[&Target]) -> Markup {
    let [best, others @ ..] = targets else {
        return html! { p {
            "No machine has a prediction yet. Get one with " (report.command("run", ""))
            ", or several with " (report.command("survey", "--ssh HOST,…")) "."
        } };
    };
    let estimate = |target: &Target| Estimate::from(&target.prediction);
    let tied =
        others.iter().filter(|other| !estimate(other).surely_slower_than(estimate(best))).count();
    html! {
        p.verdict {
            strong { (best.prediction.headline()) } " on " (best.name)
            @if report.manifest.scope == Scope::Watched { ", for the stretch that was watched" }
            @if tied > 0 {
                ", too close to call against " (tied) " of the others"
            } @else if !others.is_empty() {
                ", the fastest of " (targets.len())
            }
        }
    }
}

fn row(target: &Target, longest: f64) -> Markup {
    let prediction = &target.prediction;
    let [low, high] = prediction.interval_seconds;
    html! {
        li {
            div { b { (target.name) } small { (hardware(&prediction.target)) } }
            div.track title=(prediction.headline()) {
                div.bar style={ "width:" (along(prediction.predicted_seconds, longest)) "%" } {}
                div.whisker style={ "left:" (along(low, longest)) "%;width:" (along(high - low, longest)) "%" } {}
            }
            div.figure {
                b { (seconds(prediction.predicted_seconds)) }
                small { (format!("{:.2}× the origin", prediction.ratio)) @if prediction.partial { ", partial" } }
            }
        }
    }
}
