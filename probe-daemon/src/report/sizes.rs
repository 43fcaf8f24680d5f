//! What would a smaller probe cost: quality against size, as a curve and a table.

use maud::{Markup, html};

use super::{Report, along};
use crate::image::{CurvePoint, Size};
use crate::predict::LEAST_QUALITY;
use crate::predict::text::{count, percent};

pub fn render(report: &Report) -> Markup {
    let Some(whole) = report.curve.last() else {
        return html! { p { "This probe holds no window." } };
    };
    // The smallest file of each quality, and the whole.
    let levels = report.curve.chunk_by(|a, b| a.quality == b.quality);
    let mut steps: Vec<_> = levels.map(|level| &level[0]).collect();
    steps.extend(Some(whole).filter(|whole| steps.last() != Some(whole)));
    let smallest =
        steps.iter().find(|step| step.quality >= LEAST_QUALITY && step.bytes < whole.bytes);
    html! {
        p {
            "This probe takes " (Size(whole.bytes)) ". Fewer windows make it smaller and the interval wider; under "
            (percent(LEAST_QUALITY / 100.0)) " quality there is no prediction. "
            @if let Some(step) = smallest {
                "The smallest that still predicts takes " (Size(step.bytes)) ", with " (count(step.windows, "window"))
                ". Choose a size with " (report.command("reduce", &format!("-o small.probe --max-size {}k", step.bytes.midpoint(whole.bytes).div_ceil(1000)))) "."
            }
        }
        div.pair {
            (chart(report.curve, whole.bytes))
            table {
                thead { tr { th scope="col" { "size" } th scope="col" { "windows" } th scope="col" { "quality" } } }
                tbody { @for step in steps {
                    tr.quiet[step.quality < LEAST_QUALITY] {
                        td { (Size(step.bytes)) } td { (step.windows) } td { (percent(step.quality / 100.0)) }
                    }
                } }
            }
        }
    }
}

fn chart(curve: &[CurvePoint], most_bytes: u64) -> Markup {
    let place = |point: &CurvePoint| {
        (along(point.bytes as f64, most_bytes as f64), along(100.0 - point.quality, 100.0))
    };
    let steps: String = curve.iter().map(place).map(|(x, y)| format!("H{x}V{y}")).collect();
    html! {
        figure.chart {
            div.scale { span { "100 %" } span { "50 %" } span { "0 %" } }
            svg viewBox="0 0 100 100" preserveAspectRatio="none" role="img" aria-label="Quality against size" {
                path.area d={ "M0 100" (steps) "V100Z" } {}
                path.limit d={ "M0 " (100.0 - LEAST_QUALITY) "H100" } {}
                path.line d={ "M0 100" (steps) } {}
                // A line of no length with round ends stays round when the drawing is stretched.
                path.dots d=(curve.iter().map(place).map(|(x, y)| format!("M{x} {y}h0")).collect::<String>()) {}
            }
            figcaption { span { "0" } span { "quality by size, a dot for each window" } span { (Size(most_bytes)) } }
        }
    }
}
