//! Lines up rows of text for a terminal.

pub mod costs;
pub mod ranking;

use std::fmt;

use crate::cli::output::one_line;

const GAP: &str = "  ";

/// A row with fewer cells than the header lets its last cell run on, without widening the column.
pub struct Table {
    /// A heading that starts with `>` marks a column of numbers, set to the right.
    /// One that ends with `?` marks a column that is left out if it is empty.
    header: &'static [&'static str],
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(header: &'static [&'static str]) -> Self {
        let names = header.iter().map(|name| name.trim_matches(['>', '?']).to_owned());
        Self { header, rows: vec![names.collect()] }
    }

    pub fn row<const N: usize>(&mut self, cells: [&dyn fmt::Display; N]) {
        self.rows.push(cells.map(|cell| one_line(&cell.to_string())).into());
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns = self.header.len();
        let aligned = |row: &[String]| if row.len() == columns { columns } else { row.len() - 1 };
        let mut widths = vec![0; columns];
        for row in &self.rows {
            for (width, cell) in widths.iter_mut().zip(&row[..aligned(row)]) {
                *width = cell.chars().count().max(*width);
            }
        }
        let is_filled = |column: usize| {
            self.rows[1..].iter().any(|row| row.get(column).is_some_and(|cell| !cell.is_empty()))
        };
        let is_shown = |column: usize| !self.header[column].ends_with('?') || is_filled(column);
        let shown: Vec<_> = (0..columns).map(is_shown).collect();
        for row in &self.rows {
            let cells = row.iter().enumerate().filter(|&(column, _)| shown[column]);
            let cells = cells.map(|(column, cell)| match widths[column] {
                _ if column >= aligned(row) => cell.clone(),
                width if self.header[column].starts_with('>') => format!("{cell:>width$}"),
                width => format!("{cell:width$}"),
            });
            writeln!(f, "{}", cells.collect::<Vec<_>>().join(GAP).trim_end())?;
        }
        Ok(())
    }
}
