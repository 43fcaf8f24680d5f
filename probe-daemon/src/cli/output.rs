//! Writes to the standard streams without panicking when their reader has gone.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::OnceLock;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Context;

/// Writes `text` to stdout. A reader that stops early, as `head` does, is no error.
pub fn print(text: impl Display) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    match write!(stdout, "{text}").and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to stdout"),
    }
}

/// Writes one JSON document to stdout.
pub fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    print(format_args!("{}\n", serde_json::to_string_pretty(value)?))
}

/// Writes one line of Probe's own words to stderr.
pub fn say(text: impl Display) {
    // There is nowhere left to report a failure to.
    let _ = io::stderr().write_all(format!("probe: {}\n", printable(&text.to_string())).as_bytes());
}

/// Makes text from a file or another process safe for a terminal: control characters but newline become escapes.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() && c != '\n' { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    safe
}

/// Another program's text, made safe for one line of a terminal.
pub fn one_line(text: &str) -> String {
    printable(text).replace('\n', "\\n")
}

static FAILURE: OnceLock<String> = OnceLock::new();

/// Says why a command has failed that still ends with its program's status, and keeps that for the daemon.
pub(crate) fn say_failure(error: &anyhow::Error) {
    say(FAILURE.get_or_init(|| format!("{error:#}")));
}

pub(crate) fn failure() -> Option<String> {
    FAILURE.get().cloned()
}

/// Seconds since 1970, as a date and time in UTC.
pub(crate) fn timestamp(seconds: f64) -> String {
    let since = Duration::try_from_secs_f64(seconds).unwrap_or_default();
    humantime::format_rfc3339_seconds(UNIX_EPOCH + since).to_string()
}
