//! A prediction in words, for a terminal, and the ways of writing numbers that the report shares.

use std::borrow::Cow;
use std::fmt::{self, Display, Formatter};

use super::{PhasePrediction, Prediction};
use crate::model::{Scope, Verification};

/// The room for function names in a row of the table, in characters.
const FUNCTIONS_WIDTH: usize = 44;

/// Enough decimals for three significant digits, or for milliseconds.
fn decimals(seconds: f64) -> usize {
    [99.95, 9.995, 0.9995].iter().take_while(|&&limit| seconds < limit).count()
}

/// "41.2 s".
pub fn seconds(seconds: f64) -> String {
    format!("{seconds:.*} s", decimals(seconds))
}

/// A share from 0 to 1 as "12 %", with a decimal where rounding would claim nothing or everything.
pub fn percent(share: f64) -> String {
    match share * 100.0 {
        tiny if tiny > 0.0 && tiny < 0.1 => "<0.1 %".into(),
        edge if (0.1..9.95).contains(&edge) || (99.5..99.95).contains(&edge) => {
            format!("{edge:.1} %")
        }
        other => format!("{other:.0} %"),
    }
}

/// "1 phase" or "2 phases".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// "1:02:03", as Slurm and Grid Engine take a time limit.
pub fn clock(seconds: f64) -> String {
    let whole = seconds.ceil() as u64;
    format!("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60)
}

/// As many of `names` as fit in `width` characters, on one line.
pub fn names_within(names: &[String], width: usize) -> String {
    let mut line = String::new();
    for name in names.iter().map(|name| one_line(name)) {
        let length = name.chars().count();
        if line.is_empty() && length > width {
            return name.chars().take(width - 1).chain(['…']).collect();
        } else if line.is_empty() {
            line = name.into();
        } else if line.chars().count() + 2 + length <= width {
            line = format!("{line}, {name}");
        } else {
            break;
        }
    }
    line
}

/// A command as a shell takes it.
pub(crate) fn shell_words<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    let quoted = words.into_iter().map(|word| {
        // `shlex` also quotes these, which makes the usual `--flag=a,b` hard to read.
        let plain = |c: char| c.is_alphanumeric() || "=,-_./:+@%".contains(c);
        if !word.is_empty() && word.chars().all(plain) {
            word.into()
        } else {
            shlex::try_quote(word).unwrap_or(word.into())
        }
    });
    quoted.collect::<Vec<_>>().join(" ")
}

/// Text from a probe must not move the cursor or forge a line.
fn one_line(text: &str) -> Cow<'_, str> {
    if text.contains(char::is_control) { text.escape_debug().collect() } else { text.into() }
}

impl Prediction {
    /// "41.2 s (39.8 to 42.6)". The ends are rounded outwards.
    pub fn headline(&self) -> String {
        let digits = decimals(self.predicted_seconds);
        let scale = 10_f64.powi(digits as i32);
        let [low, high] = self.interval_seconds.map(|end| end * scale);
        let (low, high) = (low.floor() / scale, high.ceil() / scale);
        format!("{} ({low:.digits$} to {high:.digits$})", seconds(self.predicted_seconds))
    }

    /// What the prediction is of and when it holds, a sentence each.
    pub fn conditions(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        if self.scope == Scope::Watched {
            sentences.push(format!(
                "The prediction is of the {} that were watched, not of the whole run; \
                 work of the same kind takes {:.2} times as long as at the origin.",
                seconds(self.origin_seconds),
                self.ratio
            ));
        }
        if self.processes > 1 {
            sentences.push(format!("The work is spread over {} processes.", self.processes));
        }
        sentences.push("The prediction holds for the same input and thread count.".into());
        sentences
    }

    fn write_phases(&self, f: &mut Formatter) -> fmt::Result {
        let counted = self.phases.iter().any(|phase| phase.instructions.is_some());
        let counters = if counted { "  instructions   IPC" } else { "" };
        writeln!(
            f,
            "phase  weight    origin      here  ratio  windows       {counters}  functions"
        )?;
        for (number, phase) in self.phases.iter().enumerate() {
            let ratio = phase.ratio().map_or("-".into(), |ratio| format!("{ratio:.2}"));
            let (weight, origin) = (percent(phase.weight), seconds(phase.origin_seconds));
            let (here, windows) = (seconds(phase.seconds), phase.windows_in_words());
            write!(
                f,
                "{number:>5}  {weight:>6}  {origin:>8}  {here:>8}  {ratio:>5}  {windows:<14}"
            )?;
            if counted {
                let instructions = phase.instructions.map_or("-".into(), |count| count.to_string());
                let ipc = phase.ipc.map_or("-".into(), |ipc| format!("{ipc:.2}"));
                write!(f, "  {instructions:>12}  {ipc:>4}")?;
            }
            writeln!(f, "  {}", names_within(&phase.functions, FUNCTIONS_WIDTH))?;
        }
        Ok(())
    }
}

impl PhasePrediction {
    /// Predicted over origin, if the phase was measured.
    pub fn ratio(&self) -> Option<f64> {
        let measured = self.verification != Verification::Failed && self.origin_seconds > 0.0;
        measured.then(|| self.seconds / self.origin_seconds)
    }

    /// "4 exact", "3/4 progress", "2 failed" or "none".
    pub fn windows_in_words(&self) -> String {
        let (verified, listed) = (self.verified_windows, self.windows);
        let how = match self.verification {
            Verification::Failed if listed == 0 => return "none".into(),
            Verification::Failed => return format!("{listed} failed"),
            Verification::Progress => "progress",
            Verification::Exact => "exact",
        };
        if verified == listed {
            format!("{verified} {how}")
        } else {
            format!("{verified}/{listed} {how}")
        }
    }
}

impl Display for Prediction {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.write_headline(f)?;
        self.write_details(f)
    }
}

impl Prediction {
    pub(crate) fn write_headline(&self, f: &mut Formatter) -> fmt::Result {
        let stretch = if self.scope == Scope::Watched { " for the watched stretch" } else { "" };
        let partial = if self.partial { ", from a partial file" } else { "" };
        writeln!(f, "predicted {}{stretch}{partial}", self.headline())?;
        let (origin, quality) = (seconds(self.origin_seconds), percent(self.quality / 100.0));
        writeln!(
            f,
            "{:.2} times the origin's {origin}; 95 % interval; quality {quality}",
            self.ratio
        )
    }

    pub(crate) fn write_details(&self, f: &mut Formatter) -> fmt::Result {
        for warning in &self.warnings {
            writeln!(f, "warning: {}", one_line(warning))?;
        }
        writeln!(f)?;
        self.write_phases(f)?;
        let split = self.time_split;
        let [user, kernel, waiting, contention] =
            [split.user, split.kernel, split.waiting, split.contention]
                .map(|part| format!("{part:.*} s", decimals(self.predicted_seconds)));
        writeln!(f, "\nuser {user}, kernel {kernel}, waiting {waiting}, contention {contention}")?;
        let limit = self.safe_limit_seconds;
        // A stretch's limit would only get its job killed.
        if self.scope == Scope::WholeRun {
            writeln!(f, "safe time limit: {limit:.0} s ({})", clock(limit))?;
        }
        self.conditions().iter().try_for_each(|sentence| writeln!(f, "{sentence}"))
    }
}
