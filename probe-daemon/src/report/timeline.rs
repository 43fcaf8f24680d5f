//! What does the program do over time: a lane for each phase, so that no colour has to be told from another.

use maud::{Markup, html};

use crate::model::{Manifest, Phase, Stretch};
use crate::predict::text::{count, percent, seconds};

/// A lane's width in its own units. Finer stretches than this are drawn as a share of a column's height.
const COLUMNS: usize = 400;
const HEIGHT: f64 = 10.0;
/// How many functions name a lane.
const NAMES: usize = 3;

pub fn render(manifest: &Manifest) -> Markup {
    let total: f64 = manifest.timeline.iter().map(|stretch| stretch.seconds).sum();
    // The stretches hold the recorder's overhead and the waits for a core. The rest of the page does not.
    let (origin, split) = (manifest.origin_seconds, manifest.time_split);
    html! {
        p {
            "A " dfn { "phase" } " is a part of the run that executes much the same code. This run has "
            (count(manifest.phases.len(), "phase")) ", in " (seconds(split.user)) " of user time; it also spent "
            (seconds(split.kernel)) " in the kernel and " (seconds(split.waiting)) " waiting."
        }
        ol.rows {
            @for (number, phase) in manifest.phases.iter().enumerate() {
                li {
                    (label(number, phase))
                    (lane(&manifest.timeline, Some(number), total))
                    div.figure {
                        b { (percent(phase.weight.0)) }
                        small title=[&phase.gap] {
                            (count(manifest.windows.iter().filter(|window| window.phase == number).count(), "window"))
                        }
                    }
                }
            }
            @if manifest.timeline.iter().any(|stretch| stretch.phase.is_none()) {
                li.idle {
                    div { b { "no phase" } small { "waiting, or in the kernel" } }
                    (lane(&manifest.timeline, None, total))
                }
            }
            li.axis { div.track { span { "0 s" } span { (seconds(origin / 2.0)) } span { (seconds(origin)) } } }
        }
    }
}

fn label(number: usize, phase: &Phase) -> Markup {
    let mut names = phase.functions.iter().map(String::as_str).take(NAMES);
    html! {
        div.named title=(phase.functions.join("\n")) {
            b { span.number { (number) } " " code { (names.next().unwrap_or("unknown code")) } }
            small { (names.collect::<Vec<_>>().join(", ")) }
        }
    }
}

fn lane(timeline: &[Stretch], phase: Option<usize>, total: f64) -> Markup {
    let heights = shares(timeline, phase, total).map(|share| (share * HEIGHT).round());
    let (mut path, mut spans) = (format!("M0 {HEIGHT}"), 0);
    for level in heights.chunk_by(|a, b| a == b) {
        spans += level.len();
        path += &format!("V{}H{spans}", HEIGHT - level[0]);
    }
    let name = phase.map_or("no phase".into(), |number| format!("phase {number}"));
    html! {
        svg.track.lane viewBox={ "0 0 " (COLUMNS) " " (HEIGHT) } preserveAspectRatio="none"
            role="img" aria-label={ "When the run is in " (name) } {
            path d={ (path) "V" (HEIGHT) "Z" } {}
        }
    }
}

/// The share of each column's time that the run spends in `phase`.
fn shares(timeline: &[Stretch], phase: Option<usize>, total: f64) -> [f64; COLUMNS] {
    let (mut shares, mut start) = ([0.0; COLUMNS], 0.0);
    for stretch in timeline.iter().filter(|_| total > 0.0) {
        let end: f64 = start + stretch.seconds / total * COLUMNS as f64;
        if stretch.phase == phase {
            for (column, share) in
                shares.iter_mut().enumerate().take(end.ceil() as usize).skip(start as usize)
            {
                *share += end.min(column as f64 + 1.0) - start.max(column as f64);
            }
        }
        start = end;
    }
    shares
}

#[test]
fn a_lane_is_filled_where_its_phase_runs() {
    let timeline = [(1.0, Some(0)), (2.005, None), (0.995, Some(0))]
        .map(|(seconds, phase)| Stretch { seconds, phase });
    let markup = lane(&timeline, Some(0), 4.0).into_string();
    assert!(markup.contains("M0 10V0H100V10H300V5H301V0H400V10Z"), "{markup}");
}
