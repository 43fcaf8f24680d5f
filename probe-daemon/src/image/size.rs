//! A number of bytes, as people write it.

use std::fmt;
use std::str::FromStr;

/// `K`, `M`, `G` and `T`, with or without `B`, are powers of 1000; `KiB`, `MiB` and so on are powers of 1024.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

const PREFIXES: [char; 4] = ['k', 'M', 'G', 'T'];

fn bytes_in(unit: &str) -> Option<f64> {
    let unit = unit.to_ascii_lowercase();
    let mut letters = unit.strip_suffix('b').unwrap_or(&unit).chars();
    let Some(prefix) = letters.next() else { return Some(1.0) };
    let (power, _) = (1..).zip(PREFIXES).find(|(_, known)| known.eq_ignore_ascii_case(&prefix))?;
    match letters.as_str() {
        "" => Some(1000f64.powi(power)),
        "i" => Some(1024f64.powi(power)),
        _ => None,
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let bytes = number.trim().parse::<f64>().ok().zip(bytes_in(unit)).map(|(n, unit)| n * unit);
        bytes
            .map(f64::round)
            .filter(|bytes| (1.0..u64::MAX as f64).contains(bytes))
            .map(|bytes| Self(bytes as u64))
            .ok_or_else(|| "expected a size above zero, such as 500k, 10M, 10MB or 1.5GiB".into())
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut text = format!("{} B", self.0);
        let mut value = self.0 as f64;
        for prefix in PREFIXES {
            if value < 999.5 {
                break;
            }
            value /= 1000.0;
            text = format!("{value:.*} {prefix}B", usize::from(value < 99.95));
        }
        f.pad(&text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_decimal_and_binary_units() {
        for (text, bytes) in [
            ("10M", 10_000_000),
            ("10MB", 10_000_000),
            (" 10 mb ", 10_000_000),
            ("1.5GiB", 3 << 29),
            ("2.3M", 2_300_000),
            ("4Ki", 4096),
            ("512", 512),
            ("512B", 512),
        ] {
            assert_eq!(text.parse(), Ok(Size(bytes)), "{text}");
        }
        for text in ["", "M", "0", "-1M", "10X", "1,5M", "inf", "NaN", "1iB", "99999999999T"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    #[test]
    fn prints_about_three_digits() {
        let printed = [999, 1000, 999_600, 23_450_001, 121_000_000].map(|n| Size(n).to_string());
        assert_eq!(printed, ["999 B", "1.0 kB", "1.0 MB", "23.5 MB", "121 MB"]);
    }
}
