//! How long a profile's intervals are.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

/// A shorter interval would hold a handful of samples.
const SHORTEST_TIME: Duration = Duration::from_millis(5);
const FEWEST_INSTRUCTIONS: f64 = 1e7;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Length {
    /// User CPU time, summed over threads.
    Time(Duration),
    Instructions(u64),
}

impl Length {
    /// In seconds or in instructions.
    pub(super) fn amount(self) -> f64 {
        match self {
            Self::Time(time) => time.as_secs_f64(),
            Self::Instructions(count) => count as f64,
        }
    }
}

impl FromStr for Length {
    type Err = &'static str;

    /// `100M` is a count, though humantime would read it as months.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let suffixes = [("k", 1e3), ("K", 1e3), ("M", 1e6), ("G", 1e9), ("B", 1e9), ("", 1.0)];
        let digits = text.replace(['_', ','], "");
        let count = suffixes.iter().find_map(|(suffix, scale)| {
            Some(digits.strip_suffix(suffix)?.trim().parse::<f64>().ok()? * scale)
        });
        match (count, humantime::parse_duration(text)) {
            (Some(count), _) if count.is_finite() && count >= FEWEST_INSTRUCTIONS => {
                Ok(Self::Instructions(count as u64))
            }
            (Some(_), _) => Err("give at least 10M instructions, or a time such as 50ms"),
            (None, Ok(time)) if time >= SHORTEST_TIME => Ok(Self::Time(time)),
            (None, Ok(_)) => Err("give at least 5ms"),
            (None, Err(_)) => Err("give a time such as 50ms, or instructions such as 100M"),
        }
    }
}

impl fmt::Display for Length {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Time(time) => write!(f, "{} of user CPU time", humantime::format_duration(time)),
            Self::Instructions(count) => write!(f, "{count} instructions"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_is_a_time_or_a_count() {
        assert_eq!("50ms".parse(), Ok(Length::Time(Duration::from_millis(50))));
        assert_eq!("1m".parse(), Ok(Length::Time(Duration::from_secs(60))));
        for count in ["100M", "0.1G", "100000000", "100_000_000", "100,000,000", "1e8"] {
            assert_eq!(count.parse(), Ok(Length::Instructions(100_000_000)), "{count}");
        }
        for bad in ["", "50", "0ms", "1us", "-100M", "inf", "NaN", "soon"] {
            assert!(bad.parse::<Length>().is_err(), "{bad}");
        }
    }
}
