//! `probe inspect`.

use std::fmt::{self, Display, Formatter};
use std::path::PathBuf;

use anyhow::Context;

use super::input::{cannot_read, open_probe};
use crate::arch::level::ARCHITECTURE;
use crate::cli::output;
use crate::events::Subscriber;
use crate::image::{Compression, Inspection, Size};
use crate::model::{Scope, variant_bytes};
use crate::predict::Portability;
use crate::predict::text::{names_within, percent, seconds, shell_words};

/// The room for function names in a row of the table, in characters.
const FUNCTIONS_WIDTH: usize = 56;

/// Check a probe, and show its phases, what it needs, what it holds, and its quality against its size
#[derive(clap::Args)]
#[command(after_help = "Example:\n  probe inspect xz.probe")]
pub struct Args {
    /// The probe, or - for stdin
    #[arg(value_name = "FILE")]
    probe: PathBuf,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self, events: &dyn Subscriber) -> anyhow::Result<()> {
        let mut reader = open_probe(&self.probe)?;
        let inspection = Inspection::of(&mut reader).with_context(|| cannot_read(&self.probe))?;
        if inspection.partial {
            let (held, listed) = (inspection.windows.len(), reader.manifest().windows.len());
            events.notice(format!(
                "the file is truncated: it ends early, after {held} of its {listed} windows; this is a partial result"
            ));
        }
        let code = &reader.code()[..inspection.windows.len()];
        let (portability, variant_bytes) =
            (Portability::of(reader.manifest(), code), variant_bytes(code));
        let facts = Facts { probe: inspection, portability, variant_bytes };
        if self.json { output::print_json(&facts) } else { output::print(facts) }
    }
}

/// Text from a probe must not move the cursor or forge a line.
fn line(text: &str) -> String {
    output::printable(text).replace('\n', "\\n")
}

#[derive(serde::Serialize)]
struct Facts {
    #[serde(flatten)]
    probe: Inspection,
    #[serde(flatten)]
    portability: Portability,
    variant_bytes: u64,
}

impl Display for Facts {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.summary(f)?;
        self.phases(f)?;
        self.windows(f)?;
        self.savings(f)?;
        self.privacy(f)
    }
}

impl Facts {
    fn summary(&self, f: &mut Formatter) -> fmt::Result {
        let probe = &self.probe;
        writeln!(f, "command  {}", line(&shell_words(probe.command.iter().map(String::as_str))))?;
        let origin = &probe.origin;
        let machine = format!("{}: {}, Linux {}", origin.host, origin.cpu, origin.kernel);
        writeln!(f, "origin   {}, cores: {}", line(&machine), origin.cores)?;
        let split = probe.time_split;
        let [whole, user, kernel, waiting] =
            [probe.origin_seconds, split.user, split.kernel, split.waiting].map(seconds);
        let watched = if probe.scope == Scope::Watched { " watched, of a longer run" } else { "" };
        writeln!(f, "time     {whole}{watched}; user {user}, kernel {kernel}, waiting {waiting}")?;
        let (size, quality) = (Size(probe.bytes), percent(probe.quality / 100.0));
        let partial = if probe.partial { "; partial, since it ends early" } else { "" };
        writeln!(
            f,
            "file     {size}, quality {quality}, format {}{partial}",
            probe.format_version
        )?;
        let features = Vec::from_iter(probe.cpu_features.iter().map(|name| line(name))).join(" ");
        let with = if features.is_empty() { "" } else { " with " };
        writeln!(f, "needs    {ARCHITECTURE}{with}{features}, for the code that the origin ran")?;
        writeln!(f, "runs on  {}", line(&self.portability.cpus()))?;
        for sentence in self.portability.advice(&probe.command) {
            writeln!(f, "         {}", line(&sentence))?;
        }
        let levels = self.portability.levels.iter();
        let levels =
            levels.map(|(level, quality)| format!("{} on {level}", percent(quality / 100.0)));
        writeln!(f, "quality  {}", Vec::from_iter(levels).join(", "))?;
        let largest = Size(probe.windows.iter().map(|w| w.touched_bytes).max().unwrap_or(0));
        let peak = Size(probe.peak_memory_bytes);
        writeln!(f, "memory   {largest} for the largest window, {peak} for the program itself")?;
        probe.notes.iter().try_for_each(|note| writeln!(f, "note     {}", line(note)))
    }

