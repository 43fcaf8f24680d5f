//! The phases of a `.bb` file for a terminal: a table, and a timeline with a row for each phase.

use std::fmt::{self, Display, Formatter};

use crate::phases::simpoint::Selection;
use crate::predict::text::{count, names_within, percent};

const TIMELINE_COLUMNS: usize = 72;
const FUNCTIONS_WIDTH: usize = 48;
/// From a sliver of a column's intervals to all of them.
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

pub struct Summary<'a>(pub &'a Selection);

impl Summary<'_> {
    fn write_table(&self, f: &mut Formatter) -> fmt::Result {
        let named = self.0.phases.iter().any(|phase| !phase.functions.is_empty());
        writeln!(f, "phase  weight  intervals   point{}", if named { "  functions" } else { "" })?;
        for phase in &self.0.phases {
            let (weight, names) =
                (percent(phase.weight), names_within(&phase.functions, FUNCTIONS_WIDTH));
            let row = format!(
                "{:>5}  {weight:>6}  {:>9}  {:>6}  {names}",
                phase.cluster, phase.intervals, phase.interval
            );
            writeln!(f, "{}", row.trim_end())?;
        }
        Ok(())
    }

    fn write_timeline(&self, f: &mut Formatter) -> fmt::Result {
        let labels = &self.0.labels;
        let columns = labels.len().min(TIMELINE_COLUMNS);
        let start = |column: usize| column * labels.len() / columns;
        let width = columns.saturating_sub("0".len()).max(" 0".len());
        writeln!(f, "phase  0{:>width$}  interval", labels.len() - 1)?;
        for phase in &self.0.phases {
            let bar = |column| {
                let labels = &labels[start(column)..start(column + 1)];
                let own = labels.iter().filter(|&&label| label == phase.cluster).count();
                (own * BARS.len())
                    .div_ceil(labels.len())
                    .checked_sub(1)
                    .map_or('·', |bar| BARS[bar])
            };
            writeln!(f, "{:>5}  {}", phase.cluster, (0..columns).map(bar).collect::<String>())?;
        }
        Ok(())
    }
}

impl Display for Summary<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let (phases, intervals) = (self.0.phases.len(), self.0.labels.len());
        writeln!(f, "{} in {}\n", count(phases, "phase"), count(intervals, "interval"))?;
        self.write_table(f)?;
        writeln!(f)?;
        self.write_timeline(f)
    }
}
