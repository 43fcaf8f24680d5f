//! Markdown tables, and the table of figures beside their targets.

use std::fmt;

/// A Markdown table whose columns also line up on a terminal.
pub struct Table {
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(headings: &[&str]) -> Self {
        Self { rows: vec![headings.iter().map(|heading| heading.to_string()).collect()] }
    }

    /// Adds a row. Missing cells stay empty, and no cell can break out of its place.
    pub fn row(&mut self, cells: impl IntoIterator<Item = impl fmt::Display>) {
        let escape = |cell: String| cell.replace('|', "\\|").replace(char::is_control, " ");
        let mut row: Vec<_> = cells.into_iter().map(|cell| escape(cell.to_string())).collect();
        row.resize(self.rows[0].len(), String::new());
        self.rows.push(row);
    }

    pub fn is_empty(&self) -> bool {
        self.rows.len() == 1
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let width = |column: usize| self.rows.iter().map(|row| row[column].chars().count()).max();
        let widths: Vec<_> = (0..self.rows[0].len()).filter_map(width).collect();
        let rule = widths.iter().map(|&width| "-".repeat(width)).collect();
        for row in [&self.rows[0], &rule].into_iter().chain(&self.rows[1..]) {
            for (cell, width) in row.iter().zip(&widths) {
                write!(f, "| {cell:width$} ")?;
            }
            writeln!(f, "|")?;
        }
        Ok(())
    }
}

/// How a number is written. NaN, which stands for "not measured", is a dash.
#[derive(Debug, Clone, Copy)]
pub enum Unit {
    /// A share from 0 to 1, written as a percentage.
    Share,
    Ratio,
    Seconds,
    /// Seconds, written as milliseconds.
    Milliseconds,
    /// Bytes, written as millions.
    Megabytes,
    Count,
}

impl Unit {
    pub fn show(self, value: f64) -> String {
        match self {
            _ if value.is_nan() => "–".into(),
            Self::Share => format!("{:.1} %", value * 100.0),
            Self::Ratio => format!("{value:.3}"),
            Self::Seconds => format!("{value:.2} s"),
            Self::Milliseconds => format!("{:.1} ms", value * 1e3),
            Self::Megabytes => format!("{:.1} MB", value / 1e6),
            Self::Count => format!("{value:.0}"),
        }
    }
}

/// The table of figure, measured, target and met.
pub struct Figures(Table);

impl Default for Figures {
    fn default() -> Self {
        Self(Table::new(&["figure", "measured", "target", "met"]))
    }
}

impl Figures {
    pub fn at_most(&mut self, figure: &str, unit: Unit, measured: f64, target: f64) {
        self.compare(figure, unit, measured, "at most", target, measured <= target);
    }

    pub fn at_least(&mut self, figure: &str, unit: Unit, measured: f64, target: f64) {
        self.compare(figure, unit, measured, "at least", target, measured >= target);
    }

    /// A figure whose target is that every case passes.
    pub fn all(&mut self, figure: &str, passed: usize, cases: usize) {
        let met = (cases > 0).then_some(passed == cases);
        self.custom(figure, &format!("{passed} of {cases}"), "all", met);
    }

    /// A figure without a target, given for comparison.
    pub fn note(&mut self, figure: &str, unit: Unit, measured: f64) {
        self.remark(figure, &unit.show(measured));
    }

    /// The same, in words.
    pub fn remark(&mut self, figure: &str, measured: &str) {
        self.0.row([figure, measured]);
    }

    /// `met` is `None` for a figure that was not measured.
    pub fn custom(&mut self, figure: &str, measured: &str, target: &str, met: Option<bool>) {
        let met = met.map_or("not measured", |met| if met { "yes" } else { "**no**" });
        self.0.row([figure, measured, target, met]);
    }

    fn compare(&mut self, figure: &str, unit: Unit, value: f64, how: &str, target: f64, met: bool) {
        let target = format!("{how} {}", unit.show(target));
        self.custom(figure, &unit.show(value), &target, (!value.is_nan()).then_some(met));
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_that_was_not_measured_is_not_met() {
        let mut figures = Figures::default();
        figures.at_most("a|b\n", Unit::Share, 0.04, 0.03);
        figures.at_least("c", Unit::Count, f64::NAN, 1.0);
        let expected = "\
| figure | measured | target        | met          |
| ------ | -------- | ------------- | ------------ |
| a\\|b   | 4.0 %    | at most 3.0 % | **no**       |
| c      | –        | at least 1    | not measured |
";
        assert_eq!(figures.to_string(), expected);
    }
}