    fn phases(&self, f: &mut Formatter) -> fmt::Result {
        writeln!(f, "\nphase  weight  windows      size  functions")?;
        for (number, phase) in self.probe.phases.iter().enumerate() {
            let (weight, size) = (percent(phase.weight), Size(phase.bytes));
            let functions = names_within(&phase.functions, FUNCTIONS_WIDTH);
            write!(f, "{number:>5}  {weight:>6}  {:>7}  {size:>8}  {functions}", phase.windows)?;
            phase.gap.iter().try_for_each(|gap| write!(f, " ({})", line(gap)))?;
            writeln!(f)?;
        }
        Ok(())
    }

    fn windows(&self, f: &mut Formatter) -> fmt::Result {
        writeln!(f, "\nThe quality curve: the file up to any window is a probe of that quality.")?;
        writeln!(
            f,
            "window  phase     timed  threads  calls   touched      size    so far  quality"
        )?;
        for (number, (window, point)) in
            self.probe.windows.iter().zip(&self.probe.curve).enumerate()
        {
            let (phase, threads, calls) = (window.phase, window.threads, window.calls);
            let timed = window.origin_seconds * 1e3;
            write!(f, "{number:>6}  {phase:>5}  {timed:>5.1} ms  {threads:>7}  {calls:>5}")?;
            for bytes in [window.touched_bytes, window.bytes, point.bytes] {
                write!(f, "  {:>8}", Size(bytes))?;
            }
            let thinned = if window.thinned { "  thinned" } else { "" };
            writeln!(f, "  {:>7}{thinned}", percent(point.quality / 100.0))?;
        }
        Ok(())
    }

    fn savings(&self, f: &mut Formatter) -> fmt::Result {
        let probe = &self.probe;
        let (sizes, dropped) = (probe.sizes, probe.dropped);
        let compression = match probe.compression {
            Compression::Zstd => "compression (zstd)",
            Compression::Gzip => "compression (gzip)",
        };
        writeln!(f, "\ntechnique               saved      left")?;
        writeln!(f, "{:<29}  {:>8}", "whole snapshots", Size(sizes.whole_snapshots))?;
        let mut before = sizes.whole_snapshots;
        for (technique, left) in [
            ("touched set", sizes.touched_set),
            ("zero pages", sizes.without_zero_pages),
            ("shared pages", sizes.without_shared_pages),
            ("thinning", sizes.thinned),
            (compression, probe.bytes),
        ] {
            let saved = Size(std::mem::replace(&mut before, left).saturating_sub(left));
            writeln!(f, "{technique:<19}  {saved:>8}  {:>8}", Size(left))?;
        }
        let (saved, phases, windows) = (Size(dropped.bytes), dropped.phases, dropped.windows);
        write!(f, "{:<19}  {saved:>8}", "dropped phases")?;
        if windows > 0 {
            write!(f, "  (an estimate; phases: {phases}, windows: {windows})")?;
        }
        writeln!(f)
    }

    fn privacy(&self, f: &mut Formatter) -> fmt::Result {
        writeln!(
            f,
            "\nThis file holds the program's memory and code, its command line, and data that it read."
        )?;
        writeln!(f, "Share it only with those who may see them.")?;
        if self.probe.holds_environment {
            writeln!(f, "It also holds environment variables, which a window reads.")?;
        } else {
            writeln!(f, "The environment is blanked, but for any copies that the program made.")?;
        }
        if !self.probe.files.is_empty() {
            writeln!(f, "Pages came from these files:")?;
        }
        let mut files = self.probe.files.iter();
        files.try_for_each(|file| writeln!(f, "{:>10}  {}", Size(file.bytes), line(&file.path)))
    }
}
