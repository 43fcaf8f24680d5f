//! The bracket notation that Slurm and pdsh share, in both directions.

use std::collections::BTreeMap;

use super::{Error, MAX_HOSTS, MAX_NAME_BYTES, NodeName};

/// Splits a list at commas and white space outside brackets.
pub(super) fn split(list: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    list.split(move |c: char| {
        inside = c == '[' || (inside && c != ']');
        !inside && (c == ',' || c.is_whitespace())
    })
    .filter(|word| !word.is_empty())
}

/// Every name in a list such as `login,rack[1-2]-node[01-16,20]`.
pub fn expand(list: &str) -> Result<Vec<NodeName>, Error> {
    let mut names = Vec::new();
    for pattern in split(list) {
        for name in expand_one(pattern, MAX_HOSTS - names.len())? {
            names.push(NodeName::try_from(name)?);
        }
    }
    Ok(names)
}

fn expand_one(pattern: &str, room: usize) -> Result<Vec<String>, Error> {
    let malformed = || Error::Range(pattern.into());
    let mut names = vec![String::new()];
    let mut rest = pattern;
    while let Some((text, after)) = rest.split_once('[') {
        let (inside, after) = after.split_once(']').ok_or_else(malformed)?;
        let spans: Vec<_> =
            inside.split(',').map(Span::parse).collect::<Option<_>>().ok_or_else(malformed)?;
        let count: u128 = spans.iter().map(|span| u128::from(span.last - span.first) + 1).sum();
        if count * names.len() as u128 > room as u128 {
            return Err(Error::TooMany);
        }
        if names[0].len() + text.len() > MAX_NAME_BYTES {
            return Err(Error::Name(pattern.chars().take(MAX_NAME_BYTES).collect()));
        }
        let numbers: Vec<_> = spans.iter().flat_map(Span::numbers).collect();
        names = names
            .iter()
            .flat_map(|name| numbers.iter().map(move |number| format!("{name}{text}{number}")))
            .collect();
        rest = after;
    }
    match room {
        0 => Err(Error::TooMany),
        _ if rest.len() > MAX_NAME_BYTES => {
            Err(Error::Name(rest.chars().take(MAX_NAME_BYTES).collect()))
        }
        _ => Ok(names.into_iter().map(|name| name + rest).collect()),
    }
}

/// Consecutive numbers, padded with zeros to `width`.
struct Span {
    first: u64,
    last: u64,
    width: usize,
}

impl Span {
    fn parse(text: &str) -> Option<Self> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let (first, last) = (first.trim(), last.trim());
        let span =
            Self { first: first.parse().ok()?, last: last.parse().ok()?, width: first.len() };
        (span.first <= span.last && span.width <= MAX_NAME_BYTES).then_some(span)
    }

    fn padded(&self, number: u64) -> String {
        format!("{number:0width$}", width = self.width)
    }

    fn numbers(&self) -> impl Iterator<Item = String> {
        (self.first..=self.last).map(|number| self.padded(number))
    }
}

/// Writes `hosts` as one short list, such as `login,node[01-03,07]`.
pub fn compress<'a>(hosts: impl IntoIterator<Item = &'a str>) -> String {
    let mut stems: BTreeMap<&str, Vec<(usize, u64, &str)>> = BTreeMap::new();
    let mut words = Vec::new();
    for host in hosts {
        let stem = host.trim_end_matches(|c: char| c.is_ascii_digit());
        let digits = &host[stem.len()..];
        match digits.parse() {
            Ok(number) => stems.entry(stem).or_default().push((digits.len(), number, digits)),
            Err(_) => words.push(host.to_owned()),
        }
    }
    for (stem, mut numbers) in stems {
        numbers.sort_unstable();
        numbers.dedup();
        words.push(match numbers[..] {
            [(.., digits)] => format!("{stem}{digits}"),
            _ => format!("{stem}[{}]", spans(&numbers).join(",")),
        });
    }
    words.sort_unstable();
    words.join(",")
}

fn spans(numbers: &[(usize, u64, &str)]) -> Vec<String> {
    let mut spans: Vec<Span> = Vec::new();
    for &(width, number, digits) in numbers {
        match spans.last_mut() {
            Some(span)
                if span.last.checked_add(1) == Some(number) && span.padded(number) == digits =>
            {
                span.last = number;
            }
            _ => spans.push(Span { first: number, last: number, width }),
        }
    }
    let show = |span: &Span| match (span.padded(span.first), span.padded(span.last)) {
        (first, last) if first == last => first,
        (first, last) => format!("{first}-{last}"),
    };
    spans.iter().map(show).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn names(list: &str) -> Vec<String> {
        expand(list).unwrap().iter().map(NodeName::to_string).collect()
    }

    #[test]
    fn ranges_keep_their_padding_and_multiply() {
        assert_eq!(names("n[08-10, 3],x"), ["n08", "n09", "n10", "n3", "x"]);
        assert_eq!(names("r[1-2]n[9-10].ib"), ["r1n9.ib", "r1n10.ib", "r2n9.ib", "r2n10.ib"]);
    }

    #[test]
    fn malformed_and_huge_ranges_are_refused() {
        for list in ["n[3-1]", "n[1-", "n[]", "n[a-c]"] {
            assert!(matches!(expand(list), Err(Error::Range(_))), "{list}");
        }
        for list in ["n[0-18446744073709551615]", "a[1-1000]b[1-1000]", "a[1-100000],b"] {
            assert!(matches!(expand(list), Err(Error::TooMany)), "{list}");
        }
    }

    #[test]
    fn compressing_is_short_and_loses_nothing() {
        assert_eq!(
            compress(["n10", "n9", "gpu", "n11", "c01", "c02", "c04"]),
            "c[01-02,04],gpu,n[9-11]"
        );
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let hosts: BTreeSet<_> = (0..random.usize(1..40))
                .map(|_| {
                    let (stem, width) = (random.char('a'..='b'), random.usize(1..4));
                    format!("{stem}{:0width$}", random.u32(0..14))
                })
                .collect();
            let list = compress(hosts.iter().map(String::as_str));
            assert_eq!(BTreeSet::from_iter(names(&list)), hosts, "{list}");
        }
    }
}
