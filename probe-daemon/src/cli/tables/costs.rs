//! Shows what a run costs on each node of a survey: in its JSON, and as a plot of characters.

use serde_json::{Value, json};

use crate::fleet::prices::{PRICE, Prices};
use crate::fleet::survey::{Ranked, Ranking};
use crate::predict::text::seconds;

const COLUMNS: usize = 56;
const ROWS: usize = 10;
/// Stands for several nodes in one place, and for those past the alphabet.
const CROWD: char = '*';

/// Gives a node's JSON its price, and the cost of the time under the key `time`.
pub fn add_to_json(node: &mut Value, time: &str, prices: &Prices) {
    let name = node["node"].as_str().unwrap_or_default().to_owned();
    node[PRICE] = json!(prices.per_hour(&name));
    node["cost"] = json!(node[time].as_f64().and_then(|seconds| prices.cost(&name, seconds)));
}

pub fn cost(node: &Ranked, prices: &Prices) -> Option<f64> {
    prices.cost(node.result.node.as_str(), node.result.predicted_seconds)
}

/// What stands for the node in this row of the table.
pub fn mark(row: usize) -> char {
    ('a'..='z').nth(row).unwrap_or(CROWD)
}

/// Time against cost, both from zero. It takes two nodes with a price.
pub fn plot(ranking: &Ranking, prices: &Prices) -> Option<String> {
    let point = |(row, node): (usize, &Ranked)| {
        Some((mark(row), node.result.predicted_seconds, cost(node, prices)?))
    };
    let points: Vec<_> = ranking.nodes.iter().enumerate().filter_map(point).collect();
    (points.len() > 1).then(|| draw(&points, prices))
}

fn draw(points: &[(char, f64, f64)], prices: &Prices) -> String {
    let longest = points.iter().map(|point| point.1).fold(0.0, f64::max);
    let dearest = points.iter().map(|point| point.2).fold(0.0, f64::max);
    let place =
        |value: f64, most: f64, cells: usize| (value / most * (cells - 1) as f64).round() as usize;
    let mut grid = [[' '; COLUMNS]; ROWS];
    for &(mark, time, cost) in points {
        let cell = &mut grid[ROWS - 1 - place(time, longest, ROWS)][place(cost, dearest, COLUMNS)];
        *cell = if *cell == ' ' { mark } else { CROWD };
    }
    let top = seconds(longest);
    let margin = top.len();
    let lines = grid.iter().enumerate().map(|(row, cells)| {
        let label = [(0, &*top), (1, "time"), (ROWS - 1, "0")].into_iter().find(|it| it.0 == row);
        let line =
            format!("{:>margin$} |{}", label.unwrap_or_default().1, String::from_iter(cells));
        line.trim_end().to_owned() + "\n"
    });
    let (rule, right) = ("-".repeat(COLUMNS), format!("cost of a run  {}", prices.money(dearest)));
    format!(
        "{}{:margin$} +{rule}\n{:margin$}  0{right:>rest$}\n",
        String::from_iter(lines),
        "",
        "",
        rest = COLUMNS - 1
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_node_is_drawn_at_its_time_and_cost() {
        let points = [('a', 10.0, 5.5), ('b', 90.0, 1.1), ('c', 50.0, 0.0), ('d', 50.0, 0.0)];
        let plot = draw(&points, &Prices::default());
        let lines: Vec<_> = plot.lines().collect();
        assert_eq!(lines[0], format!("90.0 s |{:>12}", "b"));
        assert_eq!(lines[4], "       |*");
        assert_eq!(lines[8], format!("       |{:>56}", "a"));
        assert!(lines[11].ends_with("cost of a run  5.50") && lines[11].len() == lines[10].len());
    }
}
