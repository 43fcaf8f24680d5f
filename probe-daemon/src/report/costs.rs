//! What does it cost: each machine's time against the cost of a run there, as a plot and a table.

use maud::{Markup, html};

use super::{Target, along};
use crate::predict::text::seconds;

/// The axes run this much past the furthest point.
const HEADROOM: f64 = 1.1;

struct Point<'a> {
    target: &'a Target,
    per_hour: f64,
    seconds: f64,
    cost: f64,
}

pub(crate) trait PriceList {
    fn per_hour(&self, machine: &str) -> Option<f64>;
    fn cost(&self, machine: &str, seconds: f64) -> Option<f64>;
    /// An amount in words, with its currency.
    fn money(&self, amount: f64) -> String;
}

/// `None` if no machine has a price. `targets` are fastest first.
pub fn render(targets: &[&Target], prices: &dyn PriceList) -> Option<Markup> {
    let mut points: Vec<_> = targets.iter().filter_map(|target| point(target, prices)).collect();
    points.sort_by(|a, b| a.cost.total_cmp(&b.cost));
    let cheapest = points.first()?;
    let unpriced = targets.len() - points.len();
    Some(html! {
        p.verdict {
            strong { (prices.money(cheapest.cost)) } " on " (cheapest.target.name)
            @if points.len() > 1 { ", the cheapest of " (points.len()) }
        }
        p {
            "The cost is that of the whole machine, for the predicted time."
            @if unpriced > 0 { " Machines without a price are left out." }
        }
        div.pair {
            (plot(&points, prices))
            div.scroll tabindex="0" role="region" aria-label="Cost by machine" { table {
                thead { tr {
                    th scope="col" { "machine" } th scope="col" { "time" }
                    th scope="col" { "per hour" } th scope="col" { "cost" }
                } }
                tbody { @for (number, point) in (1..).zip(&points) { tr {
                    th scope="row" { (point.target.name) " " span.number { (number) } }
                    td { (seconds(point.seconds)) }
                    td { (prices.money(point.per_hour)) }
                    td { (prices.money(point.cost)) }
                } } }
            } }
        }
    })
}

fn point<'a>(target: &'a Target, prices: &dyn PriceList) -> Option<Point<'a>> {
    // The local machine's name has a remark after it.
    let name = target.name.split(' ').next()?;
    let seconds = target.prediction.predicted_seconds;
    Some(Point {
        target,
        per_hour: prices.per_hour(name)?,
        seconds,
        cost: prices.cost(name, seconds)?,
    })
}

fn plot(points: &[Point], prices: &dyn PriceList) -> Markup {
    let longest = HEADROOM * points.iter().map(|point| point.seconds).fold(0.0, f64::max);
    let dearest = HEADROOM * points.iter().map(|point| point.cost).fold(0.0, f64::max);
    html! {
        figure.chart {
            div.scale { span { (seconds(longest)) } span { "0" } }
            div.points role="img" aria-label="Time against cost" {
                // The cheapest is drawn last, and so on top.
                @for (index, point) in points.iter().enumerate().rev() {
                    span.number title=(point.target.name)
                        style={ "left:" (along(point.cost, dearest)) "%;bottom:" (along(point.seconds, longest)) "%" } {
                        (index + 1)
                    }
                }
            }
            figcaption { span { "0" } span { "time against cost; the lower left is best" } span { (prices.money(dearest)) } }
        }
    }
}
