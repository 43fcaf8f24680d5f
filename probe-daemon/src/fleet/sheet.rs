//! A table in CSV, as people and spreadsheets save it: any usual separator, titles above the header, blank rows.

use super::text;

const SEPARATORS: [u8; 4] = *b",;\t|";
const MAX_COUNT: f64 = 1e6;

pub(super) struct Sheet<'a> {
    rows: csv::Reader<&'a [u8]>,
    /// In lower case, with `_` between words.
    header: Vec<String>,
}

impl<'a> Sheet<'a> {
    /// `None` if no row names all the `needed` columns.
    pub fn find(text: &'a str, needed: &[&str]) -> Option<Self> {
        let names = |row: csv::StringRecord| -> Vec<_> {
            row.iter().map(|name| name.to_lowercase().replace([' ', '-'], "_")).collect()
        };
        SEPARATORS.iter().find_map(|&separator| {
            let mut rows = csv::ReaderBuilder::new()
                .delimiter(separator)
                .has_headers(false)
                .flexible(true)
                .trim(csv::Trim::All)
                .comment(Some(text::COMMENT))
                .from_reader(text.as_bytes());
            let header = rows.records().map_while(Result::ok).map(names).find(|names| {
                needed.iter().all(|needed| names.iter().any(|name| name == needed))
            })?;
            Some(Self { rows, header })
        })
    }

    /// A sentence on the columns that are neither `used` nor `harmless`, if there are any.
    pub fn unknown_columns(&self, used: &[&str], harmless: &[&str]) -> Option<String> {
        let is_known =
            |name: &str| name.is_empty() || used.contains(&name) || harmless.contains(&name);
        let unknown = self.header.iter().filter(|name| !is_known(name));
        let unknown: Vec<_> = unknown.map(|name| format!("{name:?}")).collect();
        let subject = if unknown.len() == 1 { "column" } else { "columns" };
        (!unknown.is_empty()).then(|| {
            format!(
                "ignoring the {subject} {}; those that count are {}",
                unknown.join(", "),
                used.join(", ")
            )
        })
    }

    /// Passes each row that is not blank to `read`. An error gets its line's number.
    pub fn each_row(
        mut self,
        mut read: impl FnMut(&Row) -> Result<(), String>,
    ) -> Result<(), String> {
        for cells in self.rows.records() {
            let cells = cells.map_err(|error| error.to_string())?;
            let outcome = if cells.iter().all(str::is_empty) {
                Ok(())
            } else if cells.iter().skip(self.header.len()).any(|cell| !cell.is_empty()) {
                Err("it has more cells than the header; write numbers as 1234.5".into())
            } else {
                read(&Row { header: &self.header, cells: &cells })
            };
            let line = cells.position().map_or(0, csv::Position::line);
            outcome.map_err(|cause| format!("line {line}: {cause}"))?;
        }
        Ok(())
    }
}

pub(super) struct Row<'a> {
    header: &'a [String],
    cells: &'a csv::StringRecord,
}

impl Row<'_> {
    /// Without the apostrophe that keeps a spreadsheet from taking it for a formula.
    pub fn text(&self, column: &str) -> Option<&str> {
        let cell = self.cells.get(self.header.iter().position(|name| name == column)?)?;
        let bare = cell.strip_prefix('\'').filter(|bare| bare.starts_with(text::FORMULA_STARTS));
        bare.or(Some(cell)).filter(|cell| !cell.is_empty())
    }

    pub fn node(&self) -> Result<&str, String> {
        match self.text("node").ok_or("it names no node")? {
            name if name.eq_ignore_ascii_case("total") => {
                Err("it looks like a row of totals; remove it".into())
            }
            name => Ok(name),
        }
    }

    pub fn number(&self, column: &str) -> Result<Option<f64>, String> {
        let parse = |cell: &str| {
            let number = cell.parse().ok().filter(|number: &f64| number.is_finite());
            number.ok_or_else(|| {
                format!("{column} is {cell:?}; write a plain number, such as 1234.5")
            })
        };
        self.text(column).map(parse).transpose()
    }

    pub fn count(&self, column: &str) -> Result<Option<u32>, String> {
        match self.number(column)? {
            Some(count) if count.fract() != 0.0 || !(1.0..=MAX_COUNT).contains(&count) => {
                Err(format!("{column} must be a whole number from 1"))
            }
            count => Ok(count.map(|count| count as u32)),
        }
    }
}
