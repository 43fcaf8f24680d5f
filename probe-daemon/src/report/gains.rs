//! Which phases gain or lose on each machine: a table of ratios, marked by arrow as well as by colour.

use maud::{Markup, html};

use super::{Report, Target};
use crate::predict::text::{names_within, percent};

/// A ratio this near to 1 is within the noise of a few windows.
const SAME: f64 = 1.05;
/// From this ratio on, or its reciprocal, a cell has the deepest tint.
const DEEPEST: f64 = 2.0;
/// The room for a function's name in a heading, in characters.
const NAME_WIDTH: usize = 16;

pub fn render(report: &Report, targets: &[&Target]) -> Markup {
    if targets.is_empty() {
        return html! { p { "That shows here once " (report.command("survey", "--ssh HOST,…")) " has measured some machines." } };
    }
    let phases = &report.manifest.phases;
    html! {
        p { "Each phase's time as a multiple of its time at the origin: ▼ is faster, ▲ is slower, and – has no verified window." }
        div.scroll tabindex="0" role="region" aria-label="Ratios by machine and phase" {
            table.ratios {
                thead { tr {
                    th scope="col" { "machine" }
                    th scope="col" { "whole run" }
                    @for (number, phase) in phases.iter().enumerate() {
                        th scope="col" title=(phase.functions.join("\n")) {
                            span.number { (number) } " " (percent(phase.weight.0))
                            small { (names_within(phase.functions.get(..1).unwrap_or_default(), NAME_WIDTH)) }
                        }
                    }
                } }
                tbody { @for Target { name, prediction, .. } in targets { tr {
                    th scope="row" { (name) }
                    (cell(Some(prediction.ratio)))
                    @for number in 0..phases.len() {
                        (cell(prediction.phases.get(number).and_then(|phase| phase.ratio())))
                    }
                } } }
            }
        }
    }
}

fn cell(ratio: Option<f64>) -> Markup {
    let Some(ratio) = ratio else { return html! { td.quiet { "–" } } };
    let (class, arrow) = match ratio {
        slower if slower > SAME => ("slower", "▲ "),
        faster if faster < 1.0 / SAME => ("faster", "▼ "),
        _ => ("same", ""),
    };
    let depth = ratio.log(DEEPEST).abs().min(1.0);
    html! { td class=(class) style=(format!("--depth:{depth:.2}")) { (arrow) (format!("{ratio:.2}×")) } }
}
