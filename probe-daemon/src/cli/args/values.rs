//! Reads times, amounts and shares.

use std::time::Duration;

use crate::image::Size;

/// No survey takes longer, and no history is older.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// Reads a time with a unit. A bare number is seconds, as for `sleep`.
pub fn parse_time(text: &str) -> Result<Duration, String> {
    let bare = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    bare.or_else(|| humantime::parse_duration(text).ok())
        .filter(|time| !time.is_zero())
        .ok_or_else(|| "give a time above zero, such as 60s or 5m".into())
}

pub fn positive_duration(text: &str) -> Result<Duration, String> {
    let duration = parse_time(text)?;
    if duration <= LONGEST { Ok(duration) } else { Err("it is more than 100 years".into()) }
}

pub fn duration(text: &str) -> Result<Duration, String> {
    let zero = humantime::parse_duration(text) == Ok(Duration::ZERO);
    if zero { Ok(Duration::ZERO) } else { positive_duration(text) }
}

/// A number above zero, which may end in a unit of size.
pub fn parse_amount(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().parse().ok().or(text.parse().ok().map(|Size(bytes)| bytes as f64));
    number
        .filter(|number| (1e-9..=1e19).contains(number))
        .ok_or("expected a number above zero, such as 5000, 2.5e6, 40G or 1.5GiB")
}

pub fn percentage(text: &str) -> Option<f64> {
    text.trim().trim_end_matches('%').trim_end().parse().ok()
}

/// A percentage, as a share. 0.5 could be meant as a half, so it needs its sign.
pub fn parse_done(text: &str) -> Result<f64, &'static str> {
    let least = if text.contains('%') { 1e-6 } else { 1.0 };
    let percent = percentage(text).filter(|&percent| percent > least && percent <= 100.0);
    percent
        .map(|percent| percent / 100.0)
        .ok_or("expected a percentage above 0 and up to 100, such as 12%")
}

#[test]
fn amounts_and_shares_are_read_or_refused() {
    assert_eq!(["0.5", "2e3", "40G", "1KiB"].map(parse_amount), [0.5, 2e3, 4e10, 1024.0].map(Ok));
    assert!(["0", "-1", "inf", "NaN", "1,5", "big"].iter().all(|text| parse_amount(text).is_err()));
    assert_eq!(["25%", "25", "0.5 %"].map(parse_done), [0.25, 0.25, 0.005].map(Ok));
    assert!(["0.5", "0%", "101%", "NaN"].iter().all(|text| parse_done(text).is_err()));
}
