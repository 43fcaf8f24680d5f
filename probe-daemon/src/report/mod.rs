//! Renders a probe and its predictions as one self-contained HTML page, a section for each question.
//!
//! The page has no script. `maud` escapes every text that it is given, so nothing in a probe becomes markup.

mod certainty;
mod costs;
mod gains;
mod sizes;
mod timeline;
mod times;

use std::collections::HashMap;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::advise::Probe;
use crate::image::CurvePoint;
use crate::model::{Machine, Manifest, RunFacts, Scope};
use crate::predict::text::{seconds, shell_words};
use crate::predict::{Causes, Prediction};
pub(crate) use costs::PriceList;

const STYLE: &str = include_str!("style.css");
/// The browser itself then refuses any request and any script.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";

pub struct Report<'a> {
    /// The probe's file, as the page's suggested commands name it.
    pub file: &'a str,
    pub manifest: &'a Manifest,
    pub curve: &'a [CurvePoint],
    /// In any order.
    pub targets: &'a [Target],
    pub failures: &'a [Failure],
}

/// A machine with a prediction.
pub struct Target {
    pub name: String,
    /// When it was measured, in RFC 3339.
    pub measured_at: String,
    pub prediction: Prediction,
}

/// By the name of a target, and when it was measured.
type CausesByTarget = HashMap<(String, String), Causes>;

/// A machine without a prediction.
pub struct Failure {
    pub name: String,
    pub reason: String,
}

impl Report<'_> {
    pub fn render(&self) -> String {
        self.render_with(None, &HashMap::new(), None)
    }

    /// The same, with the machines' prices, the causes of their differences, and what else the probe knows of its `run`.
    pub(crate) fn render_with(
        &self,
        prices: Option<&dyn PriceList>,
        causes: &CausesByTarget,
        run: Option<RunFacts>,
    ) -> String {
        let manifest = self.manifest;
        let probe = Probe { name: self.file.into(), manifest: manifest.clone(), run };
        let mut targets: Vec<_> = self.targets.iter().collect();
        targets.sort_by(|a, b| {
            a.prediction.predicted_seconds.total_cmp(&b.prediction.predicted_seconds)
        });
        let command = shell_words(manifest.command.iter().map(String::as_str));
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                (head(&command))
                body { main {
                    header {
                        p.kicker { "Probe report" }
                        h1 { code { (command) } }
                        p.quiet {
                            "Recorded on " (manifest.origin.host) " (" (hardware(&manifest.origin)) "), where "
                            @if manifest.scope == Scope::Watched { "the stretch that was watched" } @else { "the run" }
                            " takes " (seconds(manifest.origin_seconds)) " without the recorder and other programs."
                        }
                        p { "Resources: " (probe.resources()) "." }
                    }
                    (section("time", "How long will it take, and where?", times::render(self, &probe, &targets)))
                    @if let Some(answer) = prices.and_then(|prices| costs::render(&targets, prices)) {
                        (section("costs", "What does it cost?", answer))
                    }
                    (section("certainty", "How sure is that?", certainty::render(self, &targets, causes)))
                    (section("timeline", "What does the program do over time?", timeline::render(manifest)))
                    (section("gains", "Which phases gain or lose on each machine?", gains::render(self, &targets)))
                    (section("sizes", "What would a smaller probe cost?", sizes::render(self)))
                    footer.quiet { "Made by Probe " (env!("CARGO_PKG_VERSION")) " from " code { (self.file) } "." }
                } }
            }
        };
        page.into_string()
    }

    /// A command to copy, with the probe's file as its first argument.
    fn command(&self, verb: &str, rest: &str) -> Markup {
        html! { code { (format!("probe {verb} {} {rest}", shell_words([self.file])).trim_end()) } }
    }
}

fn head(command: &str) -> Markup {
    html! {
        head {
            meta charset="utf-8";
            meta http-equiv="Content-Security-Policy" content=(POLICY);
            meta name="viewport" content="width=device-width, initial-scale=1";
            // Without an icon, a browser asks the server for one.
            link rel="icon" href="data:,";
            title { "Probe: " (command) }
            style { (PreEscaped(STYLE)) }
        }
    }
}

fn section(id: &str, question: &str, answer: Markup) -> Markup {
    html! { section id=(id) { h2 { (question) } (answer) } }
}

fn hardware(machine: &Machine) -> String {
    let cpu = if machine.cpu.is_empty() { "unknown CPU" } else { &machine.cpu };
    format!("{cpu}, {}", crate::predict::text::count(machine.cores as usize, "core"))
}

/// `part` of `whole` as a CSS or SVG percentage, without its sign.
fn along(part: f64, whole: f64) -> String {
    let share = if whole > 0.0 { part / whole } else { 0.0 };
    format!("{:.2}", 100.0 * share.clamp(0.0, 1.0))
}
