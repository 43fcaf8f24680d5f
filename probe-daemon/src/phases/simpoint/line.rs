//! Parses one line of a `.bb` file: `T:block:count :block:count …`.

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// How much of a faulty entry an error quotes.
const QUOTED_BYTES: usize = 40;
/// Any number of this many digits fits in 64 bits.
const SAFE_DIGITS: usize = 19;
/// Counts are kept in single precision, and their sums must not overflow it.
const LARGEST_COUNT: f32 = 1e24;

#[derive(Debug, PartialEq, Eq)]
pub enum Line {
    Vector,
    /// A comment, or one of the other records that Pin writes.
    Other,
}

/// Leaves a vector's entries in `entries`. An error quotes the text at which the line stops making sense.
pub fn parse(line: &[u8], entries: &mut Vec<(u64, f32)>) -> Result<Line, String> {
    let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii();
    let mut rest = match line {
        [b'T', next, ..] if next.is_ascii_alphabetic() => return Ok(Line::Other),
        [b'T', rest @ ..] => rest,
        // Ignoring a wrapped or retyped vector would shift every later interval.
        [b':', b'0'..=b'9', ..] | [b't', b':', ..] | [b'"', b'T', b':', ..] => {
            return Err(quote(line));
        }
        _ => return Ok(Line::Other),
    };
    entries.clear();
    loop {
        rest = rest.trim_ascii_start();
        if matches!(rest, [] | [b'#', ..]) {
            return Ok(Line::Vector);
        }
        let (block, count, after) = entry(rest).ok_or_else(|| quote(rest))?;
        entries.push((block, count));
        rest = after;
    }
}

#[inline]
fn entry(text: &[u8]) -> Option<(u64, f32, &[u8])> {
    let (block, text) = whole_number(text.strip_prefix(b":")?)?;
    let text = text.strip_prefix(b":")?;
    match whole_number(text) {
        Some((count, rest @ ([] | [b' ' | b'\t', ..]))) => Some((block, count as f32, rest)),
        _ => any_count(text).map(|(count, rest)| (block, count, rest)),
    }
}

#[inline]
fn whole_number(text: &[u8]) -> Option<(u64, &[u8])> {
    let (mut number, mut digits) = (0_u64, 0);
    while let Some(digit @ 0..=9) = text.get(digits).map(|byte| byte.wrapping_sub(b'0')) {
        number = number.wrapping_mul(10).wrapping_add(digit.into());
        digits += 1;
    }
    if digits > SAFE_DIGITS {
        number = str::from_utf8(&text[..digits]).ok()?.parse().ok()?;
    }
    (digits > 0).then(|| (number, &text[digits..]))
}

/// SimPoint also takes counts with a fraction or an exponent.
#[cold]
fn any_count(text: &[u8]) -> Option<(f32, &[u8])> {
    let end = text.iter().position(|byte| byte.is_ascii_whitespace() || b":#".contains(byte));
    let (count, rest) = text.split_at(end.unwrap_or(text.len()));
    let count: f32 = str::from_utf8(count).ok()?.parse().ok()?;
    (count == 0.0 || (1.0 / LARGEST_COUNT..=LARGEST_COUNT).contains(&count))
        .then_some((count, rest))
}

fn quote(text: &[u8]) -> String {
    let word = text.split(u8::is_ascii_whitespace).next().unwrap_or(text);
    String::from_utf8_lossy(&word[..word.len().min(QUOTED_BYTES)]).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entries(line: &str) -> Result<Option<Vec<(u64, f32)>>, String> {
        let mut entries = Vec::new();
        Ok((parse(line.as_bytes(), &mut entries)? == Line::Vector).then_some(entries))
    }

    #[test]
    fn reads_every_spelling_of_a_vector() {
        for line in [
            "T:0:5 :7:20",
            "T:0:5   :7:20   ",
            "\u{feff} T\t:0:5\t:7:20\r",
            "T:0:5.0 :07:2e1 # slice 3",
            "T:0:5:7:20",
        ] {
            assert_eq!(entries(line), Ok(Some(vec![(0, 5.0), (7, 20.0)])), "{line}");
        }
        assert_eq!(entries("T"), Ok(Some(vec![])));
        assert_eq!(entries("T:18446744073709551615:1"), Ok(Some(vec![(u64::MAX, 1.0)])));
    }

    #[test]
    fn passes_over_other_records() {
        for line in ["", "# Thread 1", "Total: 3", "S: 0x401000 1", "Block id: 1 0x10:0x14"] {
            assert_eq!(entries(line), Ok(None), "{line}");
        }
    }

    #[test]
    fn quotes_a_faulty_entry() {
        let faults = [":2", ":2:", ":2:x", ":2:-1", ":-2:1", ":2:nan", ":2:1e99", ":2:1,5", "2:1"];
        for fault in faults.into_iter().chain([":18446744073709551616:1"]) {
            assert_eq!(entries(&format!("T:1:1 {fault} :3:1")), Err(fault.into()));
        }
        assert_eq!(entries(" :4:4 :5:5"), Err(":4:4".into()));
    }
}
