//! Advice in words, for a terminal.

use std::fmt::{self, Write};

use super::answer::Advice;
use super::plan::Plan;
use super::request::Format;
use crate::image::Size;
use crate::predict::text::{clock, count, names_within, percent, seconds, shell_words};

/// The room for function names in a row of a table, in characters.
pub(super) const NAMES_WIDTH: usize = 48;
/// A part below this share, both as recorded and as asked, gets no row.
const LEAST_SHOWN: f64 = 0.005;

/// "41.2 s", "12.5 min" or "3.20 h".
pub fn duration(time: f64) -> String {
    let (length, unit) = match time {
        ..300.0 => return seconds(time),
        ..7200.0 => (time / 60.0, "min"),
        _ => (time / 3600.0, "h"),
    };
    seconds(length).replace('s', unit)
}

/// "12.5 min (11.0 min to 15.1 min)".
pub fn duration_within(time: f64, [low, high]: [f64; 2]) -> String {
    format!("{} ({} to {})", duration(time), duration(low), duration(high))
}

/// "a, b and c".
pub(super) fn listed(items: impl Iterator<Item = String>) -> String {
    match &Vec::from_iter(items)[..] {
        [first @ .., last] if !first.is_empty() => format!("{} and {last}", first.join(", ")),
        few => few.concat(),
    }
}

impl Plan<'_> {
    /// The job's command as one line of shell; a placeholder, where the recorded one is for other input or threads.
    pub fn command(&self) -> String {
        let words = &self.base().manifest.command;
        let is_recorded = !self.is_another_input() && self.cores() == self.base().cores();
        match shell_words(words.iter().map(String::as_str)) {
            line if is_recorded && !line.is_empty() && !line.contains(char::is_control) => line,
            _ => "COMMAND".into(),
        }
    }

    /// The page for one machine, called `place`. Names from the probes are as yet unescaped.
    pub fn page(&self, advice: &Advice, place: &str) -> Result<String, fmt::Error> {
        let (mut page, request) = (String::new(), advice.request);
        let [least, most] = advice.memory_interval_bytes.map(Size);
        writeln!(
            page,
            "time     {} on {place}",
            duration_within(advice.seconds, advice.interval_seconds)
        )?;
        writeln!(page, "memory   {} ({least} to {most})", Size(advice.memory_bytes))?;
        writeln!(page, "cores    {}", advice.cores)?;
        let (time, memory) = (clock(request.seconds as f64), Size(request.memory_bytes));
        writeln!(page, "request  {time}, {memory} and {}", count(request.cores as usize, "core"))?;
        for warning in &advice.warnings {
            writeln!(page, "warning: {}", names_within(std::slice::from_ref(warning), usize::MAX))?;
        }
        if let Some(limit) = self.question.limit.filter(|_| advice.fits_limit == Some(false)) {
            let turns = (request.seconds as f64 / limit).ceil();
            writeln!(
                page,
                "\nWith checkpoints, it gets through in up to {turns} turns. For Slurm, and by --print for others:"
            )?;
            for line in Format::Slurm.way_through(limit, &self.command()) {
                writeln!(page, "  {}", line.trim_start_matches("#   "))?;
            }
        }
        advice.write_growth(&mut page)?;
        advice.write_threads(&mut page)?;
        writeln!(page, "\n{}", advice.basis)?;
        Ok(page)
    }
}

impl Advice {
    fn write_growth(&self, page: &mut String) -> fmt::Result {
        let Some(memory_law) = &self.memory_growth else { return Ok(()) };
        let width =
            self.growth.iter().map(|part| part.law.len()).fold("grows as".len(), usize::max);
        writeln!(page, "\nrecorded  expected  {:width$}  part of the run", "grows as")?;
        for part in &self.growth {
            let expected = part.seconds / self.seconds;
            if expected.max(part.recorded_share) >= LEAST_SHOWN {
                let (recorded, expected) = (percent(part.recorded_share), percent(expected));
                let names = names_within(&part.names, NAMES_WIDTH);
                writeln!(page, "{recorded:>8}  {expected:>8}  {:width$}  {names}", part.law)?;
            }
        }
        writeln!(page, "Growth of the memory: {memory_law}.")
    }

    fn write_threads(&self, page: &mut String) -> fmt::Result {
        let Some(last) = self.threads.last() else { return Ok(()) };
        writeln!(page, "\nthreads  core-hours  time")?;
        for row in &self.threads {
            let digits = (2.0 - row.core_hours.log10().floor()).clamp(0.0, 6.0) as usize;
            let time = duration_within(row.seconds, row.interval_seconds);
            writeln!(page, "{:>7}  {:>10.digits$}  {time}", row.threads, row.core_hours)?;
        }
        match self.most_useful_threads {
            Some(most) => writeln!(
                page,
                "Past {}, cores are wasted: twice as many save less than a quarter of the time.",
                count(most as usize, "thread")
            ),
            None => writeln!(
                page,
                "Nothing that was recorded shows cores being wasted up to {} threads.",
                last.threads
            ),
        }
    }
}
